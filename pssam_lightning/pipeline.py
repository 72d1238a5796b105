"""One run, from a DataModule to a Result. The command line and the Python API both call it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
import torch
from pytorch_lightning.loggers import Logger
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from pssam_lightning import prediction
from pssam_lightning.analysis.metrics import fit_metrics
from pssam_lightning.analysis.prognostic import prognostic_metrics
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.errors import DivergedError
from pssam_lightning.method import fit_stack
from pssam_lightning.models.task import Task
from pssam_lightning.preflight import check, strata
from pssam_lightning.records import Fit, Replicate, Result
from pssam_lightning.settings import Settings
from pssam_lightning.training.isolation import torch_defaults
from pssam_lightning.training.rows import FULL_BATCH_ROWS
from pssam_lightning.training.runner import Runner, choose_device

CPU_STACK_BYTES = 2**29  # larger stacks are no faster on a CPU
BYTES_PER_STEP_ROW = 8000  # activations and their gradients


@torch_defaults()
def run(
    data: CohortDataModule, settings: Settings, progress: bool = False, logger: Logger | None = None
) -> Result:
    device = choose_device(settings.trainer)
    data.setup("fit")
    numbers = data.numbers(settings.first_replicate, settings.replicates)
    replicates = (data.replicate(number, settings.seed) for number in numbers)
    first, models, scores, warnings = None, [], {}, []
    with _threads(settings.trainer.threads), _bars(progress) as bars:
        runner = Runner(device, settings.trainer.graphs, bars, logger)
        for stack in stacks(replicates, settings, _memory(device)):
            check(stack[0], data.study, settings)
            started = time.perf_counter()
            fits, failures = _fit_sound(
                stack, settings, Task(stack[0].encoding.layout, data.study.binary, runner)
            )
            seconds = (time.perf_counter() - started) / len(stack)
            warnings += failures
            for fit in fits:
                first = first or fit
                models.append(fit.model)
                scores[fit.replicate.number] = _scores(fit) | {"fit_seconds": seconds}
                runner.stage("scores").advance(len(scores), len(numbers))
            runner = Runner(device, settings.trainer.graphs, bars)  # one stack's loss curves are enough
    if first is None:
        raise DivergedError(f"{warnings[0]} Try a lower rate.")
    table = pd.DataFrame(list(scores.values()), index=pd.Index(scores, name="replicate"))
    return Result(data.study, settings, first, tuple(models), table, tuple(warnings))


def stacks(replicates: Iterable[Replicate], settings: Settings, memory: int) -> Iterator[list[Replicate]]:
    """Runs of replicates that are alike in shape and fit in memory together."""
    stack: list[Replicate] = []
    for replicate in replicates:
        rows, features = replicate.train.x.shape
        needs = 2 * settings.folds * (BYTES_PER_STEP_ROW * min(rows, FULL_BATCH_ROWS) + 40 * rows * features)
        alike = stack and (rows, replicate.encoding.layout) == (
            len(stack[0].train.t),
            stack[0].encoding.layout,
        )
        if stack and (not alike or needs * (len(stack) + 1) > memory):
            yield stack
            stack = []
        stack.append(replicate)
    yield stack


def _fit_sound(stack: Sequence[Replicate], settings: Settings, task: Task) -> tuple[list[Fit], list[str]]:
    """The fits of the replicates that don't diverge, and a warning for those that do."""
    failures: list[str] = []
    while stack:
        try:
            return fit_stack(stack, [strata(r, settings) for r in stack], settings, task), failures
        except DivergedError as error:
            failures.append(f"{error}, which is left out of every result.")
            stack = [replicate for replicate in stack if replicate.number not in error.replicates]
    return [], failures


def _scores(fit: Fit) -> dict[str, float]:
    truth = {"true_ate": fit.replicate.truth.train_ate, "true_att": fit.replicate.truth.train_att}
    known = {name: value for name, value in truth.items() if value is not None}
    metrics = fit_metrics(fit)
    return (
        metrics
        | prognostic_metrics(fit, metrics.get("att"))
        | prediction.score(fit.model, fit.replicate)
        | known
    )


def _memory(device: torch.device) -> int:
    # The total, not what is free, so that one config always makes the same stacks.
    return torch.cuda.mem_get_info(device)[1] // 2 if device.type == "cuda" else CPU_STACK_BYTES


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    try:
        # Idle BLAS threads spin, and would take the cores from torch's.
        with threadpool_limits({"blas": 1, "openmp": count or before}):
            torch.set_num_threads(count or before)
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _bars(shown: bool) -> Iterator[Progress | None]:
    if not shown:
        yield None
        return
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(), refresh_per_second=4) as bars:
        yield bars
