"""The table of doubly robust scores that every estimate comes from."""

from dataclasses import dataclass, field, replace

import numpy as np

from pssam_lightning.core.outcome import Continuous, Outcome
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.inference.moderation import PooledNoise
from pssam_lightning.inference.variance import Estimate, Sampling


@dataclass(frozen=True)
class Scores:
    """Each real row's score for each arm's mean, over the population that `weight` picks out.

    Methods take a combination of the `arms`. It is [arm], or [row, arm] where each row has its own.
    """

    values: Floats  # [row, arm], with the row's weight in them
    weight: Floats
    residual_weights: Floats  # [row, arm]: what a unit of the row's outcome adds to each score
    outcome: Outcome = field(default_factory=Continuous)
    sampling: Sampling = field(default_factory=Sampling)
    leave_out: Floats | None = None  # what each residual would gain had its cluster been left out of its fit
    noise: PooledNoise | None = None
    blur: Floats | None = None  # an error that each row's predictions may still have

    def _sway(self, arms: Floats) -> Floats:
        """What lowering a row's predictions by 1 adds to its score."""
        return _combined(self.residual_weights, arms) - self.weight * arms.sum(-1)

    def combination(self, arms: Floats) -> tuple[Floats, Floats]:
        """Each row's score, and the same from a fit without its cluster."""
        values = _combined(self.values, arms)
        if self.leave_out is None:
            return values, values
        return values, values + self._sway(arms) * self.leave_out

    def average(self, arms: Floats) -> tuple[float, Floats]:
        """The population's mean, and each row's influence on it."""
        values, jackknifed = self.combination(arms)
        value = values.sum() / self.weight.sum()
        return float(value), (jackknifed - value * self.weight) / self.weight.mean()

    def bias(self, arms: Floats) -> float:
        """How far the `blur` would move that mean."""
        if self.blur is None:
            return 0.0
        return float(abs(self._sway(arms) @ self.blur) / self.weight.sum())

    def extra_variance(self, arms: Floats) -> float:
        """Of that mean, beyond what the influences show: an arm's unseen noise, and the squared bias."""
        weights = _combined(self.residual_weights, arms) / self.weight.sum()
        unseen = self.noise.variance_correction(weights, self.outcome.is_risk) if self.noise else 0.0
        return unseen + self.bias(arms) ** 2

    def against_control(self, arm: int) -> Floats:
        return self._only(arm) - self._only(0)

    def _only(self, arm: int) -> Floats:
        return np.eye(self.values.shape[1])[arm]

    def influence(self, arm: int = 1, against: int = 0) -> Floats:
        return self.average(self._only(arm) - self._only(against))[1]

    def sampling_of(self, arms: Floats) -> Sampling:
        """With no more degrees of freedom than the clusters that carry this combination's weight allow."""
        return self.sampling.carried_by(_combined(self.residual_weights, arms))

    def _interval(self, arms: Floats, level: float = 0.95) -> Estimate:
        return self.sampling_of(arms).interval(*self.average(arms), self.extra_variance(arms), level)

    def contrast(self, arm: int = 1, against: int = 0, level: float = 0.95) -> Estimate:
        low, high = self.outcome.limits
        return self._interval(self._only(arm) - self._only(against), level).within(low - high, high - low)

    def p_value(self, arm: int = 1, against: int = 0) -> float:
        arms = self._only(arm) - self._only(against)
        return self.sampling_of(arms).p_value(*self.average(arms), self.extra_variance(arms))

    def mean(self, arm: int) -> Estimate:
        return self._interval(self._only(arm)).within(*self.outcome.limits)

    def ratio(self, arm: int = 1, against: int = 0) -> Estimate | None:
        """None unless both means are positive. It leaves out 1 just where the difference leaves out 0.

        The margin of its logarithm is the delta method's. Toward 1 it slides to Miettinen's (1976), which
        comes from the difference's test, in proportion as the limit nears 1.
        """
        top, bottom = (self.average(self._only(one))[0] for one in (arm, against))
        if min(top, bottom) <= 0:
            return None
        log = np.log(top / bottom)
        linearised = self._interval(self._only(arm) / top - self._only(against) / bottom)
        difference = self._interval(self._only(arm) - self._only(against))
        far = near = linearised.high - linearised.value
        if not np.isclose(top, bottom, rtol=1e-9, atol=0):
            near = (difference.high - difference.value) * log / difference.value
        if near < abs(log):
            near = far * abs(log) / (far + abs(log) - near)
        low, high = (log - near, log + far) if log > 0 else (log - far, log + near)
        if high > 700:  # it would overflow
            return None
        return Estimate(top / bottom, top / bottom * linearised.se, float(np.exp(low)), float(np.exp(high)))

    def within(self, rows: Flags) -> Scores:
        """A subgroup. The other rows stay with no weight, since their clusters were drawn too."""
        values, residual_weights = self.values * rows[:, None], self.residual_weights * rows[:, None]
        return replace(self, values=values, weight=self.weight * rows, residual_weights=residual_weights)


def _combined(columns: Floats, arms: Floats) -> Floats:
    return columns @ arms if arms.ndim == 1 else np.einsum("ij,ij->i", columns, arms)
