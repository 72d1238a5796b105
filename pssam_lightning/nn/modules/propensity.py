"""Trains the propensity network and the logistic regressions beside it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.layers import initialise, input_norms, squares
from pssam_lightning.nn.modules.supervised import REFERENCE_ROWS, SupervisedModule
from pssam_lightning.nn.propensity import PropensityNetwork, log_normaliser
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Propensity


class PropensityModule(SupervisedModule):
    """It predicts each arm's chance, [row, arm]. Rows that come with propensities have those imitated."""

    settings_class = Propensity
    network: PropensityNetwork
    settings: Propensity
    ridges: Tensor

    def selected(self) -> list[Tensor]:
        return list(self.network.network.parameters())

    def build(self) -> None:
        self.network = PropensityNetwork(self.members, self.task, self.settings)
        ridges = torch.tensor(self.settings.ridges).repeat_interleave(self.task.arms - 1)
        self.register_buffer("ridges", ridges * self.network.damping**2 / REFERENCE_ROWS)
        super().build()

    def learn(self, folds: Sequence[Fold]) -> None:
        super().learn(folds)
        initialise(self.network.network, [fold.rng("propensity") for fold in folds], self.settings.init)
        totals = np.array([np.bincount(f.labels()[1], f.weight, self.task.arms) for f in folds]).clip(1e-3)
        self.network.offset[:, 0] = torch.from_numpy(np.log(totals[:, 1:] / totals[:, :1]))

    def prepare(self, batch: Batch) -> Batch:
        targets = one_hot(batch.t, self.task.arms) if batch.propensity is None else batch.propensity
        batch = super().prepare(replace(batch, propensity=targets[..., 1:].contiguous()))
        batch.x.mul_(self.network.damping)
        return batch

    def deviances(self, batch: Batch) -> Tensor:
        """[member, candidate]"""
        logits = self.network.logits(batch.x)
        losses = log_normaliser(logits).squeeze(2) - (logits * batch.propensity.mT[:, None]).sum(2)  # type: ignore[union-attr]
        return 2 * (losses * batch.weight[:, None]).sum(2) / batch.real_weight[:, None]

    def error(self, batch: Batch) -> Tensor:
        return self.deviances(batch)[:, 0]

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        settings, deviances, weights = self.settings, self.deviances(batch), self.network.network.weights
        prior = settings.sparsity * input_norms(weights[0]).sum(1) + settings.decay * squares(weights)
        prior = prior + (self.network.logistic.weight.square() * self.ridges).sum((1, 2))
        self.descend(deviances.sum(1) + self.prior_strength() * prior)
        return [deviances[:, 0]]


def default_propensity(folds: Sequence[Fold], task: Task) -> PropensityModule:
    """For a module that needs one, and was given none."""
    module = PropensityModule()
    Runner().fit(module, folds, task)
    return module
