"""The default model: candidates blended by out-of-fold error, their effect pulled toward a constant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.balance import pair_propensity
from pssam_lightning.models.base import (
    Fitted,
    Learner,
    State,
    effects_of,
    held_out_predictions,
    learner_for,
    with_effects,
)
from pssam_lightning.models.blending import effect_correction, outcome_weights
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Auto


@learner_for.register(Auto)
@dataclass(frozen=True)
class BlendLearner(Learner):
    settings: Auto
    task: Task

    def candidates(self) -> dict[str, Learner]:
        return {label: learner_for(model, self.task) for label, model in self.settings.chosen().items()}

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> "Blend":
        starts = start.candidates if isinstance(start, Blend) else {}
        fitted = {
            label: learner.fit(folds, runner.stage(label), starts.get(label))
            for label, learner in self.candidates().items()
        }
        weights = np.full((len(folds), len(fitted)), 1 / len(fitted))
        correction = np.tile([1.0, 0.0], (len(folds), self.task.arms - 1, 1))
        blend = Blend(self.task, fitted, torch.from_numpy(weights), torch.from_numpy(correction))
        if self.settings.select:
            folds = [fold.observed() for fold in folds]
            predicted = held_out_predictions(blend.each_candidate, folds)
            for place in by_replicate(folds):
                weights[place], correction[place] = self._mix(folds[place], np.concatenate(predicted[place]))
        return blend

    def _mix(self, folds: Sequence[Fold], outcomes: Floats) -> tuple[Floats, list[tuple[float, float]]]:
        """From one replicate's held-out [row, arm, candidate]."""
        rows = Sample.join([replace(f.sample, x=f.sample.x[:, :0]).take(f.held_out) for f in folds])
        numbers = np.repeat(np.arange(len(folds)), [len(fold.held_out) for fold in folds])
        t, y, chances = rows.t, self.task.outcome.capped(rows.y, rows.t), rows.chances.astype(float)
        weights = outcome_weights(outcomes, t, y, rows.weight)
        blended, corrections = outcomes @ weights, []
        for arm in range(1, self.task.arms):
            pair = (t == 0) | (t == arm)
            chance = pair_propensity(chances[pair], arm)
            columns = t[pair] == arm, y[pair], chance, numbers[pair], rows.weight[pair]
            corrections.append(effect_correction(blended[pair][:, [0, arm]], *columns))
        return weights, corrections

    def restore(self, state: State) -> "Blend":
        fitted = {
            label: learner.restore(
                {key[len(label) + 1 :]: part for key, part in state.items() if key.startswith(f"{label}/")}
            )
            for label, learner in self.candidates().items()
        }
        return Blend(self.task, fitted, state["weights"], state["correction"])


@dataclass(frozen=True)
class Blend(Fitted):
    task: Task
    candidates: dict[str, Fitted]
    weights: Tensor  # [fold, candidate]
    correction: Tensor  # [fold, arm - 1, 2]: the share of each effect that is kept, and the constant added

    def each_candidate(self, x: Tensor, propensity: Tensor) -> Tensor:
        """[fold, row, arm, candidate]"""
        return torch.stack([model.predict(x, propensity) for model in self.candidates.values()], 3)

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        outcomes = (self.each_candidate(x, propensity) * self.weights[:, None, None]).sum(3)
        kept, constant = self.correction[:, None].unbind(3)
        changes = (kept - 1) * effects_of(outcomes) + constant
        return self.task.outcome.bounded(with_effects(outcomes, changes, propensity))

    def take(self, folds: slice) -> "Blend":
        candidates = {label: model.take(folds) for label, model in self.candidates.items()}
        return Blend(self.task, candidates, self.weights[folds], self.correction[folds])

    def state(self) -> State:
        parts = {
            f"{label}/{key}": part
            for label, model in self.candidates.items()
            for key, part in model.state().items()
        }
        return parts | {"weights": self.weights, "correction": self.correction}

    def tables(self, folds: Sequence[Fold]) -> dict[str, pd.DataFrame]:
        weights, kept = self.weights[0].numpy(), float(self.correction[0, :, 0].mean())
        table = {
            "Candidate": [*self.candidates, "constant effect"],
            "Weight in the outcome": [*weights, 0.0],
            "Weight in the effect": [*(kept * weights), 1 - kept],
        }
        return {"blend": pd.DataFrame(table)}
