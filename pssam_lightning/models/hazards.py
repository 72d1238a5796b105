"""The hazards of each fold: of the event, of competing events and of censoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.study import Task
from pssam_lightning.core.survival import CENSORED, COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.censoring import Hazards
from pssam_lightning.models.base import Fitted, Learner, State, loaded, padded, select, size, under
from pssam_lightning.nn.modules.hazard import HazardModule, HazardNetwork, deviances
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import TARNet, hazard_networks

CAUSES = {"event": EVENT, "competing": COMPETING, "censoring": CENSORED}  # in their order within an interval
MIXES = 100  # of the candidates, drawn to average over
FIRST_PRIOR = 3  # Dirichlet, against 1 for each later and looser candidate
BLEND_ROWS = 2000  # of each fold


def spells(outcome: TimeToEvent, sample: Sample, cause: str) -> Floats:
    """One cause's outcomes, as `HazardModule` reads them."""
    (last, status), order = outcome.intervals(sample), list(CAUSES.values())
    if cause == "censoring":  # at the horizon it hides nothing
        status = np.where(last == len(outcome.grid) - 1, EVENT, status)
    forestalled = np.isin(status, order[: order.index(CAUSES[cause])])
    return np.where(
        sample.observed, np.where(status == CAUSES[cause], last + 1, forestalled - last - 1), np.nan
    )


@dataclass(frozen=True)
class HazardLearner(Learner):
    """It is also a candidate of the default model, which then finds each fold's hazards fitted already."""

    task: Task

    @property
    def outcome(self) -> TimeToEvent:
        assert isinstance(self.task.outcome, TimeToEvent)
        return self.task.outcome

    def candidates(self, cause: str) -> dict[str, TARNet]:
        return hazard_networks(in_detail=cause == "event")

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedHazards:
        if states := [fold.hazards for fold in folds if fold.hazards]:
            return self.restore({key: torch.cat([state[key] for state in states]) for key in states[0]})
        causes = {}
        for cause in CAUSES:
            own = [fold.changed(y=spells(self.outcome, fold.sample, cause)).observed() for fold in folds]
            if any((fold.sample.y > 0).any() for fold in own):
                networks = {}
                for label, settings in self.candidates(cause).items():
                    module = HazardModule(settings)
                    runner.stage(cause).stage(label).fit(module, own, self.task)
                    networks[label] = self._network(settings, module.network.state_dict())
                causes[cause] = Cause(networks, _blend(list(networks.values()), own))
        return FittedHazards(self, causes)

    def _network(self, settings: TARNet, state: State) -> HazardNetwork:
        return loaded(HazardNetwork(size(state), self.task, settings), state)

    def restore(self, state: State) -> FittedHazards:
        causes = {
            cause: Cause(
                {
                    label: self._network(settings, under(state, f"{cause}/{label}"))
                    for label, settings in self.candidates(cause).items()
                },
                state[f"{cause}/weights"],
            )
            for cause in CAUSES
            if f"{cause}/weights" in state
        }
        return FittedHazards(self, causes)


def _blend(networks: Sequence[HazardNetwork], folds: Sequence[Fold]) -> Tensor:
    """[fold, candidate]: the posterior mean of the weights, by each replicate's held-out likelihood."""
    rows = [fold.sample.take(at_most(fold.held_out, BLEND_ROWS, fold.rng("blend"))) for fold in folds]
    x, t, y, weight = (padded([getattr(own, name) for own in rows]) for name in ("x", "t", "y", "weight"))
    exposures, own_arm = networks[0].exposures(y, t.long()), t.long()[..., None, None]
    ratios = torch.stack([network(x).take_along_dim(own_arm, 2).squeeze(2) for network in networks], 3)
    prior = [FIRST_PRIOR] + [1] * (len(networks) - 1)
    mixes = torch.from_numpy(np.random.default_rng(0).dirichlet(prior, MIXES)).float()
    errors = torch.stack([(deviances(ratios @ mix, exposures) * weight).sum(1) for mix in mixes], 1)
    weights = torch.zeros(len(folds), len(networks))
    for place in by_replicate(folds):
        independent = weight[place].sum() / weight[place].square().sum()
        weights[place] = torch.softmax(-errors[place].sum(0) * independent / 2, 0) @ mixes
    return weights


@dataclass(frozen=True)
class Cause:
    networks: dict[str, HazardNetwork]
    weights: Tensor  # [fold, candidate]

    def hazards(self, x: Tensor) -> Floats:
        """[fold, row, arm, interval]"""
        first = next(iter(self.networks.values()))
        each = torch.stack([network(x) for network in self.networks.values()], 4)
        ratios = (each * self.weights[:, None, None, None]).sum(4).double().exp()
        return (
            -torch.expm1(-ratios[..., first.periods] * first.baseline[:, None]).clamp(min=-1 + 1e-4).numpy()
        )


@dataclass(frozen=True)
class FittedHazards(Fitted):
    learner: HazardLearner
    causes: dict[str, Cause]  # without one that struck nobody

    def hazards(self, x: Tensor, censoring: bool = True) -> Hazards:
        """[fold, row, arm, interval]"""
        found = {
            name: one.hazards(x) for name, one in self.causes.items() if censoring or name != "censoring"
        }
        return Hazards(*(found.get(name, np.zeros_like(found["event"])) for name in CAUSES))

    def risks(self, x: Tensor) -> Tensor:
        """[fold, row, arm, time of the grid]"""
        return torch.from_numpy(self.hazards(x, censoring=False).risks)

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        return torch.from_numpy(self.learner.outcome.value(self.risks(x).numpy()))

    def take(self, folds: slice) -> FittedHazards:
        return self.learner.restore(select(self.state(), folds))

    def state(self) -> State:
        state = {f"{name}/weights": cause.weights for name, cause in self.causes.items()}
        for name, cause in self.causes.items():
            for label, network in cause.networks.items():
                state |= {f"{name}/{label}/{key}": part for key, part in network.state_dict().items()}
        return state
