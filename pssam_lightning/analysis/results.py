"""What a run learned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from pssam_lightning.analysis.names import Names
from pssam_lightning.analysis.survival import Survival
from pssam_lightning.analysis.targeting import Targeting
from pssam_lightning.augment.matching import Matched
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.inference.balance import pooled_sd, treated_sd
from pssam_lightning.inference.classic import ClassicFit
from pssam_lightning.inference.correction import Coordinates
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.support import Support
from pssam_lightning.models.follow_up import Curves
from pssam_lightning.models.model import Model
from pssam_lightning.models.rule import Rule
from pssam_lightning.settings import Settings


@dataclass(frozen=True)
class Learned:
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
    each_fold: Floats | None = None  # [fold, row, arm], of the `scan_rows`, from the final model
    curves: Curves | None = None  # for a time to event
    taught: bool | None = None  # False if the model outdid the default labeller, and so took no labels
    directions: Sequence[Coordinates] = ()  # of each fold; none where nothing confounds


@dataclass(frozen=True, kw_only=True)
class Fit(Learned):
    """With the estimates that `estimation.estimated` makes of it."""

    support: Support  # the `crossfit`, where there is one
    crossfit: CrossFit | None = None  # None without an outcome or without cross-fitting
    unaugmented_crossfit: CrossFit | None = None
    classic: ClassicFit | None = None  # None where it can't be fitted, or is too slow for a comparison

    @cached_property
    def survival(self) -> Survival | None:
        """None for another kind of outcome, and without cross-fitting."""
        outcome = self.model.task.outcome
        if self.crossfit is None or self.curves is None or not isinstance(outcome, TimeToEvent):
            return None
        if isinstance(self.crossfit, ClassicFit) and (hazards := self.crossfit.hazards):
            return Survival(self.crossfit, outcome, Curves(*hazards.curves(self.crossfit.sample)))
        return Survival(self.crossfit, outcome, self.curves)

    @cached_property
    def targeting(self) -> dict[int, Targeting]:
        """By arm, against the control. Empty without cross-fitting."""
        crossfit, sign = self.crossfit, self.model.settings.report.sign
        if isinstance(crossfit, ClassicFit) and self.outcomes is not None:  # ranks must be out of fold
            crossfit = crossfit.out_of_fold(self.outcomes, self.each_fold)
        return {arm: Targeting(crossfit, arm, sign) for arm in range(1, crossfit.arms)} if crossfit else {}

    @cached_property
    def pooled_sd(self) -> Floats:
        """Of each feature, before adjustment."""
        real = self.replicate.train
        return pooled_sd(real.x, real.t, real.weight, self.replicate.encoding.layout.missing)

    @cached_property
    def treated_sd(self) -> Floats:
        real = self.replicate.train
        return treated_sd(real.x, real.t, real.weight, self.replicate.encoding.layout.missing)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Augmentation was skipped: {self.balanced.skipped}."] if self.balanced.skipped else []
        if self.taught is False:
            notes.append(
                "The model predicts held-out outcomes clearly better than the default labeller, so it "
                "learned from the real rows alone."
            )
        return tuple(notes)


@dataclass(frozen=True)
class Result:
    """A finished run."""

    study: Study
    settings: Settings
    first: Fit  # the first replicate, which the tables and figures show
    models: tuple[Model, ...]  # one a replicate, or the first alone if they can't be saved
    scores: pd.DataFrame  # the metrics, a row a replicate, indexed by its number
    warnings: tuple[str, ...] = ()  # such as replicates left out because they diverged
    device: str = "the CPU"  # that trained it, and why if it passed over a GPU
    command: str = ""  # that repeats it, in the interface that ran it

    @cached_property
    def names(self) -> Names:
        return Names.of(self.study, self.first.replicate.encoding, self.settings.report.labels)

    @property
    def rule(self) -> Rule | None:
        """The first replicate's."""
        return self.models[0].rule if self.models else None

    @property
    def metrics(self) -> dict[str, float]:
        return {str(key): float(value) for key, value in self.scores.mean().dropna().items()}
