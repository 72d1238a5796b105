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
        shared = self.trunk.across(inputs.mT, drop)
        heads = [head.across(shared, drop) for head in self.arms]
        return self.finished(torch.cat(heads, 1)).mT.contiguous()

    def arm(self, arm: int, shared: Tensor, drop: Drop | None = None) -> Tensor:
        return self.finished(self.arms[arm](shared, drop))

    def factual(self, shared: Tensor, sizes: Sequence[int]) -> Tensor:
        """Each row's own arm, for rows in the order of their arms. No head sees another's rows."""
        arms = zip(self.arms, shared.mT.split(list(sizes), 2), strict=True)
        return self.finished(torch.cat([head.across(rows) for head, rows in arms], 2)).squeeze(1)

    def finished(self, outputs: Tensor) -> Tensor:
        if not (tails := self.settings.tails):
            return outputs
        return torch.sinh((outputs * tails).clamp(-STEEPEST, STEEPEST)) / tails

    @property
    def arms(self) -> list[Layers]:
        return list(self.heads)  # type: ignore[arg-type]

    def penalty(self, strength: Tensor, active: int | None = None) -> Tensor:
        """`strength` is the prior's, which fades with more rows. An `active` head alone has a gradient."""
        settings, trunk = self.settings, self.trunk.weights
        heads = [
            [weight if active in (None, arm) else weight.detach() for weight in head.weights]
            for arm, head in enumerate(self.arms)
        ]
        flat = torch.cat([weight.flatten(1) for head in heads for weight in head], 1)
        head_squares = flat.square().sum(1)
        # The heads' squared gaps from their mean are their squares, less a part of their sum's square.
        prior = (settings.decay + 2 * settings.similarity) * head_squares
        if settings.similarity:
            together = flat.unflatten(1, (len(heads), -1)).sum(1).square().sum(1)
            prior = prior.sub(together, alpha=2 * settings.similarity / len(heads))
        if settings.decay and trunk:
            prior = prior.add(squares(trunk), alpha=settings.decay)
        if settings.sparsity:
            first = trunk[0] if trunk else torch.cat([head[0] for head in heads], 2)
            groups = torch.log1p(input_norms(first) / settings.concavity).sum(1)
            prior = prior.add(groups, alpha=settings.sparsity * settings.concavity)
        return strength * prior + settings.head_l2 * head_squares if settings.head_l2 else strength * prior
