"""The features that are balanced between the arms: every column, and the patterns that the data show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.inference.derived import Derived
from pssam_lightning.inference.patterns import FALSE_FINDS, Pattern, Product, Scan, one_hot

BLOCK_CELLS = 2**20
SPARSE = 0.05  # a column with fewer nonzero cells than this share is stored as sparse
RIDGE = 0.01  # in rows: just enough for collinear features
MOST_FEATURES = 1500  # and never more than half the rows
SCAN_ROWS, SCAN_CELLS = (2000, 20_000), 2_000_000
FEWEST_OF_AN_ARM = 10
PATTERNS_AT_ONCE = 6
DERIVED_AT_ONCE = 2  # derived columns are much alike, so one confounder would fill every place
OUTCOME_FALSE_FINDS = 0.5  # a false pattern costs next to no precision, and a faint true one leaves bias
PATTERN_CELLS = 4_000_000  # rows times patterns, which bounds their memory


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

    def regress(self, values: Floats) -> Floats:
        """The least-squares coefficients."""
        gram = self.gram(np.ones(len(self))) + RIDGE * np.eye(self.width)
        return solve(gram, self.totals(values), assume_a="pos")


class Bases(NamedTuple):
    smooth: Basis  # the columns, and the squares and products that the treatment follows
    treatment: Basis  # with its curves too
    whole: Basis  # and those that the outcome follows


def scan_rows(sample: Sample) -> Ints:
    """Enough rows to search, with each arm at its share. They are the same whatever the run's seed."""
    limit = np.clip(SCAN_CELLS // max(1, sample.x.shape[1]), *SCAN_ROWS)
    rng, arms = np.random.default_rng(0), [np.flatnonzero(sample.t == arm) for arm in np.unique(sample.t)]
    chosen = [at_most(rows, max(FEWEST_OF_AN_ARM, len(rows) * limit // len(sample)), rng) for rows in arms]
    return np.sort(np.concatenate(chosen))


def find_bases(sample: Sample, pooled: Sequence[Ints] = ()) -> Bases:
    """The columns, and the patterns that either the treatment or the outcome follows.

    That is double selection (Belloni, Chernozhukov and Hansen, 2014): a confounder is left out only if it
    is faint in both. `pooled` has, for each category, the codes of the labels that share one column of `x`.
    """
    rows = scan_rows(sample)
    arms = int(sample.t.max()) + 1
    room = min(MOST_FEATURES // max(1, arms // 2), int(sample.observed.sum() or len(sample)) // 2)
    whole = Basis.of(sample.x)
    search = _PatternSearch(whole.dense, sample, rows, room)
    basis = whole if whole.width <= room else Basis.of(sample.x[:, _related(search.sample, room // 2)])
    for levels in map(one_hot, pooled):
        basis = basis.beside(levels) if basis.width + levels.shape[1] <= room else basis
    columns = basis
    for arm in range(arms == 2, arms):
        basis = search.extended(basis, search.sample.t == arm, np.zeros(len(rows), int), of_outcome=False)
    products = [search.features(pattern) for pattern in search.tried if isinstance(pattern, Product)]
    treatment, smooth = basis, columns.beside(*products) if products else columns
    while search.sample.observed.any():  # each pattern that is found leaves less noise to hide the next
        basis, before = search.extended(basis, search.sample.y, search.sample.t, of_outcome=True), basis
        if basis is before:
            break
    return Bases(smooth, treatment, basis)


def _targets(sample: Sample) -> Floats:
    """Each arm's indicator and any outcome, centred."""
    targets = np.eye(sample.t.max() + 1)[sample.t]
    targets = np.column_stack([targets, sample.y]) if sample.observed.any() else targets
    return np.nan_to_num(targets - np.nanmean(targets, axis=0))


def _related(sample: Sample, most: int) -> Ints:
    """On a wide table, the columns that go with the arms or the outcome more than most of noise would."""
    x, targets = sample.x - sample.x.mean(0), _targets(sample)
    noise = np.outer((x**2).sum(0), (targets**2).mean(0)) + 1e-12
    evidence = ((x.T @ targets.astype(np.float32)) ** 2 / noise).max(1)
    strongest = np.argsort(-evidence)[:most]
    return np.sort(strongest[evidence[strongest] > 2 * np.log(2 * x.shape[1] / max(most, 1))])


class _PatternSearch:
    def __init__(self, dense: Floats, sample: Sample, rows: Ints, room: int) -> None:
        self.sample, self.rows, self.room, self.width = sample.take(rows), rows, room, dense.shape[1]
        derived = Derived.of(self.sample)
        values = sample.x @ derived.weights
        self.columns = [*dense.T, *values.T]  # views, since a large table mustn't be copied
        # The treatment's patterns judge overlap, in which the outcome must have no say.
        self.score = len(self.columns) - 1 if derived.scored else None
        scanned = np.hstack([dense[rows], values[rows]])
        self.scan = Scan(scanned, _targets(self.sample), self.sample.t, self.sample.cluster)
        self.tried: list[Pattern] = []

    def features(self, pattern: Pattern) -> sparse.csr_array:
        return pattern.features(np.array([self.columns[column] for column in pattern.columns]).T)

    def extended(self, basis: Basis, target: Floats | Flags, groups: Ints, of_outcome: bool) -> Basis:
        """With the patterns in what the basis, and a mean for each group, leave of the target."""
        known = ~np.isnan(target)
        design = basis.take(self.rows[known]).beside(one_hot(groups[known]))
        values, residual = target[known] - target[known].mean(), np.zeros(len(target))
        residual[known] = values - design.times(design.regress(values))
        if residual.std() <= 1e-4 * values.std():
            return basis
        allowed = min(
            PATTERNS_AT_ONCE, min(4 * PATTERNS_AT_ONCE, PATTERN_CELLS // len(basis)) - len(self.tried)
        )
        found = self.scan.patterns(residual, OUTCOME_FALSE_FINDS if of_outcome else FALSE_FINDS)
        found = [p for p in found if p not in self.tried and (of_outcome or self.score not in p.columns)]
        surplus = [p for p in found if max(p.columns) >= self.width][DERIVED_AT_ONCE:]
        for pattern in [p for p in found if p not in surplus][: max(allowed, 0)]:
            self.tried.append(pattern)
            features = self.features(pattern)
            if basis.width + features.shape[1] <= self.room:
                basis = basis.beside(features)
        return basis
