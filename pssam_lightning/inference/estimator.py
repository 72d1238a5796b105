"""The estimate that a run reports: from nuisances to scores. docs/method.md gives its formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from pssam_lightning.core.types import Floats
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.correction import Coordinates, Correction, residual_correction
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.leftover import leftover_confounding
from pssam_lightning.inference.moderation import PooledNoise
from pssam_lightning.inference.patterns import one_hot
from pssam_lightning.inference.populations import POPULATIONS, own_arm
from pssam_lightning.inference.regression import Regression
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Sampling

BIAS_LEFT = 0.4  # for each unit by which the overshoot moved an estimate


def doubly_robust(nuisances: CrossFit, basis: Basis, directions: Sequence[Coordinates]) -> DoublyRobust:
    """Corrects the predictions, and scores the rows for each estimand."""
    sample = nuisances.sample
    design, regressions = basis.beside(one_hot(sample.t)), {}
    for estimand in POPULATIONS:
        target, weight = nuisances.population_weights(estimand)
        regressions[estimand] = Regression.of(design, sample.t, weight, target, sample.cluster)
    return _scored(nuisances, basis, directions, regressions)


def _scored(
    nuisances: CrossFit,
    basis: Basis,
    directions: Sequence[Coordinates],
    regressions: Mapping[str, Regression],
) -> DoublyRobust:
    correction = residual_correction(nuisances, basis, directions)
    predictions = nuisances.outcomes + (correction.best + correction.overshoot)[:, None]
    scores = {
        estimand: aipw_scores(nuisances, predictions, regression, BIAS_LEFT * correction.overshoot)
        for estimand, regression in regressions.items()
    }
    return DoublyRobust(
        **_fields(nuisances),
        basis=basis,
        directions=directions,
        regressions=regressions,
        correction=correction,
        by_estimand=scores,
    )


def checked(estimate: DoublyRobust) -> DoublyRobust:
    """With any confounding that is seen to be left in the effect that leads."""
    if not estimate.directions:
        return estimate
    sample, lead, best = estimate.sample, estimate.lead, estimate.correction.best
    residuals = estimate.regressions[lead].fit(sample.observed * (estimate.residuals - best)).residuals
    features = estimate.directions[0].features
    leftover = leftover_confounding(sample, features, estimate.folds, residuals, best, estimate.scores(lead))
    return replace(estimate, leftover=leftover)


def aipw_scores(nuisances: CrossFit, predictions: Floats, regression: Regression, blur: Floats) -> Scores:
    """psi = m mu + w (y - mu), for each arm (Robins, Rotnitzky and Zhao, 1994).

    m is the target weight, mu the prediction with the regression's fit added, and w its implied weight.
    """
    sample, target, weights = nuisances.sample, regression.target, regression.implied_weights
    fitted = regression.fit(np.nan_to_num(sample.y - own_arm(predictions, sample.t)))
    values = target[:, None] * (predictions + fitted.outcomes) + weights * fitted.residuals[:, None]
    # A sampling weight s may depend on the outcome, and a heavy row then pulls the fit toward itself. The
    # jackknife takes out the part of that pull which is due to s, and is 0 where s is 1.
    pull = regression.leverage * (1 - 1 / sample.weight)
    values += (weights - target[:, None]) * (pull * fitted.residuals)[:, None]
    noise = PooledNoise.of(sample, fitted.residuals + fitted.leave_out, nuisances.expected_outcomes)
    return Scores(
        values, target, weights, nuisances.outcome, Sampling.of(sample), fitted.leave_out, noise, blur
    )


def _fields(nuisances: CrossFit) -> dict[str, Any]:
    return {entry.name: getattr(nuisances, entry.name) for entry in fields(CrossFit)}


@dataclass(frozen=True, kw_only=True)
class DoublyRobust(CrossFit):
    """The nuisances, with what `doubly_robust` made of them."""

    basis: Basis
    directions: Sequence[Coordinates]
    regressions: Mapping[str, Regression]
    correction: Correction
    by_estimand: Mapping[str, Scores] = field(repr=False)

    def scores(self, population: str) -> Scores:
        return self.by_estimand[population]

    def with_outcomes(self, outcomes: Floats, **changes: Any) -> DoublyRobust:
        """By another outcome model, with the same weights and directions."""
        nuisances = CrossFit(**_fields(self)).with_outcomes(outcomes, **changes)
        return _scored(nuisances, self.basis, self.directions, self.regressions)

    def scores_of_part(self, population: str, y: Floats, outcomes: Floats, share: float) -> Scores:
        """It takes that share of the correction."""
        blur = share * BIAS_LEFT * self.correction.overshoot
        predictions = outcomes + share * np.sum(self.correction, axis=0)[:, None]
        part = replace(self, sample=replace(self.sample, y=y))
        return aipw_scores(part, predictions, self.regressions[population], blur)

    def adjusted_outcomes(self, population: str) -> Floats:
        """With the regression as it would be without the row."""
        correction = np.sum(self.correction, axis=0)
        fitted = self.regressions[population].fit(self.sample.observed * (self.residuals - correction))
        return self.outcomes + fitted.outcomes + (correction - fitted.leave_out)[:, None]
