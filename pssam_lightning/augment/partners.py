"""Chooses a partner for each unmatched row from a surplus of generated ones."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pssam_lightning.augment.screening import Screen
from pssam_lightning.nn.generator import Generator
from pssam_lightning.nn.layers import take_rows
from pssam_lightning.nn.propensity import PropensityNetwork

LANE = 512  # rows that are chosen one after another; lanes run side by side
CHUNK = 2**21  # values generated at once
MOST_CANDIDATES = 100_000  # for a member; on a large table the gaps average out anyway
ENOUGH_VALUES = 2**19  # in all the candidates; past this, a row also sees those that earlier rows passed over
FEWEST_NEW = 4  # candidates for each row
TOO_NEAR = 1e9  # the cost of a near copy, so that one is taken only if all the candidates are such
PROPENSITY_STEPS = 15
RIDGES = 32
REFERENCE_ROWS = BINS = 1024


class Profile:
    """What partners should agree on: each feature, its spread, the propensity's rank, some joint shape."""

    def __init__(self, real: Tensor, scale: Tensor, guide: PropensityNetwork, numeric: Tensor) -> None:
        self.guide, self.numeric = guide, numeric
        self.centre, self.scale = real.mean(1, keepdim=True), scale[:, None]
        places = (
            torch.arange(1, PROPENSITY_STEPS + 1, device=real.device)
            * real.shape[1]
            // (PROPENSITY_STEPS + 1)
        )
        self.quantiles = guide(real)[..., 1:].sort(1).values[:, places].mT[:, None]
        features = real.shape[2]
        self.directions = torch.randn(features, RIDGES, device=real.device) / features**0.5
        self.emphasis = max(1.0, features / 10) ** 0.5  # or many features would drown the propensity

    def __call__(self, x: Tensor) -> Tensor:
        z = (x - self.centre) / self.scale
        steps = (self.guide(x)[..., 1:, None] > self.quantiles).flatten(2) * self.emphasis
        return torch.cat([z, z.index_select(2, self.numeric).abs(), steps, (z @ self.directions).abs()], 2)


class Calibrated:
    """A generator whose numeric features take the real value of the same rank, so integers stay integers."""

    def __init__(self, generator: Generator, real: Tensor) -> None:
        self.generator, self.numeric = generator, generator.order[: generator.parts[0]]
        self.real = real.index_select(2, self.numeric).sort(1).values
        # A histogram gives ranks several times faster than a binary search does.
        bins = self._bins(generator(REFERENCE_ROWS))
        empty = real.new_zeros(len(real), BINS, len(self.numeric))
        self.shares = empty.scatter_add_(1, bins, real.new_full(bins.shape, 1 / REFERENCE_ROWS))
        self.up_to = self.shares.cumsum(1)

    def _bins(self, x: Tensor) -> Tensor:
        low, high = self.generator.low, self.generator.high
        places = (x.index_select(2, self.numeric) - low) * (BINS / (high - low).clamp(min=1e-12))
        return places.long().clamp_(0, BINS - 1)

    def __call__(self, rows: int) -> Tensor:
        x, count = self.generator(rows), self.real.shape[1]
        bins = self._bins(x)
        shares = self.shares.gather(1, bins)
        rank = self.up_to.gather(1, bins) - torch.rand_like(shares) * shares
        values = self.real.gather(1, (rank * count).long().clamp_(0, count - 1))
        return self.generator.blanked(x.index_copy(2, self.numeric, values))


def _screened(candidates: Tensor, screens: Sequence[Screen]) -> tuple[Tensor, Tensor]:
    """The rows, and what choosing each one costs."""
    results = [screen(own) for screen, own in zip(screens, candidates.cpu().numpy(), strict=True)]
    rows, near = (torch.from_numpy(np.stack(part)).to(candidates) for part in zip(*results, strict=True))
    return rows, near * TOO_NEAR


@torch.no_grad()
def partners(
    draw: Calibrated, screens: Sequence[Screen], profile: Profile, targets: Tensor, gap: Tensor, surplus: int
) -> Tensor:
    """A generated row for each of `targets`.

    Each takes the nearest of `surplus` candidates, and hands what it missed by on to the next row, so
    the misses cancel. `gap` is how far the partners' mean should lie from the targets'.
    """
    members, count, features = targets.shape
    width = max(features, 64)  # a narrower row costs as much in the generator's layers
    surplus = min(surplus, max(2, MOST_CANDIDATES // count))
    lanes, stride = math.ceil(count / LANE), min(surplus, max(FEWEST_NEW, ENOUGH_VALUES // (count * width)))
    turns = max(1, CHUNK // (members * lanes * stride * width))
    missed = torch.zeros((), device=targets.device)
    chosen = []
    for chunk in pad(targets, (0, 0, 0, -count % lanes)).split(turns * lanes, 1):
        queue = chunk.shape[1] // lanes * stride + surplus - stride  # of each lane
        candidates, costs = _screened(draw(lanes * queue), screens)
        if surplus > 1:
            wanted = profile(chunk)
            wanted[..., :features] += gap[:, None] / profile.scale
            offered, costs = (
                profile(candidates).unflatten(1, (lanes, queue)),
                costs.view(members, lanes, queue),
            )
            best = []
            for turn, target in enumerate(wanted.unsqueeze(2).split(lanes, 1)):
                window = slice(turn * stride, turn * stride + surplus)
                totals, cost = offered[:, :, window] + (missed - target), costs[..., window]
                best.append((totals.square().sum(3) + cost).argmin(2, keepdim=True))
                cost.scatter_(2, best[-1], math.inf)
                missed = totals.take_along_dim(best[-1].unsqueeze(3), 2)
            places = torch.arange(chunk.shape[1], device=targets.device)
            first = places % lanes * queue + places // lanes * stride
            candidates = take_rows(candidates, first + torch.cat(best, 1).squeeze(2))
        chosen.append(candidates)
    return torch.cat(chosen, 1)[:, :count]
