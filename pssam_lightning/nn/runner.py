"""The one place that builds a Trainer."""

import gc
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from pssam_lightning import settings
from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.nn.callbacks import Advance, Clock, Resume, Seed, StageLogger
from pssam_lightning.nn.datamodule import MINI_BATCH, FoldsDataModule
from pssam_lightning.nn.devices import choose_device
from pssam_lightning.nn.isolation import kept_generators, take_one_thread, threads_for, threads_wanted
from pssam_lightning.nn.module import StackModule

# A finished Trainer keeps its batches in reference cycles. Collecting them is slow beside a small fit.
COLLECT_FROM_ROWS = 50_000
WEIGHTS_PER_FEATURE = 64  # that take as long to train, for each row


@dataclass(frozen=True)
class Runner:
    """Trains modules on one device, and shows each under the name of the current stage."""

    options: settings.Trainer = field(default_factory=lambda: settings.Trainer("cpu"))
    progress: Progress | None = None
    logger: Logger | None = None
    checkpoints: Path | None = None  # to resume from
    root: Path | None = None  # for what the user's callbacks write
    threads: int | None = None  # that a large network may take, though its table alone would get fewer
    name: str = ""
    clock: Clock = field(default_factory=Clock)
    abandoned: threading.Event | None = None  # ends work on a second thread at its next advance

    @property
    def device(self) -> torch.device:
        return choose_device(self.options).device

    def stage(self, name: str) -> Runner:
        return replace(self, name=f"{self.name}/{name}".lstrip("/"))

    def advance(self, done: int, total: int) -> None:
        if self.abandoned and self.abandoned.is_set():
            raise CancelledError
        if self.progress is not None:
            found = [task.id for task in self.progress.tasks if task.description == self.name]
            task = found[0] if found else self.progress.add_task(self.name)
            self.progress.update(task, completed=done, total=total)

    def side_by_side[Done](
        self, work: Callable[[str, Runner], Done], labels: list[str], aside: list[str], members: int
    ) -> dict[str, Done]:
        """The work for each label. Those `aside` take a thread that a stack of `members` would leave idle."""
        busy = 1 if self.device.type == "cuda" else threads_wanted(members * MINI_BATCH)
        if torch.get_num_threads() <= busy:
            return {label: work(label, self) for label in labels}
        abandoned = threading.Event()
        with ThreadPoolExecutor(1, initializer=take_one_thread) as pool:
            try:
                pending = {
                    label: pool.submit(work, label, replace(self, abandoned=abandoned)) for label in aside
                }
                done = {label: work(label, self) for label in labels if label not in aside}
                return {label: pending[label].result() if label in aside else done[label] for label in labels}
            finally:
                abandoned.set()

    def fit(self, module: StackModule, folds: Sequence[Fold], task: Task) -> None:
        """Afterwards the module is on the CPU."""
        options, device = self.options, self.device
        schedule = module.schedule(len(folds[0].sample) + folds[0].fresh)
        if most := 1 if options.fast_dev_run else options.max_steps:
            schedule = replace(
                schedule, updates=min(schedule.updates, max(1, most // module.optimiser_count))
            )
        data = FoldsDataModule(folds, task, schedule, module.arms_read(task))
        # A replayed step runs no Python, so neither a callback's hooks nor a precision plug-in's.
        plain = module.replayable and not options.callbacks and options.precision == "32-true"
        module.replay = device.type == "cuda" and options.graphs and plain
        module.watched = bool(self.logger or options.callbacks)
        callbacks = [Seed(int(folds[0].rng("steps").integers(2**31)), device), Advance(self.advance)]
        saved = self.checkpoints and self.checkpoints / f"{quote(self.name, safe='')}.ckpt"
        if saved:
            callbacks.append(Resume(saved, options.checkpoint_seconds, self.clock))
        step_rows = len(folds) * (schedule.batch or len(folds[0].train))
        with _contained(device.type == "cuda"):
            if not module.members:
                module.start(folds, task)
            weights = sum(map(torch.numel, module.parameters())) // len(folds)
            width = max(len(task.layout.names), weights // WEIGHTS_PER_FEATURE)
            try:
                with threads_for(step_rows, width, self.threads):
                    self._trainer(len(data.epochs), callbacks).fit(
                        module, data, ckpt_path=saved if saved and _loads(saved) else None, weights_only=True
                    )
            except SIGTERMException:  # it would end the program with a status of 0
                raise SystemExit(128 + signal.SIGTERM) from None
            except SystemExit as exit_:  # Lightning answers Ctrl-C by ending the caller's program
                if isinstance(exit_.__context__, KeyboardInterrupt):
                    raise exit_.__context__ from None
                raise
            finally:
                # Lightning skips this after an error, and collecting a graph later could break a recording.
                module.teardown("fit")
                module.trainer = None  # or the rows would live on in a cycle
        self.advance(len(data.epochs), len(data.epochs))
        if len(folds[0].sample) >= COLLECT_FROM_ROWS:
            del data
            gc.collect()

    def _for_stage(self, callback: Callback) -> Callback:
        """One stage's best score would end the next, so a callback with a state of its own is copied."""
        own = deepcopy(callback) if callback.state_dict() else callback
        if isinstance(own, ModelCheckpoint) and own.dirpath is not None:
            own.dirpath = f"{own.dirpath}/{self.name}"
        return own

    def _trainer(self, epochs: int, callbacks: list[Callback]) -> Trainer:
        theirs = [one for one in self.options.callbacks.values() if one is not None]
        callbacks = [*callbacks, *map(self._for_stage, theirs)]
        logger, device = StageLogger(self.logger, self.name) if self.logger else None, self.device
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment()],  # or, under Slurm, Lightning takes over the job
            precision=self.options.precision,  # type: ignore[arg-type]
            fast_dev_run=self.options.fast_dev_run,
            max_epochs=epochs,
            max_steps=self.options.max_steps or -1,
            callbacks=callbacks,
            logger=logger or False,
            log_every_n_steps=1,
            num_sanity_val_steps=0,
            default_root_dir=(self.root or Path()) / self.name,
            enable_checkpointing=any(isinstance(one, Checkpoint) for one in callbacks),
            enable_progress_bar=any(isinstance(one, ProgressBar) for one in callbacks),
            enable_model_summary=False,
        )
        if logger:
            logger.step = lambda: trainer.global_step
        return trainer


def _loads(checkpoint: Path) -> bool:
    """The stage starts again if the file is absent or damaged, or holds what the safe loader refuses."""
    try:
        torch.load(checkpoint, map_location="meta", weights_only=True)
    except Exception:  # torch has no one type of error for a damaged file
        return False
    return True


@contextmanager
def progress_bars(shown: bool) -> Iterator[Progress | None]:
    if not shown:
        yield None
        return
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(), refresh_per_second=4) as bars:
        yield bars


@contextmanager
def _contained(on_gpu: bool) -> Iterator[None]:
    """Silence Lightning, and put back the seeds and the Ctrl-C handler that a fit changes."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels, interrupt = [log.level for log in logs], signal.getsignal(signal.SIGINT)
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(), kept_generators(cuda=on_gpu):
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
        if interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)
