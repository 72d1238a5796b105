"""Which columns act together: a test of every pair, against interactions of any smooth shape."""

import numpy as np
from scipy.stats import rankdata

from pssam_lightning.core.types import Floats, Ints

WAVES = 3  # for each column, so a pair's test has up to nine degrees of freedom
ROUNDING = 1e-3


def cosine_waves(x: Floats) -> Floats:
    """[row, column * wave]: cosines of the ranks, made orthonormal. Those that a column lacks are 0."""
    ranks = (rankdata(x, axis=0).T - 0.5) / len(x)
    cosines = np.cos(np.pi * ranks[..., None] * np.arange(1, WAVES + 1))
    waves, sizes, _ = np.linalg.svd(cosines - cosines.mean(1, keepdims=True), full_matrices=False)
    waves *= np.sqrt(len(x)) * (sizes > ROUNDING)[:, None]
    return np.hstack(list(waves.astype(np.float32)))


class PairScan:
    """Neyman's (1937) smooth test of each pair of columns, in the products of their waves."""

    def __init__(self, waves: Floats) -> None:
        self.waves, self.columns = waves, waves.shape[1] // WAVES
        column = np.arange(waves.shape[1]) // WAVES
        squares = np.square(waves).T @ np.square(waves)
        used = (squares > ROUNDING) & (column[:, None] != column)
        self.precisions, self.freedom = used / squares.clip(ROUNDING), self._by_pair(used).clip(1)

    def _by_pair(self, values: np.ndarray) -> Floats:
        return values.reshape(self.columns, WAVES, self.columns, WAVES).sum((1, 3))

    def _slopes_and_statistics(self, residual: Floats) -> tuple[Floats, Floats]:
        totals = (self.waves.T * (residual / (residual.std() or 1)).astype(np.float32)) @ self.waves
        return totals * self.precisions, self._by_pair(totals**2 * self.precisions)

    def evidence(self, residuals: Floats) -> Floats:
        """[column, column]: z scores for all the [row, residual], by Wilson and Hilferty's (1931) root."""
        statistics = np.sum([self._slopes_and_statistics(residual)[1] for residual in residuals.T], axis=0)
        freedom = self.freedom * residuals.shape[1]
        return (np.cbrt(statistics / freedom) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))

    def pattern(self, residual: Floats, waves: Floats) -> Floats:
        """The residual's shape at other rows' waves, with each pair shrunk by James and Stein's rule."""
        slopes, statistics = self._slopes_and_statistics(residual)
        kept = (1 - self.freedom / statistics.clip(1e-12)).clip(0)
        return np.sum(waves @ (slopes * np.kron(kept, np.ones((WAVES, WAVES)))) * waves, axis=1)


def interacting(evidence: Floats, count: int) -> Ints:
    """The strongest pair, and then in turn the column that does most with those already chosen."""
    strength = evidence.clip(0) ** 2
    chosen = [int(strength.max(1).argmax())]
    while len(chosen) < min(count, len(strength)):
        gain = strength[chosen].sum(0) + strength.max(1) / 2
        gain[chosen] = -1
        chosen.append(int(gain.argmax()))
    return np.array(chosen)
