"""The last step of every estimate: a weighted regression of the models' residuals on the basis and arm."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import RIDGE, Basis

MOST_INFLATION = 10  # of a residual by its leverage


class Adjusted(NamedTuple):
    fitted: Floats  # [row, arm]: to add to the predicted outcomes
    residuals: Floats
    excess: Floats  # what each residual would gain had its cluster been left out


class Regression:
    """For one population, whose rows count by `member`. `weight` makes each arm stand for it.

    The design is the basis and then a column for each arm.
    """

    def __init__(self, design: Basis, t: Ints, weight: Floats, member: Floats, cluster: Ints | None) -> None:
        self.design, self.t, self.weight, self.cluster, self.arms = design, t, weight, cluster, t.max() + 1
        ridge = weight.mean() * np.r_[np.full(design.width - self.arms, RIDGE), np.full(self.arms, 1e-9)]
        self.inverse = solve(self.design.gram(weight) + np.diag(ridge), np.eye(design.width), assume_a="pos")
        targets = np.vstack(
            [np.tile(design.totals(member)[: -self.arms, None], self.arms), member.sum() * np.eye(self.arms)]
        )
        # [row, arm]: what a unit of each row's outcome adds to each arm's total over the population
        self.residual_weights = weight[:, None] * self.design.times(self.inverse @ targets)

    def adjust(self, values: Floats) -> Adjusted:
        coefficients = self.inverse @ self.design.totals(self.weight * values)
        own, levels = self.design.times(coefficients), coefficients[-self.arms :]
        residuals = values - own
        deleted = deleted_residuals(self.design, self.inverse, self.weight, self.cluster, residuals)
        return Adjusted((own - levels[self.t])[:, None] + levels, residuals, deleted - residuals)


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
