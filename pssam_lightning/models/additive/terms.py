"""The additive model of one replicate's folds: curves and pairs' surfaces, in the level and in each effect.

The first axis of every array is the fold.
"""

from itertools import combinations

import numpy as np
from scipy.special import expit

from pssam_lightning.core.sample import unit_weight
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.models.additive import curves
from pssam_lightning.models.additive.backfitting import EFFECT_SIZES, OUTCOME_SIZES, Kind, Term, TermBasis
from pssam_lightning.models.additive.curves import KNOTS, Shapes

ROUNDS, SWEEPS = 4, 3  # a binary outcome gets new weights in each round, and pairs enter half way
LEVEL_PRESENCE, MODIFIERS = 0.4, 1.0  # first guesses: the share of features in the level; those in an effect
PAIR_PRESENCE = (0.15, 0.1)  # in the level and in an effect
PAIRED = (6, 3)  # how many of their strongest features form pairs
PAIR_WAVES = 3
RIDGE = 0.3


class AdditiveFit:
    """`factors` are [part, fold, row]: 1 for the level, then each treated arm's centred indicator."""

    def __init__(
        self, at: Floats, knots: Floats, factors: Floats, propensity: Floats, weight: Floats
    ) -> None:
        """`at` is [fold, feature, row]. `propensity`, centred, joins the level against weak confounders."""
        self.at, self.knots, self.factors, self.weight = at, knots, factors, weight
        self.fixed = np.concatenate([np.moveaxis(factors, 0, 2), propensity], 2)
        self.constants = np.zeros((len(at), self.fixed.shape[2], 1), np.float32)
        bases, self.spans = zip(*map(self._basis, range(at.shape[1])), strict=True)
        self.curves = [[Term(basis, factor) for basis in bases] for factor in factors]
        presence = min(0.5, MODIFIERS / len(bases))
        self.kinds = [Kind(self.curves[0], LEVEL_PRESENCE, OUTCOME_SIZES)]
        # What modifies an effect tends to matter to the outcome too.
        effects, levels = [term for own in self.curves[1:] for term in own], self.curves[0] * len(factors[1:])
        self.kinds += [Kind(effects, presence, EFFECT_SIZES, levels)]
        self.pairs: list[tuple[int, Ints, Floats, Term]] = []  # each with its part, features and span

    def _basis(self, feature: int) -> tuple[TermBasis, Floats]:
        """With its span, which takes coefficients to heights at the knots."""
        knots, hats = self.knots[:, feature], curves.hats(self.at[:, feature])
        if np.all((knots == knots[:, :1]) | (knots == knots[:, -1:])):
            span = 2 * curves.line(knots)  # so an even flag has a variance of 1, and a rare one less
            return TermBasis.of(hats @ span, Shapes.separate(len(knots), [1]), self.weight, False), span
        return TermBasis.of(hats, curves.shapes_at(knots), self.weight), np.eye(KNOTS)

    def heights(self) -> Floats:
        """[fold, part, feature, knot]"""
        each = [[_heights(*both) for both in zip(own, self.spans, strict=True)] for own in self.curves]
        return np.array(each).transpose(2, 0, 1, 3)

    def surfaces(self) -> dict[str, np.ndarray]:
        """Each pair's part, its features, and its heights at every two knots."""
        pairs = np.zeros((len(self.at), len(self.pairs), 3), int)
        heights = np.zeros((*pairs.shape[:2], KNOTS**2), np.float32)
        for place, (part, features, span, term) in enumerate(self.pairs):
            pairs[:, place, 0], pairs[:, place, 1:], heights[:, place] = part, features, _heights(term, span)
        return {"pairs": pairs, "surfaces": heights.reshape(*pairs.shape[:2], KNOTS, KNOTS)}

    def _add_pairs(self, residual: Floats) -> None:
        """A pair's shapes are the product of its features' curves, that of their ranks, and a surface."""
        heights, folds = self.heights(), np.arange(len(self.at))
        strengths = np.array([[term.values.std(1) for term in own] for own in self.curves]).transpose(2, 0, 1)
        strengths += np.stack([self._interplay(residual, factor) for factor in self.factors], 1)
        added: tuple[list[Term], list[Term]] = [], []
        for part, factor in enumerate(self.factors):
            others = 0.02 * strengths[:, 0] if part else 0.3 * strengths[:, 1:].sum(1)
            strongest = np.argsort(-strengths[:, part] - others)[:, : PAIRED[bool(part)]].T
            sides = [(own, *self._side(own, heights[folds, part, own])) for own in strongest]
            for first, second in combinations(sides, 2):
                columns = _products(first[1], second[1])
                span = _products(first[2][:, :, None], second[2][:, None]).reshape(len(folds), KNOTS**2, -1)
                shapes = Shapes.separate(len(folds), [1, 1, PAIR_WAVES**2])
                added[bool(part)].append(term := Term(TermBasis.of(columns, shapes, self.weight), factor))
                self.pairs.append((part, np.column_stack([first[0], second[0]]), span, term))
        self.kinds += map(Kind, added, PAIR_PRESENCE, (OUTCOME_SIZES, EFFECT_SIZES), strict=True)

    def _interplay(self, residual: Floats, factor: Floats) -> Floats:
        """[fold, feature]: the size of its strongest product with another, past what chance would give."""
        ranks = self.at - self.at.mean(2, keepdims=True)
        ranks /= ranks.std(2, keepdims=True).clip(1e-3)
        gradient, information = (self.weight * factor * residual)[:, None], (self.weight * factor**2).sum(1)
        chance = np.sqrt(4 * np.log(ranks.shape[1]) * (ranks**2 * gradient**2) @ (ranks**2).mT)
        return (np.abs(ranks * gradient @ ranks.mT) - chance).clip(0).max(2) / information[:, None]

    def _side(self, features: Ints, curve: Floats) -> tuple[Floats, Floats]:
        """What each fold's feature brings to a pair, centred: at the rows, and at the knots."""
        folds = np.arange(len(features))
        scores, hats = (
            curves.normal_scores(self.knots[folds, features]),
            curves.hats(self.at[folds, features]),
        )
        curve = curve / np.abs(curve).max(1, keepdims=True).clip(1e-30)
        waves = curves.waves(scores, curves.WAVES[0][0], PAIR_WAVES)
        span = np.dstack([curve, scores, waves]).astype(np.float32)
        span -= (self.weight / self.weight.sum(1, keepdims=True))[:, None] @ hats @ span
        return hats @ span, span

    def fit(self, y: Floats, real: Floats, logistic: bool) -> None:
        """`real` is the weight without the synthetic rows, whose labels have no noise."""
        noise, rows, weighed = np.ones(len(y), np.float32), real.sum(1), 0
        units = np.array(list(map(unit_weight, real, y, strict=True)), np.float32)
        ridge = RIDGE * units[:, None, None] * np.eye(self.fixed.shape[2], dtype=np.float32)
        free = np.arange(1 if logistic else len(self.factors))  # an arm without events has no finite log odds
        ridge[:, free, free] = 1e-6
        if logistic:
            events = (y * real).sum(1) + 0.5
            self.constants[:, 0, 0] = np.log(events / (rows + 1 - events))
        for round_ in range(ROUNDS):
            terms = [term for kind in self.kinds for term in kind.terms]
            fitted = self._fitted(terms)
            start = self.constants.copy(), [term.coefficients for term in terms]
            mean = expit(fitted) if logistic else fitted
            variance = (mean * (1 - mean)).clip(1e-3) if logistic else np.float32(1)
            residual, weight = (y - mean) / variance, self.weight * variance
            for term in terms[0 if logistic else weighed :]:
                term.weigh(weight)
            weighed, weighted = len(terms), (self.fixed * weight[..., None]).mT
            inverse = np.linalg.inv(weighted @ self.fixed + ridge)
            for sweep in range(SWEEPS + 1):
                step = inverse @ (weighted @ residual[..., None] - ridge @ self.constants)
                self.constants += step
                residual -= (self.fixed @ step)[..., 0]
                # The level goes first, or the effects would take some of it.
                for kind in self.kinds[: None if round_ or sweep else 1] if sweep < SWEEPS else ():
                    kind.update(residual, noise)
                if not logistic:
                    left = rows - sum(term.freedom for term in terms) - self.fixed.shape[2]
                    noise = ((real * residual**2).sum(1) / left.clip(rows / 4)).clip(1e-6)
            if logistic:
                self._step_back(terms, *start, _step_length(fitted, self._fitted(terms), y, self.weight))
            if round_ + 1 == ROUNDS // 2:
                self._add_pairs(residual * variance)

    def _fitted(self, terms: list[Term]) -> Floats:
        return (self.fixed @ self.constants)[..., 0] + sum(one.factor * one.values for one in terms)

    def _step_back(
        self, terms: list[Term], constants: Floats, coefficients: list[Floats], length: Floats
    ) -> None:
        """Keeps only this `length` of each fold's move from those `constants` and `coefficients`."""
        undone = 1 - length[:, None, None]
        self.constants -= undone * (self.constants - constants)
        for term, old in zip(terms, coefficients, strict=True):
            term.coefficients = term.coefficients - undone * (term.coefficients - old)


def _step_length(before: Floats, after: Floats, y: Floats, weight: Floats) -> Floats:
    """For each fold, the share of a Newton step in the log odds that leaves the least deviance.

    From a low risk, a whole step can overshoot so far that the fit never returns.
    """
    lengths = 0.5 ** np.arange(5, dtype=np.float32)
    log_odds = before + lengths[:, None, None] * (after - before)
    deviances = (weight * (np.logaddexp(0, log_odds) - y * log_odds)).sum(2)
    return lengths[deviances.argmin(0)]


def _heights(term: Term, span: Floats) -> Floats:
    return (span @ term.coefficients - term.basis.means @ term.coefficients)[..., 0]


def _products(first: Floats, second: Floats) -> Floats:
    """Of the two curves, of the two ranks, and of every two waves."""
    waves = first[..., 2:, None] * second[..., None, 2:]
    return np.concatenate([first[..., :2] * second[..., :2], waves.reshape(*waves.shape[:-2], -1)], -1)
