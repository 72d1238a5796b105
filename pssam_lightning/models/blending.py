"""How to mix candidates, from their out-of-fold predictions.

Weights are posterior means, not minimisers: with few rows they stay near even, and with many they
approach the least-squares mix.
"""

from functools import cache

import numpy as np

from pssam_lightning.core.types import Flags, Floats, Ints

DRAWS = 4000
CANDIDATE_PRIOR = 0.5  # Dirichlet
HAZARDS_PRIOR = 12.0  # they learn from whole times, of which a pseudo-outcome keeps only one number
CONSTANT_PRIOR = 0.3  # against 1 for a varying effect


@cache
def _mixes(prior: tuple[float, ...]) -> Floats:
    return np.random.default_rng(0).dirichlet(prior, DRAWS)


def posterior_mix(columns: Floats, target: Floats, weight: Floats, prior: tuple[float, ...]) -> Floats:
    mixes, misses = _mixes(prior), columns - target[:, None]
    errors = (mixes @ (misses.T * weight @ misses) * mixes).sum(1)
    rows = weight.sum() ** 2 / (weight @ weight)
    likelihood = np.exp(-rows * (errors - errors.min()) / (2 * errors.min() + 1e-300))
    return likelihood @ mixes / likelihood.sum()


def outcome_weights(
    outcomes: Floats, t: Ints, y: Floats, weight: Floats, prior: tuple[float, ...] = ()
) -> Floats:
    """From [row, arm, candidate], by the error in each row's own arm."""
    return posterior_mix(
        outcomes[np.arange(len(t)), t], y, weight, prior or (CANDIDATE_PRIOR,) * outcomes.shape[2]
    )


def effect_correction(
    outcomes: Floats, t: Flags, y: Floats, propensity: Floats, folds: Ints, weight: Floats
) -> tuple[float, float]:
    """The share of the predicted effect to keep, and the constant to add to it.

    Outcome error barely sees the effect, so this uses the R-loss of Nie and Wager, against a constant effect.
    """
    effect, treatment_residual = outcomes[:, 1] - outcomes[:, 0], t - propensity
    residual, information = y - outcomes[:, 0] - propensity * effect, weight * treatment_residual**2
    constant = (weight * treatment_residual) @ residual / information.sum()
    residual = residual - treatment_residual * constant
    # A fold's mean prediction runs against its own outcomes, so only what varies within a fold is judged.
    totals = np.bincount(folds, information)
    varying = effect - np.bincount(folds, information * effect)[folds] / totals[folds]
    columns = np.column_stack([treatment_residual * varying, np.zeros(len(t))])
    kept = posterior_mix(columns, residual, weight, (1.0, CONSTANT_PRIOR))[0]
    # Penalties bias the mean effect. It moves to the constant as far as the gap stands out from noise.
    mean = information @ effect / information.sum()
    noise = (weight * information) @ (residual - kept * columns[:, 0]) ** 2 / information.sum() ** 2
    trust = max(1 - kept, (constant - mean) ** 2 / ((constant - mean) ** 2 + noise + 1e-300))
    return float(kept), float(mean * (1 - kept) + trust * (constant - mean))
