"""Doubly robust effects from out-of-fold predictions of real rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from pssam_lightning.records import Estimate, Floats, Ints

CLIP = 0.02
UNSEEN_EVENTS = 3  # so that 0 events in n rows give a limit near the rule of three's 3/n
FEWEST_DEGREES = 10  # of freedom, by Satterthwaite's formula
POOR_OVERLAP = 0.1  # the share of clipped rows past which the data don't support an ATE


def clip_bounds(t: Ints) -> tuple[float, float]:
    share = float(t.mean())
    return min(CLIP, share / 10), 1 - min(CLIP, (1 - share) / 10)


def clipped_share(t: Ints, propensity: Floats) -> float:
    low, high = clip_bounds(t)
    return float(np.mean((propensity < low) | (propensity > high)))


def normal_interval(value: float, se: float) -> Estimate:
    margin = float(ndtri(0.975)) * se
    return Estimate(float(value), float(se), float(value - margin), float(value + margin))


def from_influence(value: float, influence: Floats) -> Estimate:
    """The interval of an estimate whose error is about the mean of `influence`."""
    return normal_interval(value, float(np.sqrt(np.mean(influence**2) / len(influence))))


def widened(value: float, influence: Floats, unseen: float = 0.0) -> Estimate:
    """The same standard error, with an interval that allows for few rows, or a few that dominate.

    The t quantile covers the noise in the standard error. The factor beside it, set on simulated cohorts,
    covers the confounding that regularised models leave when they have little to learn from. `unseen`
    is a further variance, which the interval allows for and the standard error doesn't hold.
    """
    estimate, squares = from_influence(value, influence), influence**2
    freedom = max(FEWEST_DEGREES, 2 * len(squares) / (np.var(squares / (squares.mean() or 1)) + 1e-12))
    margin = float(stdtrit(freedom, 0.975) * (1 + 4 / freedom + 2 / len(squares) ** 0.5)) * np.sqrt(
        estimate.se**2 + unseen
    )
    return replace(estimate, low=estimate.value - margin, high=estimate.value + margin)


@dataclass(frozen=True)
class Scores:
    """Each row's doubly robust score for each arm's mean, over a population that `weight` picks out."""

    arms: Floats  # [row, 2]
    weight: Floats
    pulls: Floats | None = None  # for a binary outcome, [row, 2]: what a row's event adds to each arm's score

    def unseen(self) -> Floats:
        """The variance that a few more events would add. With none, an arm's risk would look certain."""
        if self.pulls is None:
            return np.zeros(2)
        sizes = self.pulls.sum(0) ** 2 / np.maximum((self.pulls**2).sum(0), 1e-300)
        return UNSEEN_EVENTS / (sizes + 2) ** 2

    def mean(self, scores: Floats) -> tuple[float, Floats]:
        """The population's mean of some scores, and each row's influence on it."""
        value = scores.sum() / self.weight.sum()
        return float(value), (scores - value * self.weight) / self.weight.mean()

    @property
    def contrast(self) -> Floats:
        return self.arms[:, 1] - self.arms[:, 0]

    def effect(self) -> Estimate:
        return widened(*self.mean(self.contrast), self.unseen().sum())

    def risk(self, arm: int) -> Estimate:
        """An arm's risk of a binary outcome, kept within 0 and 1."""
        risk = widened(*self.mean(self.arms[:, arm]), self.unseen()[arm])
        value, low, high = np.clip([risk.value, risk.low, risk.high], 0, 1).tolist()
        return Estimate(value, risk.se, low, high)

    def risk_ratio(self) -> Estimate | None:
        """The interval is symmetric in logs. None unless both risks are positive."""
        (risk0, influence0), (risk1, influence1) = (self.mean(scores) for scores in self.arms.T)
        if min(risk0, risk1) <= 0:
            return None
        unseen = np.minimum(self.unseen() / np.square([risk0, risk1]), 1).sum()
        log = widened(np.log(risk1 / risk0), influence1 / risk1 - influence0 / risk0, unseen)
        if log.high > 700:
            return None
        ratio, low, high = np.exp([log.value, log.low, log.high]).tolist()
        return Estimate(ratio, ratio * log.se, low, high)

    def within(self, rows: np.ndarray) -> "Scores":
        return Scores(self.arms[rows], self.weight[rows], None if self.pulls is None else self.pulls[rows])


def _scores(y: Floats, outcomes: Floats, weight: Floats, pulls: Floats) -> Scores:
    """The predictions over a population, plus each row's residual times its pull."""
    arms = weight[:, None] * outcomes + pulls * (y[:, None] - outcomes)
    return Scores(arms, weight, pulls if ((y == 0) | (y == 1)).all() else None)


def ate_scores(t: Ints, y: Floats, outcomes: Floats, propensity: Floats) -> Scores:
    p = np.clip(propensity.astype(float), *clip_bounds(t))
    return _scores(y, outcomes, np.ones(len(t)), np.column_stack([(1 - t) / (1 - p), t / p]))


def att_scores(t: Ints, y: Floats, outcomes: Floats, propensity: Floats) -> Scores:
    p = np.minimum(propensity.astype(float), clip_bounds(t)[1])
    return _scores(y, outcomes, t.astype(float), np.column_stack([(1 - t) * p / (1 - p), t]))


def overlap_scores(t: Ints, y: Floats, outcomes: Floats, propensity: Floats) -> Scores:
    """For the effect weighted by p(1 - p), which never divides by a propensity.

    The weight (t - p)^2 has that mean, and with it an error in p has no first-order effect.
    """
    p = propensity.astype(float)
    return _scores(y, outcomes, (t - p) ** 2, np.column_stack([(1 - t) * p, t * (1 - p)]))
