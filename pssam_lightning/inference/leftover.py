"""A check for confounding that the adjustment left.

Confounding needs one pattern of the covariates in both the outcome's residuals and the arms' weights. So
fresh learners seek a pattern in the first, and held-out rows show whether it is real and whether the weights
balance it. Compare Liu, Mukherjee and Robins (2020).
"""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.interactions import WAVES, PairScan, cosine_waves
from pssam_lightning.inference.patterns import standardised
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.separation import THREADS
from pssam_lightning.inference.variance import Sampling

LEAST_Z = 2.5  # of both the pattern and its imbalance
LEAST_BIAS = 0.3  # standard errors. The learners see only a fraction of a pattern that the others missed
TREE_COLUMNS = 6  # among many more, trees miss a pure interaction
FEWEST_ROWS = 200  # with fewer, the learners find nothing
NAMED = 3


@dataclass(frozen=True)
class Leftover:
    columns: Ints  # the likeliest to be involved


def leftover_confounding(
    sample: Sample, features: Ints, folds: Ints, residuals: Floats, correction: Floats, scores: Scores
) -> Leftover | None:
    """`residuals` are those that the `correction` left."""
    weights = (scores.residual_weights[:, 1:] - scores.residual_weights[:, :1]) / scores.weight.mean()
    rows = scan_rows(sample)
    counted = weights[rows].any(1)
    rows = rows[counted]
    if len(rows) < FEWEST_ROWS or len(np.unique(folds[rows])) < 2:
        return None
    x, folds, weights = sample.x[np.ix_(rows, features)], folds[rows], weights[rows] * counted.mean()
    left, before = standardised(residuals[rows]), standardised(residuals[rows] + correction[rows])
    waves = cosine_waves(x)
    likeliest = _likeliest(waves, before, standardised(weights))
    by_pairs, by_trees = np.zeros((2, len(rows)))
    for held_out in (folds == fold for fold in np.unique(folds)):
        by_pairs[held_out] = PairScan(waves[~held_out]).pattern(left[~held_out], waves[held_out])
        by_trees[held_out] = _trees(x[:, likeliest[:TREE_COLUMNS]], before, held_out)

    sampling = Sampling(None if sample.cluster is None else sample.cluster[rows])

    def z(terms: Floats) -> float:
        return float(terms.mean() / max(sampling.se(terms), 1e-300))

    for pattern in map(standardised, (by_pairs, by_trees)):
        if z(left * pattern) < LEAST_Z:
            continue
        for arm, weight in enumerate(weights.T, start=1):
            bias = np.mean(residuals[rows] * pattern) * np.mean(weight * pattern)
            if abs(z(weight * pattern)) > LEAST_Z and abs(bias) > LEAST_BIAS * scores.contrast(arm).se:
                return Leftover(features[likeliest[:NAMED]])
    return None


def _likeliest(waves: Floats, residual: Floats, weights: Floats) -> Ints:
    """The columns, by their strongest pair and by how far they change the residual's spread.

    A pure interaction has no trend along its columns, but it widens the residuals where they are large.
    """
    spreads = standardised(np.column_stack([np.abs(residual), residual[:, None] * weights]))
    by_spread = ((waves.T @ spreads) ** 2 / len(waves) - waves.any(0)[:, None]).sum(1)
    by_pair = PairScan(waves).evidence(residual[:, None]).max(1).clip(0) ** 2
    return np.argsort(-(by_spread.reshape(-1, WAVES).sum(1) + by_pair))


def _trees(x: Floats, target: Floats, held_out: Flags) -> Floats:
    trees = HistGradientBoostingRegressor(
        learning_rate=0.25, max_iter=25, max_leaf_nodes=16, max_bins=32, early_stopping=False, random_state=0
    )
    with THREADS.limit(limits=1, user_api="openmp"):
        return trees.fit(x[~held_out], target[~held_out]).predict(x[held_out])
