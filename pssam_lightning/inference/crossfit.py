"""Real rows with their nuisance predictions, and the textbook scores that these give."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.moderation import PooledNoise
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.support import Support
from pssam_lightning.inference.variance import Estimate, Sampling

LEAST_OBSERVED = 0.05  # the least probability of an observed outcome that is divided by


@dataclass(frozen=True)
class CrossFit(Support):
    outcomes: Floats  # [row, arm]
    folds: Ints
    outcome: Outcome = field(default_factory=Continuous)
    observation: Floats | None = None  # the probability that each row's outcome is observed, if any isn't
    each_fold: Floats | None = None  # [fold, row, arm]: every fold's predictions of the `scan_rows`

    def with_outcomes(self, outcomes: Floats, **changes: Any) -> CrossFit:
        """By another outcome model."""
        return replace(self, outcomes=outcomes, each_fold=None, **changes)

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        target, weight = super().inverse_weights(population)
        if self.observation is not None:
            weight = weight * self.sample.observed / self.observation.clip(LEAST_OBSERVED)
        return target, weight

    @cached_property
    def residuals(self) -> Floats:
        """0 where the outcome is missing."""
        return np.nan_to_num(self.sample.y - own_arm(self.outcomes, self.sample.t))

    @property
    def expected_outcomes(self) -> Floats:
        """Of each row, before its arm is known."""
        return (self.outcomes * self.propensity).sum(1)

    @property
    def events(self) -> np.ndarray:
        """Each arm's count of events, or the sum of its observed outcomes."""
        return np.bincount(self.sample.t, self.outcome.events(self.sample))

    def effect(self, population: str, arm: int = 1) -> Estimate:
        return self.scores(population).contrast(arm)

    def means(self, population: str, arm: int = 1) -> dict[str, Estimate]:
        """Of an arm and the control. Without an event in each, a ratio would be the model's invention."""
        scores, average = self.scores(population), self.outcome.average
        ratio = scores.ratio(arm) if self.outcome.has_ratio and self.events[[0, arm]].all() else None
        means = {f"{average}_treated": scores.mean(arm), f"{average}_control": scores.mean(0)}
        return means | ({f"{average}_ratio": ratio} if ratio else {})

    def adjusted_outcomes(self, population: str) -> Floats:
        """[row, arm]: the predictions that the estimate rests on."""
        return self.outcomes

    def scores(self, population: str) -> Scores:
        """psi = m mu + w (y - mu), for target weights m and inverse probability weights w."""
        target, weight = self.population_weights(population)
        weights = weight[:, None] * np.eye(self.arms)[self.sample.t]
        values = target[:, None] * self.outcomes + weights * self.residuals[:, None]
        noise = PooledNoise.of(self.sample, self.residuals, self.expected_outcomes)
        return Scores(values, target, weights, self.outcome, Sampling.of(self.sample), noise=noise)

    def scores_of_part(self, population: str, y: Floats, outcomes: Floats, share: float) -> Scores:
        """Of an outcome that is about this `share` of the main one, such as the risk at an earlier time."""
        return self.with_outcomes(outcomes, sample=replace(self.sample, y=y)).scores(population)
