"""What needs no model of the covariates: one arm's Aalen-Johansen curve, and Cox's hazard ratio of two."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.censoring import Hazards, before
from pssam_lightning.inference.variance import Estimate, Sampling

WIDEST = 20.0  # of a log hazard ratio


class RiskSets:
    """The distinct times of some rows, with follow-up cut at the horizon."""

    def __init__(self, sample: Sample, horizon: float) -> None:
        time, status = sample.follow_up
        self.times, self.place = np.unique(np.minimum(time, horizon), return_inverse=True)
        self.event, self.competing = (time <= horizon) & np.array([status == EVENT, status >= COMPETING])

    def total(self, values: Floats) -> Floats:
        """Over the rows that leave at each time."""
        return np.bincount(self.place, values, len(self.times)).astype(float)

    def at_risk(self, weight: Floats) -> Floats:
        return np.cumsum(self.total(weight)[::-1])[::-1]


@dataclass(frozen=True)
class Incidence:
    """Without competing events it is one less the Kaplan-Meier curve."""

    sets: RiskSets
    hazards: Hazards
    share_at_risk: Floats

    @classmethod
    def of(cls, sample: Sample, horizon: float) -> Incidence:
        sets, weight = RiskSets(sample, horizon), sample.weight
        at_risk, events = sets.at_risk(weight), sets.total(weight * sets.event)
        competing = sets.total(weight * sets.competing) / (at_risk - events).clip(1e-300)
        return cls(sets, Hazards(events / at_risk, competing.clip(max=1), 0 * events), at_risk / at_risk[0])

    def at(self, times: Floats) -> Floats:
        return np.append([0], self.hazards.risks)[np.searchsorted(self.sets.times, times, side="right")]

    def pseudo_values(self, outcome: TimeToEvent) -> Floats:
        """The estimate of the measure plus each row's influence on it: the infinitesimal jackknife."""
        sets, hazards = self.sets, self.hazards
        cost = np.ones(len(sets.times)) if outcome.is_risk else outcome.horizon - sets.times
        steps = np.diff(hazards.risks, prepend=0) * cost
        later = (steps.sum() - np.cumsum(steps)) / hazards.survival.clip(1e-9)
        scale = before(hazards.survival) / self.share_at_risk
        on_event, on_competing = scale * (cost - later), -scale * later
        expected = np.cumsum(
            hazards.event * on_event + (1 - hazards.event) * hazards.competing * on_competing
        )
        happened = sets.event * on_event[sets.place] + sets.competing * on_competing[sets.place]
        values = steps.sum() + happened - expected[sets.place]
        return values if outcome.is_risk else outcome.horizon - values


def unadjusted(sample: Sample, outcome: TimeToEvent) -> Floats:
    """Outcomes whose weighted mean in each arm is that arm's own estimate."""
    y = np.full(len(sample), np.nan)
    for arm in np.unique(sample.t):
        rows = (sample.t == arm) & sample.observed
        y[rows] = Incidence.of(sample.take(rows), outcome.horizon).pseudo_values(outcome)
    return y


def hazard_ratio(sample: Sample, weight: Floats, horizon: float, arm: int = 1) -> Estimate | None:
    """Of a weighted Cox model with the arm as its one term, Efron's ties and Lin and Wei's robust variance.

    It is cause-specific: a competing event ends follow-up. None where the ratio is 0 or infinite.
    """
    rows = np.isin(sample.t, [0, arm]) & sample.observed & (weight > 0)
    sets, w, x = RiskSets(sample.take(rows), horizon), weight[rows], (sample.t[rows] == arm).astype(float)
    # Efron's rule: of d tied events, the k-th meets a risk set that has lost k/d of each of them.
    place = np.sort(sets.place[sets.event])
    ties = np.bincount(place)[place]
    gone = (np.arange(len(place)) - np.searchsorted(place, place)) / ties
    control, treated = (
        (sets.at_risk(own)[place] - gone * sets.total(own * sets.event)[place]).clip(1e-300)
        for own in (w * (1 - x), w * x)
    )
    counts, odds = sets.total(w * sets.event)[place] / ties, np.log(treated) - np.log(control)

    def score(log_ratio: float) -> float:
        return float((w * x) @ sets.event - counts @ expit(odds + log_ratio))

    if score(-WIDEST) <= 0 or score(WIDEST) >= 0:
        return None
    log_ratio = brentq(score, -WIDEST, WIDEST)
    share, hazard = expit(odds + log_ratio), counts / (control + treated * np.exp(log_ratio))

    def by_time(values: Floats) -> Floats:
        return np.bincount(place, values, len(sets.times)).astype(float)

    def exposed(values: Floats) -> Floats:
        return np.cumsum(by_time(values))[sets.place] - sets.event * by_time(gone * values)[sets.place]

    residuals = sets.event * (x - by_time(share / ties)[sets.place])
    residuals -= np.exp(log_ratio * x) * (x * exposed(hazard) - exposed(hazard * share))
    influence = np.zeros(len(sample))
    influence[rows] = len(sample) * w * residuals / (counts @ (share * (1 - share)))
    log = Sampling.of(sample).interval(log_ratio, influence)
    ratio, low, high = np.exp([log.value, log.low, log.high]).tolist()
    return Estimate(ratio, ratio * log.se, low, high)
