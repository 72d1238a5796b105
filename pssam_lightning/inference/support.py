"""Real rows with their propensities, and the effects that they support."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.calibration import balancing_weights
from pssam_lightning.inference.leftover import Leftover
from pssam_lightning.inference.overlap import Overlap, shares_alone
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP, POPULATIONS, propensity_floors

POOR_OVERLAP = 0.1  # the share of rows without counterparts past which the data don't support an effect
STRAY_ROWS = 0.01  # of the treated, that may lie in regions which lack an arm
NO_CHANCE = 1e-6


@dataclass(frozen=True)
class Support:
    """Which effects the overlap of the arms allows, and the weights for each. It needs no outcome.

    Without a `basis` the weights are plain inverse propensities.
    """

    sample: Sample
    propensity: Floats  # [row, arm], unclipped
    basis: Basis | None = field(default=None, kw_only=True)
    overlap: Overlap = field(default_factory=Overlap, kw_only=True)

    @property
    def arms(self) -> int:
        return self.propensity.shape[1]

    @cached_property
    def floors(self) -> Floats:
        """A known propensity is never clipped."""
        known = self.sample.known_propensity is not None
        return np.zeros(self.arms) if known else propensity_floors(self.sample.t, self.sample.weight)

    @cached_property
    def chances(self) -> Floats:
        """The propensities, with next to none left for an arm in a region that lacks it."""
        if not self.overlap.regions:
            return self.propensity
        chances = self.propensity.copy()
        for region in self.overlap.regions:
            chances[region.holds(self.sample.x), region.arm] = NO_CHANCE
        return chances / chances.sum(1, keepdims=True)

    @cached_property
    def _clipped(self) -> tuple[float, float]:
        return shares_alone(self.sample, self.chances) if self.floors.any() else (0.0, 0.0)

    @property
    def clipped(self) -> float:
        return self._clipped[0]

    def alone(self, population: str) -> float:
        """The share of the population with next to no rows like them in some arm.

        It is the figure that no seed moves, unless the run's own propensities find far more such rows.
        """
        fixed, own = {
            ATE: (self.overlap.alone, self._clipped[0]),
            ATT: (self.overlap.treated_alone, self._clipped[1]),
        }.get(population, (0.0, 0.0))
        return max(fixed, own) if own > 2 * POOR_OVERLAP or self.basis is None else fixed

    @cached_property
    def _in_regions(self) -> dict[str, bool]:
        inside = np.zeros(len(self.sample), bool)
        for region in self.overlap.regions:
            inside |= region.holds(self.sample.x)
        return {ATE: bool(inside.any()), ATT: bool(inside[self.sample.t > 0].mean() > STRAY_ROWS)}

    def overlaps(self, population: str) -> bool:
        return self.alone(population) <= POOR_OVERLAP and not self._in_regions.get(population)

    @property
    def leftover(self) -> Leftover | None:
        """Confounding that the adjustment is seen to have left."""
        return None

    def allows(self, population: str) -> bool:
        return self.overlaps(population) and self.leftover is None

    @property
    def estimands(self) -> list[str]:
        """Those to show, with the one to lead with first."""
        shown = [ATE, ATT] if self.overlaps(ATE) and self.overlaps(ATT) else [ATE, ATT, OVERLAP]
        return sorted(shown, key=lambda population: not self.overlaps(population))

    @property
    def lead(self) -> str:
        return self.estimands[0]

    @property
    def widest(self) -> str:
        """The population in which rows are ranked and rules are judged."""
        return ATE if self.overlaps(ATE) else OVERLAP

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        member, residual = POPULATIONS[population](self.sample.t, self.chances, self.floors)
        return member * self.sample.weight, residual * self.sample.weight

    @cached_property
    def _weights(self) -> dict[str, tuple[Floats, Floats]]:
        return {}

    def population_weights(self, population: str) -> tuple[Floats, Floats]:
        """Each row's weight in the population, and the weight that makes its own arm stand for it."""
        if population not in self._weights:
            member, residual = self.inverse_weights(population)
            if self.basis is not None:
                residual = balancing_weights(self.basis, self.sample.t, residual, float(member.sum()))
            self._weights[population] = member, residual
        return self._weights[population]

    def weights(self, population: str) -> Floats:
        """What a residual of 1 adds to the estimate's mean."""
        member, residual = self.population_weights(population)
        return residual / member.mean()
