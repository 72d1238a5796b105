"""How well a priority ranks rows by their effect (Yadlowsky and others, 2021)."""

import numpy as np

from pssam_lightning.core.types import Floats
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate

WINDOW = 0.1  # of the rows, to each side of a cut, that show the effect at it


class Ranking:
    """The rows with the highest `priority` come first, and rows that tie share their places.

    `arms` combines the arms' scores into an effect, and every variance is multiplied by `inflation`.
    """

    def __init__(self, scores: Scores, arms: Floats, priority: Floats, inflation: float = 1.0) -> None:
        self.scores, self.arms, self.inflation = scores, arms, inflation
        self.order = np.argsort(-priority)
        self.order = self.order[scores.weight[self.order] > 0]
        self.ties = np.append([0], np.cumsum(np.diff(priority[self.order]) < 0))
        values, jackknifed = (own[self.order] / scores.weight.sum() for own in scores.combination(arms))
        self.weight = scores.weight[self.order] / scores.weight.sum()
        self.shares = np.cumsum(self.weight)
        self.deviations = jackknifed - values.sum() * self.weight
        self.surplus = self.weight * (self._tied(values) - values.sum())  # over the average effect
        self.gains = np.cumsum(self.surplus)

    def _tied(self, weighted: Floats) -> Floats:
        """Each row's weighted mean among those that it ties with."""
        return (np.bincount(self.ties, weighted) / np.bincount(self.ties, self.weight))[self.ties]

    def autoc(self) -> Estimate:
        """The area under the TOC curve."""
        return self._area(1 / self.shares)

    def qini(self) -> Estimate:
        """The area under the Qini curve, which is the TOC times the share."""
        return self._area(np.ones(len(self.shares)))

    def toc(self, share: float) -> Estimate:
        """How far the effect in this first share of the rows exceeds the average effect."""
        places = np.clip([share - WINDOW, share, share + WINDOW], 0, 1)
        before, gain, after = np.interp(places, np.append([0], self.shares), np.append([0], self.gains))
        first = self._tied((share - self.shares + self.weight).clip(0, self.weight)) / share - 1
        return self._estimate(gain / share, first, first * (after - before) / np.ptp(places))

    def _area(self, kernel: Floats) -> Estimate:
        """The integral of the Qini curve times `kernel`."""

        def onward(terms: Floats) -> Floats:
            return self._tied(self.weight * np.cumsum((kernel * terms)[::-1])[::-1])

        factors = onward(self.weight)
        value = (kernel * self.weight) @ self.gains
        return self._estimate(value, factors - factors @ self.weight, onward(self.surplus))

    def _estimate(self, value: float, factors: Floats, displaced: Floats) -> Estimate:
        """A row adds its score times its factor, and takes away what it moves other rows' places by."""
        terms = factors * self.deviations - displaced * self.weight
        influence, row_factors = np.zeros((2, len(self.scores.weight)))
        influence[self.order], row_factors[self.order] = terms - terms.sum() * self.weight, factors
        extra = self.inflation * self.scores.extra_variance(row_factors[:, None] * self.arms)
        influence *= len(influence) * np.sqrt(self.inflation)
        return self.scores.sampling.interval(value, influence, extra)
