"""The propensity model of each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate, deal
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.base import State, apply, loaded, select, size
from pssam_lightning.models.scikit import fitted_clone, refuse_to_save
from pssam_lightning.nn.modules import PropensityModule
from pssam_lightning.nn.propensity import PropensityNetwork, chances
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Propensity

EDGE = 1e-6  # how near to 0 or 1 a propensity may come
MIXTURE_STEPS = 100
INNER_FOLDS = 3


@dataclass(frozen=True)
class PropensityLearner:
    settings: Propensity
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner) -> tuple["FittedPropensity", list[Floats]]:
        """The models, and each fold's propensities of all its replicate's rows."""
        if self.settings.classifier is None:
            model = self._fit_network(folds, runner)
            return model, apply(model.predict, [fold.sample.x for fold in folds])
        classifiers, scores = map(list, zip(*map(self._fit_classifier, folds), strict=True))
        # The generator needs gradients, so the network imitates the classifier.
        imitated = [fold.changed(propensity=own) for fold, own in zip(folds, scores, strict=True)]
        return replace(self._fit_network(imitated, runner), classifiers=classifiers), scores

    def _fit_classifier(self, fold: Fold) -> tuple[Any, Floats]:
        """Training rows are scored out of inner folds, since a forest recalls its own rows' arms."""
        rng, scores = fold.rng("classifier"), np.zeros((len(fold.sample), self.task.arms))
        inner = deal(fold.sample.take(fold.train), INNER_FOLDS, rng)
        for rows in (*(fold.train[inner == number] for number in range(INNER_FOLDS)), fold.held_out):
            rest = fold.sample.take(np.setdiff1d(fold.train, rows))
            classifier = fitted_clone(self.settings.classifier, rest, rng, classes=True)
            scores[np.ix_(rows, classifier.classes_)] = classifier.predict_proba(
                fold.sample.x[rows].astype(float)
            )
        return classifier, scores.clip(EDGE, 1 - EDGE)

    def _fit_network(self, folds: Sequence[Fold], runner: Runner) -> "FittedPropensity":
        module = PropensityModule(self.settings)
        runner.fit(module, folds, self.task)
        model = self.restore(module.network.state_dict())
        network = model.network
        if self.settings.select and self.settings.ridges:
            held_out = [fold.validation() for fold in folds]
            candidates = apply(
                lambda x: chances(network.logits(network.inputs(x))).mT, [s.x for s in held_out]
            )
            for place in by_replicate(folds):
                t, weight = (
                    np.concatenate([getattr(s, name) for s in held_out[place]]) for name in ("t", "weight")
                )
                network.mix[place] = torch.from_numpy(
                    best_mixture(own_arm(np.concatenate(candidates[place]), t), weight)
                )
        return model

    def restore(self, state: State) -> "FittedPropensity":
        return FittedPropensity(self, loaded(PropensityNetwork(size(state), self.task, self.settings), state))


def best_mixture(likelihood: Floats, weight: Floats) -> Floats:
    """The weights of the columns' mixture with the least log loss, by expectation-maximisation."""
    likelihood, shares = likelihood.clip(EDGE), weight / weight.sum()
    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(MIXTURE_STEPS):
        weights *= (shares / (likelihood @ weights)) @ likelihood
    return weights


@dataclass(frozen=True)
class FittedPropensity:
    learner: PropensityLearner
    network: PropensityNetwork  # it also steers the generator
    classifiers: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.network.mix)

    def predict(self, x: Tensor) -> Tensor:
        """[fold, row, arm]"""
        if self.classifiers is None:
            return self.network(x).clamp(EDGE, 1 - EDGE)
        scores = [
            one.predict_proba(rows) for one, rows in zip(self.classifiers, x.double().numpy(), strict=True)
        ]
        return torch.from_numpy(np.array(scores, dtype=float)).clamp(EDGE, 1 - EDGE)

    def take(self, folds: slice | list[int]) -> "FittedPropensity":
        taken = self.learner.restore(select(self.network.state_dict(), folds))
        places = np.arange(len(self))[folds]
        return replace(taken, classifiers=self.classifiers and [self.classifiers[place] for place in places])

    def state(self) -> State:
        if self.classifiers is not None:
            refuse_to_save()
        return dict(self.network.state_dict())
