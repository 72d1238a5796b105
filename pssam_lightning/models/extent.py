"""Where the training rows lie. A model knows nothing of rows far from them."""

from dataclasses import dataclass

import numpy as np

from pssam_lightning.core.privacy import inner_range
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Flags, Floats

MARGIN = 1.0  # standard deviations past a feature's training range
REACH = 1.5  # times the farthest training row's distance from the centre


@dataclass(frozen=True)
class Extent:
    low: list[float]  # of each feature
    high: list[float]
    radius: float
    outcomes: list[float]  # their range, short of the most extreme; empty without an outcome

    @classmethod
    def of(cls, rows: Sample) -> Extent:
        y = rows.y[rows.observed]
        outcomes = list(inner_range(y)) if len(y) else []
        return cls(rows.x.min(0).tolist(), rows.x.max(0).tolist(), float(_distances(rows.x).max()), outcomes)

    def outside(self, x: Floats) -> Flags:
        """Rows with one value far past its range, or with many extreme ones together."""
        past = (x < np.subtract(self.low, MARGIN)) | (x > np.add(self.high, MARGIN))
        return past.any(1) | (_distances(x) > REACH * self.radius)

    def tamed(self, outcomes: Floats, x: Floats) -> Floats:
        """Such rows' predictions stay among the outcomes that were seen."""
        return np.where(
            self.outside(x)[:, None], outcomes.clip(min(self.outcomes), max(self.outcomes)), outcomes
        )


def _distances(x: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", x, x))
