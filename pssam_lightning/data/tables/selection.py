"""Which rows are analysed, with their arms, outcomes and weights, and a count of those left out."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pssam_lightning.core.study import Exclusion, Study
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.data.tables import cells, labels, limits, missing_codes
from pssam_lightning.data.tables.follow_up import FollowUpColumns, read_follow_up, refuse_stray_keys
from pssam_lightning.data.tables.outcomes import read_outcome
from pssam_lightning.data.tables.recoding import is_among
from pssam_lightning.data.tables.roles import Roles
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import UserTable

HEAVY_LOSS = 0.1  # of an arm's outcomes


@dataclass(frozen=True)
class Selection:
    rows: Ints  # in the table
    t: Ints
    y: Floats
    weight: Floats
    follow_up: FollowUpColumns | None = None

    def take(self, kept: Flags) -> Selection:
        return Selection(self.rows[kept], self.t[kept], self.y[kept], self.weight[kept], self.follow_up)


def select_rows(source: Source, roles: Roles, options: UserTable, name: str) -> tuple[Study, Selection]:
    refuse_stray_keys(options)
    rows, ineligible = _eligible(source, roles)
    treatment = _treatment(source, roles.treatment)
    arms = labels.read_treatment(treatment.take(rows), source.codes(roles.treatment), options)
    if len(arms.labels) > 2 and not source.is_real(roles.treatment):
        _refuse_codes(source, treatment.take(rows), arms)
    study = Study(name, roles.treatment, roles.outcome, arms.labels, id=roles.id, rows_read=len(treatment))
    exclusions = [_by_arm(reason, treatment.take(gone), arms) for reason, gone in ineligible.items()]
    exclusions += [
        Exclusion("missing treatment", neither=int(np.sum(arms.values == labels.MISSING))),
        Exclusion("another treatment", neither=int(np.sum(arms.values == labels.OTHER))),
    ]
    kept = Selection(rows, arms.values, np.full(len(rows), np.nan), np.ones(len(rows))).take(arms.values >= 0)
    _refuse_separate_rows(source, roles, kept.rows, rows[arms.values == labels.MISSING])

    def without(gone: Flags, reason: str) -> Selection:
        exclusions.append(
            Exclusion(reason, tuple(np.bincount(kept.t[gone], minlength=len(study.arms)).tolist()))
        )
        return kept.take(~gone)

    if roles.weights is not None:
        kept = replace(kept, weight=_weights(source, roles.weights, kept.rows))
        kept = without(kept.weight == 0, "a weight of 0")
    if roles.outcome is not None and roles.time is not None:
        follow_up = read_follow_up(source, roles.time, roles.outcome, kept.rows, options)
        kept = replace(kept, y=follow_up.time[kept.rows], follow_up=follow_up)
    elif roles.outcome is not None:
        outcome = read_outcome(source, roles.outcome, kept.rows, options.event)
        kept = replace(kept, y=outcome.values.copy())
        study = replace(study, kind=outcome.kind, notes=outcome.notes, warnings=outcome.warnings)
    elif options.event is not None:
        raise InputError("dataset.event needs dataset.outcome.")
    if roles.outcome is not None:
        if options.missing_outcome == "drop":
            kept = without(np.isnan(kept.y), "missing outcome")
        study = _with_loss(study, kept)
    _refuse_too_few(study, kept if roles.outcome is None else kept.take(~np.isnan(kept.y)))
    weight = kept.weight / kept.weight.max()  # first, so that no sum overflows and equal weights become 1
    weight /= np.sort(weight).mean()  # sorted, so that the rows' order can't change its last digit
    counted = tuple(gone for gone in exclusions if gone.total)
    return replace(study, exclusions=counted), replace(kept, weight=weight)


def _eligible(source: Source, roles: Roles) -> tuple[Ints, dict[str, Ints]]:
    """The rows that meet `dataset.where`, and those that each condition leaves out in turn."""
    rows, gone = np.arange(len(source.table.frame)), {}
    for condition in dict.fromkeys(roles.where):
        met = source.meets(condition, rows)
        if not met.any():
            raise InputError(f"dataset.where: none of the {len(rows):,} rows left meets '{condition}'.")
        rows, gone[f"not {condition}"] = rows[met], rows[~met]
    return rows, gone


def _treatment(source: Source, name: str) -> pd.Series:
    with suppress(InputError):  # whatever 1,000 means, it serves as a label
        return source.numbers(name, may_be_labels=True)
    return source.labels(name)


def _refuse_codes(source: Source, treatment: pd.Series, arms: labels.Arms) -> None:
    """An unknown treatment is no arm."""
    name = str(treatment.name)
    suspects = [label for label in arms.labels if missing_codes.is_non_answer(label)]
    numbers = missing_codes.suspect_numbers(cells.read_numbers(treatment)[0])
    missing_codes.refuse(name, suspects or numbers, source.missing.get(name, ()))


def _refuse_separate_rows(source: Source, roles: Roles, with_arm: Ints, without_arm: Ints) -> None:
    """An export such as REDCap's has a row for each form of a record."""

    def filled(name: str, rows: Ints) -> int:
        values, stray = cells.read_numbers(source.labels(name, rows))
        return int(np.sum(stray | ~np.isnan(values)))

    for role, name in (("outcome", roles.outcome), ("time", roles.time)):
        if name is not None and (count := filled(name, without_arm)) and not filled(name, with_arm):
            raise InputError(
                f"No row has both the arm, '{roles.treatment}', and the {role}, '{name}': the {count:,} rows "
                f"that have the {role} have no arm. Merge each subject's rows into one."
            )


