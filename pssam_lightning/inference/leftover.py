"""A check for confounding that the adjustment left.

Confounding needs one pattern of the covariates in both the outcome's residuals and the arms' weights. So
fresh trees look for a pattern in the first, and the weights are then asked whether they balance it.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from pssam_lightning.core.folds import deal_folds
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.derived import Derived
from pssam_lightning.inference.patterns import Scan, standardised
from pssam_lightning.inference.separation import THREADS
from pssam_lightning.inference.variance import Sampling

COLUMNS = 8  # that the trees are given: among many more they miss a pure interaction
FOLDS = 3
FEWEST_ROWS = 200
PATTERN_Z, IMBALANCE_Z = 2.0, 2.5  # noise passes both in about one table of 3,500
LEAST_BIAS = 0.3  # standard errors. Trees see a fraction of a pattern that the models missed


@dataclass(frozen=True)
class Leftover:
    bias: float  # of the estimate, from the part of the pattern that the trees could learn
    columns: Ints  # the likeliest to be involved


def leftover_confounding(sample: Sample, residuals: Floats, weights: Floats, se: float) -> Leftover | None:
    """`weights`, [row, contrast], has what a unit of each residual adds to each contrast's mean."""
    rows = scan_rows(sample)
    counted = weights[rows].any(1)
    if counted.sum() < FEWEST_ROWS:
        return None
    rows = rows[counted]
    sample, residuals, weights = sample.take(rows), residuals[rows], weights[rows] * counted.mean()
    target = standardised(residuals)
    signs = standardised(weights).sum(1)
    derived = Derived.of(sample)
    x = np.hstack([sample.x, sample.x @ derived.weights])
    sources = np.r_[np.arange(sample.x.shape[1]), derived.sources]
    scan = Scan(x, np.column_stack([target, signs]), sample.t, sample.cluster)
    # A pure interaction has no trend along its columns, but they widen the residuals.
    strengths = sum(map(scan.strengths, (target, signs, np.abs(target), target * signs)), np.zeros(1))
    columns = np.argsort(-strengths)[:COLUMNS]
    pattern = _held_out_pattern(x[:, columns], target, deal_folds(sample, FOLDS, np.random.default_rng(0)))

    def z(values: Floats) -> float:
        return float(np.mean(values * pattern) / (Sampling(sample.cluster).se(values * pattern) + 1e-300))

    if z(target) < PATTERN_Z:
        return None
    slope = residuals @ pattern / (pattern @ pattern)
    biases = [slope * np.mean(own * pattern) for own in weights.T if abs(z(own)) > IMBALANCE_Z]
    bias = max(biases, key=abs, default=0.0)
    named = sources[columns[columns < len(sources)][:3]]  # a count has no one column to name
    return Leftover(float(bias), named) if abs(bias) > LEAST_BIAS * se else None


def _held_out_pattern(x: Floats, target: Floats, fold: Ints) -> Floats:
    pattern = np.zeros(len(target))
    with THREADS.limit(limits=1, user_api="openmp"):
        for held in (fold == number for number in np.unique(fold) if (fold != number).any()):
            trees = HistGradientBoostingRegressor(
                max_iter=25,
                learning_rate=0.25,
                max_leaf_nodes=16,
                max_bins=32,
                early_stopping=False,
                random_state=0,
            )
            own = trees.fit(x[~held], target[~held]).predict(x[held])
            pattern[held] = own - own.mean()
    return pattern
