"""Real rows with their out-of-fold predictions, and the scores that these give."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.adjustment import Adjusted, Regression
from pssam_lightning.inference.basis import Basis, scan_rows
from pssam_lightning.inference.leftover import Leftover, leftover_confounding
from pssam_lightning.inference.patterns import one_hot
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.support import Support
from pssam_lightning.inference.variance import Estimate, Sampling

LEAST_OBSERVED = 0.05  # the least chance of an observed outcome that is divided by


@dataclass(frozen=True)
class CrossFit(Support):
    outcomes: Floats  # [row, arm]
    folds: Ints
    outcome: Outcome = field(default_factory=Continuous)
    observation: Floats | None = None  # the chance that each row's outcome is observed, if any is lost
    each_fold: Floats | None = None  # [fold, row, arm]: every fold's predictions of the `scan_rows`

    def with_outcomes(self, outcomes: Floats, each_fold: Floats | None, **changes: Any) -> CrossFit:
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

    @cached_property
    def _scores(self) -> dict[str, Scores]:
        return {}

    def scores(self, population: str) -> Scores:
        if population not in self._scores:
            self._scores[population] = self._scored(population)
        return self._scores[population]

    def _scored(self, population: str) -> Scores:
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
