"""Out-of-fold predictions of a stack, checked for folds that diverged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pssam_lightning.core.folds import Fold, by_replicate, held_out_propensity, out_of_fold, split
from pssam_lightning.core.outcome import Binary
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import DivergedError
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.arm_means import outcome_learner
from pssam_lightning.models.base import Fitted, apply, held_out_predictions
from pssam_lightning.models.propensity import FittedPropensity, PropensityLearner
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Settings
from pssam_lightning.settings.models import ModelSettings, observation_model

WILD = 2  # a typical prediction this many ranges away from the outcome's mean shows that training blew up


@dataclass(frozen=True)
class Propensities:
    folds: list[Fold]  # each with its own model's propensities
    model: FittedPropensity
    held_out: list[Floats]  # of each replicate: those that the estimates use


@dataclass(frozen=True)
class Outcomes:
    model: Fitted
    held_out: list[Floats]  # of each replicate


def fit_propensities(
    replicates: Sequence[Replicate], settings: Settings, task: Task, runner: Runner
) -> Propensities:
    """On a small table one split's noise moves the estimate, so the held-out scores average several."""
    first = replicates[0].train
    repeats = 1 if first.known_propensity is not None else settings.propensity_splits(*first.x.shape)
    folds = [
        fold
        for replicate in replicates
        for repeat in range(repeats)
        for fold in split(replicate.train, settings.seed, replicate.number, settings.folds, repeat)
    ]
    model, scores = PropensityLearner(settings.propensity, task).fit(folds, runner)
    check_finite("propensity network", folds, scores)
    folds = [fold.changed(propensity=own) for fold, own in zip(folds, scores, strict=True)]
    splits = np.arange(len(folds)).reshape(len(replicates), repeats, settings.folds)
    held_out = [
        np.mean([held_out_propensity([folds[place] for place in one]) for one in own], axis=0)
        if (known := replicate.train.known_propensity) is None
        else known
        for replicate, own in zip(replicates, splits, strict=True)
    ]
    kept = splits[:, 0].ravel().tolist()
    return Propensities([folds[place] for place in kept], model.take(kept), held_out)


def fit_outcomes(
    settings: ModelSettings, folds: Sequence[Fold], task: Task, runner: Runner, start: Fitted | None = None
) -> Outcomes:
    """A replicate with a single fold gets that fold's predictions of every row."""
    model, predicted = outcome_learner(settings, task).cross_fit(folds, runner, start)
    if len(places := by_replicate(folds)) == len(folds):
        folds = [replace(fold, held_out=np.arange(len(fold.sample))) for fold in folds]
        predicted = held_out_predictions(model.predict, folds)
    ys = [fold.sample.y[fold.sample.observed] for fold in folds]
    sane = [
        np.where(np.median(np.abs(own - y.mean())) < WILD * np.ptp(y), own, np.nan)
        for y, own in zip(ys, predicted, strict=True)
    ]
    check_finite(f"{settings.name} model", folds, sane)
    return Outcomes(model, [out_of_fold(folds[place], predicted[place]) for place in places])


def predict_each_fold(outcomes: Outcomes | None, folds: Sequence[Fold], own: slice) -> Floats | None:
    """[fold, row, arm]: what every fold of one replicate predicts for the same `scan_rows`."""
    if outcomes is None or len(folds[own]) == 1:
        return None
    rows = scan_rows(folds[own][0].sample)
    xs, chances = (
        [folds[own][0].sample.x[rows]] * len(folds[own]),
        [f.sample.chances[rows] for f in folds[own]],
    )
    return np.array(apply(outcomes.model.take(own).predict, xs, chances))


def fit_observation(folds: Sequence[Fold], task: Task, runner: Runner) -> list[Floats | None]:
    """For each replicate, the chance that a row's outcome is observed. None if no outcome is lost."""
    places = by_replicate(folds)
    if all(fold.sample.observed.all() for fold in folds):
        return [None] * len(places)
    seen = [fold.changed(y=fold.sample.observed.astype(float)) for fold in folds]
    chances = fit_outcomes(observation_model(), seen, replace(task, outcome=Binary()), runner).held_out
    return [own_arm(own, folds[place.start].sample.t) for own, place in zip(chances, places, strict=True)]


def check_finite(stage: str, folds: Sequence[Fold], results: Sequence[Floats]) -> None:
    pairs = zip(folds, results, strict=True)
    if failed := sorted({fold.key.replicate for fold, own in pairs if not np.isfinite(own).all()}):
        raise DivergedError(f"The {stage} diverged in replicate {', '.join(map(str, failed))}", failed)
