"""Curves along one column, and products of two, that a residual follows beyond chance."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtri
from scipy.stats import rankdata

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.variance import design_effects

FALSE_FINDS = 0.02  # about how many curves noise alone yields, and likewise products
RESOLUTIONS = (4, 8, 16, 32, 64, 128)  # numbers of bins, each of which divides the last
PRICE = 3  # of a feature. Akaike would ask 2 of a bin, but a spline needs fewer knots than that
ROWS_PER_BIN = 10
ROWS_PER_VALUE = 4
MOST_VALUES = 1000  # of a column that may be read as a code, such as a site's number
MOST_COLUMNS = 500  # that are searched
REACH = 4.0  # standard deviations at which a value is capped


def standardised(values: Floats) -> Floats:
    """By column, and capped so that no few rows make a pattern."""
    spread = values.std(0)
    return ((values - values.mean(0)) / np.where(spread > 0, spread, 1)).clip(-REACH, REACH)


def one_hot(codes: Ints) -> sparse.csr_array:
    """A row whose code is negative has no 1."""
    rows = np.flatnonzero(codes >= 0).astype(np.int32)  # scipy keeps the indices as wide as they come
    ones, shape = np.ones(len(rows), np.float32), (len(codes), codes.max(initial=-1) + 1)
    return sparse.csr_array((ones, (rows, codes[rows].astype(np.int32))), shape)


@dataclass(frozen=True)
class Curve:
    column: int
    bins: int | None  # None for a level for each value

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def features(self, x: Floats) -> sparse.csr_array:
        """From its own `columns`: a linear spline of the ranks, with a knot at each bin's edge."""
        values = x[:, 0]
        if self.bins is None:
            return one_hot(np.unique(values, return_inverse=True)[1])
        share, knot = np.modf((rankdata(values) - 0.5) / len(values) * self.bins)
        heights = np.column_stack([1 - share, share]).astype(np.float32).ravel()
        places = (knot[:, None] + [0, 1]).astype(np.int32).ravel()
        starts = np.arange(0, len(places) + 1, 2, dtype=np.int32)
        return sparse.csr_array((heights, places, starts), (len(values), self.bins + 1))


@dataclass(frozen=True)
class Product:
    columns: tuple[int, int]

    def features(self, x: Floats) -> sparse.csr_array:
        """From its own `columns`."""
        return sparse.csr_array(standardised(x).prod(1, keepdims=True))


Pattern = Curve | Product


