"""A second, deliberately rough model of what the outcome model missed.

A doubly robust estimate keeps the product of its two models' errors, and both models blur the same shapes.
Noise in an out-of-fold prediction costs only precision, so this one trades noise for blur (Newey and
Robins, 2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.interactions import PairScan, cosine_waves, interacting
from pssam_lightning.inference.kernel import undersmoothed
from pssam_lightning.inference.patterns import one_hot
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.inference.variance import Sampling, design_effects

VIEWS = ((8, 0), (0, 2), (0, 4), (3, 3))  # how many directions, and how many columns, each kernel sees
OVERSHOOT = 5.0
MODEL_SHARE = 0.5  # of the overshoot, since the model is less noisy than a kernel, and so is shrunk less
CHANCE_EVIDENCE = 10.0  # a z^2 that is well past what noise gives a blend


class Coordinates(NamedTuple):
    """One fold's rows along the directions that it learned."""

    train: Ints
    of_train: Floats  # [row, direction], the strongest first
    held_out: Ints
    of_held_out: Floats
    features: Ints  # that the directions are made of


class Correction(NamedTuple):
    """Both parts are added to every arm's predicted outcome."""

    best: Floats  # the blend of the kernel fits that best predicts held-out residuals
    overshoot: Floats


def residual_correction(nuisances: CrossFit, basis: Basis, folds: Sequence[Coordinates]) -> Correction:
    """Fits residual = Z beta + tau t + (b - 1) m(x) + g(x), for the model's expected outcome m.

    The function g is a blend of kernel fits, and neither its slopes nor b are negative. What the model missed
    is g, and (b - 1) m if b is over 1. The fit that predicts best shrinks it toward 0, which would leave
    bias, so the overshoot adds more of it.
    """
    sample = nuisances.sample
    if not folds:
        return Correction(*np.zeros((2, len(sample))))
    weight, design = sample.weight * sample.observed, basis.beside(one_hot(np.zeros_like(sample.t)))
    columns = _partialled(_columns(nuisances), design, weight)
    smooths = np.zeros((len(VIEWS), *columns.shape), np.float32)
    for fold in folds:
        own = _partialled(columns[fold.train], design.take(fold.train), weight[fold.train])
        smooths[:, fold.held_out] = _kernel_fits(sample.x, weight[fold.train, None] * own, fold)

    # Robinson's (1988) tau, since the model's own effect is still confounded.
    root = np.sqrt(weight / weight.sum())[:, None]
    rest = root * _partialled(columns[:, :-1] - smooths[0, :, :-1], design, weight)
    combination = np.r_[1, -np.linalg.lstsq(rest[:, 1:], rest[:, 0])[0], 0]
    curvature = columns[:, -1] - columns[:, 0]
    fits = np.column_stack([(smooths @ combination).T, curvature])
    predictors = root * _partialled(fits, design, weight)
    target = root[:, 0] * (columns @ combination + curvature)
    slopes = nnls(predictors, target)[0]
    errors = target - predictors @ slopes
    slopes[-1] -= 1  # the model's predictions hold its curvature once already
    missed = slopes.clip(0)
    overshoot = _overshoot(nuisances, predictors @ missed, errors) * missed
    overshoot[-1] *= MODEL_SHARE

    # Past a bounded outcome's limits, such as below a rare event's risk, more would be noise alone.
    low, high = nuisances.outcome.limits
    room = np.minimum(nuisances.expected_outcomes - low, high - nuisances.expected_outcomes).clip(0)
    return Correction(fits @ slopes, (fits @ overshoot).clip(-room, room))


def _overshoot(nuisances: CrossFit, blend: Floats, errors: Floats) -> float:
    """OVERSHOOT sqrt(n) z / (z^2 + CHANCE_EVIDENCE)^1.5, for the blend's z and the effective rows n.

    That makes up for an unlearned share of the variance that falls as 1 / sqrt(n).
    """
    sample = nuisances.sample
    z = np.mean(blend**2) / max(Sampling(sample.cluster).se(blend * errors), 1e-300)
    rows = sample.observed.sum() / design_effects(nuisances.residuals, blend[:, None], sample.cluster)[0]
    return float(OVERSHOOT * np.sqrt(rows) * z / (z**2 + CHANCE_EVIDENCE) ** 1.5)


def _columns(nuisances: CrossFit) -> Floats:
    """The residual, each arm but the control, and last the outcome without the model's effect."""
    sample, seen = nuisances.sample, nuisances.sample.observed
    residuals = np.zeros(len(sample))
    capped = nuisances.outcome.capped(sample.y[seen], sample.t[seen])
    residuals[seen] = capped - own_arm(nuisances.outcomes, sample.t)[seen]
    arms = np.eye(nuisances.arms)[sample.t, 1:]
    return np.column_stack([residuals, arms, residuals + nuisances.expected_outcomes])


def _partialled(columns: Floats, design: Basis, weight: Floats) -> Floats:
    columns = columns - weight @ columns / weight.sum()  # the ridge would leave a little of a large mean
    return columns - design.times(design.regress(columns, weight))


def _kernel_fits(x: Floats, columns: Floats, fold: Coordinates) -> list[Floats]:
    """For each view, the training rows' `columns` smoothed onto the held-out rows."""
    evidence = PairScan(cosine_waves(x[np.ix_(fold.train, fold.features)])).evidence(columns[:, 1:])
    chosen = fold.features[interacting(evidence, max(count for _, count in VIEWS))]
    known = np.sort(x[np.ix_(fold.train, chosen)], axis=0)
    train, held_out = (_scaled_ranks(x[np.ix_(rows, chosen)], known) for rows in (fold.train, fold.held_out))
    fits = []
    for directions, count in VIEWS:
        points, queries = (
            np.hstack([along[:, :directions], ranks[:, :count] / np.sqrt(max(count, 1))])
            for along, ranks in ((fold.of_train, train), (fold.of_held_out, held_out))
        )
        fits.append(undersmoothed(points, columns, queries))
    return fits


def _scaled_ranks(x: Floats, known: Floats) -> Floats:
    """Mid-ranks among the sorted `known` values, with a variance of about 1."""
    ranks = [
        np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")
        for among, values in zip(known.T, x.T, strict=True)
    ]
    return np.sqrt(12) * np.column_stack(ranks) / (2 * len(known))
