"""What the benchmark and simulated data sets share: from plain arrays to a replicate."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import FILLED_IN, Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.replicate import Replicate, Truth
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.settings.datasets import Dataset

FILES = Path(__file__).parents[1] / "files"


class BuiltInDataModule(Dataset, CohortDataModule):
    """A data set whose arguments are its keys, which it inherits from a class of settings/datasets.py."""

    def __post_init__(self) -> None:
        CohortDataModule.__init__(self)
        super().__post_init__()

    def setup(self, stage: str = "fit") -> None:
        if not hasattr(self, "study"):
            self.study = self.read()

    @abstractmethod
    def read(self) -> Study:
        """Load and check whatever the replicates share."""


@dataclass(frozen=True)
class SourceRows:
    """Rows of a data set, with whatever is known of their truth."""

    covariates: pd.DataFrame  # its index numbers the source's rows from 0
    t: Ints
    y: Floats | None = None
    effect: Floats | None = None
    noisy_effect: Floats | None = None
    randomised: Flags | None = None
    sources: Floats | None = None

    def take(self, positions: Ints) -> SourceRows:
        columns = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        taken: dict[str, Any] = {k: v.take(positions, axis=0) for k, v in columns.items() if v is not None}
        return SourceRows(**taken)

    def split(self, test_share: float, number: int, seed: int) -> tuple[SourceRows, SourceRows | None]:
        """Training and test rows, each in the source's order."""
        order = np.random.default_rng([seed, number]).permutation(len(self.t))
        test, train = (np.sort(part) for part in np.split(order, [round(test_share * len(order))]))
        return self.take(train), self.take(test) if len(test) else None

    def cohort(self, encoding: Encoding) -> Cohort:
        covariates = self.covariates.reset_index(drop=True)
        ids, y = self.covariates.index.to_numpy() + 1, FILLED_IN if self.y is None else self.y
        return Cohort(encoding.transform(covariates), self.t, y, covariates=covariates, ids=ids)


def numbered(x: np.ndarray, stem: str = "x") -> pd.DataFrame:
    """A frame for columns that have no names of their own."""
    return pd.DataFrame(x, columns=[f"{stem}{column + 1}" for column in range(x.shape[1])])


def make_replicate(number: int, train: SourceRows, test: SourceRows | None = None) -> Replicate:
    encoding = Encoding.fit(train.covariates)
    truth = Truth(
        effect=test.effect if test else None,
        noisy_effect=test.noisy_effect if test else None,
        randomised=test.randomised if test else None,
        train_ate=None if train.effect is None else float(train.effect.mean()),
        train_att=None if train.effect is None else float(train.effect[train.t == 1].mean()),
        sources=train.sources,
    )
    return Replicate(number, encoding, train.cohort(encoding), test.cohort(encoding) if test else None, truth)
