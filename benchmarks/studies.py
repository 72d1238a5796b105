"""Simulated studies with clusters, sampling weights, lost outcomes or several arms, and their effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from benchmarks.cohorts import DESIGNS, Population, linear

COVARIATES = 10
TEST_ROWS = 1000
TRUTH_ROWS = 100_000
POOL = 12  # people in the population for each one who is sampled
SHAPES = ("smooth", "thresholds", "dense", "skewed")  # the seeds take these kinds in turn


@dataclass(frozen=True)
class Plan:
    clusters: int = 0
    sampled: bool = False
    lost: bool = False
    arms: int = 2


PLANS = {
    "30 clusters": Plan(clusters=30),
    "200 clusters": Plan(clusters=200),
    "informative sampling": Plan(sampled=True),
    "informative loss": Plan(lost=True),
    "four arms": Plan(arms=4),
    "all at once": Plan(60, True, True, 4),
    "plain": Plan(),
}


@dataclass(frozen=True)
class Drawn:
    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    design: dict[str, Any]  # keywords of `fit`
    ate: np.ndarray  # of each arm but the control, in the population
    x_test: np.ndarray
    effect_test: np.ndarray


class Arms:
    """Each arm's effect is part shared with the others and part its own, and each is chosen differently."""

    def __init__(self, shape: str, arms: int, rng: np.random.Generator) -> None:
        self.base = base = Population(DESIGNS[shape], COVARIATES, rng)
        columns = [rng.choice(base.numeric, 2, replace=False) for _ in range(2 * arms)]
        self.own = [base.standardised(base.kind.shape(rng, some)) for some in columns[1:arms]]
        self.tastes = [base.standardised(linear(rng, some)) for some in columns[arms + 1 :]]
        self.levels = rng.uniform(0, 1.5, arms - 1)

    def means(self, z: np.ndarray) -> np.ndarray:
        control, shared = 2 * self.base.baseline(z), self.base.modifier(z)
        effects = [level + 0.7 * (shared + own(z)) for level, own in zip(self.levels, self.own, strict=True)]
        return control[:, None] + np.column_stack([np.zeros(len(z)), *effects])

    def chances(self, z: np.ndarray) -> np.ndarray:
        odds = [0.6 * self.base.selection(z) + 0.4 * taste(z) - 0.2 for taste in self.tastes]
        return softmax(np.column_stack([np.zeros(len(z)), *odds]), axis=1)


def _choose(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)


def draw(plan: Plan, rows: int, seed: int) -> Drawn:
    rng = np.random.default_rng([seed, *map(int, vars(plan).values())])
    arms = Arms(SHAPES[seed % len(SHAPES)], plan.arms, rng)
    count, design = rows * (POOL if plan.sampled else 1), {}
    z, noise = arms.base.latent(count, rng), rng.normal(size=(count, plan.arms))
    t = _choose(arms.chances(z), rng)
    if plan.clusters:
        # Clusters differ in size, and share a part of each arm's noise.
        design["groups"] = cluster = rng.choice(plan.clusters, count, p=rng.dirichlet([4] * plan.clusters))
        shared = rng.normal(size=(plan.clusters, 1)) + 0.5 * rng.normal(size=(plan.clusters, plan.arms))
        noise += 0.5 * shared[cluster]
        if plan.arms == 2 and seed // len(SHAPES) % 2:  # whole clusters are treated, by a covariate of theirs
            z[:, 0] = (level := rng.normal(size=plan.clusters))[cluster]
            t = rng.binomial(1, expit(0.6 * level))[cluster]
    outcomes = arms.means(z) + noise
    y, kept = outcomes[np.arange(count), t], np.arange(count)
    if plan.sampled:  # by the effect, which no covariate wholly tells
        effect = outcomes[:, 1] - outcomes[:, 0]
        chance = 0.15 + expit(1.5 * (effect - effect.mean()) / effect.std())
        # Systematic sampling, since drawing one by one wouldn't include rows in proportion to their chance.
        kept = np.searchsorted(np.cumsum(chance) / chance.sum() * rows, rng.random() + np.arange(rows))
        design["sample_weight"] = 1 / chance
    if plan.lost:  # most among the treated with a high outcome and the controls with a low one
        y[rng.random(count) < expit(-1.4 + np.where(t, 0.8, -0.6) * arms.base.baseline(z))] = np.nan

    everybody, test = (arms.base.latent(size, rng) for size in (TRUTH_ROWS, TEST_ROWS))
    if plan.clusters and plan.arms == 2 and seed // len(SHAPES) % 2:
        everybody[:, 0] = rng.normal(size=TRUTH_ROWS)
    ate, effects = (means[:, 1:] - means[:, :1] for means in map(arms.means, (everybody, test)))
    design = {key: values[kept] for key, values in design.items()} | {"control": 0}
    observed = arms.base.observed
    return Drawn(observed(z[kept]), t[kept], y[kept], design, ate.mean(0), observed(test), effects)
