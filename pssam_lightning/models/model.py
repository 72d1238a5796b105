"""One replicate's fitted model on new rows: the mean of its folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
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

    def mean_outcomes(self, x: Floats) -> Floats:
        """[row, arm], from encoded rows."""
        outcome = self._outcome()

        def predict(rows: Tensor) -> Tensor:
            stacked = rows.expand(len(self.propensity), -1, -1)
            return outcome.predict(stacked, self.propensity.predict(stacked).float()).mean(0, keepdim=True)

        outcomes = apply(predict, [x])[0]
        return outcomes if self.extent is None else self.extent.tamed(outcomes, x)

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
