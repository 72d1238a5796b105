"""What every LightningModule here shares: building itself from the data, a rate schedule, graph replay."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.errors import InputError
from pssam_lightning.nn.batches import Batch, Block
from pssam_lightning.nn.datamodule import FoldsDataModule, Schedule
from pssam_lightning.nn.graphs import Replay
from pssam_lightning.settings.plugins import plain

PREPARED_CELLS = (
    20_000_000  # of a member; past this, preparing each batch saves more memory than it costs time
)


class StackModule(LightningModule):
    """Trains a network for each fold at once. Their losses are summed, so none depends on its neighbours.

    A subclass writes `build`, `learn`, `update` and `error`. `update` serves the CPU and a GPU alike, so
    for replay it must not read a tensor's value on the host.
    """

    settings_class: ClassVar[Any]
    loss_names: ClassVar[tuple[str, ...]] = ("train_loss",)
    optimiser_count: ClassVar[int] = 1
    replayable: ClassVar[bool] = True
    settings: Any
    task: Task
    encoding: str | None = None  # a digest of how its data set was encoded
    watched = True  # whether a logger or a callback may read what it logs
    taken: Tensor
    rate: Tensor
    losses: Tensor

    def __init__(self, settings: Any = None) -> None:
        super().__init__()
        if settings is None or isinstance(settings, Mapping):
            settings = self.settings_class(**settings or {})
        self.settings, self.members, self.replay, self.automatic_optimization = settings, 0, False, False
        self.register_buffer("taken", torch.zeros(()))
        self.register_buffer("rate", torch.tensor(float(settings.rate)))
        self.register_buffer("losses", torch.zeros(len(self.loss_names)))
        self._prepared: dict[bool, tuple[Batch, Batch]] = {}
        self._replays: dict[int, Callable[[], None]] = {}

    def build(self) -> None:
        """Make the networks, for `self.task` and `self.members`."""
        raise NotImplementedError

    def learn(self, folds: Sequence[Fold]) -> None:
        """Set their first weights, and what they take from the training rows, such as scales."""
        raise NotImplementedError

    def update(self, batch: Batch, phase: int) -> Sequence[Tensor]:
        """Take one step, and return the members' losses in the order of `loss_names`."""
        raise NotImplementedError

    def error(self, batch: Batch) -> Tensor:
        """Each member's error on held-out rows."""
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Batch:
        """Whatever is the same for a row at every step."""
        return batch.map(lambda column: column.to(self.dtype))

    def schedule(self, rows: int) -> Schedule:
        return Schedule.for_table(self.settings.steps, self.settings.batch, rows)

    @property
    def phases(self) -> int:
        """Kinds of step, taken in turn."""
        return 1

    @property
    def width(self) -> int:
        """Of a prepared row."""
        return len(self.task.layout.names)

    def start(self, folds: Sequence[Fold], task: Task) -> None:
        self.task, self.members = task, len(folds)
        self.build()
        self.learn(folds)

    def setup(self, stage: str) -> None:
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        encoding = getattr(data, "encoding_digest", None)
        if self.members:
            if encoding and self.encoding and encoding != self.encoding:
                raise InputError(
                    f"This {type(self).__name__} learned from another data set, whose columns were encoded "
                    "differently. Give it batches from that one's `replicate(1, 0).encoding.transform(X)`."
                )
            return
        if not hasattr(data, "folds"):
            raise InputError(
                f"{type(self).__name__} builds itself from a data set's DataModule, such as "
                "IHDPDataModule(). Wrap one of your own in pssam_lightning.data.datasets.custom.adopt."
            )
        self.encoding = encoding
        self.start(data.folds, data.task)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Plain values alone, so that torch loads it without running code.
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {"settings": plain(self.settings)}
        checkpoint["stack"] = {
            "task": self.task.to_dict(),
            "members": self.members,
            "encoding": self.encoding,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.members:
            self.task, self.members = (
                Task.from_dict(checkpoint["stack"]["task"]),
                checkpoint["stack"]["members"],
            )
            self.encoding = checkpoint["stack"]["encoding"]
            self.build()

    def adam(
        self, parameters: Iterable[nn.Parameter], betas: Sequence[float] = (0.9, 0.999)
    ) -> torch.optim.Adam:
        first, second = map(float, betas)
        used = [parameter for parameter in parameters if parameter.numel() and parameter.requires_grad]
        return torch.optim.Adam(used, self.settings.rate, (first, second), fused=True, capturable=self.on_gpu)

    def descend(self, losses: Tensor, optimiser: int = 0) -> None:
        adam = self._optimisers[optimiser]
        weights = adam.param_groups[0]["params"]
        self.manual_backward(losses.sum(), inputs=weights)
        adam.step()
        for weight in weights:  # Adam would keep moving one whose gradient is merely zero
            weight.grad = None

    @property
    def progress(self) -> Tensor:
        """From 0 to 1 over the fit."""
        return (self.taken / self.planned).clamp(max=1)

    def on_train_start(self) -> None:
        optimisers: Any = self.optimizers()
        self._optimisers = optimisers if isinstance(optimisers, list) else [optimisers]
        data, trainer = self.trainer.datamodule, self.trainer  # type: ignore[attr-defined]
        planned = (
            data.schedule.updates if isinstance(data, FoldsDataModule) else trainer.estimated_stepping_batches
        )
        self.planned = planned if 0 < planned < math.inf else self.settings.steps
        if not self.global_step:
            self.restart()
        # A tensor, so that a replayed step sees the rate change. Fused Adam takes it in single precision.
        self.rate = self.rate.float()
        for optimiser in self._optimisers:
            optimiser.param_groups[0].update(lr=self.rate, capturable=self.on_gpu)  # a checkpoint has its own

    def restart(self) -> None:
        """A new fit has a schedule of its own, even if it goes on from trained weights."""
        self.taken.zero_()
        self.rate.fill_(self.settings.rate)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """An ordinary loader's (x, t, y), perhaps with weights, becomes a block of one batch."""
        if isinstance(batch, Block) or self.trainer.predicting:
            return batch
        sample = self.read(
            Sample(batch[0].numpy(), batch[1].long().numpy(), *(column.numpy() for column in batch[2:4]))
        )
        counts = np.bincount(sample.t, minlength=self.arms_read(self.task))
        return Block(Batch.of([sample] * self.members, [counts] * self.members).to(self.device))

    def read(self, sample: Sample) -> Sample:
        """The rows of an ordinary batch that it learns from."""
        return sample

    def arms_read(self, task: Task) -> int:
        """How many arms its batches tell apart."""
        return task.arms

    def _once(self, rows: Batch) -> Batch:
        """Prepared, unless that was done for the last block."""
        if self._prepared.get(self.training, (None,))[0] is not rows:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                self._prepared[self.training] = rows, self.prepare(rows)
        return self._prepared[self.training][1]

    def step(self, block: Block, positions: Tensor | None, phase: int) -> None:
        if positions is None:
            batch = self._once(block.rows)
        elif block.rows.y.shape[1] * self.width <= PREPARED_CELLS:
            batch = self._once(block.rows).take(positions, block.sizes)
        else:
            batch = self.prepare(block.rows.take(positions, block.sizes))
        if self.settings.anneal:
            self.rate.copy_(self.settings.rate * torch.cos(self.progress * (math.pi / 2)).square())
        self.losses.copy_(torch.stack([losses.detach() for losses in self.update(batch, phase)]).mean(1))
        self.taken += 1

    def _replay(self, block: Block, positions: Tensor | None, phase: int) -> None:
        """A graph reads its batch from the same memory each time."""
        if not self._replays:
            self._positions = None if positions is None else positions.clone()
        if self._positions is not None and positions is not None:
            self._positions.copy_(positions)
        if phase not in self._replays:
            self._replays[phase] = Replay(partial(self.step, block, self._positions, phase), self.count_step)
        self._replays[phase]()

    def count_step(self) -> None:
        """Lightning counts calls of `step`. No gradient is left, so these change no weight."""
        for optimiser in self._optimisers:
            optimiser.step()

    def training_step(self, block: Block, batch_idx: int) -> None:
        step = self._replay if self.replay else self.step
        for positions in block.positions:
            step(block, positions, self.global_step // self.optimiser_count % self.phases)
        for name, loss in zip(self.loss_names, self.losses.clone(), strict=True):
            self.log(name, loss, batch_size=1)

    def log(self, *args: Any, **kwargs: Any) -> None:
        if self.watched:  # it costs as much as a small update
            super().log(*args, **kwargs)

    def on_validation_epoch_start(self) -> None:
        self._errors: list[tuple[Tensor, Tensor]] = []

    def validation_step(self, block: Block, batch_idx: int) -> None:
        batch = self._once(block.rows)
        self._errors.append((self.error(batch) * batch.real_weight, batch.real_weight))

    def on_validation_epoch_end(self) -> None:
        totals, weights = (torch.stack(column).sum(0) for column in zip(*self._errors, strict=True))
        self.validated(totals / weights)
        self.log("val_loss", (totals / weights).mean(), batch_size=1)

    def validated(self, errors: Tensor) -> None:
        """Hear each member's held-out error."""

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """The mean over the members."""
        x = batch if isinstance(batch, Tensor) else batch[0]
        return self(x.expand(self.members, -1, -1)).mean(0)

    def teardown(self, stage: str) -> None:
        self._prepared, self._replays, self._optimisers = {}, {}, []  # they would keep the rows in memory
