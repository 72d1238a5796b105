"""The stage that turns censored times into outcomes that any model can learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.inference.censoring import Hazards, PseudoOutcomes, pseudo_outcomes
from pssam_lightning.inference.incidence import unadjusted
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.hazards import FittedHazards, HazardLearner
from pssam_lightning.models.held_out import check_finite
from pssam_lightning.nn.runner import Runner

CHUNK = 2048  # rows whose hazards are held at once


@dataclass(frozen=True)
class Curves:
    """One replicate's rows, out of fold."""

    predicted: Floats  # [row, arm, time of the grid]: the hazard model's risks
    pseudo: PseudoOutcomes


@dataclass(frozen=True)
class FollowUp:
    replicates: Sequence[Replicate]  # whose outcomes are now the out-of-fold pseudo-outcomes
    folds: list[Fold]  # each with its own model's pseudo-outcomes of all the rows
    hazards: FittedHazards | None = None
    curves: list[Curves] | None = None

    def of(self, index: int, folds: slice) -> tuple[FittedHazards | None, Curves | None]:
        """One replicate's."""
        return self.hazards and self.hazards.take(folds), self.curves[index] if self.curves else None


def fit_follow_up(replicates: Sequence[Replicate], folds: list[Fold], task: Task, runner: Runner) -> FollowUp:
    """Any other kind of outcome passes through as it is."""
    if not isinstance(outcome := task.outcome, TimeToEvent):
        return FollowUp(replicates, folds)
    hazards, changed, curves = HazardLearner(task).fit(folds, runner), list[Fold](), []
    for place in by_replicate(folds):
        own_folds, own_curves = _replicate(hazards.take(place), folds[place])
        if not task.layout.has_covariates:
            plain = _unadjusted(own_folds[0].sample, outcome, own_curves.pseudo)
            own_folds = [fold.changed(y=plain.of(outcome)) for fold in own_folds]
            own_curves.predicted[:] = own_curves.predicted.mean(0)  # gaps between folds would move the means
            own_curves = replace(own_curves, pseudo=plain)
        changed += own_folds
        curves.append(own_curves)
    known = [new.sample.y[old.sample.observed] for new, old in zip(changed, folds, strict=True)]
    check_finite("hazard model", folds, known)
    followed = [
        replace(replicate, train=replace(replicate.train, y=own.pseudo.of(outcome)))
        for replicate, own in zip(replicates, curves, strict=True)
    ]
    return FollowUp(followed, changed, hazards, curves)


def _unadjusted(sample: Sample, outcome: TimeToEvent, modelled: PseudoOutcomes) -> PseudoOutcomes:
    """Pseudo-outcomes whose mean is each arm's own curve, which a model on a grid would only come near."""
    risks = [unadjusted(sample, replace(outcome, measure="risk", grid=(time,))) for time in outcome.grid]
    rmst = unadjusted(sample, replace(outcome, measure="rmst"))
    return modelled._replace(risks=np.column_stack(risks), rmst=rmst)


def _replicate(hazards: FittedHazards, folds: Sequence[Fold]) -> tuple[list[Fold], Curves]:
    """Each fold passes over every row once. A single fold stands in for all the rows."""
    outcome, sample, changed = hazards.learner.outcome, folds[0].sample, []
    rows = len(sample)
    shape = rows, hazards.learner.task.arms, len(outcome.grid)
    predicted, risks = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    pseudo = PseudoOutcomes(np.zeros_like(predicted[:, 0]), np.zeros(rows), np.zeros(rows))
    for number, fold in enumerate(folds):
        model, y, kept = hazards.take(slice(number, number + 1)), np.zeros(rows), np.full(rows, not folds[1:])
        kept[fold.held_out] = True
        for chunk in np.array_split(np.arange(rows), rows // CHUNK + 1):
            part, every = sample.take(chunk), model.hazards(torch.from_numpy(sample.x[chunk])[None])
            own = pseudo_outcomes(outcome, part, Hazards(*(own_arm(cause[0], part.t) for cause in every)))
            y[chunk], risks[chunk] = own.of(outcome), every.risks[0]
            for whole, values in zip(pseudo, own, strict=True):
                whole[chunk[kept[chunk]]] = values[kept[chunk]]
        predicted[kept] = risks[kept]
        changed.append(replace(fold.changed(y=y), hazards=model.state()))
    return changed, Curves(predicted, pseudo)
