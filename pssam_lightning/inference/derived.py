"""Sums of columns, along which a pattern can hide that no single column shows."""

from typing import NamedTuple

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Flags, Floats, Ints

MOST_COLUMNS, ROWS_PER_COLUMN = 500, 5  # of a regression
LEAST_INFLATION = 2.5  # the variance inflation factor from which a column counts as collinear
LEAST_SPREAD = 1e-4  # in the column's standard deviations; a smaller departure is rounding
ALIKE = 0.995  # the correlation past which two departures are the same one
MOST_DEPARTURES = 20
LEAST_Z = 2.0  # of a flag's slope, for a place in a score
FEWEST_FLAGS = 3  # of a count; products cover fewer


class Derived(NamedTuple):
    weights: Floats  # [column, derived column]: departures, then any count, then any score
    sources: Ints  # the column of each departure
    scored: bool  # whether there is a score, which alone depends on the outcome

    @classmethod
    def of(cls, sample: Sample) -> Derived:
        x, low, high = sample.x, sample.x.min(0), sample.x.max(0)
        flags = (low == 0) & (high == 1)  # a missing one lies between
        sources, departures = _departures(x, (low < high) & ~flags)
        count, score = [], []
        if flags.sum() >= FEWEST_FLAGS:
            count, points = [flags], _points(sample) * flags
            if np.count_nonzero(points) >= FEWEST_FLAGS and (points != flags).any():
                score = [points]
        return cls(np.column_stack([departures, *count, *score]).astype(x.dtype), sources, bool(score))


def _can_regress(rows: int, columns: int) -> bool:
    return 1 < columns <= min(MOST_COLUMNS, rows / ROWS_PER_COLUMN)


def _departures(x: Floats, numeric: Flags) -> tuple[Ints, Floats]:
    """Collinear columns' standardised residuals on the others, such as the change between two measurements.

    A penalised model can't reach so faint a direction.
    """
    if not _can_regress(len(x), int(numeric.sum())):
        return np.arange(0), np.zeros((x.shape[1], 0))
    correlations: np.ndarray = np.atleast_2d(np.corrcoef(x[:, numeric].T))
    precision = np.linalg.inv(correlations + (LEAST_SPREAD / 10) ** 2 * np.eye(len(correlations)))
    inflation = np.diag(precision)
    own = precision / inflation
    covariances = own.T @ correlations @ own
    spreads, chosen = np.sqrt(np.diag(covariances).clip(0)), list[int]()
    for column in np.argsort(-inflation):
        alike = np.abs(covariances[column, chosen]) > ALIKE * spreads[column] * spreads[chosen]
        if inflation[column] > LEAST_INFLATION and spreads[column] > LEAST_SPREAD and not alike.any():
            chosen = [*chosen, column][:MOST_DEPARTURES]
    weights = np.zeros((x.shape[1], len(chosen)))
    weights[numeric] = own[:, chosen] / spreads[chosen] / x[:, numeric].std(0)[:, None]
    return np.flatnonzero(numeric)[chosen], weights


def _points(sample: Sample) -> Floats:
    """As in a risk score: 1 for a column that clearly raises the outcome, and -1 for one that lowers it."""
    seen, width = sample.take(sample.observed), sample.x.shape[1]
    if not _can_regress(len(seen), width):
        return np.zeros(width)
    design, y = np.hstack([seen.x, np.eye(seen.t.max() + 1)[seen.t]]), seen.y - seen.y.mean()
    inverse = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
    slopes = inverse @ (design.T @ y)
    clear = np.abs(slopes) > LEAST_Z * np.std(y - design @ slopes) * np.sqrt(np.diag(inverse))
    return (np.sign(slopes) * clear)[:width]
