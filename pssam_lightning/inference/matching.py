"""Nearest-neighbour matching on the logit of the propensity, by sorting. Memory is linear in rows."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.settings import Matching

MOST_PAIRS = 200_000  # past this many, the list of pairs samples from each large tie


@dataclass(frozen=True)
class Matches:
    """Focal row `rows[i]` is matched to `partners[start[i]:stop[i]]`, which share its weight equally.

    The slices overlap, so a tie costs no memory however many rows share it.
    """

    focal: int  # the arm
    other: int  # the partners' arm
    score: Floats  # of every row: the log odds of the later arm against the earlier
    rows: Ints  # the focal rows that found a partner
    partners: Ints
    start: Ints
    stop: Ints
    neighbours: int
    seed: int

    @property
    def sizes(self) -> Ints:
        return self.stop - self.start

    @cached_property
    def weight(self) -> Floats:
        """1 for a matched focal row, its reuse for a partner, and exactly 0 for the rest."""
        return self.weights(np.ones(len(self.score)))

    def weights(self, own: Floats) -> Floats:
        """The same where rows have weights of their own: a focal row hands its weight to its partners."""
        weight = self.received(own[self.rows] / self.sizes)
        weight[self.rows] = own[self.rows]
        return weight

    def received(self, amounts: Floats) -> Floats:
        """For every row, the sum of `amounts` over the focal rows that it partners."""

        def running(values: Floats | None) -> np.ndarray:
            length = len(self.partners) + 1
            opened, closed = (np.bincount(edge, values, length) for edge in (self.start, self.stop))
            return np.cumsum(opened - closed)[:-1]

        total = np.zeros(len(self.score))
        total[self.partners] = np.where(running(None) > 0, running(amounts), 0)  # no rounding residue
        return total

    def partner_mean(self, values: Floats) -> Floats:
        """The mean of `values` over each matched focal row's partners."""
        centre = values.mean()
        running = np.append([0], np.cumsum(values[self.partners] - centre))
        return centre + (running[self.stop] - running[self.start]) / self.sizes

    def pairs(self) -> tuple[Ints, Ints, Floats, Floats]:
        """Focal row, partner row, weight and distance in logits. A focal row's weights sum to 1."""
        sizes = counts = self.sizes
        if sizes.sum() > MOST_PAIRS:
            counts = np.minimum(sizes, max(self.neighbours, MOST_PAIRS // len(sizes)))
        # Tied partners lie in a seeded order, so a stretch from a random place is a random sample.
        first = np.where(counts < sizes, np.random.default_rng(self.seed).integers(sizes), 0)
        owner = np.repeat(np.arange(len(sizes)), counts)
        step = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        focal = self.rows[owner]
        partner = self.partners[self.start[owner] + (first[owner] + step) % sizes[owner]]
        return focal, partner, 1 / counts[owner], np.abs(self.score[focal] - self.score[partner])


def match(
    propensity: Floats,
    t: Ints,
    arms: tuple[int, int],
    settings: Matching,
    rng: np.random.Generator,
    strata: Ints | None = None,
) -> Matches:
    """Give each row of the first arm its nearest rows of the second, within its stratum and the caliper."""
    focal, taking_part = arms[0], (t == arms[0]) | (t == arms[1])
    score = np.diff(np.log(np.asarray(propensity, float)[:, sorted(arms)].clip(1e-12)))[:, 0]
    groups = np.zeros(len(t), int) if strata is None else strata
    reach = np.inf if settings.caliper is None else settings.caliper * float(score[taking_part].std(ddof=1))
    shuffled = rng.permutation(np.flatnonzero(taking_part))
    order = shuffled[np.lexsort((score[shuffled], groups[shuffled]))]
    search = _with_replacement if settings.replace else _without_replacement
    rows, partners, start, stop = search(
        score[order], groups[order], t[order] == focal, settings.neighbours, reach
    )
    seed = int(rng.integers(2**32))
    return Matches(*arms, score, order[rows], order[partners], start, stop, settings.neighbours, seed)


def _with_replacement(
    score: Floats, groups: Ints, is_focal: np.ndarray, neighbours: int, reach: float
) -> tuple[Ints, Ints, Ints, Ints]:
    """Grow a window of partners around each focal row, then take in all that tie with its farthest."""
    rows, partners = np.flatnonzero(is_focal), np.flatnonzero(~is_focal)
    own, own_group = score[rows], groups[rows]
    # One sentinel serves both ends, since index -1 wraps round to it.
    theirs, their_group = np.append(score[partners], [np.inf]), np.append(groups[partners], [0])

    def distance(place: Ints) -> Floats:
        gap = np.abs(theirs[place] - own)
        return np.where((their_group[place] == own_group) & (gap <= reach), gap, np.inf)

    start = stop = rows - np.arange(len(rows))
    radius = np.full(len(rows), -1.0)
    for _ in range(neighbours):
        below, above = distance(start - 1), distance(stop)
        nearest = np.minimum(below, above)
        found = nearest < np.inf
        radius = np.where(found, nearest, radius)
        start, stop = start - (below < above), stop + (found & (above <= below))

    opens_run = np.append(True, (theirs[1:] != theirs[:-1]) | (their_group[1:] != their_group[:-1]))
    run, edges = np.cumsum(opens_run) - 1, np.append(np.flatnonzero(opens_run), len(theirs))
    start = np.where(distance(start - 1) <= radius, edges[run[start - 1]], start)
    stop = np.where(distance(stop) <= radius, edges[run[stop] + 1], stop)
    matched = stop > start
    return rows[matched], partners, start[matched], stop[matched]


def _without_replacement(
    score: Floats, groups: Ints, is_focal: np.ndarray, neighbours: int, reach: float
) -> tuple[Ints, Ints, Ints, Ints]:
    """In rounds, so that no focal row has a second partner before every other has had its first."""
    free = np.ones(len(score), bool)
    rounds = []
    for _ in range(neighbours):
        pool = np.flatnonzero(free)
        pairs = pool[_closest_first(score[pool], groups[pool], is_focal[pool], reach)]
        pairs = np.where(is_focal[pairs[:, :1]], pairs, pairs[:, ::-1])
        rounds.append(pairs)
        if not len(pairs):
            break
        free[pairs[:, 1]] = False
    pairs = np.concatenate(rounds)
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    rows, start, counts = np.unique(pairs[:, 0], return_index=True, return_counts=True)
    return rows, pairs[:, 1], start, start + counts


def _closest_first(score: Floats, groups: Ints, is_focal: np.ndarray, reach: float) -> Ints:
    """Pair off sorted rows of opposite arms. The closest free pair is always adjacent among free rows."""
    size = len(score)
    adjacent = np.flatnonzero((is_focal[1:] != is_focal[:-1]) & (groups[1:] == groups[:-1]))
    heap = list(
        zip(np.diff(score)[adjacent].tolist(), adjacent.tolist(), (adjacent + 1).tolist(), strict=True)
    )
    heapq.heapify(heap)
    values, group, arm = score.tolist(), groups.tolist(), is_focal.tolist()
    before, after = list(range(-1, size)), list(range(1, size + 2))  # a linked list, with a spare last cell
    taken = bytearray(size)
    pairs: list[int] = []
    while heap and heap[0][0] <= reach:
        _, low, high = heapq.heappop(heap)
        if taken[low] or taken[high]:
            continue
        taken[low] = taken[high] = True
        pairs += low, high
        low, high = before[low], after[high]
        after[low], before[high] = high, low
        if low >= 0 and high < size and arm[low] != arm[high] and group[low] == group[high]:
            heapq.heappush(heap, (values[high] - values[low], low, high))
    return np.array(pairs, int).reshape(-1, 2)
