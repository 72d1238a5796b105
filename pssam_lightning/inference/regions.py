"""Regions of the covariates that lack an arm beyond chance, such as patients too frail ever to be treated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.inference.variance import design_effects

SMALLEST = 0.02  # share of the rows
LEAST_CHANCE = 0.05  # a region is judged against at least this chance of the arm, or less of a rare one
EXCEPTION = 8.0  # what a row of the arm inside a region takes from its log likelihood ratio
MOST_EXCEPTIONS = 0.03  # as a share of the rows of that arm that the region should have had
EVIDENCE = 5.0  # the log likelihood ratio that a region needs once it has paid for its search
PLACES = 10  # about how many distinct places a bound could have had
RIM_ROWS = 50
MOST_COLUMNS = 30
MOST_BOUNDED = 3  # columns of one region
MOST_REGIONS = 3  # for each arm
CORNERS = (0.05, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75)  # shares of a column's rows, from either end


class Span(NamedTuple):
    """From `low` to `high`, both included. An open end is infinite."""

    low: float
    high: float


Box = dict[int, Span]  # by column


@dataclass(frozen=True)
class Region:
    arm: int  # which it lacks
    box: Box

    def holds(self, x: Floats) -> Flags:
        return in_box(x, self.box)


def in_box(x: Floats, box: Box) -> Flags:
    inside = np.ones(len(x), bool)
    for column, (low, high) in box.items():
        inside &= (x[:, column] >= low) & (x[:, column] <= high)
    return inside


def _without(box: Box, column: int) -> Box:
    return {other: span for other, span in box.items() if other != column}


def find_regions(x: Floats, t: Ints, trend: Floats, cluster: Ints | None = None) -> list[Region]:
    """Boxes of up to three columns. `trend`, [row, arm], has the chances that a smooth model expects.

    Under the trend a box's likelihood ratio passes c with a chance of at most 1/c, so charging for the number
    of boxes confirms a region without setting rows aside, and no random split decides the result.
    """
    regions = []
    for arm in range(trend.shape[1]):
        rows = np.arange(len(t))
        for _ in range(MOST_REGIONS):
            own = None if cluster is None else cluster[rows]
            box = RegionSearch(x[rows], t[rows] == arm, own, SMALLEST * len(t)).best(trend[rows, arm])
            if box is None:
                break
            regions.append(Region(arm, box))
            rows = rows[~in_box(x[rows], box)]
    return regions


class RegionSearch:
    """For the box that most clearly lacks the rows `in_arm`."""

    def __init__(self, x: Floats, in_arm: Flags, cluster: Ints | None, fewest: float) -> None:
        self.x, self.in_arm, self.cluster, self.fewest = x, in_arm, cluster, fewest
        self.floor = min(LEAST_CHANCE, in_arm.mean() / 4)
        self.price = float(np.log(2 * PLACES * max(1, x.shape[1])))  # of one bound
        self.levels = {int(j): np.unique(x[:, j], return_inverse=True) for j in self._likeliest_columns()}

    def _likeliest_columns(self) -> Ints:
        """Those with the longest stretch that is short of the arm."""
        if self.x.shape[1] <= MOST_COLUMNS:
            return np.arange(self.x.shape[1])
        order = np.argsort(self.x, axis=0)
        ends = np.diff(np.take_along_axis(self.x, order, 0), axis=0) > 0
        below = np.arange(1, len(order))[:, None]
        gaps = np.cumsum((self.in_arm - self.in_arm.mean()).astype(np.float32)[order], axis=0)[:-1]
        sides = np.minimum(below, len(order) - below)
        evidence = gaps**2 / (below * (len(order) - below)) * (ends & (sides >= self.fewest))
        return np.argsort(-evidence.max(0))[:MOST_COLUMNS]

    def best(self, trend: Floats) -> Box | None:
        if not self.levels or not self.in_arm.any():
            return None
        chance = np.clip(trend, self.floor, 1 - LEAST_CHANCE)
        share = np.clip(self.in_arm.mean(), self.floor, 1 - LEAST_CHANCE)
        scores = self._scores(chance)
        found = [(self._climb(start, scores), chance) for start in ({}, self._corner(scores))]
        # A trend has learned a flag's own rows, so a flag is judged against the arm's share.
        flags = [(j, float(v)) for j, (values, _) in self.levels.items() if len(values) == 2 for v in values]
        found += [({j: Span(value, value)}, np.full(len(chance), share)) for j, value in flags]
        surplus = [self._surplus(box, expected) for box, expected in found]
        return found[int(np.argmax(surplus))][0] if max(surplus) > EVIDENCE else None

    def pays(self, box: Box, trend: Floats) -> bool:
        """Whether the box's likelihood ratio against another trend still pays for the search."""
        scores = self._scores(np.clip(trend, self.floor, 1 - LEAST_CHANCE))
        return bool(scores[in_box(self.x, box)].sum() - self.cost(box) > EVIDENCE)

    def _scores(self, chance: Floats) -> Floats:
        """Each row's log likelihood ratio, for next to no chance of the arm against this one."""
        return np.where(self.in_arm, -EXCEPTION, -np.log1p(-chance))

    def cost(self, box: Box) -> float:
        return self.price * sum(
            1 if low == high else np.isfinite([low, high]).sum() for low, high in box.values()
        )

    def _surplus(self, box: Box, chance: Floats) -> float:
        inside = in_box(self.x, box)
        if (
            not self.fewest <= inside.sum() < len(inside)
            or self.in_arm[inside].sum() > MOST_EXCEPTIONS * chance[inside].sum()
        ):
            return -np.inf
        if not self._is_flag(box):
            # A trend misses curves, so it is lowered to what the rows just outside the box bear out.
            rims = [self._rim(box, column, max(RIM_ROWS, int(inside.sum()))) for column in box]
            borne_out = min(
                1, *(float((self.in_arm[rim].sum() + 1) / (chance[rim].sum() + 1)) for rim in rims)
            )
            chance = (chance * borne_out).clip(self.floor)
        inflation = design_effects(self.in_arm - chance, inside[:, None].astype(float), self.cluster)[0]
        return float(self._scores(chance)[inside].sum() / inflation - self.cost(box))

    def _is_flag(self, box: Box) -> bool:
        return len(box) == 1 and all(len(self.levels[column][0]) == 2 for column in box)

    def _rim(self, box: Box, column: int, size: int) -> Ints:
        """The rows that only this column keeps out of the box, and that lie nearest to it in rank."""
        values, codes = self.levels[column]
        sizes = np.bincount(codes)
        ranks = np.cumsum(sizes) - sizes / 2
        within = ranks[(values >= box[column].low) & (values <= box[column].high)]
        distance = np.abs(ranks - ranks.clip(within[0], within[-1]))[codes]
        rows = np.flatnonzero(in_box(self.x, _without(box, column)) & (distance > 0))
        return rows[distance[rows] <= np.sort(distance[rows])[:size].max(initial=0)]

    def _corner(self, scores: Floats) -> Box:
        """The best pair of tails on a grid. Neither need lack the arm by itself."""
        tails = []
        for column in self.levels:
            highs, lows = np.quantile(self.x[:, column], [CORNERS, 1 - np.array(CORNERS)], method="nearest")
            tails += [{column: Span(-np.inf, float(high))} for high in np.unique(highs)]
            tails += [{column: Span(float(low), np.inf)} for low in np.unique(lows)]
        inside = np.array([in_box(self.x, tail) for tail in tails], np.float32)
        totals = (inside * scores.astype(np.float32)) @ inside.T
        first, second = np.unravel_index(totals.argmax(), totals.shape)
        return tails[first] | tails[second]

    def _climb(self, box: Box, scores: Floats) -> Box:
        """Drop, move or add one column's bounds, while that pays."""

        def worth(trial: Box) -> float:
            return float(scores[in_box(self.x, trial)].sum() - self.cost(trial))

        while True:
            trials = []
            for column in self.levels if len(box) < MOST_BOUNDED else box:
                rest = _without(box, column)
                spans = self._spans(column, scores * in_box(self.x, rest))
                trials += [rest, *(rest | {column: span} for span in spans)]
            best = max(trials, key=worth)
            if worth(best) <= worth(box):
                return box
            box = best

    def _spans(self, column: int, scores: Floats) -> list[Span]:
        """The column's best lower tail, upper tail and stretch."""
        values, codes = self.levels[column]
        running = np.append([0], np.cumsum(np.bincount(codes, scores)))
        stop = int((running - np.minimum.accumulate(running))[1:].argmax()) + 1
        start = int(running[:stop].argmin())
        return [
            Span(-np.inf, float(values[running[1:].argmax()])),
            Span(float(values[running[:-1].argmin()]), np.inf),
            Span(float(values[start]), float(values[stop - 1])),
        ]
