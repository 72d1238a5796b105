"""The variance of each row's predicted effect, from the models that cross-fitting leaves behind.

Its weights gave the best interval score, at 95% coverage, on simulated cohorts of many kinds.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pssam_lightning.models import blending
from pssam_lightning.models.auto import Blend
from pssam_lightning.models.base import Fitted, effects_of

JACKKNIFE_WEIGHT = 1 / 3  # of a row's own variance between folds, and again of its mean over rows
LEAST_CHANCE = 0.02


def jackknife(effects: Tensor) -> Tensor:
    """From [fold, row, arm - 1]. Any two folds share most of their rows, so they differ far too little."""
    return (len(effects) - 1) * effects.var(0)


def information(propensity: Tensor) -> Tensor:
    """[row, arm - 1]: how much a row tells of each effect. With two arms it is p (1 - p)."""
    return blending.information(propensity.clamp(LEAST_CHANCE / (propensity.shape[1] - 1)))


@dataclass(frozen=True)
class Uncertainty:
    """What the training rows showed. Each list has an entry for each arm but the control."""

    shared: list[float]  # the variance that every row has
    average: list[float]  # the variance of the average effect
    information: list[float]  # its mean over the rows

    def predict(
        self, outcome: Fitted, x: Tensor, propensity: Tensor, one_fold: bool
    ) -> tuple[Tensor, Tensor]:
        """The folds' mean outcomes, and the variances [row, arm - 1] of its effects or of `one_fold`'s.

        Both tensors that it takes have an axis of folds.
        """
        disagreement: Tensor | float = 0.0
        if isinstance(outcome, Blend):
            candidates = outcome.each_candidate(x, propensity)
            outcomes = outcome.blended(x, propensity, candidates)
            each = effects_of(candidates.mean(0).mT)  # [row, candidate, arm - 1]
            weights = outcome.mixes.weights.mean(0)[:, None]
            disagreement = (weights * (each - (weights * each).sum(1, keepdim=True)) ** 2).sum(1)
        else:
            outcomes = outcome.predict(x, propensity)
        effects = effects_of(outcomes)
        own = JACKKNIFE_WEIGHT * jackknife(effects) + one_fold * effects.var(0, correction=0) + disagreement
        shared, average, usual = torch.tensor(
            [self.shared, self.average, self.information], dtype=torch.float64
        )
        thinness = x[0].square().mean(1, keepdim=True) + usual / information(propensity.mean(0))
        unseen = average * thinness  # variation that is too faint to find
        return outcomes.mean(0), own + shared + unseen
