"""Finds the rules that every real row keeps, and repairs generated rows that break them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.data.tables.encoding import Encoding

MOST_ROWS = 4000  # that rules are sought in
MOST_FEATURES = 256  # the same: of a wider table, those that go most with some other
MOST_BOXES = 2000  # the best attested are kept
MOST_IN_TRIPLES = 24  # flags
FEW_VALUES = 12  # a number with no more values is also read as a category
COMMON = 0.1  # the share of rows that makes a number's commonest value, such as 0, a state of its own
ROUNDING = 1e-3  # standard deviations
DONORS = 16
LINKED_AT_ONCE = 512  # features whose correlations are held together
BLOCK = 2048  # rows that are repaired at once

Limit = tuple[Floats, float]
"""Weights of the features, and the most that their weighted sum is in a real row."""


@dataclass(frozen=True)
class Rules:
    """A box is a pair of features, each within an open interval, where no real row lies.

    Boxes hold implications, zeros that follow a flag, and bands of a number. Limits on weighted sums hold
    one-hot sets, totals, orderings and implications from two flags. A missing value breaks no rule.
    """

    encoding: Encoding
    features: Ints  # those that rules are about; the rest of the fields count among these
    pairs: Ints  # [box, 2]
    low: Floats  # [box, 2]
    high: Floats
    weights: Floats  # [feature, limit]
    limits: Floats

    @classmethod
    def of(cls, real: Floats, encoding: Encoding) -> Rules:
        real = real[:: -(-len(real) // MOST_ROWS)]
        features = _searched(real)
        x, layout = _with_gaps(real, features, encoding), encoding.layout
        numeric, binary = (
            np.flatnonzero(np.isin(features, kind)) for kind in (layout.numeric, layout.binary)
        )
        evidence = float(np.log(4 * max(len(features), 8) ** 2))  # about one false rule in a table
        sources = np.unique(encoding.sources, return_inverse=True)[1][features]
        boxes = _boxes(x, numeric, sources, evidence)
        limits = [
            *_totals(x, np.append(numeric, binary)),
            *_orderings(x, numeric, encoding.scale[features], encoding.centre[features], evidence),
            *_exclusive_sets(x, binary, evidence),
            *_triples(x, binary[:MOST_IN_TRIPLES], evidence),
        ]
        weights = np.reshape([own for own, _ in limits], (len(limits), len(features))).T
        most = np.array([limit for _, limit in limits])
        return cls(encoding, features, boxes[:, :2].astype(int), boxes[:, 2:4], boxes[:, 4:], weights, most)

    def broken(self, rows: Floats) -> Flags:
        """[row, feature]: those of `features` that take part in a rule which the row breaks."""
        x = _with_gaps(rows, self.features, self.encoding)
        values, used = x.T[self.pairs], (self.weights != 0).astype(np.float32)
        box, row = np.nonzero(((values > self.low[..., None]) & (values < self.high[..., None])).all(1))
        over = (np.nan_to_num(x) @ self.weights > self.limits) & (np.isnan(x) @ used == 0)
        broken = over @ used.T > 0
        broken[row[:, None], self.pairs[box]] = True
        return broken

    def repaired(self, rows: Floats, real: Floats, rng: np.random.Generator) -> Floats:
        """The columns of a broken rule take the values of a real row that is like them there."""
        if not len(self.pairs) + len(self.limits):
            return rows
        rows, sources = rows.copy(), np.unique(self.encoding.sources, return_inverse=True)[1]
        together = (sources[self.features, None] == sources).astype(np.float32)
        known = real[:, self.features]
        scale = known.std(0).clip(0.1)
        for block in np.split(rows, range(BLOCK, len(rows), BLOCK)):
            broken = self.broken(block)
            places = np.flatnonzero(broken.any(1))
            broken, donors = broken[places], rng.integers(len(real), size=(len(places), DONORS))
            gaps = known[donors] - block[places][:, None, self.features]
            nearest = np.einsum("rdf,rdf,rf->rd", gaps, gaps, broken / scale**2).argmin(1)
            donors = donors[np.arange(len(places)), nearest]
            while len(places):  # one change can break another rule, which the same donor then mends
                mended = np.where(broken @ together > 0, real[donors], block[places])
                changed = (mended != block[places]).any(1)
                block[places], broken = mended, self.broken(mended)
                left = changed & broken.any(1)
                places, donors, broken = places[left], donors[left], broken[left]
        return rows


def _searched(real: Floats) -> Ints:
    varied = np.flatnonzero(np.ptp(real, axis=0))
    if len(varied) <= MOST_FEATURES:
        return varied
    x = real[:500, varied]
    z = (x - x.mean(0)) / x.std(0).clip(1e-6)
    strength = np.zeros(len(varied))
    for start in range(0, len(varied), LINKED_AT_ONCE):
        block = slice(start, start + LINKED_AT_ONCE)
        links = np.abs(z[:, block].T @ z[:, start:])
        np.fill_diagonal(links, 0)
        strength[block] = np.maximum(strength[block], links.max(1))
        strength[start:] = np.maximum(strength[start:], links.max(0))
    return varied[np.sort(np.argsort(-strength, kind="stable")[:MOST_FEATURES])]


def _with_gaps(rows: Floats, features: Ints, encoding: Encoding) -> Floats:
    """Those features, with NaN for a missing value."""
    x = rows[:, features]
    for indicator, value in encoding.layout.missing:
        x[np.ix_(rows[:, indicator] == 1, features == value)] = np.nan
    return x


def _states(x: Floats) -> Iterator[tuple[int, float, float]]:
    """A feature with an open interval: each of its few values, or else its commonest and the two sides."""
    for feature, column in enumerate(x.T):
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        edges, mode = np.r_[-np.inf, values, np.inf], counts.argmax()
        if len(values) <= FEW_VALUES:
            yield from ((feature, *around) for around in zip(edges, edges[2:], strict=False))
        elif counts[mode] >= COMMON * len(x):
            yield feature, edges[mode], edges[mode + 2]
            yield feature, -np.inf, values[mode]
            yield feature, values[mode], np.inf


def _boxes(x: Floats, numeric: Ints, sources: Ints, evidence: float) -> Floats:
    """[box, 6]: two features, their lows, their highs. Each is too large to be empty by chance."""
    states = np.array(list(_states(x)), np.float32).reshape(-1, 3)
    feature, (low, high) = states[:, 0].astype(int), states[:, 1:].T
    inside = (x[:, feature] > low) & (x[:, feature] < high)
    # What each row that is outside a state says against its being there by chance.
    evidence_per_row = -np.log1p(-inside.mean(0).clip(max=1 - 1 / len(x)))

    flags = np.flatnonzero(~np.isin(feature, numeric))
    held = inside[:, flags].astype(np.float32)
    strength = np.outer(evidence_per_row[flags], held.sum(0))
    strength = np.triu(np.maximum(strength, strength.T)) * (held.T @ held == 0)
    strength *= sources[feature[flags], None] != sources[feature[flags]]
    one, other = (flags[found] for found in np.nonzero(strength > evidence))
    boxes = [np.c_[feature[one], feature[other], low[one], low[other], high[one], high[other]]]
    strengths = [strength[strength > evidence]]

    for number in numeric:
        order = np.argsort(x[:, number])[: np.sum(~np.isnan(x[:, number]))]
        values, starts = np.unique(x[order, number], return_index=True)
        edges, before = np.r_[-np.inf, values, np.inf], np.r_[0, starts, len(order), len(order)]
        # Along the number's values, with one more at each end: where does each state occur?
        occurs = np.pad(
            np.logical_or.reduceat(inside[order], starts).T, ((0, 0), (1, 1)), constant_values=True
        )
        state, end = np.nonzero(~occurs[:, :-1] & occurs[:, 1:])
        start = np.nonzero(occurs[:, :-1] & ~occurs[:, 1:])[1]
        strength = (before[end + 1] - before[start + 1]) * evidence_per_row[state]
        hole = (start > 0) & (end < len(values))  # it could have been anywhere, so it needs more
        kept = (strength > evidence + 2 * hole * np.log(len(values))) & (
            sources[feature[state]] != sources[number]
        )
        state, ends = state[kept], (edges[start[kept]], edges[end[kept] + 1])
        boxes.append(np.c_[feature[state], 0 * state + number, low[state], ends[0], high[state], ends[1]])
        strengths.append(strength[kept])
    return np.concatenate(boxes)[np.argsort(-np.concatenate(strengths))[:MOST_BOXES]].astype(np.float32)


def _sum_of(x: Floats, features: Ints | list[int], weights: Floats | list[float]) -> Limit:
    every = np.bincount(features, weights, x.shape[1]).astype(float)
    return every, float(np.nanmax(x[:, features] @ weights) + ROUNDING * np.abs(weights).min())


def _totals(x: Floats, features: Ints) -> Iterator[Limit]:
    """Features that are a weighted sum of others, as in a full one-hot set."""
    features = features[~np.isnan(x[:, features]).any(0)]
    if not 1 < len(features) < len(x) / 2:
        return
    spread = x[:, features].std(0, dtype=float)
    z = (x[:, features] - x[:, features].mean(0, dtype=float)) / spread
    triangle, order = qr(z.T @ z / len(z), mode="r", pivoting=True)
    rank = np.sum(np.abs(triangle.diagonal()) > ROUNDING**3)
    for total, parts in enumerate(solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:]).T, rank):
        used = np.flatnonzero(np.abs(parts) > ROUNDING)
        places = order[np.append(used, [total])]
        for sign in (1, -1):
            yield _sum_of(x, features[places], sign * np.append(parts[used], [-1]) / spread[places])


def _orderings(x: Floats, numeric: Ints, scale: Floats, centre: Floats, evidence: float) -> Iterator[Limit]:
    """One number is never above another, in the table's own units, although their ranges overlap."""
    values = (x[:, numeric] * scale[numeric] + centre[numeric]).T
    few, slack = values[:, :: -(-len(x) // 64)], ROUNDING * scale[numeric]
    possible = ~(few[:, None] > few + slack[:, None]).any(2) & ~np.eye(len(numeric), dtype=bool)
    possible &= np.nanmax(values, 1)[:, None] > np.nanmin(values, 1)
    for lower, upper in zip(*np.nonzero(possible), strict=True):
        a, b = values[[lower, upper]][:, ~np.isnan(values[lower] + values[upper])]
        if len(a) and (least := (b - a).min()) >= -slack[upper]:
            by_chance = np.searchsorted(np.sort(b), a + least - slack[upper]).mean()
            if by_chance > evidence:
                pair = numeric[[lower, upper]]
                yield _sum_of(x, pair, scale[pair] * [1, -1])


def _exclusive_sets(x: Floats, flags: Ints, evidence: float) -> Iterator[Limit]:
    """At most one of several flags. Two rare ones never meet anyway, so only the whole set shows it."""
    apart, shares = x[:, flags].T @ x[:, flags] == 0, x[:, flags].mean(0)
    free = np.ones(len(flags), bool)
    for first in np.argsort(-shares):
        members, joinable = [first], apart[first] & free & free[first]
        while joinable.any():
            members.append(np.argmax(joinable * shares))
            joinable &= apart[members[-1]]
        meetings = len(x) * (shares[members].sum() ** 2 - np.square(shares[members]).sum()) / 2
        if len(members) > 2 and meetings > evidence:
            free[members] = False
            yield _sum_of(x, flags[members], np.ones(len(members)))


def _triples(x: Floats, flags: Ints, evidence: float) -> Iterator[Limit]:
    """Three states of flags that never meet, although any two of them do."""
    held = np.c_[x[:, flags], 1 - x[:, flags]]
    pairs, shares = held.T @ held, held.mean(0)
    meetings = np.reshape([held[own == 1].T @ held[own == 1] for own in held.T], [len(pairs)] * 3)
    expected = pairs[..., None] * shares
    least = np.minimum(expected, np.minimum(expected.transpose(0, 2, 1), expected.transpose(2, 0, 1)))
    for states in np.argwhere((meetings == 0) & (least > evidence + np.log(max(len(flags), 1)))):
        if (np.diff(states) > 0).all():
            yield _sum_of(x, flags[states % len(flags)], np.where(states < len(flags), 1.0, -1.0))
