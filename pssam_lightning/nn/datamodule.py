"""The DataModule of one stage: the folds of a stack, as blocks of batches on the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.nn.batches import Batch, Block

FULL_BATCH_ROWS = 2000  # tables with more rows train on mini-batches
MINI_BATCH = 1024


@dataclass(frozen=True)
class Schedule:
    """An epoch is one block of updates, and ends with validation."""

    updates: int
    batch: int | None  # None for every row
    spacing: int = 10  # an epoch has a multiple of this many updates
    most_epochs: float = 40

    @classmethod
    def for_table(cls, steps: int, batch: int | None, rows: int) -> Schedule:
        """Automatic mini-batches take more steps on larger tables, up to six times as many."""
        if batch is not None:
            return cls(steps, batch if batch < rows else None)
        if rows <= FULL_BATCH_ROWS:
            return cls(steps, None)
        return cls(round(steps * min((rows / FULL_BATCH_ROWS) ** 0.3, 6)), MINI_BATCH)

    def epochs(self) -> list[int]:
        """The updates in each."""
        ends = [*range(self.spacing, self.updates, self.spacing), self.updates]
        every = max(1, math.ceil(len(ends) / self.most_epochs))
        return np.diff(ends[::-every][::-1], prepend=0).tolist()


class _OneBlock:
    """A loader. Its length stops Lightning from drawing the next block early."""

    def __init__(self, make: Callable[[], Block]) -> None:
        self.make = make

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Block]:
        yield self.make()


class FoldsDataModule(LightningDataModule):
    """A module reads `task` and `folds` to build itself, as it does those of a data set's DataModule."""

    def __init__(self, folds: Sequence[Fold], task: Task, schedule: Schedule, arms: int) -> None:
        super().__init__()
        self.folds, self.task, self.schedule, self.epochs = folds, task, schedule, schedule.epochs()
        self.arms, self.epoch = arms, 0  # a GAN reads its rows as one arm

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.trainer is None else self.trainer.strategy.root_device

    def _counts(self, *arms: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate(arms), minlength=self.arms)

    def train_dataloader(self) -> _OneBlock:
        counts = [self._counts(f.labels()[1], *([f.synthetic.t] if f.synthetic else [])) for f in self.folds]
        rows = Batch.of((fold.training() for fold in self.folds), counts).to(self.device)

        def block() -> Block:
            self.epoch += 1
            return Block(rows, self.epochs[self.epoch - 1], self.schedule.batch)

        return _OneBlock(block)

    def val_dataloader(self) -> _OneBlock:
        samples = [fold.validation() for fold in self.folds]
        block = Block(Batch.of(samples, [self._counts(sample.t) for sample in samples]).to(self.device))
        return _OneBlock(lambda: block)

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.epoch = state_dict["epoch"]
