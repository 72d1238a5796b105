"""`dataset.where`: conditions such as `age>=20`. They are parsed, and never run as code."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.data.tables import cells
from pssam_lightning.errors import InputError

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SIGN = re.compile(r"(!=|<=|>=|==|=|<|>)")
_QUOTED = re.compile(r"""(["'`])(.*)\1""")


@dataclass(frozen=True)
class Criterion:
    column: str
    sign: str
    value: str

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {self.value}"


def parse(text: str, header: list[str] | None = None) -> Criterion:
    """A name may hold a sign too, so with a `header` the split comes after the longest name that is in it."""
    splits = [
        Criterion(_unquoted(text[: sign.start()]), sign[0].replace("==", "="), _unquoted(text[sign.end() :]))
        for sign in _SIGN.finditer(text)
    ]
    splits = [split for split in splits if split.column and split.value]
    if not splits:
        raise InputError(
            f"dataset.where: '{text}' is no condition. Write a column, one of = != < <= > >=, and a value, "
            """as in 'dataset.where=["age>=20","site!=north"]'."""
        )
    if header is None:
        return splits[0]
    names = cells.Lookup(header)
    best = next((split for split in reversed(splits) if names.positions(split.column)), splits[0])
    try:
        return Criterion(header[names.column(best.column)], best.sign, best.value)
    except InputError as error:
        raise InputError(f"dataset.where: {error}") from None


def _unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text.strip())
    return found[2] if found else text.strip()


def compare(condition: Criterion, column: pd.Series) -> np.ndarray:
    """Which cells lie on the right side of a number or a date. A missing one doesn't."""
    if (bound := cells.as_number(condition.value)) is not None and column.dtype.kind != "M":
        values, stray = cells.read_numbers(column)
        cells.refuse_cells(column, stray, "not a number", f"dataset.where can't test it for {condition}.")
        if column.dtype.kind == "f" and column.dtype.itemsize == 4:
            bound = float(np.float32(bound))  # or a stored 0.1 would exceed 0.1
        return ORDERS[condition.sign](values, bound)
    day = pd.to_datetime(condition.value, format="%Y-%m-%d", errors="coerce")
    if pd.isna(day):
        raise InputError(
            f"dataset.where: in '{condition}', {condition.sign} needs a number, or a date like 2020-12-31. "
            "Give each condition as an item of its own; a row must meet them all."
        )
    text = column.astype(cells.TEXT).fillna("").str.strip()
    days = pd.to_datetime(text.str[:10], format="%Y-%m-%d", errors="coerce")
    bad = (days.isna() & ~text.str.lower().isin(cells.MISSING)).to_numpy()
    cells.refuse_cells(
        column, bad, "not a date like 2020-12-31", f"dataset.where can't test it for {condition}."
    )
    return ORDERS[condition.sign](days, day).to_numpy()
