"""A generator whose rows are valid: real categories, and numbers within the real range."""

from itertools import groupby

import torch
from torch import Tensor, nn

from pssam_lightning.core.study import Layout
from pssam_lightning.nn.layers import Layers
from pssam_lightning.settings import Augment


def _straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """The value of `hard` with the gradient of `soft`."""
    return hard.detach() + (soft - soft.detach()) if soft.requires_grad else hard


def _uniform(like: Tensor) -> Tensor:
    return torch.rand_like(like).clamp_(1e-7, 1 - 1e-7)


class Generator(nn.Module):
    """Before training it draws each column with about the real rows' mean and spread."""

    centre: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor
    order: Tensor
    restore: Tensor
    indicators: Tensor
    imputed: Tensor

    def __init__(self, members: int, layout: Layout, settings: Augment) -> None:
        super().__init__()
        features = len(layout.names)
        self.noise = settings.width
        self.layers = Layers(members, [settings.width] * (settings.depth + 1) + [features], "leaky")
        # The outputs come sorted by kind, and categories by size, so that each run takes one operation.
        blocks = sorted(layout.categories, key=len)
        runs = [(size, len(list(run))) for size, run in groupby(blocks, len)]
        self.sizes = [size for size, _ in runs]
        self.parts = [len(layout.numeric), len(layout.binary), *(size * count for size, count in runs)]
        order = torch.tensor([*layout.numeric, *layout.binary, *(i for block in blocks for i in block)])
        missing = torch.tensor(layout.missing, dtype=torch.long).reshape(-1, 2)
        indices = {
            "order": order,
            "restore": order.argsort(),
            "indicators": missing[:, 0],
            "imputed": missing[:, 1],
        }
        for name, index in indices.items():
            self.register_buffer(name, index.contiguous(), persistent=False)
        for name, width in {
            "centre": features,
            "spread": features,
            "low": self.parts[0],
            "high": self.parts[0],
        }.items():
            self.register_buffer(name, torch.zeros(members, 1, width))

    def learn(self, member: int, real: Tensor) -> None:
        numeric, binary, levels = real[:, self.order].tensor_split([self.parts[0], sum(self.parts[:2])], 1)
        shares = [binary.mean(0).logit(1e-7), levels.mean(0).clamp(min=1e-9).log()]
        self.centre[member] = torch.cat([numeric.mean(0), *shares])
        # Logits get a gain of 4, so that a few hundred steps can make one column decide another.
        self.spread[member] = 4.0
        self.spread[member, :, : self.parts[0]] = (numeric - numeric.mean(0)).square().mean(0).sqrt()
        self.low[member], self.high[member] = numeric.amin(0), numeric.amax(0)

    def forward(self, rows: int) -> Tensor:
        noise = torch.randn(len(self.centre), rows, self.noise, device=self.centre.device)
        outputs = torch.addcmul(self.centre, self.spread, self.layers(noise))
        numeric, binary, *categories = outputs.split(self.parts, 2)
        binary = binary + _uniform(binary).logit_()
        parts = [
            _straight_through(numeric.clamp(self.low, self.high), numeric),
            _straight_through((binary > 0).float(), binary.sigmoid()),
        ]
        for size, logits in zip(self.sizes, categories, strict=True):
            noisy = (logits - _uniform(logits).log_().neg_().log_()).unflatten(2, (-1, size))
            chosen = torch.zeros_like(noisy).scatter_(3, noisy.argmax(3, keepdim=True), 1.0)
            parts.append(_straight_through(chosen, noisy.softmax(3)).flatten(2))
        return self.blanked(torch.cat(parts, 2).index_select(2, self.restore))

    def blanked(self, x: Tensor) -> Tensor:
        """A value that is marked as missing is 0, as in the real rows."""
        if len(self.imputed):
            present = 1 - x.index_select(2, self.indicators)
            x = x.index_copy(2, self.imputed, x.index_select(2, self.imputed) * present)
        return x
