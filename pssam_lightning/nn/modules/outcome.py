"""What the outcome networks share: scaled outcomes, the arms' weights and the objective."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.outcome import Scaling
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.modules.supervised import SupervisedModule
from pssam_lightning.nn.outcome import OutcomeNetwork
from pssam_lightning.settings.models import Training


class OutcomeModule(SupervisedModule):
    """It predicts each arm's outcome, [row, arm]."""

    network_class: ClassVar[Any]
    network: OutcomeNetwork
    settings: Training
    caps: Tensor
    offset: Tensor
    arm_weights: Tensor

    @property
    def patience(self) -> int | None:
        return self.settings.patience

    def start(self, folds: Sequence[Fold], task: Task) -> None:
        super().start([fold.observed() for fold in folds], task)

    def read(self, sample: Sample) -> Sample:
        return sample.take(sample.observed)

    def build(self) -> None:
        self.network = self.network_class(self.members, self.task, self.settings)
        self.register_buffer("caps", torch.zeros(2, self.members, 1, dtype=torch.float64))
        self.register_buffer("offset", torch.zeros(self.members, 1))
        self.register_buffer("arm_weights", torch.ones(self.members, self.task.arms))
        super().build()

    def learn(self, folds: Sequence[Fold]) -> None:
        super().learn(folds)
        outcome, standardise = self.task.outcome, self.settings.standardise
        scalings = [
            outcome.scaling(*fold.labels(), fold.weight) if standardise else Scaling() for fold in folds
        ]
        scaling = torch.tensor(scalings, dtype=torch.float64).T.unsqueeze(2)
        self.network.centre[:, 0], self.network.scale[:, 0] = scaling[:2]
        self.offset[:], self.caps[:] = scaling[0], scaling[2:]
        for member, fold in enumerate(folds if self.settings.balance_arms else ()):
            rows = fold.training()
            totals = np.bincount(rows.t, rows.weight)
            self.arm_weights[member] = torch.from_numpy(totals.mean() / totals)

    def prepare(self, batch: Batch) -> Batch:
        scaling = Scaling(self.network.centre[:, 0], self.network.scale[:, 0], *self.caps)
        weight = batch.weight * batch.by_arm(self.arm_weights) if self.training else batch.weight
        return super().prepare(replace(batch, y=self.task.outcome.target(batch.y, scaling), weight=weight))

    @staticmethod
    def drop_rates(settings: Any, x: Tensor, propensity: Tensor | None) -> Tensor | None:
        """The probability that each row drops a hidden unit, [member, row, 1]."""
        return None

    def row_errors(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.task.outcome.errors(outputs, y, self.offset)

    def objective(self, error: Tensor) -> Tensor:
        return torch.log(error + 1e-6) if self.settings.log_error and self.task.outcome.has_noise else error
