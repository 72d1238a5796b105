"""What every data set offers the pipeline."""

from abc import ABC, abstractmethod

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset

from pssam_lightning.errors import InputError
from pssam_lightning.records import Cohort, Replicate, Study


class CohortDataModule(LightningDataModule, ABC):
    """A data set. `setup` reads and checks it and sets `study`; a second call does nothing."""

    study: Study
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

    def train_dataloader(self) -> DataLoader:
        """Batches of (x, t, y) from the first replicate, for a LightningModule of your own."""
        return _loader(self.replicate(1, 0).train)


def _loader(cohort: Cohort) -> DataLoader:
    columns = [torch.tensor(c, dtype=torch.float32) for c in (cohort.x, cohort.t, cohort.y) if c is not None]
    return DataLoader(TensorDataset(*columns), batch_size=128, shuffle=True)
