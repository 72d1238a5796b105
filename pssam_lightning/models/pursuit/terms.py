"""What a pursuit chooses from: products of lines, squares, hinges and steps, in one arm or in all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pssam_lightning.core.types import Floats, Ints

ONE, LINE, SQUARE, RISE, FALL, ABOVE, BELOW = range(7)
SHAPES: tuple[Callable[[Floats], np.ndarray], ...] = (
    np.ones_like,
    lambda z: z,
    np.square,
    lambda z: np.maximum(z, 0),
    lambda z: np.maximum(-z, 0),
    lambda z: z > 0,
    lambda z: z <= 0,
)
MIRRORED = {RISE: FALL, ABOVE: BELOW}
EVERY_ARM = 1000  # in place of the one arm that a term applies to
DEGREE = 3  # factors in a product
STEP_PLACES, HINGE_PLACES = 15, 7


class Factor(NamedTuple):
    feature: int
    shape: int
    knot: float

    def values(self, x: Floats) -> np.ndarray:
        return SHAPES[self.shape](x[:, self.feature] - np.float32(self.knot))


class Term(NamedTuple):
    arm: int
    factors: tuple[Factor, ...] = ()

    def values(self, x: Floats, t: Ints) -> Floats:
        values = np.ones(len(t), np.float32) if self.arm == EVERY_ARM else (t == self.arm).astype(np.float32)
        for factor in self.factors:
            values = values * factor.values(x)
        return values


def factors_on_offer(x: Floats, features: Sequence[int]) -> tuple[list[Factor], Floats]:
    """The factors, and the cost of each: twice the log of how many rivals of its shape it has."""
    offers: list[tuple[Factor, int]] = []
    for feature in features:
        column = np.sort(x[:, feature])
        distinct = np.unique(column)
        middles = (distinct[1:] + distinct[:-1]) / 2
        if len(middles) > 1:
            offers += [(Factor(feature, shape, float(column.mean())), shape) for shape in (LINE, SQUARE)]
        for shape, count, rivals in ((ABOVE, STEP_PLACES, 16), (RISE, HINGE_PLACES, 4)):
            if len(middles) > (shape == RISE):
                quantiles = column[np.arange(1, count + 1) * len(column) // (count + 1)]
                knots = middles[np.unique(np.searchsorted(middles, quantiles).clip(max=len(middles) - 1))]
                offers += [(Factor(feature, shape, float(knot)), min(rivals, len(middles))) for knot in knots]
    costs = 2 * np.log([rivals * len(features) for _, rivals in offers], dtype=np.float32)
    return [factor for factor, _ in offers], costs


def design(terms: Sequence[Term], x: Floats, t: Ints, propensity: Floats) -> Floats:
    """A constant, the arms and their propensities, which guard against weak confounders; then the terms."""
    levels = (Term(arm).values(x, t) for arm in (EVERY_ARM, *range(1, propensity.shape[1])))
    return np.column_stack([*levels, propensity[:, 1:], *(term.values(x, t) for term in terms)])


def packed(terms: Sequence[Term], size: int) -> Floats:
    """[size, 1 + 3 DEGREE]: each term's arm and factors, padded with ones, for saving as a tensor."""
    table = np.zeros((size, 1 + 3 * DEGREE), np.float32)
    table[:, 0] = -1
    for row, term in zip(table, terms, strict=False):
        row[: 1 + 3 * len(term.factors)] = [term.arm, *(value for factor in term.factors for value in factor)]
    return table


def unpacked(table: Floats) -> list[Term]:
    return [
        Term(
            int(row[0]),
            tuple(Factor(int(f), int(s), float(k)) for f, s, k in row[1:].reshape(-1, 3) if s != ONE),
        )
        for row in table
        if row[0] >= 0
    ]
