"""The outcome networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pssam_lightning.core.study import Task
from pssam_lightning.nn.inputs import Inputs
from pssam_lightning.nn.layers import Drop, Layers, input_norms, squares
from pssam_lightning.settings.models import Network, Training

STEEPEST = 5.0  # of the argument of sinh, so that no row's prediction explodes


class OutcomeNetwork(nn.Module):
    """Gives each arm's outcome in standard units, or on the scale of the outcome's link."""

    centre: Tensor
    scale: Tensor

    def __init__(self, members: int, task: Task, settings: Training) -> None:
        super().__init__()
        self.outcome, self.inputs = task.outcome, Inputs(members, task.layout, settings.inputs)
        self.register_buffer("centre", torch.zeros(members, 1, 1, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(members, 1, 1, dtype=torch.float64))

    def outputs(self, inputs: Tensor) -> Tensor:
        """[member, row, arm], from what `self.inputs` makes of the features."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """Each arm's expected outcome, from the features."""
        return self.expected(self.outputs(self.inputs(x)))

    def expected(self, outputs: Tensor) -> Tensor:
        return self.outcome.expected(outputs, self.centre, self.scale)


class HeadsNetwork(OutcomeNetwork):
    """A shared trunk and a head for each arm."""

    def __init__(self, members: int, task: Task, settings: Network) -> None:
        super().__init__(members, task, settings)
        self.settings = settings
        widths = [self.inputs.width, *settings.trunk]
        self.trunk = Layers(members, widths, settings.activation, output=settings.linear_trunk)
        self.heads = nn.ModuleList(
            Layers(members, [widths[-1], *settings.head, 1], settings.activation) for _ in range(task.arms)
        )

    def outputs(self, inputs: Tensor, drop: Drop | None = None) -> Tensor:
        shared = self.trunk(inputs, drop)
        return torch.cat([self.arm(arm, shared, drop) for arm in range(len(self.heads))], 2)

    def arm(self, arm: int, shared: Tensor, drop: Drop | None = None) -> Tensor:
        outputs = self.heads[arm](shared, drop)
        if not self.settings.tails:
            return outputs
        return torch.sinh((outputs * self.settings.tails).clamp(-STEEPEST, STEEPEST)) / self.settings.tails

    def factual(self, shared: Tensor, sizes: Sequence[int]) -> Tensor:
        """Each row's own arm, for rows in the order of their arms. No head sees another's rows."""
        arms = shared.split(list(sizes), 1)
        return torch.cat([self.arm(arm, rows) for arm, rows in enumerate(arms)], 1).squeeze(2)

    def penalties(self, active: int | None = None) -> tuple[Tensor, Tensor]:
        """The prior, which fades with more rows, and the fixed one. An `active` head alone has a gradient."""
        settings = self.settings
        heads = [
            [weight if active in (None, arm) else weight.detach() for weight in head.weights]
            for arm, head in enumerate(self.heads)
            if isinstance(head, Layers)
        ]
        flat = torch.stack([torch.cat([weight.flatten(1) for weight in head], 1) for head in heads], 1)
        head_squares = flat.square().sum((1, 2))
        prior = settings.decay * head_squares
        if settings.similarity:
            prior = prior + 2 * settings.similarity * (flat - flat.mean(1, keepdim=True)).square().sum((1, 2))
        if settings.decay and settings.trunk:
            prior = prior + settings.decay * squares(self.trunk.weights)
        if settings.sparsity:
            first = self.trunk.weights[0] if settings.trunk else torch.cat([head[0] for head in heads], 2)
            groups = torch.log1p(input_norms(first) / settings.concavity).sum(1)
            prior = prior + settings.sparsity * settings.concavity * groups
        return prior, settings.head_l2 * head_squares
