"""What every data set offers the pipeline."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset

from pssam_lightning.core.folds import Fold, split
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Study, Task
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import InputError
from pssam_lightning.inference.incidence import unadjusted

BATCH = 128


class CohortDataModule(LightningDataModule, ABC):
    """A data set. `setup` reads and checks it and sets `study`; a second call does nothing."""

    study: Study
    estimand: str | None = None  # the key `dataset.estimand`
    available: int | None = None  # how many replicates exist; None if any number can be made
    default_replicates = 1

    @abstractmethod
    def setup(self, stage: str = "fit") -> None: ...

    @abstractmethod
    def replicate(self, number: int, seed: int) -> Replicate:
        """Replicate `number`, from 1. It depends on the number and the seed alone."""

    def numbers(self, first: int, count: int | None) -> range:
        """The replicates that a run asks for."""
        if count is None:
            count = max(1, self.default_replicates - first + 1)
        if self.available is not None and first + count - 1 > self.available:
            raise InputError(
                f"first_replicate={first} with replicates={count} goes past "
                f"the {self.available} replicates of {self.study.name}."
            )
        return range(first, first + count)

    @cached_property
    def _replicate(self) -> Replicate:
        self.setup()
        replicate = self.replicate(1, seed=0)
        if not isinstance(kind := self.study.kind, TimeToEvent):
            return replicate
        # No stage of hazards comes first here, so each arm's own curve allows for the censoring.
        return replace(replicate, train=replace(replicate.train, y=unadjusted(replicate.train, kind)))

    @cached_property
    def folds(self) -> list[Fold]:
        """For a Trainer of your own: the first replicate, with a tenth of its rows kept for validation."""
        return split(self._replicate.train, seed=0, replicate=1, folds=1)

    @property
    def task(self) -> Task:
        layout = self._replicate.encoding.layout
        return self.study.task(layout)

    @property
    def encoding_digest(self) -> str:
        return hashlib.sha256(repr(self._replicate.encoding.to_dict()).encode()).hexdigest()

    def train_dataloader(self) -> DataLoader:
        """Every loader gives batches of (x, t, y), with x encoded, and then any sampling weights."""
        return _loader(self.folds[0].training(), shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return _loader(self.folds[0].validation())

    def predict_dataloader(self) -> DataLoader:
        """The test rows, or every row if there are none."""
        rows = self._replicate.test or self._replicate.train
        return _loader(rows.take(rows.given_order))


def _loader(rows: Sample, shuffle: bool = False) -> DataLoader:
    columns = torch.tensor(rows.x), torch.tensor(rows.t), torch.tensor(rows.y, dtype=torch.float32)
    weights = [torch.tensor(rows.weight)] if np.ptp(rows.weight) else []
    return DataLoader(TensorDataset(*columns, *weights), batch_size=BATCH, shuffle=shuffle)
