"""Counterfactual regression (Shalit, Johansson and Sontag, 2017)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.layers import take_rows
from pssam_lightning.nn.modules.tarnet import TARNetModule
from pssam_lightning.settings.models import CFR

SAMPLE = 64  # rows of each arm that a step compares; the cost grows with its square
SINKHORN_STEPS = 10
SINKHORN_BLUR = 0.1


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between unit vectors."""
    return (2 - 2 * a @ b.mT).clamp(min=0)


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """The squared maximum mean discrepancy, with the kernel exp(-distance^2)."""
    within_a, within_b, between = (
        torch.exp(-_squared_distances(*p)).mean((1, 2)) for p in ((a, a), (b, b), (a, b))
    )
    return within_a + within_b - 2 * between


def wasserstein(a: Tensor, b: Tensor) -> Tensor:
    """The cost of Sinkhorn's transport plan. The gradient flows through the costs alone."""
    costs = (_squared_distances(a, b) + 1e-6).sqrt()
    plan = torch.exp(-costs.detach() / SINKHORN_BLUR)
    for _ in range(SINKHORN_STEPS):
        plan = plan / plan.sum(1, keepdim=True)
        plan = plan / plan.sum(2, keepdim=True)
    return (plan * costs).sum(2).mean(1)


class CFRModule(TARNetModule):
    settings_class = CFR
    settings: CFR

    def extra_loss(self, batch: Batch, shared: Tensor, outputs: Tensor) -> Tensor:
        # Unit length, or the trunk would shrink its output to dodge the penalty.
        drawn = normalize(take_rows(shared, batch.draw([SAMPLE] * self.task.arms)), dim=2)
        controls, *others = drawn.split(SAMPLE, 1)
        distance = mmd if self.settings.distance == "mmd" else wasserstein
        return self.settings.alpha * torch.stack([distance(controls, arm) for arm in others]).mean(0)
