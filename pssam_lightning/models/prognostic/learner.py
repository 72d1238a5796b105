"""Finds each arm's prognostic score, and regresses the outcome on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Layout, Task
from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.models.base import Fitted, Learner, State, apply, learner_for, select
from pssam_lightning.models.network import NetworkLearner
from pssam_lightning.models.prognostic.components import describe
from pssam_lightning.models.prognostic.forest import ForestLearner
from pssam_lightning.models.prognostic.metrics import paper_metrics
from pssam_lightning.models.prognostic.prognosis import MOST_COMPONENTS, Prognosis, find
from pssam_lightning.nn.modules import TARNetModule
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Prognostic

SCORE_PARTS = ("mean", "unmixing", "converged", "chosen", "remainder")


@learner_for.register(Prognostic)
@dataclass(frozen=True)
class PrognosticLearner(Learner):
    settings: Prognostic
    task: Task

    @property
    def width(self) -> int:
        """It doesn't depend on what any fold finds, so neither do the other folds' first weights."""
        return min(len(self.task.layout.names), self.settings.components or MOST_COMPONENTS)

    def regression(self) -> Learner:
        columns = range(self.width + 1)
        task = replace(self.task, layout=Layout(tuple(map(str, columns)), numeric=tuple(columns)))
        if self.settings.regressor == "forest":
            return ForestLearner(self.settings, task)
        return NetworkLearner(TARNetModule, self.settings, task)

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedPrognostic:
        settings, outcome = self.settings, self.task.outcome
        states, scored = [], []
        for fold in (fold.observed() for fold in folds):
            (y, t), x, rng = fold.labels(), fold.sample.x[fold.train], fold.rng("components")
            found = find(
                x, t, outcome.capped(y, t), not outcome.has_noise, rng, settings.components, settings.k
            )
            states.append(_tensors(found, self.width))
            scored.append(_on_scores(fold, states[-1], found.optimism))
            runner.stage("components").advance(len(states), len(folds))
        scores = {name: torch.cat([own[name] for own in states]) for name in SCORE_PARTS}
        # The same real rows gave the same components, so only the regression goes on.
        resumed = start.regression if isinstance(start, FittedPrognostic) else None
        return FittedPrognostic(self.task, scores, self.regression().fit(scored, runner, resumed))

    def restore(self, state: State) -> FittedPrognostic:
        scores = {name: state[name] for name in SCORE_PARTS}
        return FittedPrognostic(self.task, scores, self.regression().restore(state))


@dataclass(frozen=True)
class FittedPrognostic(Fitted):
    task: Task
    scores: State
    regression: Fitted

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        arms = range(self.task.arms)
        return torch.stack(
            [self.regression.predict(_score(self.scores, a, x), propensity)[..., a] for a in arms], 2
        )

    def take(self, folds: slice) -> FittedPrognostic:
        return FittedPrognostic(self.task, select(self.scores, folds), self.regression.take(folds))

    def state(self) -> State:
        return self.regression.state() | self.scores

    def tables(self, folds: Sequence[Fold]) -> dict[str, pd.DataFrame]:
        return describe(self.scores, folds[0].observed(), self.task)

    def metrics(
        self, replicate: Replicate, propensity: Floats, outcomes: Floats, others: Mapping[str, float]
    ) -> dict[str, float]:
        return paper_metrics(self.scores, replicate, propensity, outcomes, others.get("att"))


def _tensors(found: Prognosis, width: int) -> State:
    """One fold's scores, padded with components that are zero."""
    padding = (0, 0), (0, width - found.unmixing.shape[1])
    arrays = {
        "mean": found.mean[None],
        "unmixing": np.pad(found.unmixing, padding).astype(np.float32),
        "converged": found.converged,
        "chosen": np.pad(found.chosen, padding),
        "remainder": found.remainder,
    }
    return {name: torch.tensor(array)[None] for name, array in arrays.items()}


def _score(state: State, arm: int, x: Tensor) -> Tensor:
    """An arm's chosen components, with zeros for the others, and then its remainder."""
    chosen = state["unmixing"].double() * state["chosen"][:, arm, None]
    return ((x - state["mean"]) @ torch.cat([chosen, state["remainder"][:, :, arm, None]], 2)).float()


def _on_scores(fold: Fold, state: State, optimism: Floats) -> Fold:
    """The fold with each row's covariates replaced by its own arm's score."""

    def own(x: Tensor, t: Tensor) -> Tensor:
        each = torch.stack([_score(state, arm, x) for arm in range(state["chosen"].shape[1])], 3)
        return each.take_along_dim(t.long()[:, :, None, None], 3).squeeze(3)

    def scored(rows: Sample) -> Sample:
        return replace(rows, x=apply(own, [rows.x], [rows.t])[0])

    real = scored(fold.sample)
    real.x[fold.train, -1] -= optimism  # or the regression would trust the remainder too much
    return replace(fold, sample=real, synthetic=fold.synthetic and scored(fold.synthetic))
