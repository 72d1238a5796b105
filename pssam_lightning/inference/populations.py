"""Whom an effect is averaged over.

Each population gives, from the arms and the propensities, every row's weight in it and the weight of that
row's residual. `floors` is the least propensity of each arm that may be divided by.
"""

from collections.abc import Callable

import numpy as np

from pssam_lightning.core.types import Floats, Ints

ATE, ATT, OVERLAP = "ATE", "ATT", "Overlap-weighted effect"
ESTIMANDS = {"ate": ATE, "att": ATT, "overlap": OVERLAP}  # by the value of `dataset.estimand`
CLIP = 0.02
POOR_OVERLAP = 0.1  # the share of rows without counterparts past which the data don't support an effect


def propensity_floors(t: Ints, weight: Floats) -> Floats:
    """Lower for a rare arm, where a small propensity is ordinary."""
    return np.minimum(CLIP, np.bincount(t, weight) / weight.sum() / 10)


def own_arm(values: Floats, t: Ints) -> Floats:
    """Each row's entry of [row, arm]."""
    return values[np.arange(len(t)), t]


def clipped(propensity: Floats, floors: Floats) -> Floats:
    return propensity.clip(floors, 1 - (floors.sum() - floors))


def everybody(t: Ints, propensity: Floats, floors: Floats) -> tuple[Floats, Floats]:
    return np.ones(len(t)), 1 / own_arm(clipped(propensity, floors), t)


def the_treated(t: Ints, propensity: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """The rows of every arm but the control."""
    control = propensity[:, 0].clip(floors[0])
    among_treated = own_arm(propensity, t) / propensity[:, 1:].sum(1)
    return (t > 0).astype(float), np.where(t > 0, 1 / among_treated.clip(floors[t]), (1 - control) / control)


def the_overlap(t: Ints, propensity: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Rows count by the harmonic mean of their propensities: p(1 - p) with two arms.

    The square of the residual's weight has that mean, and with it an error in p has no first-order effect.
    """
    residual = 1 / (own_arm(propensity, t)[:, None] / propensity).sum(1)
    return residual**2, residual


POPULATIONS: dict[str, Callable[[Ints, Floats, Floats], tuple[Floats, Floats]]] = {
    ATE: everybody,
    ATT: the_treated,
    OVERLAP: the_overlap,
}
