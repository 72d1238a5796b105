"""What a run learned."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from pssam_lightning.augment.matching import Matched
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.inference.crossfit import CrossFit, Support
from pssam_lightning.models.model import Model
from pssam_lightning.settings import Settings


@dataclass(frozen=True)
class Fit:
    """Everything learned from one replicate. Arrays have a row for each real training row."""

    replicate: Replicate
    model: Model
    folds: Ints | None  # None without cross-fitting: predictions are then in sample, and give no interval
    propensity: Floats  # [row, arm], out of fold or known, unclipped
    balanced: Matched  # all the rows, matched and augmented, for export and for balance figures
    outcomes: Floats | None = None  # [row, arm], out of fold, from the final model
    unaugmented: Floats | None = None  # the same from a model that saw no synthetic row, where one was fitted
    observation: Floats | None = None  # the chance that the row's outcome is observed, if any is lost
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # what the model says of itself

    @cached_property
    def crossfit(self) -> CrossFit | None:
        """None without an outcome or without cross-fitting."""
        if self.outcomes is None or self.folds is None:
            return None
        real, outcome = self.replicate.train, self.model.task.outcome
        return CrossFit(real, self.propensity, self.outcomes, self.folds, outcome, self.observation)

    @cached_property
    def support(self) -> Support:
        return self.crossfit or Support(self.replicate.train, self.propensity)

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"Augmentation was skipped: {self.balanced.skipped}.",) if self.balanced.skipped else ()


@dataclass(frozen=True)
class Result:
    """A finished run."""

    study: Study
    settings: Settings
    first: Fit  # the first replicate, which the tables and figures show
    models: tuple[Model, ...]  # one a replicate
    scores: pd.DataFrame  # the metrics, a row a replicate, indexed by its number
    warnings: tuple[str, ...] = ()  # such as replicates left out because they diverged

    @property
    def metrics(self) -> dict[str, float]:
        return {str(key): float(value) for key, value in self.scores.mean().dropna().items()}
