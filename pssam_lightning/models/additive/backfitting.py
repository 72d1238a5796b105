"""Variational Bayes by backfitting: each term in turn becomes its posterior mean, given all the others.

A term is either absent or one of its shapes at one of several sizes. Terms of a kind share the chances of
those, which are learned, so the model is sparse or dense as the data are.
The first axis of every array is the fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pssam_lightning.core.types import Floats
from pssam_lightning.models.additive.curves import Shapes

VARIANCES = (
    0.03 * 2 ** np.arange(9, dtype=np.float32)
) ** 2  # of a term, in units of the noise's or in log odds
OUTCOME_SIZES = (0.3, 1, 1, 1, 1, 1, 0.6, 0.3, 0.1)  # their odds before any data
EFFECT_SIZES = (0.3, 1, 1, 1, 1, 0.7, 0.3, 0.1, 0.03)
PRESENCE_TERMS, SIZE_TERMS = 4, 3  # how many terms' evidence the first guesses are worth
UNRELATED = 0.2  # beside 1, the chance that a term is present though its counterpart isn't
_SMOOTHING = np.eye(9) / 2 + (np.eye(9, k=1) + np.eye(9, k=-1)) / 4


@dataclass(frozen=True)
class TermBasis:
    """Centred columns, [fold, row, column], and the shapes that they can take."""

    columns: Floats
    means: Floats
    shapes: Shapes

    @classmethod
    def of(cls, columns: Floats, shapes: Shapes, weight: Floats, standardise: bool = True) -> TermBasis:
        shares = weight / weight.sum(1, keepdims=True)
        means = shares[:, None] @ columns
        columns = columns - means
        if standardise:
            shapes = shapes.standardised((columns * shares[..., None]).mT @ columns)
        return cls(columns, means, shapes)


class Term:
    """A basis times each row's `factor`: 1 in the outcome's level, and its centred arm in an effect."""

    def __init__(self, basis: TermBasis, factor: Floats) -> None:
        self.basis, self.factor = basis, factor
        self.coefficients = np.zeros_like(basis.means.mT)
        self.freedom = np.zeros(len(factor), np.float32)  # its degrees
        self.sizes = np.zeros((len(factor), len(VARIANCES)), np.float32)  # the posterior chance of each

    @property
    def values(self) -> Floats:
        return (self.basis.columns @ self.coefficients)[..., 0]

    def weigh(self, weight: Floats) -> None:
        """Turns each shape's columns so that these weights make them orthogonal."""
        columns, shapes = self.basis.columns, self.basis.shapes
        self.weighted_factor, self.starts, self.widths = weight * self.factor, shapes.starts, shapes.widths
        self.gram = (columns * (self.weighted_factor * self.factor)[..., None]).mT @ columns
        self.directions = shapes.heights.astype(np.float32)
        for start, width in zip(self.starts, self.widths, strict=True):
            if width > 1:
                own = self.directions[..., start : start + width]
                own[:] = own @ np.linalg.eigh(own.mT @ self.gram @ own)[1]
        self.information = (self.gram @ self.directions * self.directions).sum(1).clip(0)[..., None]
        self.spread = VARIANCES / (1 + VARIANCES * self.information)
        occam = np.add.reduceat(np.log(self.spread / VARIANCES) / 2, self.starts, 1)
        self.log_odds = occam + np.log(shapes.chances, dtype=np.float32)[:, None]

    def update(self, residual: Floats, noise: Floats, prior_odds: Floats) -> None:
        """Changes `residual` too. `prior_odds` are the logs of each size's, against absence."""
        columns = self.basis.columns
        moments = ((self.weighted_factor * residual)[:, None] @ columns).mT + self.gram @ self.coefficients
        scores = self.directions.mT @ moments
        evidence = np.add.reduceat(scores**2 / (2 * noise[:, None, None]) * self.spread, self.starts, 1)
        odds = evidence + self.log_odds + prior_odds[:, None]
        top = odds.max((1, 2), keepdims=True, initial=0)
        chances = np.exp(np.maximum(odds - top, -40))  # smaller ones would be slow subnormals
        chances /= chances.sum((1, 2), keepdims=True) + np.exp(-top)
        shrunk = (np.repeat(chances, self.widths, 1) * self.spread).sum(2, keepdims=True)
        coefficients = self.directions @ (shrunk * scores)
        residual -= self.factor * (columns @ (coefficients - self.coefficients))[..., 0]
        self.coefficients, self.sizes = coefficients, chances.sum(1)
        self.freedom = (shrunk * self.information).sum((1, 2))


class Kind:
    """Terms that share a prior. Each is likelier if its own one of `counterparts` is present."""

    def __init__(
        self,
        terms: Sequence[Term],
        presence: float,
        sizes: Sequence[float],
        counterparts: Sequence[Term] = (),
    ) -> None:
        self.counterparts = counterparts
        self.terms, self.presence, self.sizes = terms, presence, np.divide(sizes, sum(sizes))
        self.odds = np.log(self.sizes * presence / (1 - presence), dtype=np.float32)[None]

    def update(self, residual: Floats, noise: Floats) -> None:
        leads = np.ones((len(self.terms), len(noise)), np.float32)
        if self.counterparts:
            leads = UNRELATED + np.array([term.sizes[:, 1:].sum(1) for term in self.counterparts])
            leads /= leads.mean(0)
        for term, lead in zip(self.terms, np.log(leads), strict=True):
            term.update(residual, noise, self.odds + lead[:, None])
        if self.terms:
            counts = np.sum([term.sizes for term in self.terms], 0)
            present = counts.sum(1, keepdims=True) + PRESENCE_TERMS * self.presence
            sizes = counts @ _SMOOTHING + SIZE_TERMS * self.sizes
            odds = present / (len(self.terms) + PRESENCE_TERMS - present)
            self.odds = np.log(odds * sizes / sizes.sum(1, keepdims=True), dtype=np.float32)
