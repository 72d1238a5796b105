"""Layers that hold a separate set of weights for each member of a stack."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "relu": functional.relu,
    "elu": functional.elu,
    "leaky": partial(functional.leaky_relu, negative_slope=0.2),
}
MANY_UNITS = 64

Drop = Tensor | float | Callable[[Tensor], Tensor]
"""The chance that a hidden unit is dropped, or a function that masks each layer in turn."""


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.across(x.mT).mT

    def across(self, x: Tensor) -> Tensor:
        """On [member, unit, row]. With few units, BLAS runs up to four times faster along the rows."""
        if self.weight.shape[2] >= MANY_UNITS:  # their gradient would then have to be transposed
            return torch.baddbmm(self.bias, x.mT, self.weight).mT
        return torch.baddbmm(self.bias.mT, self.weight.mT, x)


class Layers(nn.ModuleList):
    """Linear layers of the given widths, each but an `output` layer followed by an activation."""

    def __init__(self, members: int, widths: Sequence[int], activation: str, output: bool = True) -> None:
        super().__init__(Linear(members, *shape) for shape in pairwise(widths))
        self.activation = ACTIVATIONS[activation]
        self.hidden = len(self) - output

    def forward(self, x: Tensor, drop: Drop | None = None) -> Tensor:
        return self.across(x.mT, drop).mT

    def across(self, x: Tensor, drop: Drop | None = None) -> Tensor:
        """On [member, unit, row]."""
        for depth, layer in enumerate(self):
            x = layer.across(x)  # type: ignore[operator]
            if depth < self.hidden:
                x = self.activation(x) if drop is None else dropout(self.activation(x).mT, drop).mT
        return x

    @property
    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self]  # type: ignore[misc]


def dropout(x: Tensor, rate: Drop) -> Tensor:
    """A new mask for each row, scaled so that no mask at all gives the expectation."""
    if callable(rate):
        return rate(x)
    return x * torch.rand_like(x).ge_(rate).div_(1 - rate)


def fixed_masks(rate: Tensor, number: int, passes: int) -> Drop:
    """The masks of one of several passes, over which each unit is dropped as often as `rate` says.

    They are the same at every call, so a row's prediction doesn't depend on the rows beside it.
    """
    rng = np.random.default_rng(0)

    def masked(x: Tensor) -> Tensor:
        draws = (rng.random((passes, x.shape[2])).argsort(0)[number] + rng.random(x.shape[2])) / passes
        return x * ((x.new_tensor(draws) >= rate) / (1 - rate))

    return masked


@torch.no_grad()
def initialise(module: nn.Module, generators: Sequence[np.random.Generator], scale: float) -> None:
    """Draw each member's weights from its own generator, so that they don't depend on the stack."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            shape = layer.weight.shape[1:]
            draws = np.stack([rng.standard_normal(shape, dtype=np.float32) for rng in generators])
            layer.weight.copy_(torch.from_numpy(draws) * scale / shape[0] ** 0.5)


def squares(weights: Sequence[Tensor]) -> Tensor:
    """Each member's sum of squared weights."""
    return torch.cat([weight.flatten(1) for weight in weights], 1).square().sum(1)


def input_norms(weight: Tensor) -> Tensor:
    """The size of the weights that leave each input; smooth at 0."""
    return (weight.square().sum(2) + 1e-8).sqrt()


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[m, rows[m]]` for each member m."""
    members, count = values.shape[:2]
    flat = rows + count * torch.arange(members, device=rows.device)[:, None]
    return values.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, rows.shape)
