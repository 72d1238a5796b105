"""From a table to checked, encoded rows. Files and arrays both come through here."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from pssam_lightning.data.tables import labels, limits, remarks
from pssam_lightning.data.tables.columns import settle
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.formats.grid import Table
from pssam_lightning.data.tables.leaks import check_leaks
from pssam_lightning.data.tables.outcomes import read_outcome
from pssam_lightning.data.tables.recoding import Recoding, is_among
from pssam_lightning.data.tables.roles import Roles
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError
from pssam_lightning.records import Cohort, Exclusion, Ints, Study
from pssam_lightning.settings.datasets import UserTable


def prepare(table: Table, roles: Roles, options: UserTable, name: str) -> tuple[Study, Encoding, Cohort]:
    frame, source = table.frame, Source(table, roles.missing, options.decimal)
    rows, ineligible = _eligible(source, roles)
    treatment = _treatment(source, roles.treatment)
    arms = labels.read_treatment(treatment.take(rows), source.codes(roles.treatment), options)
    exclusions = [_by_arm(reason, treatment.take(gone), arms) for reason, gone in ineligible.items()]
    exclusions += [
        Exclusion("missing treatment", neither=int(np.sum(arms.values == labels.MISSING))),
        Exclusion("another treatment", neither=int(np.sum(arms.values == labels.OTHER))),
    ]
    rows, t = rows[arms.values >= 0], arms.values[arms.values >= 0]
    study = Study(name, roles.treatment, roles.outcome, str(arms.one), str(arms.zero), id=roles.id)
    y = None
    if roles.outcome is not None:
        outcome = read_outcome(source, roles.outcome, rows, options.event)
        known = ~np.isnan(outcome.values)
        control, treated = _arm_sizes(t[~known])
        exclusions.append(Exclusion("missing outcome", treated, control))
        rows, t, y = rows[known], t[known], outcome.values[known]
        study = replace(
            study, event=outcome.one, no_event=outcome.zero, notes=outcome.notes, warnings=outcome.warnings
        )
    elif options.event is not None:
        raise InputError("dataset.event needs dataset.outcome.")
    counted = tuple(left for left in exclusions if left.treated or left.control or left.neither)
    study = replace(study, rows_read=len(frame), exclusions=counted)
    _refuse_too_few(study, t, y)

    covariates, encoding = _encoded(source, roles, rows)
    limits.check_encoded(len(rows), len(encoding.sources))
    x = encoding.transform(covariates)
    if (x == x[0]).all():
        raise InputError("No covariate varies among the rows used, so there is nothing to adjust for.")
    ids = rows + 1 if roles.id is None else _exact(frame[roles.id].take(rows))
    cohort = Cohort(covariates, x, t, y, ids)

    doubts = check_leaks(cohort, encoding, study, roles.allowed)
    study = replace(
        study,
        missing=remarks.count_missing(cohort, encoding),
        notes=(*study.notes, *remarks.notes(cohort, encoding)),
        warnings=(*study.warnings, *doubts, *remarks.warnings(cohort, encoding, study, roles)),
    )
    return study, encoding, cohort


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


def _by_arm(reason: str, treatment: pd.Series, arms: labels.Coded) -> Exclusion:
    treated, control = (int(is_among(treatment, [label]).sum()) for label in (arms.one, arms.zero))
    return Exclusion(reason, treated, control, len(treatment) - treated - control)


def _encoded(source: Source, roles: Roles, rows: Ints) -> tuple[pd.DataFrame, Encoding]:
    columns = {}
    for name in roles.covariates:
        categorical = name in roles.categorical
        columns[name] = settle(source.covariate(name, rows, categorical), categorical, name in roles.allowed)
    covariates = pd.DataFrame(columns).reset_index(drop=True)
    encoding = Encoding.fit(covariates, sorted(roles.categorical), set(filter(source.is_real, roles.missing)))
    recodings = {name: source.recodings[name] for name in columns if source.recodings[name] != Recoding()}
    return covariates, replace(encoding, recodings=recodings)


def _exact(ids: pd.Series) -> np.ndarray:
    """Whole numbers beside a gap would otherwise become floats, which round long ones."""
    return ids.to_numpy(object) if ids.dtype.kind in "iu" and ids.hasnans else ids.to_numpy()


def _arm_sizes(t: Ints) -> list[int]:
    return np.bincount(t, minlength=2).tolist()


def _refuse_too_few(study: Study, t: Ints, y: np.ndarray | None) -> None:
    control, treated = _arm_sizes(t)
    if len(t) < limits.MIN_ROWS or min(control, treated) < limits.MIN_ARM:
        raise InputError(
            f"Too few rows: of {study.rows_read:,} read, {len(t):,} can be used, {treated:,} treated "
            f"('{study.treated}') and {control:,} control ('{study.control}'). An estimate needs "
            f"{limits.MIN_ROWS} rows, with {limits.MIN_ARM} in each arm."
        )
    if y is not None and study.binary and min(events := int(y.sum()), len(y) - events) < limits.MIN_EVENTS:
        raise InputError(
            f"The outcome '{study.outcome}' is '{study.event}' in {events:,} rows and '{study.no_event}' in "
            f"{len(y) - events:,}. An estimate needs {limits.MIN_EVENTS} of each."
        )
