"""A regression on each arm's multi-dimensional prognostic score (Yi and Choi)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.outliers import outcome_caps
from pssam_lightning.members import Member
from pssam_lightning.models import forest, network
from pssam_lightning.models.components import describe
from pssam_lightning.models.task import Predictor, Task, apply
from pssam_lightning.records import Floats, Ints, Layout, State
from pssam_lightning.settings.models import Prognostic
from pssam_lightning.stats.prognosis import MOST_COMPONENTS, Prognosis, find

__all__ = ["describe", "fit", "predictor"]


def fit(settings: Prognostic, members: Sequence[Member], task: Task) -> State:
    # The width doesn't depend on what any member finds, so neither do its neighbours' first weights.
    width = min(len(task.layout.names), settings.components or MOST_COMPONENTS)
    states, scored = [], []
    for member in members:
        x, t, y = member.x[member.train], member.t[member.train], member.y[member.train]
        y = y if task.binary else np.clip(y, *outcome_caps(y, t))
        found = find(x, t, y, task.binary, member.rng("components"), settings.components, settings.k)
        states.append(_tensors(found, width))
        scored.append(_on_scores(member, states[-1], found.optimism))
        task.runner.stage("components").advance(len(states), len(members))
    state = {name: torch.cat([own[name] for own in states]) for name in states[0]}
    if task.start is not None:  # the same real rows gave the same components, so only the regression goes on
        task = replace(task, start={name: part for name, part in task.start.items() if name not in state})
    regress = forest.fit if settings.regressor == "forest" else network.fit
    return state | regress(settings, scored, _task(state, task))


def predictor(settings: Prognostic, state: State, task: Task) -> Predictor:
    if settings.regressor == "forest":
        return lambda x, _: torch.stack(
            [forest.predict(state, arm, _score(state, arm, x), settings.depth) for arm in (0, 1)], 2
        )
    heads = network.predictor(settings, state, _task(state, task))
    return lambda x, p: torch.stack([heads(_score(state, arm, x), p)[:, :, arm] for arm in (0, 1)], 2)


def _tensors(found: Prognosis, width: int) -> State:
    """One member's state, padded with components that are zero."""
    padding = (0, 0), (0, width - found.unmixing.shape[1])
    arrays = {
        "mean": found.mean[None],
        "unmixing": np.pad(found.unmixing, padding).astype(np.float32),
        "converged": found.converged,
        "chosen": np.pad(found.chosen, padding),
        "remainder": found.remainder,
    }
    return {name: torch.tensor(array)[None] for name, array in arrays.items()}


def _score(state: State, arm: int, x: Tensor) -> Tensor:
    """An arm's chosen components, with zeros for the others, and then its remainder."""
    chosen = state["unmixing"].double() * state["chosen"][:, arm, None]
    return ((x - state["mean"]) @ torch.cat([chosen, state["remainder"][:, :, arm, None]], 2)).float()


def _on_scores(member: Member, state: State, optimism: Floats) -> Member:
    """The member with each row's covariates replaced by its own arm's score."""

    def either(x: Tensor, t: Tensor) -> Tensor:
        return torch.where(t[:, :, None] == 1, _score(state, 1, x), _score(state, 0, x))

    def scores(x: Floats, t: Ints) -> Floats:
        return apply(either, [x], [t])[0]

    x, synthetic = scores(member.x, member.t), member.synthetic
    x[member.train, -1] -= optimism  # or the regression would trust the remainder too much
    return replace(
        member, x=x, synthetic=synthetic and replace(synthetic, x=scores(synthetic.x, synthetic.t))
    )


def _task(state: State, task: Task) -> Task:
    columns = range(state["unmixing"].shape[2] + 1)
    return replace(task, layout=Layout(tuple(map(str, columns)), numeric=tuple(columns)))
