"""Simulated, confounded cohorts whose true effects are known.

A kind and a seed fix the coefficients and the test rows, so cohorts of different sizes share one population.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

TEST_ROWS = 1000
REFERENCE_ROWS = 5000  # of the population, by which every function is standardised

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Draw:
    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    mu0: np.ndarray
    mu1: np.ndarray
    propensity: np.ndarray
    x_test: np.ndarray
    effect_test: np.ndarray

    @property
    def ate(self) -> float:
        return float(np.mean(self.mu1 - self.mu0))

    @property
    def att(self) -> float:
        return float(np.mean((self.mu1 - self.mu0)[self.t == 1]))


def _signed(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count)


def linear(rng: np.random.Generator, columns: np.ndarray) -> Function:
    weights = _signed(rng, len(columns))
    return lambda x: x[:, columns] @ weights


def curves(rng: np.random.Generator, columns: np.ndarray) -> Function:
    """A slope, a wave and a bend for each column, and one product."""
    slope, wave, bend = (_signed(rng, len(columns)) for _ in range(3))
    frequency, phase = rng.uniform(0.7, 1.7, len(columns)), rng.uniform(0, 2 * np.pi, len(columns))
    product = _signed(rng, 1) / 2

    def function(x: np.ndarray) -> np.ndarray:
        z = x[:, columns]
        additive = z @ slope / 2 + np.sin(frequency * z + phase) @ wave + np.logaddexp(0, 2 * z) @ bend / 4
        return additive + product * z[:, 0] * z[:, 1]

    return function


def steps(rng: np.random.Generator, columns: np.ndarray) -> Function:
    """A jump for each column, and one more where the first two are both past theirs."""
    cuts, heights = rng.uniform(-0.6, 0.6, len(columns)), _signed(rng, len(columns) + 1)

    def function(x: np.ndarray) -> np.ndarray:
        above = x[:, columns] > cuts
        return np.column_stack([above, above[:, 0] & above[:, 1]]) @ heights

    return function


@dataclass(frozen=True)
class Kind:
    """Spreads are standard deviations: in units of the noise, or on the logit scale if `risk` is set."""

    shape: Callable[[np.random.Generator, np.ndarray], Function] = curves
    dense: bool = False  # every covariate matters, not just a few
    skewed: bool = False  # numeric covariates are seen through an exponential
    baseline: float = 2.0  # the spread of mu0
    mean_effect: float = 1.0
    heterogeneity: float = 1.0  # the spread of the effect
    selection: float = 0.9  # the spread of the propensity's logit
    risk: float | None = None  # of a typical control, if the outcome is binary


DESIGNS = {
    "smooth": Kind(),
    "thresholds": Kind(shape=steps),
    "dense": Kind(shape=linear, dense=True),
    "constant": Kind(heterogeneity=0),
    "no_effect": Kind(mean_effect=0, heterogeneity=0),
    "skewed": Kind(skewed=True),
    "weak": Kind(baseline=0.5, mean_effect=0.2, heterogeneity=0.2),
    "poor_overlap": Kind(selection=2.5),
    "rare_binary": Kind(baseline=0.9, mean_effect=0.5, heterogeneity=0.5, risk=0.03),
}
KINDS = tuple(DESIGNS)


class Population:
    """Correlated covariates, the last third of them 0 or 1, with their outcomes and propensities."""

    def __init__(self, kind: Kind, covariates: int, rng: np.random.Generator) -> None:
        self.kind = kind
        self.numeric = covariates - covariates // 3
        self.loadings = rng.normal(0, 0.35, (3, covariates))
        self.cuts = rng.uniform(-1, 1, covariates - self.numeric)
        self.skews = rng.uniform(0.7, 1.5, self.numeric)
        self.reference = self.latent(REFERENCE_ROWS, rng)

        numeric = rng.permutation(self.numeric)
        flags = self.numeric + rng.permutation(len(self.cuts))
        # Some columns confound, some modify the effect, one only sways treatment, and the rest are noise.
        roles = (np.r_[numeric[:4], flags[:2]], numeric[[0, 4]], np.r_[numeric[[1, 2, 5]], flags[0]])
        prognostic, modifying, selecting = [np.arange(covariates)] * 3 if kind.dense else roles
        self.baseline = self.standardised(kind.shape(rng, prognostic))
        self.modifier = self.standardised(kind.shape(rng, modifying))
        preference, prognosis = self.standardised(linear(rng, selecting)), rng.choice([-0.6, 0.6])
        self.selection = self.standardised(lambda z: preference(z) + prognosis * self.baseline(z))
        self.intercept = rng.uniform(-1, 0.3)

    def latent(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.normal(size=(rows, 3)) @ self.loadings + rng.normal(size=(rows, self.loadings.shape[1]))
        z /= np.sqrt(1 + (self.loadings**2).sum(0))
        z[:, self.numeric :] = z[:, self.numeric :] > self.cuts
        return z

    def standardised(self, function: Function) -> Function:
        values = function(self.reference)
        return lambda z: (function(z) - values.mean()) / values.std()

    def observed(self, z: np.ndarray) -> np.ndarray:
        if not self.kind.skewed:
            return z
        return np.column_stack([np.exp(self.skews * z[:, : self.numeric]), z[:, self.numeric :]])

    def outcomes(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kind = self.kind
        mu0 = kind.baseline * self.baseline(z)
        mu1 = mu0 + kind.mean_effect + kind.heterogeneity * self.modifier(z)
        if kind.risk is None:
            return mu0, mu1
        offset = np.log(kind.risk / (1 - kind.risk))
        return _logistic(mu0 + offset), _logistic(mu1 + offset)

    def propensity(self, z: np.ndarray) -> np.ndarray:
        return _logistic(self.intercept + self.kind.selection * self.selection(z))


def _logistic(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def draw(kind: str, rows: int, seed: int, covariates: int = 15, variation: float = 1.0) -> Draw:
    """`variation` scales the effect's spread, and an odds ratio too, which makes a risk difference vary."""
    rng, design = np.random.default_rng([seed, KINDS.index(kind)]), DESIGNS[kind]
    mean_effect = design.mean_effect * (variation if design.risk else 1)
    design = replace(design, mean_effect=mean_effect, heterogeneity=variation * design.heterogeneity)
    population = Population(design, covariates, rng)
    test = population.latent(TEST_ROWS, rng)
    test_mu0, test_mu1 = population.outcomes(test)

    z = population.latent(rows, rng)
    mu0, mu1 = population.outcomes(z)
    propensity = population.propensity(z)
    t = rng.binomial(1, propensity)
    mean = np.where(t == 1, mu1, mu0)
    y = rng.normal(mean) if population.kind.risk is None else rng.binomial(1, mean).astype(float)
    x, x_test = population.observed(z), population.observed(test)
    return Draw(x, t, y, mu0, mu1, propensity, x_test, test_mu1 - test_mu0)
