"""X, y and the treatment of the Python API as one table, with no row out of line."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.data.tables import cells, limits
from pssam_lightning.errors import InputError


def join(covariates: Any, y: Any, treatment: Any) -> tuple[pd.DataFrame, str, str | None]:
    """The table, and the names of its treatment and outcome. The caller's objects are left as they were."""
    if treatment is None:
        raise InputError("Pass the treatment: a label for each row of X, as treatment=...")
    table = cells.as_frame(covariates)
    if table.empty:
        raise InputError(f"X has no rows or no columns: its shape is {table.shape}.")
    limits.check_shape(*table.shape)
    indexes = {"X": table.index} if _has_index(covariates) else {}
    frame = table.reset_index(drop=True)
    frame.columns = [cells.spell(name) for name in frame.columns]
    added: dict[str, pd.Series] = {}
    for argument, role, values in (("treatment", "treatment", treatment), ("y", "outcome", y)):
        if values is None:
            continue
        column = _as_column(argument, values, len(frame))
        if _has_index(values):
            indexes[argument] = column.index
        column = column.reset_index(drop=True)
        added[role] = column.rename(_name(column, role, frame, [other.name for other in added.values()]))
    _refuse_other_indexes(indexes)
    outcome = added["outcome"].name if "outcome" in added else None
    return pd.concat([frame, *added.values()], axis=1), added["treatment"].name, outcome


def _has_index(values: Any) -> bool:
    return isinstance(values, pd.DataFrame | pd.Series)


def _as_column(argument: str, values: Any, rows: int) -> pd.Series:
    if isinstance(values, str | dict | set) or not hasattr(values, "__len__"):
        raise InputError(f"{argument} must hold a value for each row of X, such as a column of your table.")
    table = cells.as_frame(values, argument=argument)
    if len(table) != rows:
        raise InputError(f"X has {rows:,} rows, but {argument} has {len(table):,}.")
    if table.shape[1] != 1:
        raise InputError(f"{argument} must be one column, but has {table.shape[1]:,}.")
    return table.iloc[:, 0].rename(None) if table.columns[0] == "x0" else table.iloc[:, 0]


def _name(column: pd.Series, role: str, frame: pd.DataFrame, taken: list[str]) -> str:
    """The column's own name if it is free. One derived from a covariate often carries that covariate's."""
    name = role if column.name in (None, "") else cells.spell(column.name)
    for position in np.flatnonzero(frame.columns == name):
        if frame.iloc[:, position].equals(column):
            raise InputError(f"Column '{name}' is used twice, as the {role} and in X. Drop it from X.")
    used = {*frame.columns, *taken}
    name = role if name in used else name
    while name in used:
        name += "_"
    return name


def _refuse_other_indexes(indexes: dict[str, pd.Index]) -> None:
    for (first, index), (second, other) in pairwise(indexes.items()):
        if not index.equals(other):
            raise InputError(
                f"{first} and {second} have different indexes, so their rows may not line up. Align them, "
                f"or pass {second}.to_numpy() to pair rows by position."
            )
