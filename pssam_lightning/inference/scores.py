"""The table of doubly robust scores that every estimate comes from."""

from dataclasses import dataclass, field, replace

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.inference.variance import Estimate, Sampling

UNSEEN_EVENTS = 3  # so that 0 events in n rows give a limit near the rule of three's 3/n
PLENTY_OF_EVENTS = 15  # past which an arm's own events show its variance


@dataclass(frozen=True)
class Scores:
    """Each real row's score for each arm's mean, over the population that `weight` picks out."""

    values: Floats  # [row, arm], with the row's weight in them
    weight: Floats
    residual_weights: Floats  # [row, arm]: what a unit of the row's outcome adds to each score
    outcome: Outcome = field(default_factory=Continuous)
    sampling: Sampling = field(default_factory=Sampling)
    excess: Floats | None = None  # what each residual would gain had its cluster been left out of its fit
    shortfall: Floats | None = None  # of each squared residual, from the variance that its predicted risk has

    def combination(self, arms: Floats) -> tuple[Floats, Floats]:
        """Each row's score for a combination of the arms, and the same with the jackknife's residual.

        `arms` is [arm], or [row, arm] where each row has a combination of its own.
        """
        values = _combined(self.values, arms)
        if self.excess is None:
            return values, values
        return values, values + _combined(self.residual_weights, arms) * self.excess

    def average(self, arms: Floats) -> tuple[float, Floats]:
        """The population's mean of a combination of the arms, and each row's influence on it."""
        values, jackknifed = self.combination(arms)
        value = values.sum() / self.weight.sum()
        return float(value), (jackknifed - value * self.weight) / self.weight.mean()

    def missed(self, arms: Floats) -> float:
        """The variance of that mean which the predicted risks imply, and the events happen not to show."""
        if self.shortfall is None:
            return 0.0
        weights = _combined(self.residual_weights, arms) / self.weight.sum()
        return max(0.0, float(self.shortfall @ weights**2))

    def against_control(self, arm: int) -> Floats:
        return self._only(arm) - self._only(0)

    def _only(self, arm: int) -> Floats:
        return np.eye(self.values.shape[1])[arm]

    def influence(self, arm: int = 1, against: int = 0) -> Floats:
        return self.average(self._only(arm) - self._only(against))[1]

    def _difference(self, arm: int, against: int) -> tuple[float, Floats, float]:
        unseen = float(self._unseen()[[arm, against]].sum())
        return *self.average(self._only(arm) - self._only(against)), unseen

    def contrast(self, arm: int = 1, against: int = 0, level: float = 0.95) -> Estimate:
        low, high = self.outcome.limits
        return self.sampling.interval(*self._difference(arm, against), level).within(low - high, high - low)

    def variance(self, arm: int = 1) -> float:
        """Of an effect, as its interval has it."""
        return self.sampling.spread(*self._difference(arm, 0)[1:])[0] ** 2

    def p_value(self, arm: int = 1, against: int = 0) -> float:
        return self.sampling.p_value(*self._difference(arm, against))

    def mean(self, arm: int) -> Estimate:
        estimate = self.sampling.interval(*self.average(self._only(arm)), self._unseen()[arm])
        return estimate.within(*self.outcome.limits)

    def ratio(self, arm: int = 1, against: int = 0) -> Estimate | None:
        """None unless both means are positive.

        The interval is symmetric in logs, except that it leaves out 1 just where the difference's leaves
        out 0. Where it wouldn't, its nearer limit is Miettinen's, which rests on the difference's test.
        """
        (top, above), (bottom, below) = (self.average(self._only(one)) for one in (arm, against))
        if min(top, bottom) <= 0:
            return None
        unseen = float(np.minimum(self._unseen()[[arm, against]] / np.square([top, bottom]), 1).sum())
        log = self.sampling.interval(np.log(top / bottom), above / top - below / bottom, unseen)
        difference = self.contrast(arm, against)
        if (difference.low * difference.high > 0) != (log.low * log.high > 0):
            side = "low" if top > bottom else "high"
            log = replace(log, **{side: log.value * getattr(difference, side) / (top - bottom)})
        if log.high > 700:
            return None
        ratio, low, high = np.exp([log.value, log.low, log.high]).tolist()
        return Estimate(ratio, ratio * log.se, low, high)

    def within(self, rows: Flags) -> Scores:
        """A subgroup. The other rows stay with no weight, since their clusters were drawn too."""
        values, residual_weights = self.values * rows[:, None], self.residual_weights * rows[:, None]
        return replace(self, values=values, weight=self.weight * rows, residual_weights=residual_weights)

    def _unseen(self) -> Floats:
        """The variance that events which happened not to occur would add to each arm's risk.

        With no events a risk would look certain, and too certain with none among the rows of large weight.
        """
        weights = self.residual_weights
        if not self.outcome.is_risk:
            return np.zeros(weights.shape[1])
        sizes = weights.sum(0) ** 2 / np.maximum((weights**2).sum(0), 1e-300)
        risks = (self.values.sum(0) / self.weight.sum()).clip(0, 1)
        scarcity = (1 - sizes * np.minimum(risks, 1 - risks) / PLENTY_OF_EVENTS).clip(0)
        missed = [self.missed(arm) for arm in np.eye(len(sizes))]
        return UNSEEN_EVENTS * scarcity / (sizes + 2) ** 2 + missed


def _combined(columns: Floats, arms: Floats) -> Floats:
    return columns @ arms if arms.ndim == 1 else np.einsum("ij,ij->i", columns, arms)
