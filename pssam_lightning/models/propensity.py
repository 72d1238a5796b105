"""The propensity model of each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate, deal_folds
from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.base import State, apply, loaded, select, size
from pssam_lightning.models.boosting import MOST_ROWS, Boosted, grow, patterned_columns
from pssam_lightning.models.scikit import fitted_clone, refuse_to_save
from pssam_lightning.nn.modules import PropensityModule
from pssam_lightning.nn.propensity import PropensityNetwork
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Propensity

EDGE = 1e-6  # how near to 0 or 1 a propensity may come
MIXTURE_STEPS = 100
INNER_FOLDS = 3
LEAST_VARIANCE = 0.02  # bounds a step where an arm is all but certain


@dataclass(frozen=True)
class PropensityLearner:
    settings: Propensity
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner) -> tuple[FittedPropensity, list[Floats]]:
        """The models, and each fold's propensities of all its replicate's rows."""
        if self.settings.classifier is None:
            model = self._fit_network(folds, runner)
            model = self._with_trees(model, folds) if self.settings.select and self.settings.trees else model
            return model, apply(model.predict, [fold.sample.x for fold in folds])
        classifiers, scores = map(list, zip(*map(self._fit_classifier, folds), strict=True))
        # The generator needs gradients, so the network imitates the classifier.
        imitated = [fold.changed(propensity=own) for fold, own in zip(folds, scores, strict=True)]
        return replace(self._fit_network(imitated, runner), classifiers=classifiers), scores

    def _fit_classifier(self, fold: Fold) -> tuple[Any, Floats]:
        """Training rows are scored out of inner folds, since a forest recalls its own rows' arms."""
        rng, scores = fold.rng("classifier"), np.zeros((len(fold.sample), self.task.arms))
        inner = deal_folds(fold.sample.take(fold.train), INNER_FOLDS, rng)
        for rows in (*(fold.train[inner == number] for number in range(INNER_FOLDS)), fold.held_out):
            rest = fold.sample.take(np.setdiff1d(fold.train, rows))
            classifier = fitted_clone(self.settings.classifier, rest, rng, classes=True)
            scores[np.ix_(rows, classifier.classes_)] = classifier.predict_proba(
                fold.sample.x[rows].astype(float)
            )
        return classifier, scores.clip(EDGE, 1 - EDGE)

    def _fit_network(self, folds: Sequence[Fold], runner: Runner) -> FittedPropensity:
        module = PropensityModule(self.settings)
        runner.fit(module, folds, self.task)
        model = self.restore(module.network.state_dict())
        network = model.network
        if self.settings.select and self.settings.ridges:
            held_out = [fold.validation() for fold in folds]
            candidates = apply(network.each_candidate, [rows.x for rows in held_out])
            for place in by_replicate(folds):
                t, weight = (
                    np.concatenate([getattr(s, name) for s in held_out[place]]) for name in ("t", "weight")
                )
                network.mix[place] = torch.from_numpy(
                    best_mixture(own_arm(np.concatenate(candidates[place]), t), weight)
                )
        return model

    def _with_trees(self, smooth: FittedPropensity, folds: Sequence[Fold]) -> FittedPropensity:
        """The trees take one Newton step on each arm's log odds, and are mixed in by held-out loss."""
        held_out, indicators = [fold.validation() for fold in folds], np.eye(self.task.arms)
        predicted, each = apply(smooth.predict, [rows.x for rows in held_out]), list[State | None]()
        for place in by_replicate(folds):
            split = slice(place.start, place.start + folds_of_a_split(folds[place]))
            rows, chances = Sample.join(held_out[split]), np.concatenate(predicted[split])
            if not (columns := patterned_columns(rows, (indicators[rows.t] - chances)[:, 1:])):
                each += [None] * len(folds[place])
                continue
            training = [f.sample.take(at_most(f.train, MOST_ROWS, f.rng("trees"))) for f in folds[place]]
            jobs = []
            for own, p in zip(
                training, apply(smooth.take(place).predict, [s.x for s in training]), strict=True
            ):
                variance = (p * (1 - p))[:, 1:].clip(LEAST_VARIANCE)
                steps = (indicators[own.t] - p)[:, 1:] / variance
                jobs.append((own.x, steps, variance * own.weight[:, None]))
            each += grow(jobs, columns, self.settings.trees)
        if (trees := Boosted.stack(each)) is None:
            return smooth
        boosted = apply(
            lambda x: _stepped(smooth.predict(x), trees.predict(x)), [rows.x for rows in held_out]
        )
        for place in by_replicate(folds):
            rows = Sample.join(held_out[place])
            both = np.stack([np.concatenate(own[place]) for own in (predicted, boosted)], 2)
            trees.share[place] = best_mixture(own_arm(both, rows.t), rows.weight)[1] * bool(each[place.start])
        return replace(smooth, trees=trees)

    def restore(self, state: State) -> FittedPropensity:
        network = loaded(PropensityNetwork(size(state), self.task, self.settings), state)
        return FittedPropensity(self, network, trees=Boosted.restore(state))


def _stepped(chances: Tensor, steps: Tensor) -> Tensor:
    odds = chances * torch.nn.functional.pad(steps, (1, 0)).exp()
    return odds / odds.sum(2, keepdim=True)


def folds_of_a_split(folds: Sequence[Fold]) -> int:
    """How many of a replicate's folds hold each row out once at most. The rest repeat the split."""
    return int(np.searchsorted(np.cumsum([len(f.held_out) for f in folds]), len(folds[0].sample), "right"))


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
    trees: Boosted | None = None

    def __len__(self) -> int:
        return len(self.network.mix)

    def predict(self, x: Tensor) -> Tensor:
        """[fold, row, arm]"""
        if self.classifiers is None:
            smooth = self.network(x)
            if self.trees is not None:
                change = _stepped(smooth, self.trees.predict(x)) - smooth
                smooth = smooth + (self.trees.share[:, None, None] * change).float()
            return smooth.clamp(EDGE, 1 - EDGE)
        scores = [
            one.predict_proba(rows) for one, rows in zip(self.classifiers, x.double().numpy(), strict=True)
        ]
        return torch.from_numpy(np.array(scores, dtype=float)).clamp(EDGE, 1 - EDGE)

    def take(self, folds: slice | list[int]) -> FittedPropensity:
        taken = self.learner.restore(select(self.network.state_dict(), folds))
        places = np.arange(len(self))[folds]
        classifiers = self.classifiers and [self.classifiers[place] for place in places]
        return replace(taken, classifiers=classifiers, trees=self.trees and self.trees.take(folds))

    def state(self) -> State:
        if self.classifiers is not None:
            refuse_to_save()
        return dict(self.network.state_dict()) | (self.trees.state() if self.trees else {})
