"""Any scikit-learn regressor or classifier for each arm, or any EconML estimator for the effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NoReturn

import numpy as np
import torch
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.outcome import Binary
from pssam_lightning.core.sample import Sample, in_proportion
from pssam_lightning.core.study import Task
from pssam_lightning.errors import UnsavableError
from pssam_lightning.models.base import Fitted, Learner, State, effects_of, learner_for, with_effects
from pssam_lightning.nn.isolation import seeded_plugin
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import OwnLearner, TARNet


def refuse_to_save() -> NoReturn:
    raise UnsavableError(
        "A model that holds your own scikit-learn or EconML object can't be saved: that would take a pickle, "
        "and loading a pickle runs code. Use a built-in model, or pickle the estimator if you trust the file."
    )


def _weight_argument(estimator: Any) -> str | None:
    """The name under which `fit` takes weights, also through a pipeline or a search."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return (inner := _weight_argument(last)) and f"{step}__{inner}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_argument(estimator.estimator)
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _weighted(estimator: Any, rows: Sample, rng: np.random.Generator) -> tuple[Sample, dict[str, Any]]:
    """The rows, and the arguments of `fit` that weight them."""
    if not np.ptp(rows.weight):
        return rows, {}
    if argument := _weight_argument(estimator):
        return rows, {argument: rows.weight.astype(float)}
    return rows.take(in_proportion(rows.weight, rng)), {}


def fitted_clone(estimator: Any, rows: Sample, rng: np.random.Generator, classes: bool = False) -> Any:
    """With `classes` it learns the arms, and otherwise the outcomes."""
    learner = clone(estimator)
    unseeded = [
        key for key, value in learner.get_params().items() if key.endswith("random_state") and value is None
    ]
    learner.set_params(**{key: int(rng.integers(2**31)) for key in unseeded})
    rows, weights = _weighted(learner, rows, rng)
    x, y = rows.x.astype(float), rows.t if classes else rows.y
    if is_classifier(learner) and not classes:
        y = Binary().realised(rows.y, rng).astype(int)  # a synthetic label is a probability; a real one stays
        if y.min() == y.max():
            return DummyRegressor().fit(x, y)
    with seeded_plugin(rng):
        return learner.fit(x, y, **weights)


@dataclass(frozen=True)
class ArmLearner(Learner):
    """A clone for each fold and arm."""

    settings: OwnLearner
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> Fitted:
        learners = []
        for fold in folds:
            rows, rng = fold.observed().training(), fold.rng("learner")
            arms = (rows.take(rows.t == arm) for arm in range(self.task.arms))
            learners.append([fitted_clone(self.settings.estimator, own, rng) for own in arms])
            runner.advance(len(learners), len(folds))
        return FittedArms(self.task, learners)

    def restore(self, state: State) -> Fitted:
        refuse_to_save()


@dataclass(frozen=True)
class FittedArms(Fitted):
    task: Task
    learners: list[list[Any]]  # [fold][arm]

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        outcomes = [
            [
                one.predict_proba(rows)[:, 1] if is_classifier(one) else np.ravel(one.predict(rows))
                for one in arms
            ]
            for arms, rows in zip(self.learners, x.double().numpy(), strict=True)
        ]
        return self.task.outcome.bounded(torch.from_numpy(np.array(outcomes, dtype=float)).mT)

    def take(self, folds: slice) -> Fitted:
        return FittedArms(self.task, self.learners[folds])

    def state(self) -> State:
        refuse_to_save()


@dataclass(frozen=True)
class EffectLearner(ArmLearner):
    """The estimator gives the effects alone. Labels and scores also need the outcome's level."""

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> Fitted:
        estimators = []
        for fold in folds:
            estimators.append(self._fitted(fold.observed().training(), fold.rng("learner")))
            runner.advance(len(estimators), len(folds))
        resumed = start.level if isinstance(start, FittedEffects) else None
        level = learner_for(TARNet(), self.task).fit(folds, runner.stage("level"), resumed)
        return FittedEffects(self.task, estimators, level)

    def _fitted(self, rows: Sample, rng: np.random.Generator) -> Any:
        estimator = clone(self.settings.estimator, safe=False)
        rows, options = _weighted(estimator, rows, rng)
        accepted = signature(estimator.fit).parameters
        if "inference" in accepted:
            options["inference"] = None  # the intervals come from our own scores
        if "groups" in accepted and rows.cluster is not None:
            options["groups"] = rows.cluster
        y = self.task.outcome.realised(rows.y, rng)  # it may hold a classifier
        with seeded_plugin(rng):
            estimator.fit(y, rows.t, X=rows.x.astype(float), **options)
        return estimator


@dataclass(frozen=True)
class FittedEffects(Fitted):
    task: Task
    estimators: list[Any]
    level: Fitted

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        effects = [
            [np.ravel(estimator.effect(rows, T0=0, T1=arm)) for arm in range(1, self.task.arms)]
            for estimator, rows in zip(self.estimators, x.double().numpy(), strict=True)
        ]
        outcomes = self.level.predict(x, propensity)
        changes = torch.from_numpy(np.array(effects, dtype=float)).mT - effects_of(outcomes)
        return self.task.outcome.bounded(with_effects(outcomes, changes, propensity))

    def take(self, folds: slice) -> Fitted:
        return FittedEffects(self.task, self.estimators[folds], self.level.take(folds))

    def state(self) -> State:
        refuse_to_save()


@learner_for.register
def _(settings: OwnLearner, task: Task) -> Learner:
    return (EffectLearner if settings.estimates_effects else ArmLearner)(settings, task)
