"""Real rows with their out-of-fold predictions: what they support, and their scores."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.populations import (
    ATE,
    ATT,
    OVERLAP,
    POPULATIONS,
    own_arm,
    propensity_floors,
)
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate, Sampling

POOR_OVERLAP = 0.1  # the share of clipped rows past which the data don't support an effect
LEAST_OBSERVED = 0.05  # the least chance of an observed outcome that is divided by


@dataclass(frozen=True)
class Support:
    """Which effects the overlap of the arms allows. It needs no outcome."""

    sample: Sample
    propensity: Floats  # [row, arm], unclipped

    @property
    def arms(self) -> int:
        return self.propensity.shape[1]

    @cached_property
    def floors(self) -> Floats:
        """A known propensity is never clipped."""
        known = self.sample.known_propensity is not None
        return np.zeros(self.arms) if known else propensity_floors(self.sample.t, self.sample.weight)

    @cached_property
    def clipped(self) -> float:
        return float(np.average((self.propensity < self.floors).any(1), weights=self.sample.weight))

    @cached_property
    def treated_clipped(self) -> float:
        """The share of treated rows that have next to no rows like them in another arm."""
        treated = self.sample.t > 0
        chances = self.propensity[treated]
        chances[:, 1:] /= chances[:, 1:].sum(1, keepdims=True)
        return float(np.average((chances < self.floors).any(1), weights=self.sample.weight[treated]))

    def allows(self, population: str) -> bool:
        return {ATE: self.clipped, ATT: self.treated_clipped}.get(population, 0) <= POOR_OVERLAP

    @property
    def estimands(self) -> list[str]:
        """Those to show, with the one to lead with first."""
        shown = [ATE, ATT] if self.allows(ATE) and self.allows(ATT) else [ATE, ATT, OVERLAP]
        return sorted(shown, key=lambda population: not self.allows(population))

    @property
    def lead(self) -> str:
        return self.estimands[0]

    def population_weights(self, population: str) -> tuple[Floats, Floats]:
        """Each row's weight in the population, and the weight that makes its own arm stand for it."""
        member, residual = POPULATIONS[population](self.sample.t, self.propensity, self.floors)
        return member * self.sample.weight, residual * self.sample.weight

    def weights(self, population: str) -> Floats:
        """Inverse propensity weights: what a residual of 1 adds to the estimate's mean."""
        member, residual = self.population_weights(population)
        return residual / member.mean()


@dataclass(frozen=True)
class CrossFit(Support):
    outcomes: Floats  # [row, arm]
    folds: Ints
    outcome: Outcome = field(default_factory=Continuous)
    observation: Floats | None = None  # the chance that each row's outcome is observed, if any is lost

    def population_weights(self, population: str) -> tuple[Floats, Floats]:
        member, residual = super().population_weights(population)
        if self.observation is not None:
            residual = residual * self.sample.observed / self.observation.clip(LEAST_OBSERVED)
        return member, residual

    @cached_property
    def residuals(self) -> Floats:
        """0 where the outcome is lost."""
        return np.nan_to_num(self.sample.y - own_arm(self.outcomes, self.sample.t))

    @property
    def events(self) -> np.ndarray:
        """The sum of each arm's observed outcomes."""
        return np.bincount(self.sample.t, np.nan_to_num(self.sample.y))

    def effect(self, population: str, arm: int = 1) -> Estimate:
        return self.scores(population).contrast(arm)

    def means(self, population: str, arm: int = 1) -> dict[str, Estimate]:
        """Of an arm and the control. Without an event in each, a ratio would be the model's invention."""
        scores, average = self.scores(population), self.outcome.average
        ratio = scores.ratio(arm) if self.outcome.has_ratio and self.events[[0, arm]].all() else None
        means = {f"{average}_treated": scores.mean(arm), f"{average}_control": scores.mean(0)}
        return means | ({f"{average}_ratio": ratio} if ratio else {})

    def scores(self, population: str) -> Scores:
        member, residual = self.population_weights(population)
        residual_weights = residual[:, None] * np.eye(self.arms)[self.sample.t]
        values = member[:, None] * self.outcomes + residual_weights * self.residuals[:, None]
        return Scores(values, member, residual_weights, self.outcome, Sampling.of(self.sample))
