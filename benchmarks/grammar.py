"""Cohorts whose confounder is a random formula of the covariates, so that no method can have listed it."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, ndtr

ROWS = 1500
NORMAL, SKEWED, BOUNDED, GRADES, FLAGS = 7, 4, 2, 2, 5
DEPTH = 2
STRENGTH = 0.8  # of the confounder, on the treatment's logit and on the outcome

JOINS: tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], ...] = (
    np.add,
    np.subtract,
    np.multiply,
    np.minimum,
    np.hypot,
    lambda first, second: first / (1 + second**2),
    lambda first, second: np.where(second > 0, first, 0),
)
BENDS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda values: values,
    lambda values: np.tanh(3 * values),
    lambda values: 1.0 * (values > np.median(values)),
    lambda values: np.sqrt(np.abs(values)),
    lambda values: np.exp(-(values**2)),
)


def _standardised(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean()) / (values.std() or 1)).clip(-3, 3)


def _covariates(rng: np.random.Generator) -> np.ndarray:
    """Neighbouring columns of a random order are correlated."""
    sizes = np.cumsum([NORMAL, SKEWED, BOUNDED, GRADES, FLAGS])
    places = rng.permutation(sizes[-1])
    correlation = rng.uniform(0.2, 0.8) ** np.abs(places[:, None] - places)
    latent = rng.normal(size=(ROWS, sizes[-1])) @ np.linalg.cholesky(correlation).T
    normal, skewed, bounded, grades, flags = np.hsplit(latent, sizes[:-1])
    flags = flags > rng.uniform(-0.5, 1, FLAGS)
    return np.hstack([normal, np.exp(0.6 * skewed), ndtr(bounded), np.floor(5 * ndtr(grades)), flags])


def _formula(rng: np.random.Generator, x: np.ndarray, depth: int) -> np.ndarray:
    """A column, or two smaller formulas joined and then bent."""
    if depth == 0 or (depth < DEPTH and rng.random() < 0.4):
        return _standardised(x[:, rng.integers(x.shape[1])])
    joined = JOINS[rng.integers(len(JOINS))](_formula(rng, x, depth - 1), _formula(rng, x, depth - 1))
    return _standardised(BENDS[rng.integers(len(BENDS))](_standardised(joined)))


def draw(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """x, t, y and each row's effect."""
    rng = np.random.default_rng([seed, 2025])
    x = _covariates(rng)
    confounder = STRENGTH * _formula(rng, x, DEPTH)
    taste, prognosis = (_standardised(x @ (rng.normal(size=x.shape[1]) / x.std(0))) for _ in range(2))
    t = rng.binomial(1, expit(confounder + 0.4 * taste + rng.uniform(-0.6, 0.3)).clip(0.04, 0.96))
    effect = rng.normal(0, 0.5) + rng.uniform(0, 0.5) * _formula(rng, x, 1)
    return x, t, rng.normal(confounder + 0.6 * prognosis + effect * t), effect
