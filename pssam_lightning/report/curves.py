"""A curve of risks as the points of an SVG line."""

import numpy as np

from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats


def trace(outcome: TimeToEvent, risks: Floats, top: float) -> list[str]:
    """In a box of 100 by 100. A point just before each time of the grid draws any step there."""
    grid = np.array(outcome.grid)
    times = np.sort(np.append(grid, np.nextafter(grid[1:], 0)))
    x, y = 100 * times / outcome.horizon, 100 - 100 * outcome.at(np.asarray(risks), times) / top
    return list(dict.fromkeys(f"{right:.2f},{down:.2f}" for right, down in zip(x, y, strict=True)))
