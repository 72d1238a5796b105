"""A tall matrix of features, part dense and part sparse, and the rows that a search of it reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.types import Flags, Floats, Ints

BLOCK_CELLS = 2**20
SPARSE = 0.05  # a column with fewer nonzero cells than this share is stored as sparse
RIDGE = 0.01  # in rows: just enough for collinear features
SCAN_ROWS, SCAN_CELLS = (2000, 20_000), 2_000_000
FEWEST_OF_AN_ARM = 10


@dataclass(frozen=True)
class Basis:
    """A matrix [row, feature], whose dense columns come first. Sums run in double precision."""

    dense: Floats
    sparse: sparse.csr_array

    @classmethod
    def of(cls, x: Floats) -> Basis:
        thin = np.count_nonzero(x, axis=0) < SPARSE * len(x)
        return cls(x[:, ~thin] if thin.any() else x, sparse.csr_array(x[:, thin], dtype=np.float32))

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return int(self.dense.shape[1] + self.sparse.shape[1])

    def take(self, rows: Ints | Flags) -> Basis:
        return Basis(self.dense[rows], self.sparse[rows])

    def beside(self, *features: sparse.csr_array) -> Basis:
        return Basis(self.dense, sparse.hstack([self.sparse, *features], "csr", np.float32))

    def _blocks(self, width: int = 0) -> Iterator[tuple[slice, Floats]]:
        step = max(1, BLOCK_CELLS // max(1, width, self.dense.shape[1]))
        for first in range(0, max(1, len(self)), step):
            yield slice(first, first + step), self.dense[first : first + step].astype(float)

    def times(self, coefficients: Floats) -> Floats:
        """Z b"""
        head, tail = np.split(coefficients, [self.dense.shape[1]])
        return np.concatenate([block @ head for _, block in self._blocks()]) + self.sparse @ tail

    def totals(self, values: Floats) -> Floats:
        """Z' v"""
        head = np.sum([block.T @ values[rows] for rows, block in self._blocks()], axis=0)
        return np.concatenate([head, self.sparse.T @ values])

    def gram(self, weight: Floats) -> Floats:
        """Z' W Z"""
        split, gram = self.dense.shape[1], np.zeros((self.width, self.width))
        root = np.sqrt(weight, dtype=float)[:, None]
        for rows, block in self._blocks():
            block *= root[rows]
            gram[:split, :split] += block.T @ block
            if self.width > split:
                thin = self.sparse[rows].multiply(root[rows]).tocsr()
                gram[split:, :split] += thin.T @ block
                gram[split:, split:] += (thin.T @ thin).toarray()
        gram[:split, split:] = gram[split:, :split].T
        return gram

    def quadratic(self, matrix: Floats) -> Floats:
        """The diagonal of Z M Z'."""
        head, tail = np.split(matrix, [self.dense.shape[1]])
        blocks = self._blocks(self.width)
        return np.concatenate([self._dot(rows, x, x @ head + self.sparse[rows] @ tail) for rows, x in blocks])

    def by_group(self, members: sparse.csr_array, matrix: Floats, group: Ints) -> Floats:
        """Each row times M times its own group's total. `members` is [group, row]."""
        totals = (
            np.hstack([members.astype(np.float32) @ self.dense, (members @ self.sparse).toarray()]) @ matrix
        )
        return np.concatenate(
            [self._dot(rows, block, totals[group[rows]]) for rows, block in self._blocks(self.width)]
        )

    def _dot(self, rows: slice, block: Floats, other: Floats) -> Floats:
        head, tail = np.hsplit(other, [block.shape[1]])
        return (head * block).sum(1) + self.sparse[rows].multiply(tail).sum(1)

    def regress(self, values: Floats, weight: Floats) -> Floats:
        """(Z' W Z)^-1 Z' W v"""
        gram = self.gram(weight) + RIDGE * weight.mean() * np.eye(self.width)
        return solve(gram, self.totals((values.T * weight).T), assume_a="pos")


def scan_rows(sample: Sample) -> Ints:
    """Enough rows to search, with each arm at its share. They are the same whatever the run's seed."""
    limit = np.clip(SCAN_CELLS // max(1, sample.x.shape[1]), *SCAN_ROWS)
    rng, arms = np.random.default_rng(0), [np.flatnonzero(sample.t == arm) for arm in np.unique(sample.t)]
    chosen = [at_most(rows, max(FEWEST_OF_AN_ARM, len(rows) * limit // len(sample)), rng) for rows in arms]
    return np.sort(np.concatenate(chosen))
