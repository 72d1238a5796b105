"""A time to an event, which may be censored or forestalled by a competing event."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pssam_lightning.core.outcome import Continuous, Scaling, mean_and_sd
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Flags, Floats, Ints

CENSORED, EVENT, COMPETING = 0, 1, 2  # a row's status; further kinds of competing event count on from 2
MOST_EXACT_TIMES = 64  # up to this many distinct times, each has an interval of its own
QUANTILES, EVEN_STEPS = 32, 16  # of the grid otherwise


@dataclass(frozen=True, kw_only=True)
class TimeToEvent(Continuous):
    """Models learn its pseudo-outcomes, which are numbers whose mean is the risk or the restricted mean.

    Hazards are discrete. The first interval is time 0 alone, and each later one ends at a time of `grid`.
    """

    described: ClassVar[str] = "a time to event, which models learn as numbers"
    time: str  # the column's name
    grid: tuple[float, ...]  # from 0 to the horizon
    event_times: tuple[float, ...]  # the mean time of the events in each interval
    measure: str = "risk"
    event: str = "1"  # the labels of the status
    censored: str = "0"
    competing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("grid", "event_times", "competing"):  # JSON gives lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @classmethod
    def of(cls, times: Floats, status: Ints, horizon: float, **fields: Any) -> Self:
        """With a grid for these rows. Quantiles find heaps of ties, and even steps fill thin spells."""
        early = times[times < horizon]
        points = np.unique(early)
        if len(points) > MOST_EXACT_TIMES:
            even = np.searchsorted(points, np.linspace(0, horizon, EVEN_STEPS + 1)[1:-1], side="right") - 1
            quantiles = np.quantile(early, np.arange(1, QUANTILES) / QUANTILES, method="inverted_cdf")
            points = np.append(points[even.clip(0)], quantiles)
        grid, events = np.unique([0, *points, horizon]), times[(status == EVENT) & (times <= horizon)]
        events = np.sort(events)  # so that the rows' order can't change a sum's last digit
        places = np.searchsorted(grid, events)
        early_by, counts = (np.bincount(places, by, len(grid)) for by in (grid[places] - events, None))
        return cls(grid=grid.tolist(), event_times=(grid - early_by / counts.clip(1)).tolist(), **fields)

    @property
    def horizon(self) -> float:
        return self.grid[-1]

    @property
    def labels(self) -> tuple[str, ...]:
        """Of each status in turn."""
        return self.censored, self.event, *self.competing

    @property
    def average(self) -> str:  # type: ignore[override]
        return self.measure

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, 1.0 if self.is_risk else self.horizon

    def scaling(self, y: Floats, t: Ints, weight: Floats) -> Scaling:
        """Pseudo-outcomes are bounded already, and caps would take a rare event for a wild value."""
        return Scaling(*mean_and_sd(y, weight))

    def phrase(self, name: str) -> str:
        until = f"{self.time} = {self.horizon:,.10g}"
        if self.is_risk:
            return f"the risk of {name} = {self.event} by {until}"
        return f"the mean time free of {name} = {self.event} up to {until}"

    def columns(self, name: str) -> dict[str, tuple[str, ...]]:
        return {name: self.labels, self.time: ()}

    def renamed(self, column: Callable[[str], str], label: Callable[[str], str]) -> Self:
        censored, event, *others = map(label, self.labels)
        competing = tuple(dict.fromkeys(others))  # rare ones share a label
        return replace(self, time=column(self.time), censored=censored, event=event, competing=competing)

    def events(self, sample: Sample) -> Floats:
        time, status = sample.follow_up
        return ((status == EVENT) & (time <= self.horizon)).astype(float)

    def intervals(self, sample: Sample) -> tuple[Ints, Ints]:
        """The last interval in which each row was at risk, and its status then.

        A censored time goes to the nearest end of an interval, so that it favours neither order of the two.
        """
        (time, status), grid = sample.follow_up, np.array(self.grid)
        ending, nearest = np.searchsorted(grid, time), np.searchsorted((grid[:-1] + grid[1:]) / 2, time)
        status = np.where(time <= self.horizon, status.clip(max=COMPETING), CENSORED)
        return np.where(status == CENSORED, nearest, ending), status

    def lost(self, sample: Sample) -> Flags:
        """The rows that were censored before the horizon."""
        time, status = sample.follow_up
        return (status == CENSORED) & (time < self.horizon)

    def time_lost(self, curves: Floats) -> Floats:
        """The area under risks at each time of the grid: the mean time that the event takes away."""
        return np.diff(curves, prepend=0) @ (self.horizon - np.array(self.event_times))

    def value(self, curves: Floats) -> Floats:
        """The measure, from risks at each time of the grid."""
        return curves[..., -1].astype(float) if self.is_risk else self.horizon - self.time_lost(curves)

    def aligned(self, curves: Floats, values: Floats) -> Floats:
        """The curves, scaled to agree with another model's values of the measure as far as risks can."""
        without_events = 0 if self.is_risk else self.horizon
        wanted, found = np.abs(values - without_events), np.abs(self.value(curves) - without_events)
        return (curves * (wanted / found.clip(1e-300))[..., None]).clip(0, 1)

    def at(self, curves: Floats, times: Floats) -> Floats:
        """Risks at any times up to the horizon. Where an interval's events all fall at its end, they step."""
        grid = np.array(self.grid)
        after = np.searchsorted(grid, times)
        share = np.interp(times, grid, np.arange(len(grid))) - after + 1
        share = np.where((grid == self.event_times)[after], times == grid[after], share)
        return curves[..., after] * share + curves[..., (after - 1).clip(0)] * (1 - share)
