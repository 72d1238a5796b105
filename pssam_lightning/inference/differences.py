"""Whether a covariate differs between the arms: the p-values of Table 1. NaN where there is no test."""

import numpy as np
from scipy import stats

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.variance import Sampling

ROUNDING = 1e-10  # of a correlation
FEWEST_EXPECTED = 5  # in a cell of a two-by-two table, for the chi-squared approximation


def levels_p_value(levels: Ints, t: Ints) -> float:
    """Pearson's chi-squared test, or Fisher's exact one for a sparse two-by-two table."""
    counts = stats.contingency.crosstab(levels, t).count
    if min(counts.shape) < 2:
        return np.nan
    pearson = stats.chi2_contingency(counts, correction=False)
    exact = counts.shape == (2, 2) and pearson.expected_freq.min() < FEWEST_EXPECTED
    return float((stats.fisher_exact(counts) if exact else pearson).pvalue)


def means_p_value(values: Floats, t: Ints) -> float:
    """Welch's test, which with two arms is his t test."""
    arms = [values[t == arm] for arm in np.unique(t)]
    if len(arms) < 2 or not all(np.ptp(own) for own in arms):
        return np.nan
    count, sizes = len(arms), np.array([len(own) for own in arms])
    means = np.array([own.mean() for own in arms])
    weights = sizes / np.array([own.var(ddof=1) for own in arms])
    between = weights @ (means - np.average(means, weights=weights)) ** 2 / (count - 1)
    doubt = np.sum((1 - weights / weights.sum()) ** 2 / (sizes - 1)) / (count**2 - 1)
    return float(stats.f.sf(between / (1 + 2 * (count - 2) * doubt), count - 1, 1 / (3 * doubt)))


def ranks_p_value(values: Floats, t: Ints) -> float:
    """Kruskal and Wallis' test, which with two arms is Wilcoxon's."""
    arms = [values[t == arm] for arm in np.unique(t)]
    return float(stats.kruskal(*arms).pvalue) if arms[1:] and np.ptp(values) else np.nan


def weighted_ranks(values: Floats, weight: Floats) -> Floats:
    places = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(places, weight)
    return ((totals.cumsum() - totals / 2) / totals.sum())[places]


def design_p_value(columns: Floats, t: Ints, weight: Floats, sampling: Sampling) -> float:
    """Rao and Scott's second-order test that no column goes with the arm, under weights and clusters.

    A row whose value is missing has no weight, and stays since its cluster was drawn.
    """
    arms, values = (_whitened(part, weight) for part in (np.eye(t.max() + 1)[t], columns))
    totals, deviations = [], []
    for arm in arms.T:
        for value in values.T:
            totals.append(np.mean(weight * arm * value))
            deviations.append(sampling.deviations(weight * (arm * value - totals[-1] / weight.mean())))
    if not totals:
        return np.nan
    if np.trace(covariance := np.inner(deviations, deviations)) < ROUNDING**2:  # every cluster is the same
        return 1.0 if np.abs(totals).max() < ROUNDING else np.nan
    degrees = np.trace(covariance) ** 2 / np.sum(covariance**2)
    statistic = np.sum(np.square(totals)) / np.trace(covariance)
    return float(stats.f.sf(statistic, degrees, degrees * min(sampling.freedom, len(t) - 1)))


def _whitened(columns: Floats, weight: Floats) -> Floats:
    centred = columns - np.average(columns, axis=0, weights=weight)
    variances, axes = np.linalg.eigh((centred.T * weight) @ centred / weight.sum())
    kept = variances > 1e-12
    return centred @ axes[:, kept] / np.sqrt(variances[kept])
