"""Whether a covariate is numbers, labels, or something that must not be guessed at."""

import re

import numpy as np
import pandas as pd

from pssam_lightning.core.privacy import RARE
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.limits import FEW_LEVELS
from pssam_lightning.data.tables.roles import to_paste
from pssam_lightning.errors import InputError

FEW_STRAYS = 0.05  # a smaller share of text among numbers is a mistake, whatever their count

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    rf"|\d\d?[-/. ]*{_MONTH}[-/, ]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_MEASURE = re.compile(r"\W{0,3}\d[\d.,'\s]*\D{0,8}")  # <5, $1,200, 12%, 70 kg


def settle(column: pd.Series, categorical: bool, allowed: bool) -> pd.Series:
    """The covariate with numbers written as text turned into numbers, or a refusal."""
    if column.dtype.kind in "mM" and not categorical:
        raise _date_refusal(column)
    if _is_few_words(column):
        return column  # spares the checks below, since a table of sequences has thousands of such columns
    values, stray = cells.read_numbers(column)
    if not stray.any() and np.isnan(values).all():
        raise InputError(f"Column '{column.name}' is missing in every row used. Fill it, or leave it out.")
    labels = stray.any() or isinstance(column.dtype, pd.CategoricalDtype)
    if not labels:
        cells.require_numbers(column, values, stray)
        column = column if cells.holds_numbers(column) else _from_text(column, values, categorical)
    if labels or categorical:
        distinct = cells.count_distinct(column)
        if not categorical:
            _refuse_lookalikes(column, values, stray)
            if distinct > FEW_LEVELS and not allowed:
                _refuse_free_text(column, distinct)
        advice = f"Column '{column.name}' has {distinct:,}. Group them, or leave it out."
        limits.at_most(distinct, limits.MAX_LEVELS, "levels in a category", advice)
    return column


def _is_few_words(column: pd.Series) -> bool:
    most = min(FEW_LEVELS, limits.MAX_LEVELS)
    few = cells.holds_labels(column) and 0 < cells.count_distinct(column) <= most
    return few and all(str(label).isalpha() for label in column.unique())


def _from_text(column: pd.Series, values: Floats, categorical: bool) -> pd.Series:
    text = column.astype(cells.TEXT).str.strip().mask(np.isnan(values))
    numbers = pd.Series(values, column.index, name=column.name)
    # Codes such as 01, or 250.1 beside 250.10, would lose their spelling as numbers.
    if text.str.match(r"0[0-9]").any() or (categorical and text.nunique() > numbers.nunique()):
        return text
    whole = (values == np.round(values)).all() and np.abs(values).max() < 2**53
    return numbers.astype(np.int64) if whole else numbers


def _refuse_lookalikes(column: pd.Series, values: Floats, stray: Flags) -> None:
    """Dates and mistyped numbers would become a category of meaningless levels."""
    override = f"If these are labels, add {to_paste('categorical', [str(column.name)])}."
    sample = [cells.fold(cell) for cell in column[stray].unique()[: limits.MAX_LEVELS]]
    numbers = values[~np.isnan(values)]
    if stray.sum() > len(numbers) and sum(bool(_DATE.match(text)) for text in sample) > len(sample) / 2:
        raise _date_refusal(column)
    measures = len(pd.unique(numbers)) + sum(bool(_MEASURE.fullmatch(text)) for text in sample)
    words = sum(not _MEASURE.fullmatch(text) for text in sample)
    if measures > max(FEW_LEVELS, words) or stray.sum() < FEW_STRAYS * len(numbers):
        cells.require_numbers(column, values, stray, override)


def _refuse_free_text(column: pd.Series, distinct: int) -> None:
    counts = column.value_counts()
    if counts[counts < RARE].sum() > counts.sum() / 2:
        raise InputError(
            f"Column '{column.name}' looks like an identifier or free text: {distinct:,} labels in "
            f"{len(column):,} rows. Leave it out, or derive a number or a few categories from it. "
            f"To keep it, with rare labels pooled, add {to_paste('allow_leaks', [str(column.name)])}."
        )


def holds_dates(column: pd.Series) -> bool:
    """Or durations. Its first cells are judged."""
    first = column.dropna().head(100)
    dates = sum(bool(_DATE.match(cells.fold(cell))) for cell in first)
    return column.dtype.kind in "mM" or dates > len(first) / 2


def _date_refusal(column: pd.Series) -> InputError:
    return InputError(
        f"Column '{column.name}' holds dates or times. Derive a number from it, such as an age, a year, "
        "or the days since a fixed date."
    )
