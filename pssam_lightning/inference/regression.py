"""The last step of every estimate: a weighted regression of the residuals on the basis and the arm."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve
from scipy.sparse.linalg import LinearOperator, cg

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import RIDGE, Basis

SOLVER_STEPS, TOLERANCE = 100, 1e-5


class Fitted(NamedTuple):
    outcomes: Floats  # [row, arm]
    residuals: Floats
    leave_out: Floats  # what each residual would gain had its row, or its cluster, been left out


@dataclass(frozen=True)
class Regression:
    """The arms share their slopes, so its implied weights balance the basis between them exactly."""

    design: Basis  # the basis, and then a column for each arm
    t: Ints
    weight: Floats
    target: Floats  # each row's weight in the population
    cluster: Ints | None
    inverse: Floats  # (Z' W Z)^-1
    leverage: Floats
    implied_weights: Floats  # [row, arm]: what a unit of the row's outcome adds to the arm's target total

    @classmethod
    def of(cls, design: Basis, t: Ints, weight: Floats, target: Floats, cluster: Ints | None) -> Regression:
        arms = t.max() + 1
        features = design.width - arms
        ridge = weight.mean() * np.diag(np.r_[np.full(features, RIDGE), np.full(arms, 1e-9)])
        inverse = solve(design.gram(weight) + ridge, np.eye(design.width), assume_a="pos")
        shared = np.tile(design.totals(target)[:features, None], arms)
        totals = np.vstack([shared, target.sum() * np.eye(arms)])
        implied = weight[:, None] * design.times(inverse @ totals)
        return cls(design, t, weight, target, cluster, inverse, weight * design.quadratic(inverse), implied)

    def fit(self, values: Floats) -> Fitted:
        coefficients = self.inverse @ self.design.totals(self.weight * values)
        fitted, levels = self.design.times(coefficients), coefficients[-(self.t.max() + 1) :]
        residuals = values - fitted
        deleted = deleted_residuals(self.design, self.inverse, self.weight, self.cluster, residuals)
        return Fitted((fitted - levels[self.t])[:, None] + levels, residuals, deleted - residuals)


def deleted_residuals(
    design: Basis, inverse: Floats, weight: Floats, cluster: Ints | None, residuals: Floats
) -> Floats:
    """(I - H)^-1 e within each cluster, for the hat matrix H: the residuals of fits without that cluster.

    They give the jackknife's variance (MacKinnon, Nielsen and Webb, 2023).
    """
    if cluster is None or np.bincount(cluster).max() == 1:
        return residuals / (1 - weight * design.quadratic(inverse)).clip(1e-9)
    rows, root = np.arange(len(cluster)), np.sqrt(weight)

    def hat(rooted: Floats) -> Floats:
        return design.by_group(sparse.csr_array((root * rooted, (cluster, rows))), inverse, cluster)

    # Times the root of the weights the system is symmetric, so conjugate gradients solve every cluster's.
    system = LinearOperator((len(rows), len(rows)), lambda rooted: rooted - root * hat(rooted), dtype=float)
    rooted, _ = cg(system, root * residuals, rtol=TOLERANCE, maxiter=SOLVER_STEPS)
    return residuals + hat(rooted)
