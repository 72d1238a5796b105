"""Dragonnet with targeted regularisation (Shi, Blei and Veitch, 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pssam_lightning.inference.effects import CLIP
from pssam_lightning.networks.layers import Linear
from pssam_lightning.networks.outcome import OutcomeNetwork
from pssam_lightning.records import Layout
from pssam_lightning.settings.models import Dragonnet, Network
from pssam_lightning.training.rows import Rows
from pssam_lightning.training.tarnet import TARNetModule


class DragonNetwork(OutcomeNetwork):
    def __init__(self, members: int, layout: Layout, settings: Network) -> None:
        super().__init__(members, layout, settings)
        self.treatment = Linear(members, [self.inputs.width, *settings.trunk][-1], 1)
        self.epsilon = nn.Parameter(torch.zeros(members, 1, 1))


class DragonnetModule(TARNetModule):
    network_class = DragonNetwork
    network: DragonNetwork
    settings: Dragonnet

    def extra_loss(self, rows: Rows, shared: Tensor, outputs: Tensor) -> Tensor:
        t, logits = rows.t, self.network.treatment(shared).squeeze(2)
        propensity = logits.sigmoid().clamp(CLIP, 1 - CLIP)
        predicted = (outputs + self.offset).sigmoid() if self.binary else outputs
        targeted = predicted + self.network.epsilon[:, 0] * (t / propensity - (1 - t) / (1 - propensity))
        losses = self.settings.alpha * binary_cross_entropy_with_logits(logits, t, reduction="none")
        # Synthetic rows have a made-up treatment, which says nothing of the propensity.
        return rows.mean((losses + self.settings.beta * (rows.y - targeted).square()) * rows.real)
