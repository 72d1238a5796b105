"""Generators whose rows are valid: real categories, and numbers within the real range."""

from itertools import groupby

import torch
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn
from torch.special import ndtr, ndtri

from pssam_lightning.core.study import Layout
from pssam_lightning.nn.layers import Layers
from pssam_lightning.settings import Augment

QUANTILES = 512
FACTORED_ROWS = 4096  # that a copula's correlations are taken from
FACTORED_CELLS = 2**21  # fewer on a wide table
SHARPNESS = 2.0  # of the soft form of a threshold, which carries its gradient


def _straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """The value of `hard` with the gradient of `soft`."""
    return hard.detach() + (soft - soft.detach()) if soft.requires_grad else hard


def _uniform(like: Tensor) -> Tensor:
    return torch.rand_like(like).clamp_(1e-7, 1 - 1e-7)


class Generator(nn.Module):
    """Before training it draws each column on its own, with about the real rows' mean and spread."""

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

    def scores(self, noise: Tensor) -> list[Tensor]:
        """The numbers, the scores that set a flag if positive, and those whose largest picks a level."""
        outputs = torch.addcmul(self.centre, self.spread, self.layers(noise))
        numeric, binary, *categories = outputs.split(self.parts, 2)
        return [
            _straight_through(numeric.clamp(self.low, self.high), numeric),
            binary + _uniform(binary).logit_(),
            *(logits - _uniform(logits).log_().neg_().log_() for logits in categories),
        ]

    def forward(self, rows: int) -> Tensor:
        noise = torch.randn(len(self.centre), rows, self.noise, device=self.centre.device)
        numeric, binary, *categories = self.scores(noise)
        parts = [numeric, _straight_through((binary > 0).float(), binary.sigmoid())]
        for size, scores in zip(self.sizes, categories, strict=True):
            levels = scores.unflatten(2, (-1, size))
            chosen = torch.zeros_like(levels).scatter_(3, levels.argmax(3, keepdim=True), 1.0)
            parts.append(_straight_through(chosen, levels.softmax(3)).flatten(2))
        return self.blanked(torch.cat(parts, 2).index_select(2, self.restore))

    def blanked(self, x: Tensor) -> Tensor:
        """A value that is marked as missing is 0, as in the real rows."""
        if len(self.imputed):
            present = 1 - x.index_select(2, self.indicators)
            x = x.index_copy(2, self.imputed, x.index_select(2, self.imputed) * present)
        return x


class CopulaGenerator(Generator):
    """It starts as the real rows' Gaussian copula, and its layers learn what that misses."""

    loadings: Tensor
    unique: Tensor
    quantiles: Tensor

    def __init__(self, members: int, layout: Layout, settings: Augment) -> None:
        super().__init__(members, layout, settings)
        self.register_buffer("loadings", torch.zeros(members, self.noise, len(layout.names)))
        self.register_buffer("unique", torch.zeros(members, 1, len(layout.names)))
        self.register_buffer("quantiles", torch.zeros(members, QUANTILES, self.parts[0]))

    @torch.no_grad()
    def learn(self, member: int, real: Tensor) -> None:
        super().learn(member, real)
        self.layers.weights[-1][member] = 0
        numbers, enough = self.parts[0], min(FACTORED_ROWS, max(256, FACTORED_CELLS // real.shape[1]))
        shares = real.mean(0)[self.order[numbers:]]
        self.centre[member, :, numbers:] = ndtri(shares.clamp(0, 1)).clamp(-20, 20)
        z = real[:: -(-len(real) // enough), self.order].float()
        places = (torch.arange(QUANTILES) + 0.5) * len(z) / QUANTILES
        self.quantiles[member] = z[:, :numbers].sort(0).values[places.long()]
        z[:, :numbers] = ndtri(torch.from_numpy(rankdata(z[:, :numbers], axis=0) / (len(z) + 1)))
        z = (z - z.mean(0)) / z.std(0, correction=0).clamp(min=1e-3) / len(z) ** 0.5
        _, sizes, directions = randomized_svd(z.numpy(), min(self.noise, *z.shape), n_iter=2, random_state=0)
        self.loadings[member, : len(sizes)] = torch.from_numpy(sizes[:, None] * directions)
        self.unique[member] = (1 - self.loadings[member].square().sum(0)).clamp(min=0).sqrt()

    def scores(self, noise: Tensor) -> list[Tensor]:
        latent, numbers = torch.baddbmm(self.layers(noise), noise, self.loadings), self.parts[0]
        latent = torch.addcmul(latent, self.unique, torch.randn_like(latent))
        numeric, levels = latent.tensor_split([numbers], 2)
        places = ndtr(numeric.detach()).mul_(QUANTILES).long().clamp_(0, QUANTILES - 1)
        return [
            _straight_through(self.quantiles.gather(1, places), numeric * self.spread[..., :numbers]),
            *((levels + self.centre[..., numbers:]) * SHARPNESS).split(self.parts[1:], 2),
        ]


def make_generator(members: int, layout: Layout, settings: Augment) -> Generator:
    return (CopulaGenerator if settings.copula else Generator)(members, layout, settings)
