"""The last step of every estimate: a weighted regression of the models' residuals on the basis and arm."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import RIDGE, Basis
from pssam_lightning.inference.patterns import one_hot, standardised
from pssam_lightning.inference.populations import own_arm

MOST_INFLATION = 10  # of a residual by its leverage
WAY_RIDGE = 20.0  # in rows, so that a label which one arm lacks doesn't set the way
OWN_RIDGE = 150.0  # in rows. A free slope would add a fifth to the ATT's error where the models are right


class Adjusted(NamedTuple):
    fitted: Floats  # [row, arm]: to add to the predicted outcomes
    residuals: Floats
    excess: Floats  # what each residual would gain had its cluster been left out


class Regression:
    """For one population, whose rows count by `member`. `weight` makes each arm stand for it.

    The design is the basis and then a column for each arm. The arms share its slopes, so they are compared
    where their weighted rows lie. Each treated arm also gets its own slope along the way from there to the
    population, or an effect that varies along that way would be the wrong rows' effect.
    """

    def __init__(self, design: Basis, t: Ints, weight: Floats, member: Floats, cluster: Ints | None) -> None:
        self.t, self.weight, self.cluster, self.arms = t, weight, cluster, t.max() + 1
        self.features, totals = design.width - self.arms, design.totals(member)
        gram = design.gram(weight)
        gram += weight.mean() * np.diag(np.r_[np.full(self.features, RIDGE), np.full(self.arms, 1e-9)])
        self.way = self._way(design, gram, totals / member.sum())
        self.design, self.own_ways = design, one_hot(t)[:, 1:].multiply(self.way[:, None]).tocsr()
        whole = self._whole()
        border = whole.totals(weight[:, None] * self.own_ways.toarray())
        border[design.width :] += OWN_RIDGE * weight.mean() * np.eye(self.arms - 1)
        gram = np.block([[gram, border[: design.width]], [border.T]])
        self.inverse = solve(gram, np.eye(len(gram)), assume_a="pos")
        own = np.eye(self.arms)
        shared = np.tile(totals[: self.features, None], self.arms)
        targets = np.vstack([shared, member.sum() * own, member @ self.way * own[1:]])
        # [row, arm]: what a unit of each row's outcome adds to each arm's total over the population
        self.residual_weights = weight[:, None] * whole.times(self.inverse @ targets)

    def _whole(self) -> Basis:
        """The design with the arms' own columns. It isn't kept, since each population would hold a copy."""
        return self.design.beside(self.own_ways)

    def _way(self, design: Basis, gram: Floats, population: Floats) -> Floats:
        """Each row's place along the direction in which the weighted rows' means miss the population's."""
        shared = np.arange(design.width) < self.features
        gap = population - gram[~shared].sum(0) / self.weight.sum()
        direction = solve(
            gram + np.diag(WAY_RIDGE * self.weight.mean() * shared), gap * shared, assume_a="pos"
        )
        return standardised(design.times(direction * shared)).astype(np.float32)

    def adjust(self, values: Floats) -> Adjusted:
        design = self._whole()
        coefficients = self.inverse @ design.totals(self.weight * values)
        _, levels, slopes = np.split(coefficients, [self.features, self.features + self.arms])
        fitted, by_arm = design.times(coefficients), levels + self.way[:, None] * np.r_[0, slopes]
        residuals = values - fitted
        deleted = deleted_residuals(design, self.inverse, self.weight, self.cluster, residuals)
        return Adjusted((fitted - own_arm(by_arm, self.t))[:, None] + by_arm, residuals, deleted - residuals)


def deleted_residuals(
    design: Basis, inverse: Floats, weight: Floats, cluster: Ints | None, residuals: Floats
) -> Floats:
    """(I - H)^-1 e within each cluster, where H is the hat matrix. It gives the jackknife's variance."""
    if cluster is None or np.bincount(cluster).max() == 1:
        leverage = weight * design.quadratic(inverse)
        return residuals / (1 - leverage).clip(1 / MOST_INFLATION)
    deleted, term = residuals.copy(), residuals
    for _ in range(MOST_INFLATION - 1):  # the series e + He + HHe + ...
        members = sparse.csr_array((weight * term, (cluster, np.arange(len(cluster)))))
        term = design.by_group(members, inverse, cluster)
        deleted += term
        if weight @ term**2 < 1e-6 * (weight @ residuals**2):
            break
    return deleted
