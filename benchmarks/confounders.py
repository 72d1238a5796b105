"""Cohorts with no effect, whose confounder is of a kind that a regularised model misses in part or in whole.

Each kind gives its covariates and the confounder, which has a standard deviation of about 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

Columns = tuple[np.ndarray, np.ndarray]


def sites(rng: np.random.Generator, rows: int, count: int) -> Columns:
    """The first column numbers sites of very uneven size, each with a level of its own."""
    shares = rng.lognormal(size=count)
    site = rng.choice(count, rows, p=shares / shares.sum())
    others = rng.normal(size=(rows, 5))
    return np.column_stack([site, others]), rng.normal(size=count)[site] + 0.5 * others[:, 0]


def rare_flags(rng: np.random.Generator, rows: int) -> Columns:
    prevalence = np.geomspace(0.005, 0.1, 150)
    flags = rng.binomial(1, prevalence, (rows, len(prevalence)))
    burden = flags @ rng.exponential(size=len(prevalence))
    return np.column_stack([rng.normal(size=(rows, 2)), flags]), (burden - burden.mean()) / burden.std()


def yearly_wave(rng: np.random.Generator, rows: int) -> Columns:
    """The first column counts the days of eight years."""
    day, others = rng.integers(8 * 365, size=rows), rng.normal(size=(rows, 5))
    return np.column_stack([day, others]), np.sin(day * 2 * np.pi / 365) + 0.5 * others[:, 0]


def change(rng: np.random.Generator, rows: int) -> Columns:
    """The first two columns measure one thing twice. The size of the change confounds, whatever its sign."""
    x = rng.normal(size=(rows, 8))
    confounder = (np.abs(x[:, 1]) - 0.8) / 0.6
    x[:, 1] = x[:, 0] + 0.3 * x[:, 1]
    return x, confounder


def risk_score(rng: np.random.Generator, rows: int) -> Columns:
    """Four or more of twelve flags."""
    flags = rng.binomial(1, 0.25, (rows, 12))
    return np.column_stack([rng.normal(size=(rows, 8)), flags]), 2.0 * (flags.sum(1) >= 4) - 0.7


def ratio(rng: np.random.Generator, rows: int) -> Columns:
    """A skewed measurement that has risen by over a fifth."""
    x = rng.normal(size=(rows, 8))
    first, rise = np.exp(0.8 * x[:, 0]), np.exp(0.25 * x[:, 1])
    return np.column_stack([first, first * rise, x[:, 2:]]), 2.4 * (rise > 1.2) - 0.55


def site_slopes(rng: np.random.Generator, rows: int) -> Columns:
    site, others = rng.integers(20, size=rows), rng.normal(size=(rows, 8))
    return np.column_stack([site, others]), rng.normal(size=20)[site] * others[:, 0]


def normal(width: int, confounder: Callable[[np.ndarray], np.ndarray]) -> Callable[..., Columns]:
    def columns(rng: np.random.Generator, rows: int) -> Columns:
        x = rng.normal(size=(rows, width))
        return x, confounder(x)

    return columns


@dataclass(frozen=True)
class Kind:
    rows: int
    columns: Callable[[np.random.Generator, int], Columns]
    strength: float = 1.0  # of the confounder, on the treatment's logit and on the outcome
    labelled: bool = False  # the first column is a category
    binary: bool = False


CONFOUNDERS = {
    "hospitals": Kind(3000, partial(sites, count=300), labelled=True),
    "diagnoses": Kind(5000, rare_flags, 0.9, binary=True),
    "many_weak": Kind(1000, normal(150, lambda x: x.mean(1) * np.sqrt(150))),
    "u_shape": Kind(2000, normal(250, lambda x: (x[:, 0] ** 2 - 1) / np.sqrt(2)), 0.8),
    "seasons": Kind(3000, yearly_wave),
    "site_codes": Kind(3000, partial(sites, count=60)),
    "one_product": Kind(2000, normal(100, lambda x: x[:, 0] * x[:, 1])),
    "change": Kind(2000, change),
    "risk_score": Kind(2000, risk_score),
    "ratio": Kind(2000, ratio, 0.8),
    "site_slopes": Kind(2000, site_slopes, 0.8, labelled=True),
}


def draw(kind: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, t and y."""
    design, rng = CONFOUNDERS[kind], np.random.default_rng([seed, list(CONFOUNDERS).index(kind)])
    x, confounder = design.columns(rng, design.rows)
    pull = design.strength * confounder
    t = rng.binomial(1, expit(pull))
    return x, t, rng.binomial(1, expit(pull - 2)).astype(float) if design.binary else rng.normal(pull)
