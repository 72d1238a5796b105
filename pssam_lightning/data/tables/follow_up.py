"""A time to event: each row's time and status, and a horizon that the follow-up supports."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.privacy import RARE, worded
from pssam_lightning.core.sample import Cohort, Sample
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import CENSORED, COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells, limits, missing_codes
from pssam_lightning.data.tables.columns import holds_dates
from pssam_lightning.data.tables.labels import MISSING, Classes
from pssam_lightning.data.tables.outcomes import refuse_codes
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError
from pssam_lightning.inference.incidence import Incidence
from pssam_lightning.settings.datasets import UserTable

AMPLE_ROWS, AMPLE_SHARE = 20, 0.1  # of each arm, still at risk at the default horizon
THIN_TAIL, NO_TAIL = 0.15, 0.02  # shares of an arm that are still free of events
OVERRUN = 1.25  # how far a restricted mean may reach past the last time of an arm with no tail
ROUND = np.array([1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9])
CALENDARS = ((1900, 2100), (19000101, 21001231))  # years, and days written as 20201231


@dataclass(frozen=True)
class FollowUpColumns:
    """Of every row of the table. One without a time or a status has NaN and `CENSORED`."""

    name: str
    time: Floats
    status: Ints
    event: str
    censored: str
    competing: tuple[str, ...]


def refuse_stray_keys(options: UserTable) -> None:
    if options.time is not None and options.outcome is None:
        raise InputError(
            "dataset.time needs dataset.outcome: the column with each row's status at that time."
        )
    for key in ("censored", "horizon", "measure"):
        if options.time is None and getattr(options, key) != getattr(UserTable, key):
            raise InputError(f"dataset.{key} needs dataset.time: the column with each row's follow-up time.")


def read_follow_up(source: Source, time: str, status: str, rows: Ints, options: UserTable) -> FollowUpColumns:
    times, column = read_times(source, time, rows), source.numbers(status, rows)
    if cells.count_distinct(column) > limits.FEW_LEVELS:
        raise InputError(
            f"With dataset.time, dataset.outcome is the status at that time, but '{status}' has over "
            f"{limits.FEW_LEVELS} values. Name the column that says whether the event happened."
        )
    classes = Classes.read(column, source.codes(status), [options.event, options.censored])
    if len(classes.labels) > 2:  # or an unknown status would pass for a competing event
        refuse_codes(source, column, cells.read_numbers(column)[0], "")
    event, censored = _event_and_censored(classes, options)
    others = [place for place in range(len(classes.labels)) if place not in (event, censored)]
    code_of = np.full(len(classes.labels), CENSORED)
    code_of[[event, *others]] = EVENT, *range(COMPETING, COMPETING + len(others))
    codes = code_of[classes.places]
    known, size = (classes.places != MISSING) & ~np.isnan(times), len(source.table.frame)
    every_time, every_status = np.full(size, np.nan), np.full(size, CENSORED)
    every_time[rows[known]], every_status[rows[known]] = times[known], codes[known]
    competing = tuple(classes.labels[place] for place in others)
    label = "0" if censored is None else classes.labels[censored]
    return FollowUpColumns(time, every_time, every_status, classes.labels[event], label, competing)


def read_times(source: Source, name: str, rows: Ints) -> Floats:
    advice = "Give the time from the start of follow-up as a plain number, such as (end - start) in days."
    if holds_dates(source.labels(name, rows)):
        raise InputError(f"dataset.time: '{name}' holds dates or durations. {advice}")
    column, values = source.plain_numbers(name, rows)
    known = values[~np.isnan(values)]
    if not known.any():
        raise InputError(f"dataset.time: '{name}' has no time above 0. {advice}")
    in_calendar = any(low <= known.min() and known.max() <= high for low, high in CALENDARS)
    if in_calendar and not source.is_real(name):
        raise InputError(
            f"dataset.time: '{name}' seems to hold dates, such as {cells.spell(known[0])}. {advice}"
        )
    cells.refuse_cells(
        column, values < 0, "a negative time", f"Mend it, or add '{name}>=0' to dataset.where."
    )
    if not source.is_real(name):
        missing_codes.refuse(name, missing_codes.suspect_numbers(values), source.missing.get(name, ()))
    return values


def _event_and_censored(classes: Classes, options: UserTable) -> tuple[int, int | None]:
    """Their places among the labels. Nobody need be censored, so the usual code for it may be absent."""
    count, flags = len(classes.labels), [cells.as_flag(label) for label in classes.labels]
    event = None if options.event is None else classes.find("event", options.event)
    absent = options.censored is not None and cells.as_flag(options.censored) == 0 and 0 not in flags
    absent &= all(cells.as_number(label) is not None for label in classes.labels) or flags == [1]
    censored = None if options.censored is None or absent else classes.find("censored", options.censored)
    if event is not None and event == censored:
        raise InputError(f"dataset.event and dataset.censored are both '{classes.labels[event]}'.")
    if count == 1 and (event is not None or (flags == [1] and censored is None)):
        return 0, None
    if count < 2:
        raise InputError(f"The status '{classes.name}' shows no event: it has only {classes.counted()}.")
    if count == 2 and not absent:
        if event is None and censored is None and re.search("cens|cnsr", cells.fold(classes.name)):
            raise InputError(
                f"Column '{classes.name}' has {classes.counted()}, and by its name either might mean "
                "censored. Say which does with dataset.censored."
            )
        if event is None:
            event = classes.true_one("event", "the event") if censored is None else 1 - censored
        return event, 1 - event
    if event is None or options.censored is None:
        raise InputError(
            f"The status '{classes.name}' has {classes.counted()}. Name the event of interest with "
            "dataset.event, and the label for censored with dataset.censored. Any other is a competing event."
        )
    return event, censored


def add_follow_up(
    study: Study, cohort: Cohort, follow_up: FollowUpColumns, rows: Ints, options: UserTable
) -> tuple[Study, Cohort]:
    """Until the hazards are fitted, `y` is what the outcome would be if censoring were ignored."""
    time, status, notes = follow_up.time[rows], follow_up.status[rows], []
    cohort = replace(cohort, time=time, status=status)
    arms = [cohort.take((cohort.t == arm) & cohort.observed) for arm in range(len(study.arms))]
    latest = [_latest(arm, options.measure) for arm in arms]
    if options.horizon is None:
        ample = [_reached(arm, min(max(AMPLE_ROWS, AMPLE_SHARE * len(arm)), len(arm) / 2)) for arm in arms]
        horizon = _round_down(min(*ample, *latest))
        notes.append(
            f"The horizon of {horizon:,.10g} was chosen from the follow-up. Set dataset.horizon to your own."
        )
    elif (horizon := float(options.horizon)) > min(latest):
        worst = int(np.argmin(latest))
        raise InputError(
            f"dataset.horizon is {cells.spell(horizon)}, when {np.sum(arms[worst].follow_up[0] >= horizon)} "
            f"rows of arm '{study.arms[worst]}' are still followed. An estimate needs {limits.MIN_AT_RISK} "
            f"in each arm. The latest horizon that would do is {cells.spell(min(latest))}, in the units of "
            f"'{follow_up.name}'."
        )
    labels = {key: getattr(follow_up, key) for key in ("event", "censored", "competing")}
    kind = TimeToEvent.of(time, status, horizon, time=follow_up.name, measure=options.measure, **labels)
    _refuse_few_events(study, cohort, kind)
    if kind.competing:
        counts = np.bincount(status[cohort.observed], minlength=len(kind.labels))[COMPETING:]
        rare = tuple(label for label, count in zip(kind.competing, counts, strict=True) if count < RARE)
        study = replace(study, rare_statuses=rare)
        notes.append(
            worded(
                lambda labels: (
                    f"Counted as competing events, after which the event can't happen: {study.outcome} = "
                    f"{cells.quote(labels)}. Only '{kind.censored}' means censored."
                ),
                kind.competing,
                rare,
            )
        )
    events = kind.events(cohort)
    y = np.where(np.isnan(time), np.nan, events if kind.is_risk else np.where(events, time, horizon))
    return replace(study, kind=kind, notes=(*study.notes, *notes)), replace(cohort, y=y)


def _reached(arm: Sample, rows: float) -> float:
    """The latest time at which so many rows are at risk."""
    return float(np.sort(arm.follow_up[0])[-min(math.ceil(rows), len(arm))])


def _latest(arm: Sample, measure: str) -> float:
    """The latest horizon that an arm supports. Few rows at risk matter less where events took the rest."""
    (time, status), latest = arm.follow_up, _reached(arm, limits.MIN_AT_RISK)
    if measure == "rmst":  # to which a thin tail adds little
        curve = Incidence.of(arm, math.inf)
        event_free = curve.hazards.survival
        if event_free[curve.sets.times == latest] <= THIN_TAIL:
            latest = float(time.max()) * (OVERRUN if event_free[-1] <= NO_TAIL else 1)
    return max(latest, float(time[status == CENSORED].min(initial=math.inf)))


def _round_down(time: float) -> float:
    if time <= 0:
        raise InputError("Too few rows of some arm were followed past time 0. Check dataset.time.")
    choices = [
        float(f"{digits}e{math.floor(math.log10(time)) - less}") for digits in ROUND for less in (0, 1)
    ]
    return max(choice for choice in choices if choice <= time)


def _refuse_few_events(study: Study, cohort: Cohort, kind: TimeToEvent) -> None:
    counts = np.bincount(cohort.t, kind.events(cohort)).astype(int)
    if not counts.all() or counts.sum() < limits.MIN_EVENTS:
        shown = ", ".join(f"{count:,} in arm '{arm}'" for count, arm in zip(counts, study.arms, strict=True))
        raise InputError(
            f"Too few events ({study.outcome} = '{kind.event}') by the horizon of "
            f"{cells.spell(kind.horizon)}: {shown}. An estimate needs {limits.MIN_EVENTS}, and an event in "
            "each arm. Check dataset.event, or choose a later dataset.horizon."
        )


def as_plain_outcomes(study: Study, cohort: Cohort) -> list[tuple[Cohort, Study]]:
    """The outcomes that no covariate may give away: for a time to event, both the status and the time."""
    if not isinstance(kind := study.kind, TimeToEvent):
        return [(cohort, study)]
    time, status = cohort.follow_up
    timed = replace(cohort, y=time), replace(study, outcome=kind.time, kind=Continuous())
    events = np.where(cohort.observed, status == EVENT, np.nan)
    if np.nansum(1 - events) < limits.MIN_EVENTS:
        return [timed]
    return [timed, (replace(cohort, y=events), replace(study, kind=Binary()))]
