"""The model of a trial without covariates, whatever the settings name: each arm's mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.models.base import Fitted, Learner, State, learner_for
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import ModelSettings


def outcome_learner(settings: ModelSettings, task: Task) -> Learner:
    return learner_for(settings, task) if task.layout.has_covariates else ArmMeansLearner()


class ArmMeansLearner(Learner):
    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> ArmMeans:
        """From the held-out rows too. Means that differed by fold would move the plain difference."""
        seen = [fold.sample.take(fold.sample.observed) for fold in folds]
        means = [np.bincount(own.t, own.weight * own.y) / np.bincount(own.t, own.weight) for own in seen]
        return ArmMeans(torch.from_numpy(np.array(means)))

    def restore(self, state: State) -> ArmMeans:
        return ArmMeans(state["means"])


@dataclass(frozen=True)
class ArmMeans(Fitted):
    means: Tensor  # [fold, arm]

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        return self.means[:, None].repeat(1, x.shape[1], 1)

    def take(self, folds: slice) -> ArmMeans:
        return ArmMeans(self.means[folds].clone())

    def state(self) -> State:
        return {"means": self.means}
