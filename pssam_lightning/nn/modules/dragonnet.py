"""Dragonnet with targeted regularisation (Shi, Blei and Veitch, 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pssam_lightning.core.study import Task
from pssam_lightning.inference.populations import CLIP
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.layers import Linear
from pssam_lightning.nn.modules.tarnet import TARNetModule
from pssam_lightning.nn.outcome import HeadsNetwork
from pssam_lightning.settings.models import Dragonnet, Network


class DragonNetwork(HeadsNetwork):
    def __init__(self, members: int, task: Task, settings: Network) -> None:
        super().__init__(members, task, settings)
        self.treatment = Linear(members, [self.inputs.width, *settings.trunk][-1], 1)
        self.epsilon = nn.Parameter(torch.zeros(members, 1, 1))


class DragonnetModule(TARNetModule):
    settings_class = Dragonnet
    network_class = DragonNetwork
    network: DragonNetwork
    settings: Dragonnet

    def extra_loss(self, batch: Batch, shared: Tensor, outputs: Tensor) -> Tensor:
        t, logits = batch.t.to(outputs.dtype), self.network.treatment(shared).squeeze(2)
        outcome, propensity = self.task.outcome, logits.sigmoid().clamp(CLIP, 1 - CLIP)
        predicted = outputs if outcome.has_noise else outcome.inverse_link(outputs + self.offset)
        targeted = predicted + self.network.epsilon[:, 0] * (t / propensity - (1 - t) / (1 - propensity))
        losses = self.settings.alpha * binary_cross_entropy_with_logits(logits, t, reduction="none")
        # Synthetic rows have a made-up treatment, which says nothing of the propensity.
        return batch.mean((losses + self.settings.beta * (batch.y - targeted).square()) * batch.real)
