"""From a table to checked, encoded rows. Files and arrays both come through here."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Exclusion, Study
from pssam_lightning.core.types import Ints
from pssam_lightning.data.tables import labels, limits, remarks
from pssam_lightning.data.tables.columns import settle
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.formats.grid import Table
from pssam_lightning.data.tables.leaks import refuse_leaks
from pssam_lightning.data.tables.roles import Roles
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import UserTable


def prepare(table: Table, roles: Roles, options: UserTable, name: str) -> tuple[Study, Encoding, Cohort]:
    frame = table.frame
    arms = labels.read_treatment(frame[roles.treatment], table.codes.get(roles.treatment, {}), options)
    rows = np.flatnonzero(arms.values >= 0)
    exclusions = [
        Exclusion("missing treatment", neither=int(np.sum(arms.values == labels.MISSING))),
        Exclusion("another treatment", neither=int(np.sum(arms.values == labels.OTHER))),
    ]
    study = Study(name, roles.treatment, roles.outcome, (str(arms.zero), str(arms.one)), id=roles.id)
    y = np.full(len(rows), np.nan)
    if roles.outcome is not None:
        column = frame[roles.outcome].take(rows)
        outcome = labels.read_outcome(column, table.codes.get(roles.outcome, {}), options.event)
        known = ~np.isnan(outcome.values)
        exclusions.append(Exclusion("missing outcome", tuple(_arm_sizes(arms.values[rows[~known]]))))
        rows, y = rows[known], outcome.values[known]
        kind = Continuous() if outcome.one is None else Binary(outcome.one, str(outcome.zero))
        study = replace(study, kind=kind, notes=outcome.notes)
    elif options.event is not None:
        raise InputError("dataset.event needs dataset.outcome.")
    counted = tuple(left for left in exclusions if left.total)
    study = replace(study, rows_read=len(frame), exclusions=counted)
    t = arms.values[rows]
    _refuse_too_few(study, t, y)

    # Until here the index counts the table's rows, so that a refusal can name one.
    covariates = pd.DataFrame(
        {
            name: settle(frame[name].take(rows), name in roles.categorical, name in roles.allowed)
            for name in roles.covariates
        }
    ).reset_index(drop=True)
    encoding = Encoding.fit(covariates, sorted(roles.categorical))
    limits.check_encoded(len(rows), len(encoding.sources))
    x = encoding.transform(covariates)
    if (x == x[0]).all():
        raise InputError("No covariate varies among the rows used, so there is nothing to adjust for.")
    ids = rows + 1 if roles.id is None else frame[roles.id].take(rows).to_numpy()
    cohort = Cohort(x, t, y, covariates=covariates, ids=ids)

    refuse_leaks(cohort, encoding, study, roles.allowed)
    study = replace(
        study,
        missing=remarks.count_missing(cohort, encoding),
        notes=(*study.notes, *remarks.notes(cohort, encoding)),
        warnings=tuple(remarks.warnings(cohort, encoding, study, roles.allowed)),
    )
    return study, encoding, cohort


def _arm_sizes(t: Ints) -> list[int]:
    return np.bincount(t, minlength=2).tolist()


def _refuse_too_few(study: Study, t: Ints, y: np.ndarray) -> None:
    control, treated = _arm_sizes(t)
    if len(t) < limits.MIN_ROWS or min(control, treated) < limits.MIN_ARM:
        raise InputError(
            f"Too few rows: of {study.rows_read:,} read, {len(t):,} can be used, {treated:,} treated "
            f"('{study.arms[1]}') and {control:,} control ('{study.arms[0]}'). An estimate needs "
            f"{limits.MIN_ROWS} rows, with {limits.MIN_ARM} in each arm."
        )
    if (
        isinstance(kind := study.kind, Binary)
        and min(events := int(y.sum()), len(y) - events) < limits.MIN_EVENTS
    ):
        raise InputError(
            f"The outcome '{study.outcome}' is '{kind.event}' in {events:,} rows and '{kind.no_event}' in "
            f"{len(y) - events:,}. An estimate needs {limits.MIN_EVENTS} of each."
        )
