"""The default model: candidates blended by out-of-fold error, their effect pulled toward a constant."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pssam_lightning import models
from pssam_lightning.core.outliers import outcome_caps
from pssam_lightning.members import Member, by_replicate
from pssam_lightning.models.task import Predictor, Task, held_out_predictions
from pssam_lightning.records import State
from pssam_lightning.settings.models import Auto
from pssam_lightning.stats.blending import effect_correction, outcome_weights


def _part(state: State, name: str) -> State:
    return {key.removeprefix(f"{name}/"): value for key, value in state.items() if key.startswith(f"{name}/")}


def fit(settings: Auto, members: Sequence[Member], task: Task) -> State:
    state: State = {}
    for name, candidate in settings.chosen().items():
        own = replace(task.stage(name), start=task.start and _part(task.start, name))
        state |= {f"{name}/{key}": value for key, value in models.fit(candidate, members, own).items()}
    count = len(settings.chosen())
    weights, correction = np.full((len(members), count), 1 / count), np.tile([1.0, 0.0], (len(members), 1))
    if settings.select:
        predicted = held_out_predictions(_candidates(settings, state, task), members)
        for place in by_replicate(members):
            own_members, outcomes = members[place], np.concatenate(predicted[place])
            t, y, propensity = (
                np.concatenate([getattr(m, name)[m.held_out] for m in own_members])
                for name in ("t", "y", "propensity")
            )
            folds = np.repeat(np.arange(len(own_members)), [len(m.held_out) for m in own_members])
            y = np.clip(y, *outcome_caps(y, t))
            weights[place] = mix = outcome_weights(outcomes, t, y)
            correction[place] = effect_correction(outcomes @ mix, t, y, propensity.astype(float), folds)
    return state | {"weights": torch.from_numpy(weights), "correction": torch.from_numpy(correction)}


def _candidates(settings: Auto, state: State, task: Task) -> Predictor:
    """[member, row, arm, candidate]"""
    predictors = [
        models.predictor(model, _part(state, name), task) for name, model in settings.chosen().items()
    ]
    return lambda x, propensity: torch.stack([predict(x, propensity) for predict in predictors], 3)


def predictor(settings: Auto, state: State, task: Task) -> Predictor:
    candidates = _candidates(settings, state, task)
    kept, constant = state["correction"].T[:, :, None, None]

    def predict(x: Tensor, propensity: Tensor) -> Tensor:
        outcomes = (candidates(x, propensity) * state["weights"][:, None, None]).sum(3)
        # The arm that a row is unlikely to get takes most of the change, so its expected outcome stays.
        change = (kept - 1) * outcomes.diff(dim=2) + constant
        outcomes = outcomes + change * (torch.arange(2) - propensity.unsqueeze(2))
        return outcomes.clamp(0, 1) if task.binary else outcomes

    return predict


def describe(settings: Auto, state: State, members: Sequence[Member], task: Task) -> dict[str, pd.DataFrame]:
    weights, kept = state["weights"][0].numpy(), float(state["correction"][0, 0])
    table = {
        "Candidate": [*settings.chosen(), "constant effect"],
        "Weight in the outcome": [*weights, 0.0],
        "Weight in the effect": [*(kept * weights), 1 - kept],
    }
    return {"blend": pd.DataFrame(table)}
