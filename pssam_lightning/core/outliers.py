"""Where values stop being plausible.

Ranges are of the distinct values. So a code such as 9999 counts once however common it is, and a mass of
zeros doesn't make every other value look wild.
"""

import numpy as np

from pssam_lightning.core.types import Floats, Ints

OUTCOME_TAIL, OUTCOME_REACH = 0.01, 1.5
COVARIATE_TAIL, COVARIATE_REACH = 0.1, 10


def _fences(distinct: Floats, tail: float, reach: float) -> tuple[float, float]:
    """`reach` central ranges outside the central range."""
    cut = min(max(2, int(tail * len(distinct))), (len(distinct) - 2) // 2) if len(distinct) > 1 else 0
    low, high = float(distinct[cut]), float(distinct[-1 - cut])
    return low - reach * (high - low), high + reach * (high - low)


def outcome_caps(y: Floats, t: Ints) -> tuple[float, float]:
    """For training, so that no wild value steers a model. What is ordinary in either arm is kept."""
    fences = [_fences(np.unique(y[t == arm]), OUTCOME_TAIL, OUTCOME_REACH) for arm in np.unique(t)]
    return float(np.min(fences)), float(np.max(fences))


def covariate_caps(values: Floats) -> tuple[float | None, float | None]:
    """A little past the other values, on a side with wild ones, which would flatten the column's scale."""
    distinct = np.unique(values)
    low, high = _fences(distinct, COVARIATE_TAIL, COVARIATE_REACH)
    tame = distinct[(distinct >= low) & (distinct <= high)]
    margin = float(tame[-1] - tame[0]) / 4
    floor, ceiling = float(tame[0]) - margin, float(tame[-1]) + margin
    # A value past the fence can lie within the margin, and then needs no cap.
    return floor if distinct[0] < floor else None, ceiling if distinct[-1] > ceiling else None
