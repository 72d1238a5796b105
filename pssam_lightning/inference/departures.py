"""What a collinear column holds beyond the others, such as the change between two measurements.

A penalised model can't reach so faint a direction, and no single column shows a pattern along it.
"""

from typing import NamedTuple

import numpy as np

from pssam_lightning.core.types import Floats, Ints

LEAST_INFLATION = 2.5  # the variance inflation factor from which a column counts as collinear
LEAST_SPREAD = 1e-4  # in the column's standard deviations; a smaller departure is rounding
ALIKE = 0.995  # the correlation past which two departures are the same one
MOST_DEPARTURES = 20
MOST_COLUMNS = 500
ROWS_PER_COLUMN = 5


class Departures(NamedTuple):
    """Numeric columns' least-squares residuals on the other ones, in standard deviations."""

    columns: Ints
    combinations: Floats  # [column of x, departure]

    @classmethod
    def of(cls, x: Floats) -> "Departures":
        numeric = np.flatnonzero(((x > x.min(0)) & (x < x.max(0))).any(0))
        if not 1 < len(numeric) <= min(MOST_COLUMNS, len(x) / ROWS_PER_COLUMN):
            return cls(numeric[:0], np.zeros((x.shape[1], 0)))
        correlations = np.corrcoef(x[:, numeric].T)
        precision = np.linalg.inv(correlations + (LEAST_SPREAD / 10) ** 2 * np.eye(len(numeric)))
        inflation = np.diag(precision)
        own = precision / inflation
        covariances = own.T @ correlations @ own
        spreads, chosen = np.sqrt(np.diag(covariances).clip(0)), list[int]()
        for column in np.argsort(-inflation):
            alike = np.abs(covariances[column, chosen]) > ALIKE * spreads[column] * spreads[chosen]
            if inflation[column] > LEAST_INFLATION and spreads[column] > LEAST_SPREAD and not alike.any():
                chosen = [*chosen, column][:MOST_DEPARTURES]
        combinations = np.zeros((x.shape[1], len(chosen)))
        combinations[numeric] = own[:, chosen] / spreads[chosen] / x[:, numeric].std(0)[:, None]
        return cls(numeric[chosen], combinations)

    def beside(self, x: Floats) -> Floats:
        """The columns, and then the departures."""
        return np.hstack([x, x @ self.combinations.astype(x.dtype)]) if len(self.columns) else x
