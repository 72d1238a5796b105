"""The propensity network, beside ridge logistic regressions that it is blended with."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from pssam_lightning.core.study import Task
from pssam_lightning.nn.inputs import Inputs
from pssam_lightning.nn.layers import Layers, Linear
from pssam_lightning.settings import Propensity


def log_normaliser(logits: Tensor) -> Tensor:
    """Of a softmax over the arms of [..., arm, row], beside a logit of 0 for the control."""
    return softplus(logits if logits.shape[-2] == 1 else logits.logsumexp(-2, keepdim=True))


class PropensityNetwork(nn.Module):
    offset: Tensor
    mix: Tensor

    def __init__(self, members: int, task: Task, settings: Propensity) -> None:
        super().__init__()
        self.inputs, odds = Inputs(members, task.layout, "standard"), task.arms - 1
        self.network = Layers(members, [self.inputs.width, *settings.hidden, odds], settings.activation)
        self.logistic = Linear(members, self.inputs.width, len(settings.ridges) * odds)
        # Adam's steps are as large for each weight however many there are, and their sum would overshoot.
        self.damping = min(1.0, 8 / self.inputs.width**0.5)
        candidates = 1 + len(settings.ridges)  # the network is the first
        self.register_buffer("offset", torch.zeros(members, 1, odds))  # from the arms' shares
        self.register_buffer("mix", torch.full((members, 1, candidates), 1 / candidates))

    def logits(self, inputs: Tensor) -> Tensor:
        """[member, candidate, arm, row]: log odds against the control, from damped inputs."""
        logits = torch.cat([self.network.across(inputs.mT), self.logistic.across(inputs.mT)], 1)
        return logits.unflatten(1, (self.mix.shape[2], -1)) + self.offset.unsqueeze(3)

    def each_candidate(self, x: Tensor) -> Tensor:
        """[member, row, arm, candidate]"""
        logits = self.logits(self.inputs(x) * self.damping)
        return (pad(logits, (0, 0, 1, 0)) - log_normaliser(logits)).exp().transpose(1, 3)

    def forward(self, x: Tensor) -> Tensor:
        """[member, row, arm]"""
        return (self.each_candidate(x).transpose(1, 3) * self.mix.mT.unsqueeze(3)).sum(1).mT.contiguous()
