"""From each row's influence on an estimate to its standard error and interval."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints

PLENTY = 1e9
FEWEST_DEGREES = 10  # of freedom, by Satterthwaite's formula


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error and 95% interval."""

    value: float
    se: float
    low: float
    high: float

    def within(self, low: float, high: float) -> Estimate:
        value, bottom, top = np.clip([self.value, self.low, self.high], low, high).tolist()
        return Estimate(value, self.se, bottom, top)


def normal_interval(value: float, se: float) -> Estimate:
    margin = float(ndtri(0.975)) * se
    return Estimate(float(value), float(se), float(value - margin), float(value + margin))


@dataclass(frozen=True)
class Sampling:
    """Clusters, drawn independently within strata. Without clusters, each row is one."""

    cluster: Ints | None = None  # of each row
    strata: Ints | None = None  # of each cluster
    most_freedom: float = PLENTY

    @classmethod
    def of(cls, sample: Sample) -> Sampling:
        return cls(sample.cluster, sample.strata)

    def effective_clusters(self, weights: Floats) -> float:
        """(sum g)^2 / sum g^2, where g is a cluster's squared weight (Carter and others, 2017)."""
        sizes = np.abs(weights) if self.cluster is None else np.bincount(self.cluster, np.abs(weights))
        squares = (sizes / sizes.max()) ** 2 if sizes.any() else np.ones(len(sizes))
        return float(squares.sum() ** 2 / (squares @ squares))

    def carried_by(self, weights: Floats) -> Sampling:
        """For an estimate that gives the rows these weights. A few heavy clusters leave little freedom."""
        if self.cluster is None:
            return self
        return replace(self, most_freedom=max(1, self.effective_clusters(weights) - 1))

    @property
    def freedom(self) -> float:
        """Clusters less strata, among those that hold rows. Independent rows count as plenty."""
        if self.cluster is None:
            return PLENTY
        clusters = np.flatnonzero(np.bincount(self.cluster))
        return max(1, len(clusters) - (1 if self.strata is None else len(np.unique(self.strata[clusters]))))

    def deviations(self, influence: Floats) -> Floats:
        """A term for each cluster, whose squares sum to the variance of the mean of `influence`."""
        totals: np.ndarray = influence / len(influence)
        if self.cluster is not None:
            totals = np.bincount(self.cluster, totals, 0 if self.strata is None else len(self.strata))
        strata = np.zeros(len(totals), int) if self.strata is None else self.strata
        sizes = np.bincount(strata)[strata]
        return (totals - np.bincount(strata, totals)[strata] / sizes) * np.sqrt(sizes / (sizes - 1).clip(1))

    def se(self, influence: Floats) -> float:
        return float(np.linalg.norm(self.deviations(influence)))

    def spread(self, influence: Floats, extra: float = 0.0) -> tuple[float, float]:
        """The scale and the degrees of freedom of the t distribution that an estimate's error follows.

        The degrees are Satterthwaite's: few where a few rows carry the variance, which is then uncertain.
        `extra` is a further variance.
        """
        squares = self.deviations(influence) ** 2
        dispersion = float(np.var(squares / (squares.mean() or 1)))
        freedom = max(FEWEST_DEGREES, 2 * len(squares) / (dispersion + 1e-12))
        return float(np.sqrt(squares.sum() + extra)), float(min(freedom, self.freedom, self.most_freedom))

    def interval(self, value: float, influence: Floats, extra: float = 0.0, level: float = 0.95) -> Estimate:
        scale, freedom = self.spread(influence, extra)
        margin = scale * float(stdtrit(freedom, (1 + level) / 2))
        return Estimate(float(value), scale, float(value - margin), float(value + margin))

    def p_value(self, value: float, influence: Floats, extra: float = 0.0) -> float:
        """Two-sided. It is under 0.05 just where the interval leaves out 0."""
        scale, freedom = self.spread(influence, extra)
        return float(2 * stdtr(freedom, -abs(value) / (scale or 1e-300)))


def design_effects(residual: Floats, x: Floats, cluster: Ints | None) -> Floats:
    """Moulton's factors: how many times clusters raise the variance of a residual's slope on each column."""
    if cluster is None or (sizes := np.bincount(cluster)).max() == 1:
        return np.ones(x.shape[1])
    chance = np.count_nonzero(sizes) / len(cluster)  # the share of a variance that noise puts between them
    centred = x - x.mean(0)
    between = np.array([np.bincount(cluster, column) ** 2 @ (1 / sizes.clip(1)) for column in centred.T])
    alike = ((between / ((centred**2).sum(0) + 1e-12) - chance) / (1 - chance)).clip(0, 1)
    whole = (np.bincount(cluster, residual) ** 2).sum() / (residual @ residual + 1e-12)
    return 1 + max(whole - 1, 0) * alike
