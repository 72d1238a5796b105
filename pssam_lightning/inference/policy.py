"""Shallow trees that give each row an arm: the search for the best one, and what it gains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate

SPLIT_PRICE = 0.01  # the share of all that could be gained over one arm which a split must earn
ROOTS = 4  # that a tree of depth 3 is grown from, each on another covariate
HALVINGS = 14  # of the search for the price that meets a budget
PASSES = 2


@dataclass(frozen=True)
class Condition:
    """It holds where the sum of the features is at most the threshold."""

    column: str
    words: tuple[str, str]  # for where it holds, and for where it doesn't
    features: tuple[int, ...]
    threshold: float = 0.5
    gaps: int | None = None  # the feature that marks a missing value
    with_gaps: bool = False  # whether it holds there

    def holds(self, x: Floats) -> Flags:
        below = x[:, self.features].sum(1) <= np.float32(self.threshold)
        return below if self.gaps is None else np.where(x[:, self.gaps] > 0.5, self.with_gaps, below)


@dataclass(frozen=True)
class Split:
    condition: Condition
    yes: Tree
    no: Tree


Tree = Split | int
"""A leaf is the arm that it gives."""


def chosen_arms(tree: Tree, x: Floats) -> Ints:
    if isinstance(tree, int):
        return np.full(len(x), tree)
    return np.where(tree.condition.holds(x), chosen_arms(tree.yes, x), chosen_arms(tree.no, x))


def leaf_shares(tree: Tree, x: Floats, weight: Floats) -> list[float]:
    if isinstance(tree, int):
        return [float(weight.sum())]
    holds = tree.condition.holds(x)
    return leaf_shares(tree.yes, x, weight * holds) + leaf_shares(tree.no, x, weight * ~holds)


def tree_from_dict(saved: Mapping[str, Any] | int) -> Tree:
    """The inverse of `dataclasses.asdict`."""
    if isinstance(saved, int):
        return saved
    values = saved["condition"]
    condition = Condition(**values | {key: tuple(values[key]) for key in ("words", "features")})
    return Split(condition, tree_from_dict(saved["yes"]), tree_from_dict(saved["no"]))


Path = tuple[tuple[int, bool], ...]
"""Places among the conditions, each with the side that is taken."""


class TreeSearch:
    """Exhaustive to depth 2, as in Athey and Wager (2021). Depth 3 is so below each of the best few roots.

    `rewards`, [row, arm], are over the control's. A `price` is charged for each row that is treated.
    """

    def __init__(self, x: Floats, conditions: Sequence[Condition], rewards: Floats, weight: Floats) -> None:
        self.x, self.conditions, self.weight = x, conditions, weight / weight.sum()
        self.rewards = rewards * self.weight[:, None]
        self.dearest = float(rewards.max())
        # Place 0 holds for every row, and so stands for no split.
        self.holds = np.column_stack([np.ones(len(x), bool), *(one.holds(x) for one in conditions)])
        self._totals: dict[Path, Floats] = {}

    def best(self, depth: int, budget: float = 1.0) -> Tree:
        """`budget` is the most weight that may get any arm but the control."""
        trees = [self._at_price(depth, 0.0)]
        if self._treated(trees[0]) > budget:
            trees, prices = [*trees, 0], [0.0, self.dearest]
            for _ in range(HALVINGS):
                tree = self._at_price(depth, price := sum(prices) / 2)
                within = int(self._treated(tree) <= budget)
                trees[within], prices[within] = tree, price
            # No price need give a tree that spends the budget, so simple ones are tried as well.
            trees += [
                Split(condition, *leaves)
                for condition in self.conditions[:1]
                for arm in range(1, self.rewards.shape[1])
                for leaves in ((arm, 0), (0, arm))
            ]
        everybody = np.ones(len(self.x), bool)
        for _ in range(PASSES):
            trees = [self._moved(tree, everybody, budget) for tree in trees]
        return max((tree for tree in [*trees, 0] if self._treated(tree) <= budget + 1e-9), key=self._reward)

    def _treated(self, tree: Tree, rows: Flags | bool = True) -> float:
        return float(self.weight @ (rows & (chosen_arms(tree, self.x) > 0)))

    def _reward(self, tree: Tree) -> float:
        return float(self.rewards[np.arange(len(self.x)), chosen_arms(tree, self.x)].sum())

    def _at_price(self, depth: int, price: float) -> Tree:
        net = self.rewards - price * np.outer(self.weight, np.arange(self.rewards.shape[1]) > 0)
        penalty = SPLIT_PRICE * (net.max(1).sum() - net.sum(0).max()) + 1e-5 * np.abs(net).sum()
        worths, tree = self._two_levels((), price, penalty, depth)
        if depth < 3:
            return tree
        ranked = [int(place) for place in np.argsort(-worths) if place]
        columns = [self.conditions[place - 1].column for place in ranked]
        found = [(worths.max(), tree)]
        for root in (ranked[columns.index(column)] for column in list(dict.fromkeys(columns))[:ROOTS]):
            (above, yes), (below, no) = (
                self._two_levels(((root, side),), price, penalty) for side in (True, False)
            )
            found.append((above.max() + below.max() - penalty, self._split(root, yes, no)))
        return max(found, key=lambda pair: pair[0])[1]

    def _two_levels(self, path: Path, price: float, penalty: float, depth: int = 2) -> tuple[Floats, Tree]:
        """What each root is worth in the rows of the path, and the best tree."""
        totals = self._pair_totals(path)
        inside = totals[1:] - price * totals[0]  # [arm - 1, root, second condition]
        sides = [side[..., : None if depth > 1 else 1] for side in (inside, inside[:, :1] - inside)]
        penalties = penalty * (np.arange(totals.shape[1]) > 0)
        halves = [(side, side[..., :1] - side) for side in sides]
        stumps = [sum(half.max(0).clip(0) for half in two) - penalties[: two[0].shape[2]] for two in halves]
        worths = sum(stump.max(1) for stump in stumps) - penalties
        root, branches = int(np.argmax(worths)), []
        for stump, two in zip(stumps, halves, strict=True):
            second = int(stump[root].argmax())
            yes, no = (int(np.append([0], half[:, root, second]).argmax()) for half in two)
            branches.append(self._split(second, yes, no))
        return np.asarray(worths), self._split(root, *branches)

    def _pair_totals(self, path: Path) -> Floats:
        """Of the weight and then each treated arm's reward, over the rows where two conditions both hold."""
        if path not in self._totals:
            rows = (self.holds[:, [place for place, _ in path]] == [side for _, side in path]).all(1)
            holds = self.holds[rows].astype(np.float32)
            columns = np.vstack([self.weight, self.rewards.T[1:]])[:, rows].astype(np.float32)
            recent = list(self._totals.items())[-4 * ROOTS :]
            self._totals = dict(recent) | {path: np.array([holds.T * own @ holds for own in columns])}
        return self._totals[path]

    def _split(self, place: int, yes: Tree, no: Tree) -> Tree:
        return Split(self.conditions[place - 1], yes, no) if place and yes != no else yes

    def _moved(self, tree: Tree, rows: Flags, budget: float) -> Tree:
        """Each split in turn takes the best condition that keeps its rows within the budget."""
        if isinstance(tree, int):
            return tree
        arms = [chosen_arms(branch, self.x) for branch in (tree.yes, tree.no)]
        yes, no = (
            np.array([self.rewards[np.arange(len(arm)), arm], self.weight * (arm > 0)]) * rows for arm in arms
        )
        rewards, spent = no.sum(1, keepdims=True) + (yes - no) @ self.holds
        place = int(np.argmax(np.where(spent <= budget + 1e-9, rewards, -np.inf)))
        if spent[place] > budget + 1e-9:
            return tree
        left, right = rows & self.holds[:, place], rows & ~self.holds[:, place]
        if not right.any() or not left.any():
            return self._moved(tree.yes if left.any() else tree.no, rows, budget)
        first = self._moved(tree.yes, left, budget - self._treated(tree.no, right))
        return self._split(place, first, self._moved(tree.no, right, budget - self._treated(first, left)))


def gain_over_one_arm(benefits: Scores, chosen: Ints, budget: float) -> tuple[Estimate, int]:
    """The gain of the chosen arms over the best single arm, and which that is.

    Under a budget a treated arm goes by lot to that share of the rows, or to as many as were chosen.
    The best arm isn't known, so the gain's limits are the lowest against any arm.
    """
    arms = np.eye(benefits.values.shape[1])
    share = max(budget, np.average(chosen > 0, weights=benefits.weight))
    gains = []
    for arm in arms:
        change = arms[chosen] - share * arm - (1 - share) * arms[0]
        gains.append(benefits.sampling.interval(*benefits.average(change), benefits.extra_variance(change)))
    best = int(np.argmin([gain.value for gain in gains]))
    low, high = min(gain.low for gain in gains), min(gain.high for gain in gains)
    return replace(gains[best], low=low, high=high), best
