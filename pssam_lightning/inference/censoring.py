"""Pseudo-outcomes: what each row would have shown with no censoring, but for noise.

Each is the hazard model's value, plus the row's martingale residuals over its chance of still being
followed. Its mean is right if the hazards of the events are, or if that of censoring is. Without censoring it
is the row's own outcome.
"""

from typing import NamedTuple

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Floats

LEAST_FOLLOWED = 0.05  # the least chance of still being followed that is divided by
LEAST_SURVIVAL = 1e-9  # below it, rounding would swamp the risk that is left


class Hazards(NamedTuple):
    """[..., interval]. Within an interval, each is the chance among those whom the earlier ones spared."""

    event: Floats
    competing: Floats
    censoring: Floats

    @property
    def survival(self) -> Floats:
        """The chance of no event of any kind by the end of each interval."""
        return np.cumprod((1 - self.event) * (1 - self.competing), -1)

    @property
    def risks(self) -> Floats:
        """The cumulative incidence of the event."""
        return np.cumsum(self.event * before(self.survival), -1)

    @property
    def followed(self) -> Floats:
        """The chance of escaping censoring until each interval."""
        return before(np.cumprod(1 - self.censoring, -1))


def before(chances: Floats) -> Floats:
    """At the start of each interval, from chances at its end."""
    return np.concatenate([np.ones_like(chances[..., :1]), chances[..., :-1]], -1)


class PseudoOutcomes(NamedTuple):
    risks: Floats  # [row, time of the grid]
    rmst: Floats
    hidden: Floats  # each row's chance of outlasting the time when next to no rows like it are followed

    def of(self, outcome: TimeToEvent) -> Floats:
        return self.risks[:, -1].astype(float) if outcome.is_risk else self.rmst


def pseudo_outcomes(outcome: TimeToEvent, sample: Sample, hazards: Hazards) -> PseudoOutcomes:
    """From each row's hazards in its own arm. They are NaN where the time or the status is missing."""
    last, status = outcome.intervals(sample)
    intervals = np.arange(len(outcome.grid))
    risks, survival, followed = hazards.risks, hazards.survival, hazards.followed
    weight = (intervals <= last[:, None]) / followed.clip(LEAST_FOLLOWED)
    event, competing = ((intervals == last[:, None]) & (status == s)[:, None] for s in (EVENT, COMPETING))
    own = weight * (event - hazards.event)
    either = own + weight * (competing - (1 - hazards.event) * hazards.competing)
    # Any event in interval j takes away the later risk of those who pass it, (F - F_j) / S_j.
    either /= survival.clip(LEAST_SURVIVAL)
    curves = risks + np.cumsum(own + either * risks, 1) - risks * np.cumsum(either, 1)
    curves[~sample.observed] = np.nan
    unrounded = (weight * event).sum(1) * (sample.follow_up[0] - np.array(outcome.event_times)[last])
    rmst = outcome.horizon - outcome.time_lost(curves) + unrounded
    return PseudoOutcomes(curves, rmst, (before(survival) * (followed < LEAST_FOLLOWED)).max(1))
