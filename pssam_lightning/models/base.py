"""What every model offers, and how any of them is run over rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import ModelSettings

CHUNK = 2**20  # rows times features that are predicted at once

State = dict[str, Tensor]
"""A fitted model as it is saved: tensors whose first axis is the fold."""


class Fitted(Protocol):
    """An outcome model for each fold of a stack."""

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        """Expected outcomes, [fold, row, arm], from each fold's own rows and its propensities of them."""

    def take(self, folds: slice) -> Fitted: ...

    def state(self) -> State:
        """Raises UnsavableError if tensors can't hold the model."""

    def tables(self, folds: Sequence[Fold]) -> dict[str, pd.DataFrame]:
        """In which one replicate's model explains itself."""
        return {}

    def metrics(
        self, replicate: Replicate, propensity: Floats, outcomes: Floats, others: Mapping[str, float]
    ) -> dict[str, float]:
        """Of this model's own, from one replicate's out-of-fold predictions and its `others`."""
        return {}


class Learner(Protocol):
    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> Fitted:
        """It learns from `fold.training()` alone. `start` is its own fit to the real rows, to go on from."""

    def cross_fit(
        self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None
    ) -> tuple[Fitted, list[Floats]]:
        """The fit, and each fold's predictions of its held-out rows."""
        model = self.fit(folds, runner, start)
        return model, held_out_predictions(model.predict, folds)

    def restore(self, state: State) -> Fitted: ...


@singledispatch
def learner_for(settings: ModelSettings, task: Task) -> Learner:
    """Each file of this folder registers its learner for its class of settings."""
    raise TypeError(f"No learner takes {type(settings).__name__}.")


def select(state: Mapping[str, Tensor], folds: slice | list[int]) -> State:
    """Copies, since a view would keep the whole stack in memory, and in a pickle."""
    return {name: values[folds].clone() for name, values in state.items()}


def under(state: Mapping[str, Tensor], label: str) -> State:
    """The state of one part."""
    return {key.removeprefix(f"{label}/"): part for key, part in state.items() if key.startswith(f"{label}/")}


def size(state: State) -> int:
    return len(next(iter(state.values())))


def loaded[Loaded: nn.Module](module: Loaded, state: Mapping[str, Tensor]) -> Loaded:
    """Ready to predict."""
    module.load_state_dict({name: state[name] for name in module.state_dict()})
    return module.requires_grad_(False).eval()


def padded(arrays: Sequence[np.ndarray], dtype: type = np.float32) -> Tensor:
    out: np.ndarray = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), dtype)
    for member, array in enumerate(arrays):
        out[member, : len(array)] = array
    return torch.from_numpy(out)


@torch.no_grad()
def apply(
    predict: Callable[..., Tensor],
    *inputs: Sequence[np.ndarray],
    exact: Sequence[np.ndarray] = (),
    copies: int = 1,
) -> list[Floats]:
    """Each fold's results. Each input has an array for each fold, and folds may differ in rows.

    `exact` is a last input, which keeps double precision.
    `predict` makes `copies` of its rows. They count, since a chunk that outgrows the cache is slow.
    """
    xs, typed = inputs[0], [(arrays, np.float32) for arrays in inputs] + [(exact, float)] * bool(exact)
    step = max(64, CHUNK // (copies * len(xs) * max(xs[0].shape[1], 32)))
    chunks = [
        predict(*(padded([own[start : start + step] for own in arrays], kind) for arrays, kind in typed))
        for start in range(0, max(1, *map(len, xs)), step)
    ]
    return [result[: len(x)] for result, x in zip(torch.cat(chunks, 1).numpy(), xs, strict=True)]


def held_out_predictions(
    predict: Callable[..., Tensor], folds: Sequence[Fold], exact: Sequence[Floats] = ()
) -> list[Floats]:
    rows = [fold.sample.take(fold.held_out) for fold in folds]
    return apply(predict, [own.x for own in rows], [own.chances for own in rows], exact=exact)


def with_effects(outcomes: Tensor, changes: Tensor, propensity: Tensor) -> Tensor:
    """The outcomes with each arm's effect against the control changed by [fold, row, arm - 1].

    An arm that a row is unlikely to get takes most of the change, so the row's expected outcome stays.
    """
    changes = nn.functional.pad(changes, (1, 0))
    return outcomes + changes - (changes * propensity).sum(2, keepdim=True)


def effects_of(outcomes: Tensor) -> Tensor:
    return outcomes[..., 1:] - outcomes[..., :1]