def _by_arm(reason: str, treatment: pd.Series, arms: labels.Arms) -> Exclusion:
    counts = tuple(
        int(is_among(treatment, [label], flags=len(arms.labels) == 2).sum()) for label in arms.labels
    )
    return Exclusion(reason, counts, len(treatment) - sum(counts))


def _weights(source: Source, name: str, rows: Ints) -> Floats:
    column, values = source.plain_numbers(name, rows)
    advice = f"Give every row a sampling weight of 0 or more, or add '{name}>0' to dataset.where."
    cells.refuse_cells(column, np.isnan(values), "a missing weight", advice)
    cells.refuse_cells(column, values < 0, "a negative weight", advice)
    if not values.any():
        raise InputError(f"Every weight in '{name}' is 0, which leaves no rows.")
    return values


def _with_loss(study: Study, kept: Selection) -> Study:
    """Says how many outcomes are lost, as a warning if the estimate leans much on the correction."""
    if not np.isnan(kept.y).any():
        return study
    lost, sizes = (np.bincount(t, minlength=len(study.arms)) for t in (kept.t[np.isnan(kept.y)], kept.t))
    study = replace(study, lost=tuple(lost.tolist()))
    return (
        replace(study, warnings=(*study.warnings, study.loss)) if (lost > HEAVY_LOSS * sizes).any() else study
    )


def _refuse_too_few(study: Study, known: Selection) -> None:
    sizes = np.bincount(known.t, minlength=len(study.arms))
    if sizes.sum() < limits.MIN_ROWS or sizes.min() < limits.MIN_ARM:
        shown = [f"{size:,} in arm '{label}'" for size, label in zip(sizes, study.arms, strict=True)]
        advice = " Merge a small arm with another, or leave it out with dataset.where."
        if len(sizes) == 2:
            shown = [f"{sizes[1]:,} treated ('{study.arms[1]}')", f"{sizes[0]:,} control ('{study.arms[0]}')"]
            advice = ""
        raise InputError(
            f"Too few rows: of {study.rows_read:,} read, {sizes.sum():,} can be used: {', '.join(shown)}. "
            f"An estimate needs {limits.MIN_ROWS} rows{' with an outcome' * bool(study.outcome)}, and "
            f"{limits.MIN_ARM} in each arm.{advice}"
        )
    if classes := study.kind.classes:
        events, others = int(known.y.sum()), int(np.sum(known.y == 0))
        if min(events, others) < limits.MIN_EVENTS:
            raise InputError(
                f"The outcome '{study.outcome}' is '{classes[1]}' in {events:,} rows and '{classes[0]}' "
                f"in {others:,}. An estimate needs {limits.MIN_EVENTS} of each."
            )
