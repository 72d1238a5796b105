"""The hazard of one cause, given covariates and arm: a network's multiple of that arm's own baseline.

A row's `y` is j if the cause struck in interval j, counting from 1, and -j if it passed j intervals unharmed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.layers import Drop, Layers, take_rows
from pssam_lightning.nn.modules.tarnet import TARNetModule
from pssam_lightning.nn.outcome import HeadsNetwork
from pssam_lightning.settings.models import Network

PERIODS = 6  # runs of intervals, in each of which a row's hazard ratio is constant
TREND = 0.7  # scales how a covariate's effect drifts over time, so that the penalties favour no drift
WIDEST = 8.0  # of a log hazard ratio
HIGHEST = 0.999  # of a baseline hazard


class HazardNetwork(HeadsNetwork):
    """Each head gives a log hazard ratio and its trend over time."""

    baseline: Tensor
    periods: Tensor
    shapes: Tensor

    def __init__(self, members: int, task: Task, settings: Network) -> None:
        super().__init__(members, task, settings)
        assert isinstance(task.outcome, TimeToEvent)
        intervals, shared = len(task.outcome.grid), [self.inputs.width, *settings.trunk][-1]
        periods = min(PERIODS, intervals)
        self.heads = nn.ModuleList(
            Layers(members, [shared, *settings.head, 2], settings.activation) for _ in range(task.arms)
        )
        self.levels = nn.Parameter(torch.zeros(members, task.arms, periods))
        self.register_buffer("baseline", torch.zeros(members, task.arms, intervals))  # as -log(1 - hazard)
        self.register_buffer("periods", torch.arange(intervals) * periods // intervals, persistent=False)
        shapes = torch.stack([torch.ones(periods), torch.linspace(-TREND, TREND, periods)])
        self.register_buffer("shapes", shapes, persistent=False)

    def arm(self, arm: int, shared: Tensor, drop: Drop | None = None) -> Tensor:
        """[member, row, period]: log hazard ratios."""
        return (self.heads[arm](shared, drop) @ self.shapes + self.levels[:, arm, None]).clamp(
            -WIDEST, WIDEST
        )

    def outputs(self, inputs: Tensor, drop: Drop | None = None) -> Tensor:
        shared = self.trunk(inputs, drop)
        return torch.cat([self.arm(arm, shared, drop) for arm in range(len(self.heads))], 2)

    def factual(self, shared: Tensor, sizes: Sequence[int]) -> Tensor:
        arms = enumerate(shared.mT.split(list(sizes), 2))
        return torch.cat([self.arm(arm, rows.mT) for arm, rows in arms], 1).squeeze(2)

    def forward(self, x: Tensor) -> Tensor:
        """[member, row, arm, period]"""
        return self.outputs(self.inputs(x)).unflatten(2, (len(self.heads), -1))

    def exposures(self, y: Tensor, t: Tensor) -> Tensor:
        """[member, row, 2, period]: the baseline that a row passed, and that which struck it."""
        by_period = torch.eye(self.shapes.shape[1], device=y.device)[self.periods]
        passed = pad((self.baseline[..., None] * by_period).cumsum(2), (0, 0, 1, 0))
        # A held-out row may be struck where no training row was.
        next_one = pad(self.baseline.clamp(min=1e-6)[..., None] * by_period, (0, 0, 0, 1))
        places = t * passed.shape[2] + torch.where(y > 0, y - 1, -y).long()
        passed, next_one = (take_rows(table.flatten(1, 2), places) for table in (passed, next_one))
        return torch.stack([passed, next_one * (y > 0)[..., None]], 2)


def deviances(log_ratios: Tensor, exposures: Tensor) -> Tensor:
    """Each row's, under a complementary log-log link. That is exact for tied times too."""
    survived, struck = (log_ratios.exp().unsqueeze(-2) * exposures).sum(-1).unbind(-1)
    return 2 * (survived - torch.log(torch.where(struck > 0, -torch.expm1(-struck), 1)))


class HazardModule(TARNetModule):
    network_class = HazardNetwork
    network: HazardNetwork

    def learn(self, folds: Sequence[Fold]) -> None:
        """The baselines are each arm's Kaplan-Meier hazards."""
        super().learn(folds)
        arms, intervals = self.network.baseline.shape[1:]
        for member, fold in enumerate(folds):
            y, t = fold.labels()
            cells = t * (intervals + 1) + np.abs(y).astype(int)
            leaving, struck = (
                np.bincount(cells, weight, arms * (intervals + 1)).reshape(arms, -1)[:, 1:]
                for weight in (fold.weight, fold.weight * (y > 0))
            )
            hazards = struck / np.cumsum(leaving[:, ::-1], 1)[:, ::-1].clip(1e-12)
            self.network.baseline[member] = torch.from_numpy(-np.log1p(-hazards.clip(max=HIGHEST)))

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(batch)
        return replace(batch, y=self.network.exposures(batch.y, batch.t))

    def row_errors(self, outputs: Tensor, y: Tensor) -> Tensor:
        return deviances(outputs, y)
