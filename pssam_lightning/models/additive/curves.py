"""Curves that are straight between knots, and the shapes that a prior offers for them.

The first axis of every array is the fold.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from pssam_lightning.core.types import Floats

KNOT_SHARES = np.r_[0, 0.005, 0.03, np.arange(1, 14) / 14, 0.97, 0.995, 1]  # of the rows below each
KNOTS = len(KNOT_SHARES)
WAVES = ((1.8, 4), (0.8, 7))  # lengths in normal scores, and the components kept, of two Gaussian processes
STEP_PLACES, STEP_WIDTHS = np.linspace(-1.35, 1.35, 16), (0.05, 0.2)
HINGE_KNOTS = slice(4, -4, 2)
CHANCES = {"line": 0.3, "wave": 0.4, "step": 0.15, "hinge": 0.15}


def knots_of(x: Floats) -> Floats:
    """[feature, knot], from one fold's [row, feature]."""
    return np.sort(x, 0)[np.round(KNOT_SHARES * (len(x) - 1)).astype(int)].T


def places(x: Floats, knots: Floats) -> Floats:
    """[feature, row]: where one fold's values lie, in knots from the first. Past the ends a curve is flat."""
    return np.array([np.interp(*own, np.arange(KNOTS)) for own in zip(x.T, knots, strict=True)], np.float32)


def summed(heights: Floats, at: Floats) -> Floats:
    """[part, row]: each part's curves, of `heights` [part, feature, knot], added up at these places."""
    below = at.astype(np.intp).clip(max=KNOTS - 2)
    cells, share = below + KNOTS * np.arange(len(at))[:, None], at - below.astype(np.float32)
    slopes = np.diff(heights, append=heights[..., -1:])
    each = zip(heights, slopes, strict=True)
    return np.array([(own.take(cells) + share * slope.take(cells)).sum(0, float) for own, slope in each])


def hats(at: Floats) -> Floats:
    """[fold, row, knot]: the weights of a curve's heights at the knots in its value at each place."""
    below, basis = at.astype(int).clip(max=KNOTS - 2).ravel(), np.zeros((*at.shape, KNOTS), np.float32)
    cells, share = np.arange(at.size) * KNOTS + below, at.ravel() - below
    basis.ravel()[cells], basis.ravel()[cells + 1] = 1 - share, share
    return basis


@dataclass(frozen=True)
class Shapes:
    """A prior's alternatives. Each spans some columns of `heights`, with standard normal coefficients."""

    heights: Floats  # [fold, knot, column]
    widths: list[int]  # the columns of each shape
    chances: Floats

    @classmethod
    def join(cls, families: list[tuple[Floats, int, float]]) -> Shapes:
        """From each family's columns, the width of its shapes, and the chance that they share."""
        counts = [heights.shape[2] // width for heights, width, _ in families]
        widths = np.repeat([width for _, width, _ in families], counts).tolist()
        chances = np.repeat([chance for *_, chance in families], counts) / np.repeat(counts, counts)
        return cls(np.concatenate([heights for heights, *_ in families], 2), widths, chances / chances.sum())

    @classmethod
    def separate(cls, folds: int, widths: list[int]) -> Shapes:
        """Each is a run of the basis's own columns, and all are as likely."""
        return cls(np.tile(np.eye(sum(widths)), (folds, 1, 1)), widths, np.full(len(widths), 1 / len(widths)))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *self.widths[:-1]])

    def standardised(self, covariance: Floats) -> Shapes:
        """Each with an expected variance of 1 over the rows, given the covariance of their basis."""
        variances, sizes = (
            np.add.reduceat((product * self.heights).sum(1), self.starts, 1)
            for product in (covariance @ self.heights, self.heights)
        )
        varies = variances > 1e-6 * sizes  # less is rounding
        scales = np.where(varies, variances, np.inf) ** -0.5
        return Shapes(self.heights * np.repeat(scales, self.widths, 1)[:, None], self.widths, self.chances)


def normal_scores(knots: Floats) -> Floats:
    """Tied knots share their middle rank."""
    tied = knots[:, :, None] == knots[:, None]
    return ndtri((tied @ KNOT_SHARES / tied.sum(2)).clip(0.002, 0.998))


def waves(scores: Floats, length: float, count: int) -> Floats:
    """The leading components of a Gaussian process on the normal scores."""
    values, vectors = np.linalg.eigh(np.exp(-((scores[:, :, None] - scores[:, None]) ** 2) / 2 / length**2))
    return vectors[..., -count:] * np.sqrt(values[:, None, -count:].clip(0))


def line(knots: Floats) -> Floats:
    """[fold, knot, 1]: from 0 at the least value to 1 at the greatest."""
    rise = knots - knots[:, :1]
    return (rise / rise[:, -1:].clip(1e-30))[..., None]


def shapes_at(knots: Floats) -> Shapes:
    """Lines in the values and in their ranks, smooth waves, steps and hinges."""
    scores, raw = normal_scores(knots), line(knots)[..., 0]
    steps = [expit((scores[..., None] - STEP_PLACES) / width) for width in STEP_WIDTHS]
    past = raw[..., None] - raw[:, None, HINGE_KNOTS]
    return Shapes.join(
        [
            (np.stack([raw, scores], 2), 1, CHANCES["line"]),
            *((waves(scores, *wave), wave[1], CHANCES["wave"] / len(WAVES)) for wave in WAVES),
            (np.concatenate(steps, 2), 1, CHANCES["step"]),
            (np.concatenate([past.clip(0), past.clip(max=0)], 2), 1, CHANCES["hinge"]),
        ]
    )
