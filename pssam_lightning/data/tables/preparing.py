"""From a table to checked, encoded rows. Files and arrays both come through here."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Ints
from pssam_lightning.data.tables import limits, remarks, undeclared
from pssam_lightning.data.tables.columns import settle
from pssam_lightning.data.tables.design import add_design
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.follow_up import add_follow_up
from pssam_lightning.data.tables.formats.grid import Table
from pssam_lightning.data.tables.leaks import check_leaks
from pssam_lightning.data.tables.recoding import Recoding
from pssam_lightning.data.tables.roles import Roles
from pssam_lightning.data.tables.selection import select_rows
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import UserTable


def prepare(table: Table, roles: Roles, options: UserTable, name: str) -> tuple[Study, Encoding, Cohort]:
    source = Source(table, roles.missing, options.decimal)
    study, kept = select_rows(source, roles, options, name)
    rows = kept.rows
    covariates, encoding = _encoded(source, roles, rows)
    limits.check_encoded(len(rows), len(encoding.sources))
    x = encoding.transform(covariates)
    if roles.covariates and (x == x[0]).all():
        raise InputError("No covariate varies among the rows used, so there is nothing to adjust for.")
    ids = rows + 1 if roles.id is None else _exact(table.frame[roles.id].take(rows))
    cohort = Cohort(x, kept.t, kept.y, kept.weight, covariates=covariates, ids=ids)
    if kept.follow_up is not None:
        study, cohort = add_follow_up(study, cohort, kept.follow_up, rows, options)
    study, cohort = add_design(study, cohort, source, roles, rows, options.randomised)

    warnings = (
        *study.warnings,
        *(check_leaks(cohort, encoding, study, roles.allowed) if roles.covariates else ()),
        *undeclared.warnings(table, roles, rows, cohort),
        *remarks.warnings(cohort, encoding, study, roles),
    )
    notes = (*study.notes, *remarks.notes(cohort, encoding))
    study = replace(study, missing=remarks.count_missing(cohort, encoding), notes=notes, warnings=warnings)
    return replace(study, labels=table.labels), encoding, cohort


def _encoded(source: Source, roles: Roles, rows: Ints) -> tuple[pd.DataFrame, Encoding]:
    columns = {}
    for name in roles.covariates:
        categorical = name in roles.categorical
        columns[name] = settle(source.covariate(name, rows, categorical), categorical, name in roles.allowed)
    covariates = (pd.DataFrame(columns) if columns else pd.DataFrame(index=rows)).reset_index(drop=True)
    encoding = Encoding.fit(covariates, sorted(roles.categorical), set(filter(source.is_real, roles.missing)))
    replayed = {*columns, roles.outcome, roles.time}  # the outcome's serve to score new rows
    recodings = {
        name: each for name, each in source.recodings.items() if name in replayed and each != Recoding()
    }
    return covariates, replace(encoding, recodings=recodings)


def _exact(ids: pd.Series) -> np.ndarray:
    """Whole numbers beside a gap would otherwise become floats, which round long ones."""
    return ids.to_numpy(object) if ids.dtype.kind in "iu" and ids.hasnans else ids.to_numpy()
