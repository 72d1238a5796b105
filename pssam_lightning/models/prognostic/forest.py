"""scikit-learn's random forests as tensors, which can be saved without a pickle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.outcome import Scaling
from pssam_lightning.core.sample import at_most
from pssam_lightning.core.study import Task
from pssam_lightning.models.base import Fitted, Learner, State, select
from pssam_lightning.models.trees import NODE_PARTS, leaves, tensors
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Prognostic

MOST_ROWS = 20_000  # of an arm


@dataclass(frozen=True)
class ForestLearner(Learner):
    """A forest for each arm. Regression trees serve a binary outcome too, and take soft labels."""

    settings: Prognostic
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> Fitted:
        settings, outcome = self.settings, self.task.outcome
        standardise = settings.standardise and outcome.has_noise
        scalings = [
            outcome.scaling(*fold.labels(), fold.weight) if standardise else Scaling() for fold in folds
        ]
        trees = []
        for index, (fold, scaling) in enumerate(zip(folds, scalings, strict=True)):
            rows, rng = fold.training(), fold.rng("forest")
            for arm in range(self.task.arms):
                own = rows.take(at_most(np.flatnonzero(rows.t == arm), MOST_ROWS, rng))
                seed = int(rng.integers(2**31))
                forest = RandomForestRegressor(settings.trees, max_depth=settings.depth, random_state=seed)
                forest.fit(own.x, outcome.target(own.y, scaling), sample_weight=own.weight)
                trees += [tree.tree_ for tree in forest.estimators_]
            runner.advance(index + 1, len(folds))
        state = {
            k: nodes.unflatten(0, (len(folds), self.task.arms, -1)) for k, nodes in tensors(trees).items()
        }
        centre, scale = torch.tensor(scalings, dtype=torch.float64).T[:2, :, None, None, None]
        return self.restore(state | {"value": state["value"] * scale + centre})

    def restore(self, state: State) -> Fitted:
        return Forests({name: state[name] for name in NODE_PARTS}, self.settings.depth)


@dataclass(frozen=True)
class Forests(Fitted):
    nodes: State  # [fold, arm, tree, node]
    depth: int

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        arms = range(propensity.shape[2])
        return torch.stack([leaves(self.nodes, arm, x, self.depth).mean(1) for arm in arms], 2)

    def take(self, folds: slice) -> Fitted:
        return Forests(select(self.nodes, folds), self.depth)

    def state(self) -> State:
        return self.nodes
