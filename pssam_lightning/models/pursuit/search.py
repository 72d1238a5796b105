"""Fully corrective boosting: each round adds the best path of a tree, then refits every coefficient.

A jump takes one round, where shrunken trees take hundreds and leave noise behind.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.models.pursuit import terms
from pssam_lightning.models.pursuit.terms import ABOVE, DEGREE, EVERY_ARM, MIRRORED, Factor, Term
from pssam_lightning.models.selection import ForwardSelection

PARENTS_PER_ARM = 24
FEWEST_ROWS = 4  # on either side of a step


class PathSearch(ForwardSelection):
    """For every parent times every factor, tracks what the terms so far leave unexplained of it.

    Rows are scaled by the root of their weight. Only real rows are `evidence`.
    """

    def __init__(self, rows: Sample, features: Sequence[int], strictness: float) -> None:
        self.x, self.t, self.root, self.strictness = rows.x, rows.t, np.sqrt(rows.weight), strictness
        super().__init__(
            terms.design([], rows.x, rows.t, rows.chances) * self.root[:, None], rows.y * self.root
        )
        self.evidence, self.treated_arms = int(np.sum(~rows.synthetic)), range(1, rows.chances.shape[1])
        self.factors, self.factor_costs = terms.factors_on_offer(rows.x, features)
        self.values = np.array([f.values(rows.x) for f in self.factors], np.float32).reshape(-1, len(rows)).T
        self.squares = self.values**2
        self.chosen: list[Term] = []
        self.parents: list[Term] = []
        self.columns = np.zeros((PARENTS_PER_ARM * rows.chances.shape[1], len(rows)), np.float32)
        shape = len(self.columns), len(self.factors)
        self.products, self.norms, self.floors, self.costs = np.zeros((4, *shape), np.float32)
        for arm, cost in ((EVERY_ARM, 0), *((arm, 1) for arm in self.treated_arms), (0, 2)):
            self._offer(Term(arm), cost)

    def choose(self) -> Floats | None:
        noise = self.residual @ self.residual / max(self.evidence - 2 * len(self.basis), self.evidence / 4)
        gains = _gains(self.products, self.norms, self.floors) / (noise + 1e-8) - self.strictness * self.costs
        if not (gains > 0).any():
            return None
        parent, index = np.unravel_index(gains.argmax(), gains.shape)
        factor = self.factors[index]
        if factor.shape == ABOVE:
            factor = self._sharpened(self.columns[parent], factor)
        arm, factors = self.parents[parent]
        self.chosen.append(Term(arm, (*factors, factor)))
        return self.columns[parent] * factor.values(self.x)

    def added(self, unit: Floats, coefficient: float) -> None:
        used = len(self.parents)
        projections = (self.columns[:used] * unit) @ self.values
        self.products[:used] -= coefficient * projections
        self.norms[:used] -= projections**2
        arm, (*factors, factor) = self.chosen[-1]
        cost = 4 + 2 * len(factors)
        for family in (EVERY_ARM, *(self.treated_arms if arm == EVERY_ARM else [arm])):
            self._offer(Term(family, (*factors, factor)), cost)
        if factor.shape in MIRRORED:
            self._offer(Term(arm, (*factors, factor._replace(shape=MIRRORED[factor.shape]))), cost)

    def _offer(self, parent: Term, cost: float) -> None:
        slot = len(self.parents)
        if slot == len(self.columns) or len(parent.factors) == DEGREE or parent in self.parents:
            return
        self.parents.append(parent)
        self.columns[slot] = column = parent.values(self.x, self.t) * self.root
        projections = (np.vstack([self.residual, self.basis]) * column) @ self.values
        whole = column**2 @ self.squares
        self.products[slot], self.norms[slot] = projections[0], whole - (projections[1:] ** 2).sum(0)
        self.floors[slot], self.costs[slot] = _floor(whole), self.factor_costs + cost

    def _sharpened(self, parent: Floats, step: Factor) -> Factor:
        """The best knot between any two of the feature's values, not just at its quantiles."""
        rows = np.flatnonzero(parent)
        rows = rows[np.argsort(-self.x[rows, step.feature], kind="stable")]
        ordered = self.x[rows, step.feature]
        ends = np.flatnonzero(np.diff(ordered) < -1e-5)
        ends = ends[(ends >= FEWEST_ROWS - 1) & (ends < len(rows) - FEWEST_ROWS)]
        if len(ends) < 2:
            return step
        sums = np.cumsum(np.vstack([self.residual, parent, self.basis])[:, rows] * parent[rows], axis=1)[
            :, ends
        ]
        gains = _gains(sums[0], sums[1] - (sums[2:] ** 2).sum(0), _floor(sums[1]))
        end = ends[gains.argmax()]
        return step._replace(knot=float((ordered[end] + ordered[end + 1]) / 2)) if gains.any() else step


def _floor(whole: Floats) -> Floats:
    """A candidate with less left unexplained rests on rounding, or on a row or two."""
    return 1e-3 * whole + 1.0


def _gains(products: Floats, norms: Floats, floors: Floats) -> Floats:
    """The fall in the squared error from adding each candidate."""
    return np.where(norms > floors, products**2 / np.maximum(norms, 1), 0)


def pruned(design: Floats, count: int, rows: Sample, least: float) -> list[int]:
    """Those of the last `count` columns that stay, after dropping any whose squared t is under `least`."""
    design, forced = design.astype(float), design.shape[1] - count
    y, weight, evidence = rows.y, rows.weight, int(np.sum(~rows.synthetic))
    gram, moments = (design.T * weight) @ design + 1e-6 * np.eye(design.shape[1]), design.T @ (weight * y)
    kept = list(range(design.shape[1]))
    while len(kept) > forced:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        fitted = inverse @ moments[kept]
        noise = max(weight @ y.astype(float) ** 2 - fitted @ moments[kept], 1e-9) / max(
            evidence - len(kept), 1
        )
        squares = (fitted**2 / np.diag(inverse))[forced:] / noise
        if squares.min() > least:
            break
        del kept[forced + squares.argmin()]
    return [column - forced for column in kept[forced:]]


def coefficients(design: Floats, y: Floats, weight: Floats, logistic: bool) -> Floats:
    """Least squares, or for a binary outcome a logistic regression, with a light ridge."""
    design = design.astype(float)
    ridge = np.diag(np.r_[1e-9, np.full(design.shape[1] - 1, 1.0 if logistic else 1e-3)])
    fitted = np.zeros(design.shape[1])
    for _ in range(12 if logistic else 1):  # Newton's steps
        mean = expit(design @ fitted) if logistic else design @ fitted
        curvature = weight * (mean * (1 - mean) + 1e-6) if logistic else weight
        gradient = design.T @ (weight * (y - mean)) - ridge @ fitted
        fitted += np.linalg.solve((design.T * curvature) @ design + ridge, gradient)
    return fitted
