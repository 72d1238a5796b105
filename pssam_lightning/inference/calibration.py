"""Weights under which each arm has the target population's mean of every feature."""

import numpy as np
from scipy.linalg import solve
from scipy.special import logsumexp, softmax

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import Basis

SPREAD = 0.3  # how far the logarithm of an estimated weight is expected to err
ROUNDS = 4
CLOSE_ENOUGH = 0.002  # between the arms' means of a standardised feature
NEWTON_STEPS = 25
TOLERANCE = 1e-9  # of the objective


def calibrated(basis: Basis, t: Ints, start: Floats, target: Floats, spread: float = SPREAD) -> Floats:
    """Entropy balancing (Hainmueller, 2012) of each arm to the `target` weights, whose sum it then has.

    An arm's weights are start exp(Z b), where b minimises

        log sum(start exp(Z b)) - b' mean_target(Z) + |b|^2 trace(Var Z) / (2 m spread^2)

    for the arm's effective size m. The penalty is a prior that the start's logarithm errs by about `spread`.
    So balance is close where the rows allow it, and the weights stay moderate where they don't.
    """
    means, weights = basis.totals(target) / target.sum(), np.zeros(len(t))
    for arm in np.unique(t[start > 0]):
        rows = np.flatnonzero((t == arm) & (start > 0))
        weights[rows] = target.sum() * _tilted(basis.take(rows), start[rows], means, spread)
    return weights


def converged(basis: Basis, t: Ints, weights: Floats, target: Floats | None) -> Floats:
    """Calibrated again and again, to the `target` or else to the arms' common mean."""
    for _ in range(ROUNDS):
        totals = np.bincount(t, weights).clip(1e-300)
        means = [basis.totals(weights * (t == arm)) / total for arm, total in enumerate(totals)]
        if np.ptp(means, axis=0).max(initial=0) < CLOSE_ENOUGH:
            break
        weights = calibrated(basis, t, weights, weights / (t.max() + 1) if target is None else target, 1.0)
    return weights


def _tilted(basis: Basis, start: Floats, means: Floats, spread: float) -> Floats:
    """By Newton's method with halved steps. The result sums to 1."""
    shares, tilt = start / start.sum(), np.zeros(basis.width)
    if not basis.width:
        return shares
    ridge = max(np.trace(_moments(basis, shares)[1]), 1.0) * (shares @ shares) / spread**2

    def objective(tilt: Floats) -> float:
        return float(logsumexp(basis.times(tilt), b=start) - tilt @ means + ridge * (tilt @ tilt) / 2)

    for _ in range(NEWTON_STEPS):
        mean, covariance = _moments(basis, shares)
        gradient = mean - means + ridge * tilt
        step = solve(covariance + ridge * np.eye(basis.width), gradient, assume_a="pos")
        if gradient @ step < TOLERANCE:
            break
        before = objective(tilt)
        while objective(tilt - step) > before:
            step /= 2
        tilt -= step
        shares = softmax(np.log(start) + basis.times(tilt))
    return shares


def _moments(basis: Basis, shares: Floats) -> tuple[Floats, Floats]:
    mean = basis.totals(shares)
    return mean, basis.gram(shares) - np.outer(mean, mean)
