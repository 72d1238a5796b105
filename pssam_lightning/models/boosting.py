"""Boosted trees that learn what a blend of smooth models left.

They grow only where held-out residuals follow a curve or a product, and only on those columns. Among all
the columns they would cost more than the blend, and miss a product whose factors have no trend.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.utils.parallel import Parallel, delayed
from torch import Tensor

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.patterns import MOST_VALUES, Scan
from pssam_lightning.models.base import State, select
from pssam_lightning.models.trees import NODE_PARTS, leaves, tensors

MOST_COLUMNS = 6
MOST_ROWS = 10_000  # that the trees of a fold learn from
LEAVES, DEPTH, LEAF_ROWS = 8, 5, 20
RATE = 0.2
LEVELS = 256
PREFIX = "boosted."


def patterned_columns(rows: Sample, residuals: Floats) -> list[int]:
    """The columns of the strongest patterns in any column of `residuals`."""
    scan = Scan(rows.x, residuals, rows.t, rows.cluster)
    found = [column for own in residuals.T for pattern in scan.patterns(own) for column in pattern.columns]
    return list(dict.fromkeys(found))[:MOST_COLUMNS]


def grow(jobs: Sequence[tuple[Floats, Floats, Floats]], columns: list[int], count: int) -> list[State]:
    """For each fold's rows, targets and weights. Trees free the interpreter, so threads share the work."""
    threads = Parallel(min(torch.get_num_threads(), len(jobs)), prefer="threads")
    return threads(delayed(_grown)(_coarse(x[:, columns]), columns, *rest, count) for x, *rest in jobs)


def _coarse(x: Floats) -> Floats:
    """A column of very many values takes the middles of its quantiles, which halves the trees' sorting."""
    for column in x.T:
        values, codes = np.unique(column, return_inverse=True)
        if len(values) > 2 * MOST_VALUES:
            column[:] = values[(2 * (codes * LEVELS // len(values)) + 1) * len(values) // (2 * LEVELS)]
    return x


def _grown(x: Floats, columns: list[int], targets: Floats, weights: Floats, count: int) -> State:
    """Nodes, [output, tree, node], from those `columns` alone, for each column of `targets` and `weights`."""
    trees = []
    for target, weight in zip(targets.T, weights.T, strict=True):
        model = GradientBoostingRegressor(
            n_estimators=count,
            learning_rate=RATE,
            max_leaf_nodes=LEAVES,
            max_depth=DEPTH,
            min_samples_leaf=LEAF_ROWS,
            init="zero",
            random_state=0,
        )
        trees += [tree.tree_ for tree in model.fit(x, target, weight).estimators_[:, 0]]
    nodes = tensors(trees)
    nodes |= {"feature": torch.tensor(columns).int()[nodes["feature"]], "value": RATE * nodes["value"]}
    return {name: part.unflatten(0, (targets.shape[1], count)) for name, part in nodes.items()}


@dataclass(frozen=True)
class Boosted:
    nodes: State  # [fold, output, tree, node]
    share: Tensor  # [fold]: its weight in the blend

    @classmethod
    def stack(cls, each: Sequence[State | None]) -> Boosted | None:
        """A fold without trees gets leaves of 0. None if no fold has any."""
        if not (some := [nodes for nodes in each if nodes]):
            return None
        shape = len(each), *some[0]["value"].shape[:2], 2 * LEAVES - 1
        stacked = {name: torch.zeros(shape, dtype=part.dtype) for name, part in some[0].items()}
        for fold, nodes in enumerate(each):
            for name, part in (nodes or {}).items():
                stacked[name][fold, ..., : part.shape[2]] = part
        return cls(stacked, torch.zeros(len(each), dtype=torch.float64))

    @classmethod
    def restore(cls, state: State) -> Boosted | None:
        if f"{PREFIX}share" not in state:
            return None
        return cls({name: state[PREFIX + name] for name in NODE_PARTS}, state[f"{PREFIX}share"])

    def state(self) -> State:
        return {PREFIX + name: part for name, part in (self.nodes | {"share": self.share}).items()}

    def take(self, folds: slice | list[int]) -> Boosted | None:
        nodes = select(self.nodes, folds)
        return Boosted(nodes, self.share[folds]) if nodes["value"].any() else None

    def predict(self, x: Tensor) -> Tensor:
        """[fold, row, output]"""
        sums = torch.zeros(*x.shape[:2], self.nodes["value"].shape[1], dtype=torch.float64)
        for fold in np.flatnonzero(self.nodes["value"].flatten(1).any(1)).tolist():
            own = select(self.nodes, [fold])
            for output in range(sums.shape[2]):
                sums[fold, :, output] = leaves(own, output, x[fold, None].detach(), DEPTH)[0].sum(0)
        return sums
