"""How a network reads the covariates. Each member learns this from its own training rows."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from pssam_lightning.core.study import Layout
from pssam_lightning.core.types import Floats

KNOTS = 33
STEPS = 8
MARGIN = 1.0  # standard deviations past the training range at which a value stops mattering


class Inputs(nn.Module):
    """Centres every feature, unless the kind is `plain`.

    `ranks` replaces numeric features by normal scores of their ranks, which tames heavy tails.
    `steps` also adds soft steps along each, so that jumps are easy to learn.
    """

    centre: Tensor
    low: Tensor
    high: Tensor
    knots: Tensor
    scores: Tensor
    numeric: Tensor
    levels: Tensor

    def __init__(self, members: int, layout: Layout, kind: str) -> None:
        super().__init__()
        features, ranked = len(layout.names), list(layout.numeric) if kind in ("ranks", "steps") else []
        self.plain = kind == "plain"
        steps = STEPS if kind == "steps" else 0
        self.width = features + steps * len(ranked)
        for name in ("centre", "low", "high"):
            self.register_buffer(name, torch.zeros(members, 1, features))
        for name in ("knots", "scores"):
            self.register_buffer(name, torch.zeros(members, len(ranked), KNOTS))
        self.register_buffer("numeric", torch.tensor(ranked, dtype=torch.long), persistent=False)
        levels = torch.special.ndtri(torch.arange(1, steps + 1) / (steps + 1))
        self.register_buffer("levels", levels, persistent=False)

    def learn(self, samples: Iterable[Floats]) -> None:
        numeric = self.numeric.numpy()
        for member, x in enumerate(samples):
            self.centre[member] = torch.from_numpy(x.mean(0))
            self.low[member] = torch.from_numpy(x.min(0) - MARGIN)
            self.high[member] = torch.from_numpy(x.max(0) + MARGIN)
            ordered = torch.from_numpy(np.sort(x[:, numeric].T, axis=1)).contiguous()
            reach = ndtri(1 - 0.5 / max(len(x), 2))
            places = torch.special.ndtr(torch.linspace(-reach, reach, KNOTS)) * len(x)
            self.knots[member] = knots = ordered[:, places.long().clamp(max=len(x) - 1)]
            # Tied values share their middle rank.
            ranks = torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True)
            self.scores[member] = torch.special.ndtri(ranks / (2 * len(x)))

    def forward(self, x: Tensor) -> Tensor:
        if self.plain:
            return x
        centred = x.clamp(self.low, self.high).sub_(self.centre)
        if not len(self.numeric):
            return centred
        scores = self._normal_scores(x.mT.index_select(1, self.numeric))
        # Along the rows, since a last axis of a few steps doesn't vectorise.
        steps = (scores.unsqueeze(2) - self.levels[:, None]).mul_(4).tanh_().flatten(1, 2) / 2
        return torch.cat([centred.mT.index_copy(1, self.numeric, scores), steps], 1).mT

    def _normal_scores(self, values: Tensor) -> Tensor:
        below = torch.searchsorted(self.knots[..., 1:-1].contiguous(), values)
        gaps = self.knots.diff().clamp(min=1e-12).gather(2, below)
        share = ((values - self.knots.gather(2, below)) / gaps).clamp(0, 1)
        return torch.lerp(self.scores.gather(2, below), self.scores[..., 1:].gather(2, below), share)
