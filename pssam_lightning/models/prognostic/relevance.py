"""Which components an outcome depends on, alone or through interactions."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.stats import rankdata
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

from pssam_lightning.core.types import Floats
from pssam_lightning.models.selection import ForwardSelection

NEIGHBOURS = 3  # of the estimate of mutual information
DEGREE = 7  # of the curves along one component
REACH = 5.0  # standard deviations at which a component is capped
CAP = 2.5  # standard deviations at which a residual is capped while terms are tested
MARGIN = 4.0  # over twice the log of a family's size, which lets noise into about one family in 30
LEADERS = 8  # the components among which products of three and four are sought
MOST_TERMS = 50

Term = tuple[tuple[int, int], ...]
"""A product of (component, shape) factors. Shape 0 is the component, and n a curve of degree n."""


def information(z: Floats, y: Floats, classes: bool, rng: np.random.Generator) -> Floats:
    """Each component's mutual information with the outcome, in nats."""
    if len(y) <= NEIGHBOURS or not np.ptp(y) or not z.size:
        return np.zeros(z.shape[1])
    estimate = mutual_info_classif if classes else mutual_info_regression
    return estimate(z, y, n_neighbors=NEIGHBOURS, random_state=int(rng.integers(2**31)))


@dataclass(frozen=True)
class Relevance:
    """A sparse regression of the outcome on curves and products of the components."""

    shares: Floats  # of the outcome's variance that is lost without each component; 0 if it isn't chosen
    cost: float  # the extended BIC: lower is a better account of these rows
    residual: Floats


def search(z: Floats, y: Floats, least_share: float) -> Relevance:
    """Add terms while any is significant, then drop the components that explain under `least_share`."""
    count = z.shape[1]
    if not np.ptp(y):
        return Relevance(np.zeros(count), 0.0, np.zeros(len(y)))
    regression = _Regression(z, (y - y.mean()) / y.std())
    lines: list[Term] = [((i, 0),) for i in range(count)]
    curves: list[Term] = [((i, shape),) for i in range(count) for shape in range(1, DEGREE + 1)]
    simple = [lines, curves, _products(range(count), 2)]
    regression.grow(simple)
    leaders = regression.leaders()
    bent: list[Term] = [
        ((i, a), (j, b))
        for i, j in combinations(leaders, 2)
        for a, b in product((0, 2, 3), repeat=2)
        if a + b
    ]
    regression.grow([*simple, bent, _products(leaders, 3), _products(leaders, 4)])
    shares = regression.prune(least_share)
    residual = regression.residual(list(regression.prices))
    cost = len(y) * np.log(np.mean(residual**2) + 1e-6) + sum(regression.prices.values())
    return Relevance(shares, float(cost), residual * y.std())


def _products(components: range | list[int], order: int) -> list[Term]:
    return [tuple((i, 0) for i in group) for group in combinations(components, order)]


class _Regression:
    """Least squares on the terms in `prices`, each with the evidence that it needed to enter."""

    def __init__(self, z: Floats, y: Floats) -> None:
        self.y = y
        self.prices: dict[Term, float] = {}
        curves = legvander(2 * (rankdata(z, axis=0) - 0.5) / len(z) - 1, DEGREE)
        curves[:, :, 0] = z.clip(-REACH, REACH)
        self.shapes = np.ascontiguousarray(curves.transpose(1, 2, 0), np.float32)  # [component, shape, row]

    def values(self, terms: list[Term]) -> Floats:
        """[term, row]"""
        values = np.ones((len(terms), len(self.y)), np.float32)
        for row, term in zip(values, terms, strict=True):
            for factor in term:
                row *= self.shapes[factor]
        return values

    def basis(self, terms: list[Term]) -> Floats:
        return np.linalg.qr(self.values([(), *terms]).T.astype(float))[0]

    def residual(self, terms: list[Term]) -> Floats:
        basis = self.basis(terms)
        return self.y - basis @ (self.y @ basis)

    def grow(self, families: list[list[Term]]) -> None:
        design = self.values([(), *self.prices]).T.astype(float)
        _ScoreTests(self, design, families).grow(min(MOST_TERMS, len(self.y) // 5) - len(self.prices))

    def leaders(self) -> list[int]:
        """The likeliest factors of a longer product, which widens the residuals where each is large."""
        spread = rankdata(np.abs(self.residual(list(self.prices))))
        evidence = np.abs(self.shapes[:, 2] @ (spread - spread.mean()))
        return sorted(np.argsort(-evidence)[:LEADERS].tolist())

    def prune(self, least_share: float) -> Floats:
        """Drop the least useful component until each earns its place, and give each one's share."""
        while True:
            error, shares = self.residual(list(self.prices)).var(), np.zeros(len(self.shapes))
            without = {
                component: [term for term in self.prices if component not in dict(term)]
                for component in sorted({component for term in self.prices for component, _ in term})
            }
            for component, terms in without.items():
                shares[component] = self.residual(terms).var() - error
            weakest = min(without, key=lambda component: shares[component], default=None)
            needed = max(least_share * (1 - error), MARGIN * error / len(self.y))
            if weakest is None or shares[weakest] > needed:
                return shares
            self.prices = {term: self.prices[term] for term in without[weakest]}


class _ScoreTests(ForwardSelection):
    """Adds terms to a regression by a score test that allows for uneven noise and heavy tails."""

    def __init__(self, regression: _Regression, design: Floats, families: list[list[Term]]) -> None:
        super().__init__(design, regression.y.astype(np.float32))
        self.entered, self.terms = regression.prices, [term for family in families for term in family]
        self.prices = np.array([2 * np.log(len(family)) + MARGIN for family in families for _ in family])
        self.novel = regression.values(self.terms)  # what each term adds to those that are in
        self.novel -= self.novel @ self.basis.T @ self.basis

    def choose(self) -> Floats | None:
        novel, residual, spread = self.novel, self.residual, self.residual.std()
        capped = residual.clip(-CAP * spread, CAP * spread)
        # The floor keeps out terms of which only rounding error is left.
        noise = np.square(novel) @ capped**2 + 1e-6 * (capped @ capped)
        significant = np.flatnonzero((novel @ capped) ** 2 > self.prices * noise)
        if spread <= 1e-3 or not len(significant):
            return None
        units = novel[significant] / np.linalg.norm(novel[significant], axis=1, keepdims=True)
        best = significant[np.argmax((units @ residual) ** 2 / spread**2 - self.prices[significant])]
        self.entered[self.terms[best]] = self.prices[best]
        return novel[best]

    def added(self, unit: Floats, coefficient: float) -> None:
        self.novel -= np.outer(self.novel @ unit, unit)
