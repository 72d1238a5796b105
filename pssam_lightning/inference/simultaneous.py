"""Intervals for several contrasts that all hold at once."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from pssam_lightning.inference.scores import Scores

DRAWS = 100_000


def simultaneous_level(scores: Scores, pairs: Sequence[tuple[int, int]]) -> float:
    """The level that each interval needs for all to cover 95% of the time, by the largest of their errors."""
    deviations = np.column_stack(
        [scores.sampling.deviations(scores.average(arm)[1]) for arm in np.eye(scores.values.shape[1])]
    )
    covariance = deviations.T @ deviations
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(len(covariance)), covariance, DRAWS)
    first, second = np.transpose(pairs)
    differences = errors[:, first] - errors[:, second]
    largest = np.abs(differences / differences.std(0).clip(1e-300)).max(1)
    return max(0.95, float(2 * ndtr(np.quantile(largest, 0.95)) - 1))
