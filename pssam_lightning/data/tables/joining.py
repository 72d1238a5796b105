"""X and the arrays of the Python API as one table, with no row out of line."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.data.tables import cells, limits
from pssam_lightning.errors import InputError

ROLES = {
    "y": "outcome",
    "groups": "cluster",
    "sample_weight": "weights",
    "known_propensity": "propensity",
    **{key: key for key in ("treatment", "time", "id", "cluster", "weights", "strata", "propensity")},
}
"""The arguments that may be arrays, and their keys."""


def join(covariates: Any, given: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, and the `dataset.*` keys that name its columns. The caller's objects are left as they were.

    Each of `given`, by its argument's name, is None, the name of a column of X, or a value for each row.
    """
    if given["treatment"] is None:
        raise InputError("Pass the treatment: a label for each row of X, as treatment=...")
    table = cells.as_frame(covariates)
    if not len(table):
        raise InputError(f"X has no rows: its shape is {table.shape}.")
    limits.check_shape(*table.shape)
    frame = table.reset_index(drop=True)
    frame.columns = [cells.spell(name) for name in frame.columns]
    added: list[pd.Series] = []
    keys: dict[str, Any] = {}
    for argument, values in given.items():
        key = ROLES[argument]
        if values is None:
            continue
        if key in keys:
            raise InputError(f"{argument} is given twice, under both of its names. Give one.")
        if _names_columns(argument, values, frame):
            keys[key] = values
            continue
        columns = _as_columns(argument, values, len(frame))
        for column in columns:
            added.append(column.rename(_name(column, key, frame, [other.name for other in added])))
        keys[key] = (
            added[-1].name if len(columns) == 1 else [column.name for column in added[-len(columns) :]]
        )
    refuse_other_indexes({"X": covariates, **given})
    return pd.concat([frame, *added], axis=1), keys


def _names_columns(argument: str, values: Any, frame: pd.DataFrame) -> bool:
    if isinstance(values, list | tuple) and ROLES[argument] == "propensity":
        return len(values) <= limits.MAX_ARMS and all(isinstance(name, str) for name in values)
    if isinstance(values, str | int) and not cells.Lookup(frame.columns).positions(values):
        raise InputError(
            f"{argument} must hold a value for each row of X, or name one of its columns. X has no column "
            f"{values!r}; it has {cells.quote(frame.columns, 30)}."
        )
    return isinstance(values, str | int)


def _as_columns(argument: str, values: Any, rows: int) -> list[pd.Series]:
    if isinstance(values, dict | set) or not hasattr(values, "__len__"):
        raise InputError(f"{argument} must hold a value for each row of X, such as a column of your table.")
    table = cells.as_frame(values, argument=argument)
    if len(table) != rows:
        raise InputError(f"X has {rows:,} rows, but {argument} has {len(table):,}.")
    if table.shape[1] != 1 and not (
        ROLES[argument] == "propensity" and 1 < table.shape[1] <= limits.MAX_ARMS
    ):
        raise InputError(f"{argument} must be one column, but has {table.shape[1]:,}.")
    named = table.columns[0] != "x0"
    return [column if named else column.rename(None) for _, column in table.reset_index(drop=True).items()]


def _name(column: pd.Series, role: str, frame: pd.DataFrame, taken: list[str]) -> str:
    """The column's own name if it is free. One derived from a covariate often carries that covariate's."""
    name = role if column.name in (None, "") else cells.spell(column.name)
    for position in np.flatnonzero(frame.columns == name):
        if role in ("treatment", "outcome", "time", "id") and frame.iloc[:, position].equals(column):
            raise InputError(f"Column '{name}' is used twice, as the {role} and in X. Drop it from X.")
    used = {*frame.columns, *taken}
    name = role if name in used else name
    while name in used:
        name += "_"
    return name


def refuse_other_indexes(given: dict[str, Any]) -> None:
    indexes = {name: one.index for name, one in given.items() if isinstance(one, pd.DataFrame | pd.Series)}
    for (first, index), (second, other) in pairwise(indexes.items()):
        if not index.equals(other):
            raise InputError(
                f"{first} and {second} have different indexes, so their rows may not line up. Align them, "
                f"or pass {second}.to_numpy() to pair rows by position."
            )
