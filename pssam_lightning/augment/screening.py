"""Generated rows, made to keep the real rows' rules and marked where they come too near one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pssam_lightning.augment.rules import Rules
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.inference.separation import Neighbours

NEAR = 0.1  # a row is too near if it is closer to a real row than all but this share of those are to another
YARDSTICK_ROWS = 500


@dataclass(frozen=True)
class Screen:
    rules: Rules | None
    donors: Floats  # the rows that the generator imitates
    protected: Floats | None  # the rows that none may come near
    rng: np.random.Generator

    def __call__(self, rows: Floats) -> tuple[Floats, Flags]:
        if self.rules is not None:
            rows = self.rules.repaired(rows, self.donors, self.rng)
        if self.protected is None or not self._too_near:
            return rows, np.zeros(len(rows), bool)
        return rows, self._search.distances(rows)[:, 0] < self._too_near

    @cached_property
    def _search(self) -> Neighbours:
        assert self.protected is not None
        return Neighbours(self.protected)

    @cached_property
    def _too_near(self) -> float:
        """0 where real rows often repeat each other: a repeat is then no copy of anybody."""
        distances = self._search.distances(self.donors[:YARDSTICK_ROWS], 2)[:, 1]
        return max(0.0, float(np.quantile(distances, NEAR)) - 1e-3)
