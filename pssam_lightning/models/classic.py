"""A main-effects regression for each fold and arm. It gives the rows' effects, and no average one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.inference.classic import regress_outcome
from pssam_lightning.inference.main_effects import Design
from pssam_lightning.models.base import Fitted, Learner, State, learner_for, select
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Classic


@learner_for.register(Classic)
@dataclass(frozen=True)
class ClassicLearner(Learner):
    settings: Classic
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedClassic:
        coefficients = []
        for fold in folds:
            rows = fold.observed().training()
            arms = (np.flatnonzero(rows.t == arm) for arm in range(self.task.arms))
            designs = (Design.of(rows.x, own, rows.weight) for own in arms)
            coefficients.append(
                np.column_stack([regress_outcome(d, rows.y, self.task.outcome) for d in designs])
            )
            runner.advance(len(coefficients), len(folds))
        return self.restore({"coefficients": torch.from_numpy(np.array(coefficients))})

    def restore(self, state: State) -> FittedClassic:
        return FittedClassic(self.task, state)


@dataclass(frozen=True)
class FittedClassic(Fitted):
    task: Task
    tensors: State  # the coefficients, [fold, 1 + feature, arm], with the intercept first

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        coefficients, outcome = self.tensors["coefficients"], self.task.outcome
        return outcome.bounded(outcome.inverse_link(coefficients[:, :1] + x.double() @ coefficients[:, 1:]))

    def take(self, folds: slice) -> FittedClassic:
        return replace(self, tensors=select(self.tensors, folds))

    def state(self) -> State:
        return self.tensors
