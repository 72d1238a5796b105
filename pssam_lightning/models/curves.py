"""One replicate's hazards on new rows: curves, pseudo-outcomes, and follow-up for synthetic rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import CENSORED, COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.errors import InputError
from pssam_lightning.inference.censoring import Hazards, pseudo_outcomes
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.hazards import FittedHazards
from pssam_lightning.models.model import Model
from pssam_lightning.nn.isolation import torch_defaults


def _fitted(model: Model) -> tuple[FittedHazards, TimeToEvent]:
    if model.hazards is None:
        raise InputError("Curves need a time to event. Fit with time=, or train with dataset.time.")
    return model.hazards, model.hazards.learner.outcome


def _own_hazards(model: Model, rows: Sample) -> Hazards:
    """The folds' mean, in each row's own arm."""
    hazards = _fitted(model)[0]

    def predict(x: Tensor) -> Tensor:
        causes = hazards.hazards(x)
        return torch.from_numpy(np.stack([cause.mean(0, keepdims=True) for cause in causes], 3))

    return Hazards(*own_arm(model.over_folds(predict, rows.x), rows.t).swapaxes(0, 1))


@torch_defaults()
def predict_curves(model: Model, covariates: Any, times: Any) -> Floats:
    """[row, arm, time]. The hazards give each curve's shape, and the outcome model its height."""
    hazards, outcome = _fitted(model)
    wanted = np.atleast_1d(outcome.grid if times is None else times)
    if (
        wanted.ndim > 1
        or wanted.dtype.kind not in "iuf"
        or not ((wanted >= 0) & (wanted <= outcome.horizon)).all()
    ):
        raise InputError(f"times must be a list of numbers from 0 to the horizon, {outcome.horizon:.10g}.")

    def predict(x: Tensor) -> Tensor:
        curves = hazards.risks(x).mean(0).numpy()
        curves = outcome.aligned(curves, model.mean_outcomes(x[0].numpy()))
        return torch.from_numpy(outcome.at(curves, wanted.astype(float)))[None]

    return model.over_folds(predict, model.encoding.transform(covariates))


def new_pseudo_outcomes(model: Model, rows: Sample) -> Floats:
    outcome = _fitted(model)[1]
    return pseudo_outcomes(outcome, rows, _own_hazards(model, rows)).of(outcome)


@torch_defaults()
def draw_follow_up(model: Model, rows: Sample, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """A time and a status for each row, whose label sets its risk. It is censored as real rows are."""
    outcome, hazards = _fitted(model)[1], _own_hazards(model, rows)
    event, risks = outcome.aligned(hazards.risks, rows.y), hazards.risks
    competing = (1 - hazards.survival - risks) * (1 - event[:, -1:]) / (1 - risks[:, -1:]).clip(1e-12)
    fate, loss = rng.random((2, len(rows), 1))
    cause, interval = np.divmod(
        (fate > np.hstack([event, event[:, -1:] + competing])).sum(1), len(outcome.grid)
    )
    last = (loss < hazards.followed).sum(1) - 1
    status = np.where(interval <= last, np.array([EVENT, COMPETING, CENSORED])[cause], CENSORED)
    return np.where(
        status == CENSORED, np.array(outcome.grid)[last], np.array(outcome.event_times)[interval]
    ), status
