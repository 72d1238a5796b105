"""Real rows with their out-of-fold predictions: what they support, and their scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.adjustment import Adjusted, Regression
from pssam_lightning.inference.basis import Basis, scan_rows
from pssam_lightning.inference.calibration import balancing_weights
from pssam_lightning.inference.leftover import Leftover, leftover_confounding
from pssam_lightning.inference.overlap import Overlap, shares_alone
from pssam_lightning.inference.patterns import one_hot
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

POOR_OVERLAP = 0.1  # the share of rows without counterparts past which the data don't support an effect
STRAY_ROWS = 0.01  # of the treated, that may lie in regions which lack an arm
NO_CHANCE = 1e-6
LEAST_OBSERVED = 0.05  # the least chance of an observed outcome that is divided by


@dataclass(frozen=True)
class Support:
    """Which effects the overlap of the arms allows, and the weights for each. It needs no outcome.

    Without a `basis` the weights are plain inverse propensities.
    """

    sample: Sample
    propensity: Floats  # [row, arm], unclipped
    basis: Basis | None = field(default=None, kw_only=True)
    overlap: Overlap = field(default_factory=Overlap, kw_only=True)

    @property
    def arms(self) -> int:
        return self.propensity.shape[1]

    @cached_property
    def floors(self) -> Floats:
        """A known propensity is never clipped."""
        known = self.sample.known_propensity is not None
        return np.zeros(self.arms) if known else propensity_floors(self.sample.t, self.sample.weight)

    @cached_property
    def chances(self) -> Floats:
        """The propensities, with next to none left for an arm in a region that lacks it."""
        if not self.overlap.regions:
            return self.propensity
        chances = self.propensity.copy()
        for region in self.overlap.regions:
            chances[region.holds(self.sample.x), region.arm] = NO_CHANCE
        return chances / chances.sum(1, keepdims=True)

    @cached_property
    def _clipped(self) -> tuple[float, float]:
        return shares_alone(self.sample, self.chances) if self.floors.any() else (0.0, 0.0)

    @property
    def clipped(self) -> float:
        return self._clipped[0]

    def alone(self, population: str) -> float:
        """The share of the population with next to no rows like them in some arm.

        It is the figure that no seed moves, unless the run's own propensities find far more such rows.
        """
        fixed, own = {
            ATE: (self.overlap.alone, self._clipped[0]),
            ATT: (self.overlap.treated_alone, self._clipped[1]),
        }.get(population, (0.0, 0.0))
        return max(fixed, own) if own > 2 * POOR_OVERLAP or self.basis is None else fixed

    @cached_property
    def _in_regions(self) -> dict[str, bool]:
        inside = np.zeros(len(self.sample), bool)
        for region in self.overlap.regions:
            inside |= region.holds(self.sample.x)
        return {ATE: bool(inside.any()), ATT: bool(inside[self.sample.t > 0].mean() > STRAY_ROWS)}

    def overlaps(self, population: str) -> bool:
        return self.alone(population) <= POOR_OVERLAP and not self._in_regions.get(population)

    @property
    def leftover(self) -> Leftover | None:
        """Confounding that the adjustment is seen to have left."""
        return None

    def allows(self, population: str) -> bool:
        return self.overlaps(population) and self.leftover is None

    @property
    def estimands(self) -> list[str]:
        """Those to show, with the one to lead with first."""
        shown = [ATE, ATT] if self.overlaps(ATE) and self.overlaps(ATT) else [ATE, ATT, OVERLAP]
        return sorted(shown, key=lambda population: not self.overlaps(population))

    @property
    def lead(self) -> str:
        return self.estimands[0]

    @property
    def widest(self) -> str:
        """The population in which rows are ranked and rules are judged."""
        return ATE if self.overlaps(ATE) else OVERLAP

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        member, residual = POPULATIONS[population](self.sample.t, self.chances, self.floors)
        return member * self.sample.weight, residual * self.sample.weight

    @cached_property
    def _weights(self) -> dict[str, tuple[Floats, Floats]]:
        return {}

    def population_weights(self, population: str) -> tuple[Floats, Floats]:
        """Each row's weight in the population, and the weight that makes its own arm stand for it."""
        if population not in self._weights:
            member, residual = self.inverse_weights(population)
            if self.basis is not None:
                residual = balancing_weights(self.basis, self.sample.t, residual, member.sum())
            self._weights[population] = member, residual
        return self._weights[population]

    def weights(self, population: str) -> Floats:
        """What a residual of 1 adds to the estimate's mean."""
        member, residual = self.population_weights(population)
        return residual / member.mean()


