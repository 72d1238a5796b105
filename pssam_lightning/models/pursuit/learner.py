"""Fits a pursuit to each fold, for outcomes and effects that jump."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample, unit_weight
from pssam_lightning.core.study import Task
from pssam_lightning.models.base import Fitted, Learner, State, learner_for, loaded, select, size
from pssam_lightning.models.pursuit import search, terms
from pssam_lightning.models.screening import promising, subset
from pssam_lightning.nn.inputs import Inputs
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Pursuit

SEARCH_ROWS = 6000
REFIT_ROWS = 100_000
MOST_FEATURES = 150  # searched at once


@learner_for.register(Pursuit)
@dataclass(frozen=True)
class PursuitLearner(Learner):
    settings: Pursuit
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedPursuit:
        outcome, rounds = self.task.outcome, self.settings.rounds
        states = []
        for index, fold in enumerate(fold.observed() for fold in folds):
            inputs, rng = Inputs(1, self.task.layout, self.settings.inputs), fold.rng("pursuit")
            inputs.learn([fold.covariates()])
            scaling, rows = (
                outcome.scaling(*fold.labels(), fold.weight),
                subset(fold.training(), REFIT_ROWS, rng),
            )
            x, y = inputs(torch.from_numpy(rows.x)[None])[0].numpy(), outcome.target(rows.y, scaling)
            y, weight, propensity = (column.astype(np.float32) for column in (y, rows.weight, rows.chances))
            rows = replace(rows, x=x, y=y, weight=weight, propensity=propensity)
            if isinstance(start, FittedPursuit):
                found = start.terms[index]
            else:
                found = self._search(subset(rows, SEARCH_ROWS, rng))
            design = terms.design(found, x, rows.t, propensity)
            unit = unit_weight(weight[~rows.synthetic], y[~rows.synthetic])
            fitted = search.coefficients(design, y, weight / unit, logistic=not outcome.has_noise)
            arrays = {
                "terms": terms.packed(found, rounds),
                "coefficients": np.pad(fitted, (0, rounds - len(found))),
                "shift": np.float64(
                    scaling.centre * outcome.has_noise
                ),  # a logistic fit has its own constant
                "scale": np.float64(scaling.scale),
            }
            states.append(inputs.state_dict() | {name: torch.tensor(a)[None] for name, a in arrays.items()})
            runner.advance(len(states), len(folds))
        return self.restore({name: torch.cat([own[name] for own in states]) for name in states[0]})

    def _search(self, rows: Sample) -> list[terms.Term]:
        paths = search.PathSearch(rows, promising(rows, MOST_FEATURES), self.settings.strictness)
        paths.grow(min(self.settings.rounds, paths.evidence // 8))
        design = terms.design(paths.chosen, rows.x, rows.t, rows.chances)
        kept = search.pruned(design, len(paths.chosen), rows, self.settings.pruning)
        return [paths.chosen[index] for index in kept]

    def restore(self, state: State) -> FittedPursuit:
        inputs = loaded(Inputs(size(state), self.task.layout, self.settings.inputs), state)
        return FittedPursuit(self, state, inputs, [terms.unpacked(table) for table in state["terms"].numpy()])


@dataclass(frozen=True)
class FittedPursuit(Fitted):
    learner: PursuitLearner
    tensors: State
    inputs: Inputs
    terms: list[list[terms.Term]]

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        outputs, coefficients = np.zeros(propensity.shape), self.tensors["coefficients"].numpy()
        for fold, (z, p) in enumerate(zip(self.inputs(x).numpy(), propensity.numpy(), strict=True)):
            for arm in range(p.shape[1]):
                design = terms.design(self.terms[fold], z, np.full(len(p), arm), p)
                outputs[fold, :, arm] = design @ coefficients[fold, : design.shape[1]]
        shift, scale = (self.tensors[name][:, None, None] for name in ("shift", "scale"))
        return self.learner.task.outcome.expected(torch.from_numpy(outputs), shift, scale)

    def take(self, folds: slice) -> FittedPursuit:
        return self.learner.restore(select(self.tensors, folds))

    def state(self) -> State:
        return self.tensors
