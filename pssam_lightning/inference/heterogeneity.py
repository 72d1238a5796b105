"""Whether effects vary between rows, judged from out-of-fold predictions."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, stdtr
from scipy.stats import rankdata

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.scores import Scores


def fold_ranks(outcomes: Floats, folds: Ints) -> Floats:
    """Each row's rank by predicted effect within its fold, from -0.5 to 0.5 with mean 0.

    Between folds, predictions differ by the other folds' noise, which would pass for variation.
    A fold whose predictions differ only by single-precision rounding has ranks of 0.
    """
    effect = outcomes[:, 1] - outcomes[:, 0]
    rounding = 4 * np.finfo(np.float32).eps * np.abs(outcomes).max()
    ranks = np.zeros(len(effect))
    for fold in np.unique(folds):
        rows = folds == fold
        if np.ptp(effect[rows]) > rounding:
            ranks[rows] = (rankdata(effect[rows]) - 0.5) / rows.sum() - 0.5
    return ranks


def rank_noise(effects: Floats) -> float:
    """The share of the ranks' variance that is noise, from each fold's effects of the same rows, [fold, row].

    Each fold's outcomes also shape the other folds' ranks. Every product of two rows' noise then enters a
    sum over rows twice, which raises its variance by up to this share.
    """
    if not np.ptp(effects, axis=1).all():
        return 1.0
    agreement = np.corrcoef(rankdata(effects, axis=1))[np.triu_indices(len(effects), 1)].mean()
    return min(1.0, float((len(effects) - 1) * (1 - agreement)))


def rank_p_value(scores: Scores, ranks: Floats, arm: int = 1, inflation: float = 2.0) -> float:
    """One-sided test that doubly robust scores rise with the rank of the predicted effect."""
    terms = scores.influence(arm) * (ranks - np.average(ranks, weights=scores.weight))
    scale, freedom = scores.sampling.spread(terms)
    return float(stdtr(freedom, -terms.mean() / (scale * np.sqrt(inflation)))) if scale > 0 else 1.0


def equality_p_value(effects: Sequence[float], covariance: Floats, freedom: float) -> float | None:
    """Wald's test that groups' effects are equal, with Korn and Graubard's F for few clusters."""
    gaps = np.diff(np.eye(len(effects)), axis=0)
    differences, count = gaps @ effects, len(gaps)
    if not count or np.diag(covariance).min() <= 0 or freedom < count:
        return None
    wald = differences @ np.linalg.pinv(gaps @ covariance @ gaps.T) @ differences
    return float(fdtrc(count, freedom - count + 1, wald * (freedom - count + 1) / (freedom * count)))


def explained_share(values: Floats, groups: Ints) -> float:
    """The share of the variance of `values` that lies between groups, less what chance would give."""
    sizes = np.bincount(groups)
    residuals = values - np.bincount(groups, values)[groups] / sizes[groups]
    freedom = len(values) - np.count_nonzero(sizes)
    if freedom < 1 or not np.ptp(values):
        return 0.0
    return max(0.0, float(1 - residuals @ residuals / freedom / values.var(ddof=1)))
