"""Real rows with their propensities, and the effects that they support."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pssam_lightning.core.privacy import RARE
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.calibration import calibrated, converged
from pssam_lightning.inference.leftover import Leftover
from pssam_lightning.inference.overlap import Overlap, shares_alone
from pssam_lightning.inference.populations import (
    ATE,
    ATT,
    OVERLAP,
    POOR_OVERLAP,
    POPULATIONS,
    propensity_floors,
)
from pssam_lightning.inference.regions import Region
from pssam_lightning.inference.unseen import Unseen

STRAY_ROWS = 0.01  # of the treated, that may lie in regions which lack an arm or its outcomes


@dataclass(frozen=True)
class Support:
    """Which effects the overlap of the arms allows, and the weights for each. It needs no outcome."""

    sample: Sample
    propensity: Floats  # [row, arm], unclipped
    overlap: Overlap = field(default_factory=Overlap, kw_only=True)
    fixed: str | None = field(default=None, kw_only=True)  # the population that leads, supported or not
    leftover: Leftover | None = field(default=None, kw_only=True)  # confounding that the adjustment left
    calibration: Mapping[str, Floats] = field(default_factory=dict, kw_only=True, repr=False)  # by population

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
        return self.overlap.chances(self.sample.x, self.propensity)

    @cached_property
    def clipped(self) -> float:
        return shares_alone(self.sample, self.chances)[0] if self.floors.any() else 0.0

    def alone(self, population: str) -> float:
        """The share of the population with next to no rows like them in some arm."""
        return {ATE: self.overlap.alone, ATT: self.overlap.treated_alone}.get(population, 0.0)

    def _inside(self, regions: Iterable[Region | Unseen]) -> Flags:
        inside = np.zeros(len(self.sample), bool)
        for region in regions:
            inside |= region.holds(self.sample.x)
        return inside

    @cached_property
    def unseen(self) -> Flags:
        """The rows, of every arm, in regions where some arm's outcomes are never seen."""
        return self._inside(self.overlap.unseen)

    @cached_property
    def _in_regions(self) -> dict[str, bool]:
        sample, inside = self.sample, self.unseen | self._inside(self.overlap.regions)
        left = np.bincount(sample.t, sample.observed & ~self.unseen)
        return {
            ATE: bool(inside.any()),
            ATT: bool(inside[sample.t > 0].mean() > STRAY_ROWS),
            OVERLAP: bool(self.unseen.any() and left.min() < RARE),
        }

    def overlaps(self, population: str) -> bool:
        return self.alone(population) <= POOR_OVERLAP and not self._in_regions[population]

    def allows(self, population: str) -> bool:
        return self.overlaps(population) and self.leftover is None

    @property
    def estimands(self) -> list[str]:
        """Those to show, with the one to lead with first."""
        enough = self.overlaps(ATE) and self.overlaps(ATT) and self.fixed != OVERLAP
        shown = [ATE, ATT] if enough else [ATE, ATT, OVERLAP]
        return sorted(shown, key=lambda population: (population != self.fixed, not self.overlaps(population)))

    @property
    def lead(self) -> str:
        return self.estimands[0]

    @property
    def widest(self) -> str:
        """The population in which rows are ranked and rules are judged."""
        return ATE if self.overlaps(ATE) else OVERLAP

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        member, residual = POPULATIONS[population](self.sample.t, self.chances, self.floors)
        weight = self.sample.weight
        if population == OVERLAP and self.overlaps(OVERLAP):
            weight = weight * ~self.unseen
        return member * weight, residual * weight

    def calibrated(self, basis: Basis) -> Self:
        """With weights that balance the basis, in place of plain inverse propensities."""
        calibration = {}
        for population in POPULATIONS:
            target, inverse = self.inverse_weights(population)
            calibration[population] = calibrated(basis, self.sample.t, inverse, target)
        return replace(self, calibration=calibration)

    def balanced(self, basis: Basis) -> Self:
        """With calibrated weights taken further, until the arms meet. In the ATT the treated stay put."""
        calibration = {}
        for population, weight in self.calibration.items():
            target = self.inverse_weights(ATT)[0] if population == ATT else None
            calibration[population] = converged(basis, self.sample.t, weight, target)
        return replace(self, calibration=calibration)

    def population_weights(self, population: str) -> tuple[Floats, Floats]:
        """Each row's weight in the population, and the weight that makes its own arm stand for it."""
        target, inverse = self.inverse_weights(population)
        return target, self.calibration.get(population, inverse)

    def weights(self, population: str) -> Floats:
        """What a residual of 1 adds to the estimate's mean."""
        member, residual = self.population_weights(population)
        return residual / member.mean()
