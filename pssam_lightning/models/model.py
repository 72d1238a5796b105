"""One replicate's fitted model on new rows: the mean of its folds."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError, UnsavableError
from pssam_lightning.models.base import Fitted, apply, effects_of
from pssam_lightning.models.extent import Extent
from pssam_lightning.models.hazards import FittedHazards
from pssam_lightning.models.network import FittedNetwork, no_dropout
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.models.rule import Rule
from pssam_lightning.models.uncertainty import Uncertainty
from pssam_lightning.nn.isolation import seeded, torch_defaults
from pssam_lightning.settings import Settings


@dataclass(frozen=True)
class Model:
    """All that prediction needs."""

    settings: Settings
    encoding: Encoding
    task: Task
    propensity: FittedPropensity
    outcome: Fitted | None
    extent: Extent | None = None  # None in a model of format 1
    hazards: FittedHazards | None = None  # for a time to event
    uncertainty: Uncertainty | None = None  # None without cross-fitting
    rule: Rule | None = None  # if the run was told which outcomes are better

    @property
    def savable(self) -> bool:
        try:
            _ = self.propensity.state(), self.outcome and self.outcome.state()
        except UnsavableError:
            return False
        return True

    def mean_propensity(self, x: Floats) -> Floats:
        """[row, arm], from encoded rows."""
        return np.mean(apply(self.propensity.predict, [x] * len(self.propensity)), axis=0)

    def over_folds(self, predict: Callable[[Tensor], Tensor], x: Floats) -> Floats:
        """`predict` gets the rows once for each fold, and joins the folds into [1, row, ...]."""
        folds = len(self.propensity)
        return apply(lambda rows: predict(rows.expand(folds, -1, -1)), [x], copies=folds)[0]

    def mean_outcomes(self, x: Floats) -> Floats:
        """[row, arm], from encoded rows."""
        outcome = self._outcome()

        def predict(stacked: Tensor) -> Tensor:
            return outcome.predict(stacked, self.propensity.predict(stacked).float()).mean(0, keepdim=True)

        return self._tamed(self.over_folds(predict, x), x)

    @torch_defaults()
    def outcomes_and_variances(self, x: Floats, one_fold: bool = False) -> tuple[Floats, Floats]:
        """`mean_outcomes`, and the variances [row, arm - 1] of the mean's effects or of `one_fold`'s."""
        outcome, uncertainty = self._outcome(), self.uncertainty
        if uncertainty is None:
            raise InputError(
                "An interval needs cross-fitting, and this model had folds=1. Fit with 2 or more."
            )

        def predict(stacked: Tensor) -> Tensor:
            propensity = self.propensity.predict(stacked).float()
            return torch.cat(uncertainty.predict(outcome, stacked, propensity, one_fold), 1)[None]

        outcomes, variances = np.hsplit(self.over_folds(predict, x), [self.task.arms])
        return self._tamed(outcomes, x), variances

    def _tamed(self, outcomes: Floats, x: Floats) -> Floats:
        return outcomes if self.extent is None else self.extent.tamed(outcomes, x)

    def intervals(self, outcomes: Floats, variances: Floats, level: float = 0.95) -> Floats:
        """[row, arm - 1, low or high]. None passes the effects that the outcome's range allows."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level is {level!r}. Give a number between 0 and 1, such as 0.95.")
        margins = ndtri((1 + level) / 2) * np.sqrt(variances)[..., None] * [-1, 1]
        widest = np.ptp(self.task.outcome.limits)
        return np.clip((outcomes[:, 1:] - outcomes[:, :1])[..., None] + margins, -widest, widest)

    def notes(self, covariates: Any) -> list[str]:
        """Reasons to doubt the predictions for these rows."""
        notes = list(self.encoding.notes(covariates))
        far = np.flatnonzero(self.extent.outside(self.encoding.transform(covariates)) if self.extent else [])
        if len(far):
            notes.append(
                f"{len(far):,} of these rows lie far outside the training rows, the first being row "
                f"{far[0] + 1:,}. Their effects are guesses, and their outcomes were kept within the range "
                "seen in training."
            )
        return notes

    @torch_defaults()
    def predict_outcomes(self, covariates: Any) -> Floats:
        """[row, arm], the control first."""
        return self.mean_outcomes(self.encoding.transform(covariates))

    @torch_defaults()
    def predict_intervals(self, covariates: Any, level: float = 0.95) -> Floats:
        """[row, arm - 1, low or high]"""
        return self.intervals(*self.outcomes_and_variances(self.encoding.transform(covariates)), level)

    @torch_defaults()
    def predict_spread(self, covariates: Any, draws: int) -> Floats:
        """[row, arm - 1]: each effect's SD over Monte Carlo dropout draws. It is no confidence interval."""
        outcome = self._outcome()
        if not isinstance(outcome, FittedNetwork):
            raise no_dropout(self.settings.model.name)
        if draws < 2:
            raise InputError(f"draws is {draws}. A spread needs 2 or more.")

        def variance(x: Tensor) -> Tensor:
            propensity = self.propensity.predict(x).float()
            return torch.stack([effects_of(outcome.draw(x, propensity)) for _ in range(draws)]).var(0)

        with seeded(self.settings.seed, torch.device("cpu")):
            xs = [self.encoding.transform(covariates)] * len(self.propensity)
            return np.sqrt(np.mean(apply(variance, xs), axis=0))

    def _outcome(self) -> Fitted:
        if self.outcome is None:
            raise InputError("This run had no outcome, so it has no effects to predict.")
        return self.outcome
