"""How alike the two arms are, given a weight for each row."""

from collections.abc import Iterator

import numpy as np

from pssam_lightning.records import Floats, Ints

BALANCED = 0.1  # the customary limit of a standardised mean difference
BLOCK_CELLS = 2**21


def _blocks(x: Floats) -> Iterator[slice]:
    """Slices of rows, so that sums run in double precision without a second copy of the table."""
    step = max(1, BLOCK_CELLS // max(1, x.shape[1]))
    return (slice(first, first + step) for first in range(0, len(x), step))


def arm_shares(t: Ints, weight: Floats) -> Floats:
    """[arm, row]: each row's share of its arm's weight. An arm with no weight has shares of 0."""
    shares = np.stack([t == 0, t == 1]) * np.asarray(weight, float)
    totals = shares.sum(axis=1, keepdims=True)
    return shares / np.where(totals > 0, totals, 1)


def arm_means(x: Floats, t: Ints, weight: Floats) -> Floats:
    """[arm, feature]."""
    shares = arm_shares(t, weight)
    return np.sum([shares[:, rows] @ x[rows] for rows in _blocks(x)], axis=0)


def arm_variances(x: Floats, t: Ints) -> Floats:
    """[arm, feature]: unweighted sample variances."""
    means = arm_means(x, t, np.ones(len(t)))
    shares = np.stack([t == 0, t == 1]) / np.maximum(np.bincount(t, minlength=2) - 1, 1)[:, None]
    return np.sum([shares[:, rows] @ (x[rows] - means[t[rows]]) ** 2 for rows in _blocks(x)], axis=0)


def pooled_sd(x: Floats, t: Ints) -> Floats:
    return np.sqrt(arm_variances(x, t).mean(axis=0))


def smd(x: Floats, t: Ints, weight: Floats, scale: Floats) -> Floats:
    """Treated mean less control mean, over `scale`. A feature with no spread keeps its plain difference."""
    control, treated = arm_means(x, t, weight)
    return (treated - control) / np.where(scale > 1e-9, scale, 1)


def ks(score: Floats, t: Ints, weight: Floats) -> float:
    """The largest gap between the arms' weighted distribution functions."""
    order = np.argsort(score)
    control, treated = arm_shares(t, weight)
    gaps = np.cumsum((treated - control)[order])
    ends_tie = np.append(np.diff(score[order]) > 0, True)
    return float(np.abs(gaps[ends_tie]).max())


def effective_sizes(t: Ints, weight: Floats) -> Floats:
    """Kish's effective number of rows in each arm."""
    squares = (arm_shares(t, weight) ** 2).sum(axis=1)
    return np.divide(1, squares, out=np.zeros(2), where=squares > 0)
