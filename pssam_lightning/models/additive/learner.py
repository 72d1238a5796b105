"""Fits the additive model to each fold, and predicts from its curves and surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.models.additive.curves import knots_of, places, summed
from pssam_lightning.models.additive.terms import AdditiveFit
from pssam_lightning.models.base import Fitted, Learner, State, learner_for, padded, select
from pssam_lightning.models.screening import promising, subset
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Additive

MOST_CELLS = 600_000  # rows times features of a fold
MOST_ROWS = 30_000
OWN_PROPENSITY = 0.5  # an arm is centred this far from its share toward the row's propensity


@learner_for.register(Additive)
@dataclass(frozen=True)
class AdditiveLearner(Learner):
    settings: Additive
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedAdditive:
        states = []
        for place in by_replicate(folds):
            states.append(self._replicate([fold.observed() for fold in folds[place]]))
            runner.advance(place.stop, len(folds))
        return self.restore(
            {key: torch.from_numpy(np.concatenate([s[key] for s in states])) for key in states[0]}
        )

    def _replicate(self, folds: Sequence[Fold]) -> dict[str, np.ndarray]:
        outcome, count = self.task.outcome, min(self.settings.features, len(self.task.layout.names))
        most, samples, features = min(MOST_ROWS, MOST_CELLS // count), [], []
        scalings = [outcome.scaling(*fold.labels(), fold.weight) for fold in folds]
        for fold, scaling in zip(folds, scalings, strict=True):
            rows = subset(fold.training(), most, fold.rng("additive"))
            real = rows.weight[~rows.synthetic]  # uneven weights hold less evidence than their sum
            rows = replace(
                rows, y=outcome.target(rows.y, scaling), weight=rows.weight * real.sum() / (real @ real)
            )
            features.append(promising(rows, count))
            samples.append(replace(rows, x=rows.x[:, features[-1]]))
        knots = np.array([knots_of(rows.x) for rows in samples])
        at = padded([places(rows.x, own).T for rows, own in zip(samples, knots, strict=True)]).numpy()
        t, y, weight, synthetic, chances = (
            padded([getattr(rows, name) for rows in samples]).numpy()
            for name in ("t", "y", "weight", "synthetic", "chances")
        )
        arms = (t[..., None] == np.arange(self.task.arms)).astype(np.float32)
        shares = weight[:, None] @ arms / weight.sum(1)[:, None, None]
        factors = np.moveaxis(_factors(arms, chances, shares), 2, 0).copy()
        model = AdditiveFit(at.mT.copy(), knots, factors, (chances - shares)[..., 1:], weight)
        model.fit(y, weight * (1 - synthetic), logistic=not outcome.has_noise)
        # A logistic fit has its own constant.
        scaled = np.array([(scaling.centre * outcome.has_noise, scaling.scale) for scaling in scalings])
        state = {"features": np.array(features), "knots": knots, "heights": model.heights(), "shares": shares}
        return state | model.surfaces() | {"constants": model.constants[..., 0], "scaling": scaled}

    def restore(self, state: State) -> FittedAdditive:
        return FittedAdditive(self.task, state)


def _factors(arms: Floats, chances: Floats, shares: Floats) -> Floats:
    """[..., part], from the arms' indicators."""
    factors = arms - shares - OWN_PROPENSITY * (chances - shares)
    factors[..., 0] = 1
    return factors


@dataclass(frozen=True)
class FittedAdditive(Fitted):
    task: Task
    tensors: State

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        outputs = [self._fold(fold, x[fold].numpy(), propensity[fold].numpy()) for fold in range(len(x))]
        shift, scale = self.tensors["scaling"].T[..., None, None]
        return self.task.outcome.expected(torch.from_numpy(np.array(outputs)), shift, scale)

    def _fold(self, fold: int, x: Floats, chances: Floats) -> Floats:
        own, arms = {name: part[fold].numpy() for name, part in self.tensors.items()}, self.task.arms
        at = places(x[:, own["features"]], own["knots"])
        parts = np.tile(own["constants"][:arms, None].astype(float), len(x))
        parts[0] += (chances - own["shares"])[:, 1:] @ own["constants"][arms:]
        parts += summed(own["heights"], at)
        for (part, *pair), surface in zip(own["pairs"], own["surfaces"], strict=True):
            parts[part] += map_coordinates(surface, at[pair], order=1, mode="nearest")
        return np.einsum("rap,pr->ra", _factors(np.eye(arms), chances[:, None], own["shares"]), parts)

    def take(self, folds: slice) -> FittedAdditive:
        return replace(self, tensors=select(self.tensors, folds))

    def state(self) -> State:
        return self.tensors