@dataclass(frozen=True)
class CrossFit(Support):
    outcomes: Floats  # [row, arm]
    folds: Ints
    outcome: Outcome = field(default_factory=Continuous)
    observation: Floats | None = None  # the chance that each row's outcome is observed, if any is lost
    each_fold: Floats | None = None  # [fold, row, arm]: every fold's predictions of the `scan_rows`

    def with_outcomes(self, outcomes: Floats, each_fold: Floats | None, **changes: Any) -> "CrossFit":
        """By another outcome model. The weights, which are the costly part, are shared."""
        other = replace(self, outcomes=outcomes, each_fold=each_fold, **changes)
        vars(other).update(_weights=self._weights, _regressions=self._regressions, _design=self._design)
        return other

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        member, residual = super().inverse_weights(population)
        if self.observation is not None:
            residual = residual * self.sample.observed / self.observation.clip(LEAST_OBSERVED)
        return member, residual

    @cached_property
    def residuals(self) -> Floats:
        """0 where the outcome is lost."""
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

    @cached_property
    def _design(self) -> Basis:
        assert self.basis is not None
        return self.basis.beside(one_hot(self.sample.t))

    @cached_property
    def _drift(self) -> Floats:
        """The linear part of how each row's own fold departs from the folds' mean prediction.

        Balance cancels a linear error only if every fold has the same one, so this is taken out.
        """
        if self.each_fold is None or self.basis is None or not self.basis.width:
            return np.zeros(len(self.sample))
        rows = scan_rows(self.sample)
        expected = (self.each_fold * self.chances[rows]).sum(2).T
        departures = expected - expected.mean(1, keepdims=True)
        design = self.basis.take(rows).beside(one_hot(np.zeros(len(rows), int)))
        slopes, levels = np.split(design.regress(departures), [self.basis.width])
        return own_arm(self.basis.times(slopes) + levels, self.folds)

    @cached_property
    def _predictions(self) -> Floats:
        """[row, arm]: the models' predictions, as far as they explain what the basis doesn't.

        Where the basis holds the true shape, a model's rough copy of it only adds errors, and these go with
        the propensity's. So the predictions are scaled by their least-squares slope beside the basis.
        """
        predictions = self.outcomes - self._drift[:, None]
        if self.basis is None or not self.basis.width:
            return predictions
        rows = scan_rows(self.sample)
        rows = rows[self.sample.observed[rows]]
        design, own = self._design.take(rows), own_arm(predictions, self.sample.t)[rows]
        own = own - own.mean()
        beyond = own - design.times(design.regress(own))
        if beyond @ beyond <= 1e-6 * (own @ own):
            return predictions
        slope = 1 + beyond @ (self.residuals + self._drift)[rows] / (beyond @ beyond)
        return predictions.mean() + np.clip(slope, 0, 1) * (predictions - predictions.mean())

    @cached_property
    def _regressions(self) -> dict[str, Regression]:
        return {}

    @cached_property
    def _adjustments(self) -> dict[str, Adjusted]:
        return {}

    def _adjusted(self, population: str) -> Adjusted:
        if population not in self._regressions:
            member, residual = self.population_weights(population)
            regression = Regression(self._design, self.sample.t, residual, member, self.sample.cluster)
            self._regressions[population] = regression
        if population not in self._adjustments:
            residuals = self.residuals + own_arm(self.outcomes - self._predictions, self.sample.t)
            self._adjustments[population] = self._regressions[population].adjust(residuals)
        return self._adjustments[population]

    def adjusted_outcomes(self, population: str) -> Floats:
        """[row, arm]: the predictions, with the last regression as it would be without the row."""
        adjusted = self._adjusted(population)
        return self._predictions + adjusted.fitted - adjusted.excess[:, None]

    @cached_property
    def _shortfall(self) -> Floats | None:
        """Only for a binary outcome. In a trial no rows have weights so large that their events matter."""
        if self.outcome.has_noise or self.sample.known_propensity is not None:
            return None
        risks = own_arm(self.outcomes, self.sample.t).clip(0, 1)
        return risks * (1 - risks) - self.residuals**2

    def scores(self, population: str) -> Scores:
        member, residual = self.population_weights(population)
        if self.basis is None:
            weights = residual[:, None] * np.eye(self.arms)[self.sample.t]
            outcomes, residuals, excess = self.outcomes, self.residuals, None
        else:
            fitted, residuals, excess = self._adjusted(population)
            weights = self._regressions[population].residual_weights
            outcomes = self._predictions + fitted
            if np.ptp(self.sample.weight):
                # Sampling weights may go with the outcome. The regression leans toward heavy rows, which
                # would then be under-counted, so each row keeps the residual of a fit without it.
                residuals, excess = residuals + excess, None
        values = member[:, None] * outcomes + weights * residuals[:, None]
        return Scores(
            values, member, weights, self.outcome, Sampling.of(self.sample), excess, self._shortfall
        )

    @cached_property
    def leftover(self) -> Leftover | None:
        if self.basis is None or self.sample.known_propensity is not None:
            return None
        scores = self.scores(self.lead)
        weights = (scores.residual_weights[:, 1:] - scores.residual_weights[:, :1]) / scores.weight.mean()
        se = min(scores.contrast(arm).se for arm in range(1, self.arms))
        return leftover_confounding(self.sample, self._adjusted(self.lead).residuals, weights, se)
