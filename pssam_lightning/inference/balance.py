"""How alike the arms are, given a weight for each row."""

from collections.abc import Iterator, Sequence

import numpy as np

from pssam_lightning.core.types import Floats, Ints

BALANCED = 0.1  # the customary limit of a standardised mean difference
NO_SPREAD = 1e-6  # a standardised feature's rounding in single precision stays below this
BLOCK_CELLS = 2**21

Gaps = Sequence[tuple[int, int]]
"""Each missing-value indicator, with the feature that is 0 where it is 1."""


def _blocks(x: Floats) -> Iterator[slice]:
    """Slices of rows, so that sums run in double precision without a second copy of the table."""
    step = max(1, BLOCK_CELLS // max(1, x.shape[1]))
    return (slice(first, first + step) for first in range(0, len(x), step))


def _in_arm(t: Ints) -> np.ndarray:
    return t == np.arange(max(2, t.max() + 1))[:, None]


def arm_shares(t: Ints, weight: Floats) -> Floats:
    """[arm, row]: each row's share of its arm's weight. An arm with no weight has shares of 0."""
    shares = _in_arm(t) * np.asarray(weight, float)
    totals = shares.sum(axis=1, keepdims=True)
    return shares / np.where(totals > 0, totals, 1)


def arm_means(x: Floats, t: Ints, weight: Floats, missing: Gaps = ()) -> Floats:
    """[arm, feature], of the values that were observed."""
    shares = arm_shares(t, weight)
    means = np.sum([shares[:, rows] @ x[rows] for rows in _blocks(x)], axis=0)
    for indicator, value in missing:
        means[:, value] /= (1 - means[:, indicator]).clip(1e-9)
    return means


def arm_variances(x: Floats, t: Ints, weight: Floats | None = None, missing: Gaps = ()) -> Floats:
    """[arm, feature]: sample variances of the values that were observed, under the sampling weights."""
    weight = np.ones(len(t)) if weight is None else weight
    shares, means = arm_shares(t, weight), arm_means(x, t, weight, missing)
    squares = np.sum([shares[:, rows] @ (x[rows] - means[t[rows]]) ** 2 for rows in _blocks(x)], axis=0)
    sizes = np.tile(effective_sizes(t, weight)[:, None], x.shape[1])
    for indicator, value in missing:
        absent = means[:, indicator]
        observed = (squares[:, value] - absent * means[:, value] ** 2).clip(0)
        squares[:, value] = observed / (1 - absent).clip(1e-9)
        sizes[:, value] *= 1 - absent
    return squares * sizes / np.maximum(sizes - 1, 1)


def pooled_sd(x: Floats, t: Ints, weight: Floats | None = None, missing: Gaps = ()) -> Floats:
    return np.sqrt(arm_variances(x, t, weight, missing).mean(axis=0))


def treated_sd(x: Floats, t: Ints, weight: Floats | None = None, missing: Gaps = ()) -> Floats:
    """The scale for an ATT, as in cobalt and MatchIt. Where the treated are all alike it is the pooled SD."""
    own = np.sqrt(arm_variances(x, (t > 0).astype(int), weight, missing)[1])
    return np.where(own > NO_SPREAD, own, pooled_sd(x, t, weight, missing))


def smd(x: Floats, t: Ints, weight: Floats, scale: Floats, missing: Gaps = ()) -> Floats:
    """[arm - 1, feature]: each arm's mean less the control's, over `scale` if the feature has a spread."""
    means = arm_means(x, t, weight, missing)
    return (means[1:] - means[0]) / np.where(scale > NO_SPREAD, scale, 1)


def ks(score: Floats, t: Ints, weight: Floats, arm: int = 1) -> float:
    """The largest gap between the weighted distribution functions of an arm and the control."""
    order = np.argsort(score)
    control, treated = arm_shares(t, weight)[[0, arm]]
    gaps = np.cumsum((treated - control)[order])
    ends_tie = np.append(np.diff(score[order]) > 0, True)
    return float(np.abs(gaps[ends_tie]).max())


def pair_propensity(propensity: Floats, arm: int) -> Floats:
    """The chance of an arm, for a row that has either it or the control."""
    return propensity[:, arm] / (propensity[:, 0] + propensity[:, arm])


def largest_ks(propensity: Floats, t: Ints, weight: Floats) -> float:
    return max(ks(pair_propensity(propensity, arm), t, weight, arm) for arm in range(1, propensity.shape[1]))


def effective_sizes(t: Ints, weight: Floats) -> Floats:
    """Kish's effective number of rows in each arm."""
    squares = (arm_shares(t, weight) ** 2).sum(axis=1)
    return np.divide(1, squares, out=np.zeros(len(squares)), where=squares > 0)
