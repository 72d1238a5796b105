"""What a cell or a name means, however it is spelled. Training and prediction both read through here."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.errors import InputError

TEXT = pd.StringDtype("pyarrow")
MISSING = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "null"})
FLAGS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
SAS_ZERO = 16.0**-65  # what pandas.read_sas makes of a transport file's 0
_NUMBER = re.compile(r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$")


def spell(value: Any) -> str:
    """A cell or a name as text. The float 1.0 is "1", since a gap turns a column of integers into floats."""
    if isinstance(value, float | np.floating):
        return str(value + 0).removesuffix(".0")
    return str(value).strip()


def briefly(value: float) -> str:
    """A number as a name. A whole one may be a code, and keeps every digit."""
    return f"{value:z.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.7g}"


def fold(value: Any) -> str:
    """Text without its case, spacing, Unicode form and final full stop, and "1.0" as "1"."""
    return _fold(spell(value))


@lru_cache(maxsize=16_384)
def _fold(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())
    if text[-2:-1].isalpha():
        return text.removesuffix(".")
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text)


def as_number(value: Any) -> float | None:
    text = fold(value)
    return float(text) if _NUMBER.match(text) else None


def as_flag(value: Any) -> float | None:
    """0 or 1 for a spelling of false or true, and None for anything else."""
    number = FLAGS.get(fold(value), as_number(value))
    return number if number in (0, 1) else None


def quote(values: Iterable[Any], most: int = 8) -> str:
    """A short list for a message."""
    shown = [text if len(text) <= 60 else text[:57] + "..." for text in map(str, values)]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(f"'{text}'" for text in shown[:most]) + more


class Lookup:
    """Finds a name or label among some: as typed, then in any case and spacing, then as a number."""

    def __init__(self, known: Iterable[Any]) -> None:
        self.known = list(known)
        self._indexes: dict[Any, dict[Any, list[int]]] = {}

    def _flag(self, value: Any) -> float | None:
        # Hydra reads `no` as False, so words meet words. Beside a 2, though, a 1 needn't mean yes.
        return as_flag(value) if self._all_flags else FLAGS.get(fold(value))

    @cached_property
    def _all_flags(self) -> bool:
        return all(as_flag(known) is not None or fold(known) in MISSING for known in self.known)

    def positions(self, wanted: Any) -> list[int]:
        for key in (spell, fold, as_number, self._flag):
            if key not in self._indexes:
                self._indexes[key] = {}
                for position, known in enumerate(self.known):
                    self._indexes[key].setdefault(key(known), []).append(position)
            if (sought := key(wanted)) is not None and sought in self._indexes[key]:
                return self._indexes[key][sought]
        return []

    def column(self, name: Any) -> int:
        """The position of the one column of this name."""
        found = self.positions(name)
        if len(found) > 1:
            raise InputError(
                f"The column name '{name}' is duplicated: columns {found[0] + 1} and {found[1] + 1} "
                "both have it. Rename one."
            )
        if not found:
            names = {fold(known): known for known in self.known}
            near = [names[match] for match in difflib.get_close_matches(fold(name), names)]
            hint = f"Did you mean {quote(near)}?" if near else f"The columns are {quote(self.known, 30)}."
            raise InputError(f"There is no column '{name}'. {hint}")
        return found[0]


def find_column(name: Any, names: Iterable[Any]) -> str:
    """The real name of the column that a user means."""
    lookup = Lookup(names)
    return spell(lookup.known[lookup.column(name)])


def holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def holds_labels(column: pd.Series) -> bool:
    """A quick way to tell most columns of labels: by their dtype, or by a word in the first cell."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    first = column.array[0] if len(column) else None
    return isinstance(first, str) and first.isalpha() and fold(first) not in MISSING | {"inf", "infinity"}


def read_numbers(column: pd.Series) -> tuple[Floats, Flags]:
    """A column as float64, NaN where it has no number, and which cells are neither numbers nor missing."""
    stray = np.zeros(len(column), dtype=bool)
    if holds_numbers(column):
        return column.to_numpy(dtype=float, na_value=np.nan), stray
    # Arrow rounds correctly, so a number read from text equals the one written. pandas.to_numeric doesn't.
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(column.astype(TEXT)).fill_null("")))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    absent = pc.is_in(text, pa.array(sorted(MISSING)))
    try:
        values = pc.if_else(absent, None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        number = pc.match_substring_regex(text, _NUMBER.pattern)
        values = pc.if_else(number, text, None).cast(pa.float64())
        stray = ~np.asarray(pc.or_(number, absent))
    return values.to_numpy(zero_copy_only=False), stray


def refuse_cells(column: pd.Series, bad: Flags, problem: str, advice: str) -> None:
    """Name the first bad cell, if there is one. The column's index counts the table's rows from 0."""
    if bad.any():
        row = int(bad.argmax())
        others = f", and {bad.sum() - 1:,} more such cells" if bad.sum() > 1 else ""
        raise InputError(
            f"Column '{column.name}' has {quote([column.iloc[row]])} in row {column.index[row] + 1}, "
            f"which is {problem}{others}. {advice}"
        )


def require_numbers(column: pd.Series, values: Floats, stray: Flags, advice: str = "") -> Floats:
    """The values that `read_numbers` gave, unless a cell is stray or infinite."""
    fix = "Write a plain number, such as 1234.5, leave the cell blank, or list it in dataset.missing."
    if stray.any():
        # A cell such as 2,5 is stray only because of another, which is the one to name.
        worded = stray & ~column.astype(TEXT).str.fullmatch(r"[-+0-9.,' ]*[0-9] *").to_numpy(
            bool, na_value=False
        )
        stray = worded if worded.any() else stray
        fix += "" if worded.any() else " A column needs one decimal mark, which dataset.decimal can name."
    refuse_cells(column, stray, "not a number", f"{fix} {advice}".strip())
    refuse_cells(column, np.isinf(values), "infinite", fix)
    return values


def _factorize(column: pd.Series) -> tuple[Ints, Any]:
    try:
        return column.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"Column '{column.name}' holds lists or records. Give each cell one value."
        ) from error


