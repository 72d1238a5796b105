"""How to mix candidates, from their out-of-fold predictions.

Weights are posterior means, not minimisers: with few rows they stay near the prior's, and with many they
approach the least-squares mix.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from torch import Tensor

from pssam_lightning.core.types import Flags, Floats, Ints

DRAWS = 4000


class Prior(NamedTuple):
    """Of one part of a mix. Absence lets a hopeless part get no weight at all."""

    presence: float
    concentration: float  # Dirichlet, among the parts that are present


CANDIDATE = Prior(0.4, 1.0)
HAZARDS = Prior(1.0, 12.0)  # they learn from whole times, of which a pseudo-outcome keeps only one number
TREES = Prior(1.0, 0.5)
# The parts of an effect: the outcome's blend, a candidate that shrinks its own effect, and a constant.
BLENDED, SHRUNK, CONSTANT = Prior(0.27, 1.0), Prior(0.52, 1.5), Prior(0.5, 0.5)
TIMED = Prior(1.0, 3.5)  # such a candidate for a time to event
STRETCH = 1.1  # of such a candidate's effect, so that the mix can undo some of the shrinkage
# The sizes that a mean effect may have, and their odds before any data. A study is planned for the effect
# that it expects, so the unit is its standard error.
MEAN_SIZES = np.array([0, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 512])
MEAN_ODDS = np.array([1, 1, 1, 1, 1, 1, 1, 1, 0.5, 0.3, 0.1])


@cache
def _mixes(priors: tuple[Prior, ...]) -> Floats:
    rng, (presence, concentration) = np.random.default_rng(0), np.transpose(priors)
    sizes = rng.gamma(concentration, size=(DRAWS, len(priors))) * (
        rng.random((DRAWS, len(priors))) < presence
    )
    sizes = sizes[sizes.any(1)]
    return sizes / sizes.sum(1, keepdims=True)


def posterior_mix(columns: Floats, target: Floats, weight: Floats, priors: tuple[Prior, ...]) -> Floats:
    mixes, misses = _mixes(priors), columns - target[:, None]
    errors = (mixes @ (misses.T * weight @ misses) * mixes).sum(1)
    rows = weight.sum() ** 2 / (weight @ weight)
    likelihood = np.exp(-rows * (errors - errors.min()) / (2 * errors.min() + 1e-300))
    return likelihood @ mixes / likelihood.sum()


def outcome_weights(
    outcomes: Floats, t: Ints, y: Floats, weight: Floats, priors: tuple[Prior, ...] = ()
) -> Floats:
    """From [row, arm, candidate], by the error in each row's own arm."""
    return posterior_mix(
        outcomes[np.arange(len(t)), t], y, weight, priors or (CANDIDATE,) * outcomes.shape[2]
    )


def effect_mix(
    outcomes: Floats,
    rivals: Floats,
    priors: tuple[Prior, ...],
    t: Flags,
    y: Floats,
    propensity: Floats,
    folds: Ints,
    weight: Floats,
) -> tuple[Floats, float]:
    """The shares to take of the `outcomes`' effect and of each of its `rivals`, and the constant to add.

    Outcome error barely sees the effect, so this uses the R-loss of Nie and Wager.
    """
    effects, treatment_residual = np.column_stack([np.diff(outcomes), rivals]), t - propensity
    residual, information = y - outcomes[:, 0] - propensity * effects[:, 0], weight * treatment_residual**2
    constant = (weight * treatment_residual) @ residual / information.sum()
    residual = residual - treatment_residual * constant
    # A fold's mean prediction runs against its own outcomes, so only what varies within a fold is judged.
    totals = np.bincount(folds, information)[folds]
    varying = [effect - np.bincount(folds, information * effect)[folds] / totals for effect in effects.T]
    columns = np.column_stack([*(treatment_residual * varying), np.zeros(len(t))])
    mix = posterior_mix(columns, residual, weight, (BLENDED, *priors, CONSTANT))
    # Penalties bias the mean effect. It moves to the constant as far as the gap stands out from noise.
    means = information @ effects / information.sum()
    noise = (weight * information) @ (residual - columns @ mix) ** 2 / information.sum() ** 2
    gap = constant - means[0]
    trust = max(mix[-1], gap**2 / (gap**2 + noise + 1e-300))
    variation = information @ (mix[:-1] @ varying) ** 2 / information.sum()
    mean = shrunk_mean(means[0] + trust * gap, noise, variation)
    return mix[:-1], float(mean - means @ mix[:-1])


def information(propensity: Tensor) -> Tensor:
    """[..., arm - 1]: what a row tells of each effect, 1 / (1/p_0 + 1/p_a). With two arms it is p (1 - p)."""
    inverse = 1 / propensity
    return 1 / (inverse[..., 1:] + inverse[..., :1])


def shrunk_mean(mean: float, variance: float, variation: float) -> float:
    """Its posterior mean. One that is lost in its `variance` moves toward 0, and a clear one hardly moves.

    An effect whose `variation` between rows is large has no reason to average out near 0.
    """
    signals = variance * MEAN_SIZES**2 + variation
    totals = signals + variance + 1e-300
    chances = softmax(np.log(MEAN_ODDS) - (np.log(totals) + mean**2 / totals) / 2)
    return float(mean * (chances @ (signals / totals)))