class Scan:
    """Tests every column, and every pair, against any number of residuals of the same rows.

    Of a wide table it takes the columns that go most with `guides`, [row, residual]. With `t`, bins are never
    so fine that most rows share theirs with one arm alone.
    """

    def __init__(self, x: Floats, guides: Floats, t: Ints | None = None, cluster: Ints | None = None) -> None:
        self.width, self.cluster, self.columns = x.shape[1], cluster, np.arange(x.shape[1])
        if self.width > MOST_COLUMNS:
            # A factor of a product widens the residuals where it is large.
            guides = standardised(guides)
            evidence = _lines_and_squares(x, np.hstack([guides, guides**2])).max(1)
            self.columns = np.sort(np.argsort(-evidence)[:MOST_COLUMNS])
            x = x[:, self.columns]
        self.z = standardised(x)
        self._ways: list[tuple[int | None, Ints, sparse.csr_array]] = []  # bins, their columns, their rows
        ordered = np.sort(x, axis=0)
        distinct = 1 + (ordered[1:] > ordered[:-1]).sum(0)
        numeric = np.flatnonzero(distinct > 2)
        self.curved = len(numeric) * self.width / max(1, len(self.columns))
        finest = ((rankdata(x[:, numeric], axis=0) - 0.5) / len(x) * RESOLUTIONS[-1]).astype(np.int32)
        for bins in RESOLUTIONS:
            finer = distinct[numeric] > bins
            if bins * ROWS_PER_BIN <= len(x):
                self._offer(bins, numeric[finer], finest[:, finer] // (RESOLUTIONS[-1] // bins), t)
        coded = numeric[distinct[numeric] <= min(MOST_VALUES, len(x) / ROWS_PER_VALUE)]
        self._offer(None, coded, rankdata(x[:, coded], "dense", axis=0).astype(np.int32) - 1, t)

    def _offer(self, bins: int | None, columns: Ints, codes: Ints, t: Ints | None) -> None:
        if not len(columns):
            return
        count = int(codes.max()) + 1
        places = (codes + count * np.arange(len(columns), dtype=np.int32)).ravel()
        starts = np.arange(0, len(places) + 1, len(columns))
        shape = len(codes), count * len(columns)
        members = sparse.csr_array((np.ones(len(places), np.float32), places, starts), shape).T
        if t is not None:
            counts = (members @ np.eye(t.max() + 1, dtype=np.float32)[t]).reshape(len(columns), count, -1)
            alone = (counts.sum(2) * ((counts > 0).sum(2) == 1)).sum(1)
            columns = np.where(alone > len(t) / 2, -1, columns)
        self._ways.append((bins, columns, members))

    def patterns(self, residual: Floats, false_finds: float = FALSE_FINDS) -> list[Pattern]:
        """Those beyond chance, the strongest first."""
        residual = standardised(standardised(residual)).astype(np.float32)
        inflation = design_effects(residual, self.z, self.cluster)
        found = self._curves(residual, inflation, false_finds) + self._products(
            residual, inflation, false_finds
        )
        return [pattern for _, pattern in sorted(found, key=lambda pair: -pair[0])]

    def strengths(self, residual: Floats) -> Floats:
        """For each column, the evidence that it matters as a line or a square, or in a pattern."""
        strength = np.zeros(self.width)
        strength[self.columns] = _lines_and_squares(self.z, residual[:, None])[:, 0]
        strength[[column for found in self.patterns(residual) for column in found.columns]] += strength.max()
        return strength

    def _curves(self, residual: Floats, inflation: Floats, false_finds: float) -> list[tuple[float, Pattern]]:
        """An analysis of variance between bins, at the resolution that best pays for itself."""
        width = len(self.columns)
        gains, significant = np.full((len(self._ways), width), -np.inf), np.zeros(width, bool)
        for gain, (_, columns, members) in zip(gains, self._ways, strict=True):
            kept = columns >= 0
            sums, sizes = (
                (members @ values).reshape(len(columns), -1)[kept]
                for values in (residual, np.ones_like(residual))
            )
            freedom = np.maximum((sizes > 0).sum(1) - 1, 1)
            statistic = (sums**2 / sizes.clip(1)).sum(1) / inflation[columns[kept]]
            gain[columns[kept]] = statistic - PRICE * freedom
            chance = false_finds / self.curved / len(self._ways)
            significant[columns[kept]] |= statistic > chdtri(freedom, chance)
        return [
            (
                gains[:, column].max(),
                Curve(int(self.columns[column]), self._ways[gains[:, column].argmax()][0]),
            )
            for column in np.flatnonzero(significant)
        ]

    def _products(
        self, residual: Floats, inflation: Floats, false_finds: float
    ) -> list[tuple[float, Pattern]]:
        z = self.z
        noise = ((z * z).T @ (z * z)) * np.minimum.outer(inflation, inflation)
        statistic = np.triu(((z.T * residual) @ z) ** 2 / (noise + 1e-9))
        least = chdtri(1, false_finds / max(1, self.width * (self.width + 1) / 2))
        return [
            (statistic[i, j] - PRICE, Product((int(self.columns[i]), int(self.columns[j]))))
            for i, j in np.argwhere(statistic > least)
        ]


def _lines_and_squares(x: Floats, residuals: Floats) -> Floats:
    """[column, residual]: the chi-squared statistic of a parabola."""
    z, residuals = standardised(x), standardised(residuals).astype(np.float32)
    return ((z.T @ residuals) ** 2 + (standardised(z * z).T @ residuals) ** 2) / len(x)