def count_distinct(column: pd.Series) -> int:
    return len(_factorize(column)[1])


def read_groups(column: pd.Series) -> Ints:
    """Each cell's group, or -1 if it is missing. Ids can differ in case alone, so no spellings are merged."""
    groups, distinct = _factorize(column if column.dtype.kind != "O" else column.astype(TEXT).str.strip())
    values, stray = read_numbers(pd.Series(distinct))
    absent = (pd.Series(distinct) == "").to_numpy(bool) if stray.any() else np.isnan(values)
    return np.where(np.append(absent, True)[groups], -1, groups)


def _order(key: str) -> tuple[bool, bool, float, str]:
    # "NA" comes last, where a blank would, so that the two give the same features.
    number = as_number(key)
    return key in MISSING, number is None, number or 0.0, key


def read_labels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Each cell's place among the column's labels, -1 for a blank, and the labels in a canonical order.

    Spellings that differ in case or spacing are one label, written the most common way.
    """
    codes, distinct = _factorize(column)
    spellings = [spell(value) for value in np.asarray(distinct)]
    keys = [fold(spelling) for spelling in spellings]
    counts = np.bincount(codes + 1, minlength=len(keys) + 1)[1:]
    usual = {key: spelling for _, spelling, key in sorted(zip(counts, spellings, keys, strict=True)) if key}
    places = {key: place for place, key in enumerate(sorted(usual, key=_order))}
    recode = np.array([*(places.get(key, -1) for key in keys), -1])
    return recode[codes], [usual[key] for key in places]


def as_labels(values: np.ndarray, names: Sequence[str]) -> pd.Series:
    """0, 1 and so on as the user's labels: numbers or booleans where that is what they spell."""
    labels: list[Any] = list(names)
    numbers = [as_number(label) for label in labels]
    if set(labels) == {"False", "True"}:
        labels = [label == "True" for label in labels]
    elif all(spell(number) == fold(label) != "none" for number, label in zip(numbers, labels, strict=True)):
        labels = pd.to_numeric(labels).tolist()
    return pd.Series(values).map(dict(enumerate(labels)))


def with_true_zeros(frame: pd.DataFrame) -> pd.DataFrame:
    """A new frame with 0 for `SAS_ZERO`, which lives on in files that were written from such a frame."""
    mended = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        dtype = column.dtype
        if dtype.name in ("float64", "Float64") and (column.array == SAS_ZERO).any():
            mended.isetitem(position, column.replace(SAS_ZERO, 0.0))
        elif isinstance(dtype, pd.StringDtype) and (column.array == str(SAS_ZERO)).any():
            mended.isetitem(position, column.replace(str(SAS_ZERO), "0"))
        elif isinstance(dtype, pd.CategoricalDtype) and SAS_ZERO in dtype.categories:
            mended.isetitem(position, column.astype(object).replace(SAS_ZERO, 0.0).astype("category"))
    return mended


def as_frame(table: Any, names: Sequence[str] | None = None, argument: str = "X") -> pd.DataFrame:
    """A frame, series, array or list of rows as a frame. Nameless columns take `names`, or x0, x1, ..."""
    if hasattr(table, "toarray"):
        table = table.toarray()
    elif hasattr(table, "to_pandas"):
        table = table.to_pandas()
    try:
        frame = pd.DataFrame(table)
    except (ValueError, TypeError) as error:
        raise InputError(f"{argument} must have a row for each subject: {error}") from error
    frame, width = with_true_zeros(frame), frame.shape[1]
    nameless = frame.columns.dtype.kind == "i" and frame.columns.equals(pd.RangeIndex(width))
    if not nameless:
        return frame
    if names is not None and len(names) != width:
        raise InputError(f"X has {width} columns, but the model has {len(names)}: {quote(names)}.")
    frame.columns = [f"x{i}" for i in range(width)] if names is None else list(names)
    return frame
