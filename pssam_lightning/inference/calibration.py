"""Weights under which the arms have the same mean of every feature."""

import numpy as np
from scipy.linalg import solve
from scipy.special import logsumexp

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import RIDGE, Basis

RIDGES = (RIDGE, 1.0, 30.0)  # in rows; the first leaves no gap to speak of
MOST_COST = 3.0  # the times that balance may raise the sum of the squared weights
ROWS_PER_FEATURE = 2  # of Kish's effective rows, which balance must leave
NEWTON_STEPS = 25
TOLERANCE = 1e-4  # of the dual objective, whose unit is a row's log likelihood


def balancing_weights(basis: Basis, t: Ints, start: Floats, total: float) -> Floats:
    """The weights nearest to `start` in entropy that balance the basis. Each arm's sum to `total`.

    An arm's weights are tilted by exp(Z b), and the arms' b sum to zero. So the arms meet each other, which
    takes half the conditions of meeting the population, and mends any error of a propensity's logit that is
    linear in Z. Where exact balance would rest on a few rows it is approximate, or is not tried.
    """
    arms = [np.flatnonzero((t == arm) & (start > 0)) for arm in range(t.max() + 1)]
    start = start * total / np.bincount(t, start).clip(1e-300)[t]
    if not basis.width or not all(map(len, arms)):
        return start
    dual = _Dual([basis.take(rows) for rows in arms], [np.log(start[rows]) for rows in arms], len(t))
    for ridge in RIDGES:
        weights = np.zeros(len(t))
        weights[np.concatenate(arms)] = total * np.concatenate(dual.shares(ridge))
        effective_rows = weights.sum() ** 2 / (weights @ weights)
        if (
            weights @ weights <= MOST_COST * (start @ start)
            and effective_rows >= ROWS_PER_FEATURE * basis.width
        ):
            return weights
    return start


class _Dual:
    """Minimises, over the tilts, the sum of the logs of the arms' total weights."""

    def __init__(self, bases: list[Basis], logs: list[Floats], rows: int) -> None:
        self.bases, self.logs, self.rows = bases, logs, rows

    def shares(self, ridge: float) -> list[Floats]:
        """Each arm's weights, summing to 1, by Newton's method with halved steps."""
        ridge, others = ridge / self.rows, len(self.bases) - 1
        tilts = np.zeros((others + 1, self.bases[0].width))
        value, shares = self._evaluate(tilts, ridge)
        for _ in range(NEWTON_STEPS):
            means = np.array([basis.totals(own) for basis, own in zip(self.bases, shares, strict=True)])
            slopes = means + ridge * tilts
            curvatures = [
                basis.gram(own) - np.outer(mean, mean) + ridge * np.eye(len(mean))
                for basis, own, mean in zip(self.bases, shares, means, strict=True)
            ]
            # The control's tilt is minus the sum of the others'.
            hessian = np.tile(curvatures[0], (others, others))
            for arm, place in enumerate(np.split(np.arange(len(hessian)), others), 1):
                hessian[np.ix_(place, place)] += curvatures[arm]
            gradient = (slopes[1:] - slopes[0]).ravel()
            step = solve(hessian, gradient, assume_a="pos").reshape(others, -1)
            if gradient @ step.ravel() < TOLERANCE / self.rows:
                break
            step = np.vstack([-step.sum(0), step])
            for size in 0.5 ** np.arange(20):
                if (trial := self._evaluate(tilts - size * step, ridge))[0] < value:
                    tilts, (value, shares) = tilts - size * step, trial
                    break
        return shares

    def _evaluate(self, tilts: Floats, ridge: float) -> tuple[float, list[Floats]]:
        logs = [
            log + basis.times(tilt) for basis, log, tilt in zip(self.bases, self.logs, tilts, strict=True)
        ]
        sums = [logsumexp(log) for log in logs]
        value = sum(sums) + ridge * (tilts**2).sum() / 2
        return float(value), [np.exp(log - own) for log, own in zip(logs, sums, strict=True)]
