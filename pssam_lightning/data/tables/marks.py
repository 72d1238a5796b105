"""Numbers written with decimal commas or thousands marks. A column's own cells tell which mark is which."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pssam_lightning.core.types import Flags
from pssam_lightning.data.tables import cells, limits

OTHER = {".": ",", ",": "."}
_SPACES = "' \u00a0\u2009\u2019\u202f"  # these mark only thousands
_PROVEN_POINT = r"\s*[+-]?(0?\.[0-9]+|[0-9]*\.([0-9]{1,2}|[0-9]{4,})|[0-9]{4,}\.[0-9]+)\s*"
_GLANCE = 100  # cells that settle most columns without a pass over the rest


@dataclass(frozen=True)
class Marks:
    """What a point or a comma is known to mean in a column."""

    decimal: str = ""
    thousands: str = ""


@dataclass(frozen=True)
class Marked:
    column: pd.Series  # as numbers if it had such marks, and otherwise as it came
    marks: Marks  # those that it had
    doubtful: bool = False  # its points were taken for decimal ones, though each has three digits after it


def read_marks(column: pd.Series, known: Marks, may_be_labels: bool = False) -> Marked:
    """`known` settles what the cells leave open. Without it, that is refused."""
    unchanged = Marked(column, Marks())
    if (
        cells.holds_numbers(column)
        or cells.holds_labels(column)
        or pd.api.types.infer_dtype(column) != "string"
    ):
        return unchanged
    text = column.astype(cells.TEXT)
    if _is_plain(pa.array(text)):
        return unchanged
    text = text.fillna("").str.strip().str.replace("\N{MINUS SIGN}", "-")
    text = text.mask(text.str.lower().isin(cells.MISSING), "")
    possible = [mark for mark in OTHER if _matches(text, _number(mark)).all()]
    used = [mark for mark in OTHER if _has(text, mark).any()]
    if len(possible) == 2 and used:
        if used[0] not in (known.decimal, known.thousands) and used == ["."] and not _dwarfed(text):
            return Marked(column, Marks(), doubtful=True)
        possible = [_known_decimal(column, used[0], known)]
    if not possible or (possible[0] == "." and not _has(text, f",{_SPACES}").any()):
        return unchanged
    decimal = possible[0]
    if decimal == "," != known.decimal and may_be_labels and (known.decimal == "." or _are_lists(text)):
        return unchanged
    plain = text.str.replace(f"[{OTHER[decimal]}{_SPACES}]", "", regex=True).str.replace(",", ".")
    numbers = pd.Series(cells.read_numbers(plain)[0], column.index, name=column.name)
    return Marked(numbers, Marks(decimal * (decimal in used), OTHER[decimal] * (OTHER[decimal] in used)))


def refuse_doubtful(columns: Iterable[Marked]) -> None:
    """Beside a column with decimal commas, 1.234 may well be a whole number."""
    columns = list(columns)
    if any(marked.marks.decimal == "," for marked in columns):
        for marked in columns:
            if marked.doubtful:
                _known_decimal(marked.column, ".", Marks())


def _is_plain(text: pa.Array) -> bool:
    """A quick way to tell most columns: they have no mark, or only points that are plainly decimal ones."""
    proven = pc.any(pc.match_substring_regex(text[:_GLANCE], f"^{_PROVEN_POINT}$")).as_py()
    return not pc.any(pc.match_substring_regex(text, f"[,{_SPACES}{'' if proven else '.'}]")).as_py()


def _known_decimal(column: pd.Series, mark: str, known: Marks) -> str:
    if mark not in (known.decimal, known.thousands):
        cells.refuse_cells(
            column,
            _has(column.astype(cells.TEXT).fillna(""), mark),
            f"unclear, since '{mark}' may mark decimals or thousands",
            "Say which the decimal mark is, with dataset.decimal=point or dataset.decimal=comma, "
            "or write the numbers with a decimal point and no thousands marks.",
        )
    return mark if mark == known.decimal else OTHER[mark]


def _number(decimal: str) -> str:
    """A blank, or a number with this decimal mark."""
    grouped = "|".join(f"([{mark}][0-9]{{3}})+" for mark in (OTHER[decimal], _SPACES))
    whole, fraction = f"([1-9][0-9]{{0,2}}({grouped})|[0-9]+)", f"[{decimal}][0-9]+"
    return f"([+-]?({whole}({fraction})?|{fraction})([eE][+-]?[0-9]+)?)?"


def _matches(text: pd.Series, pattern: str) -> Flags:
    return text.str.fullmatch(pattern).to_numpy(dtype=bool)


def _has(text: pd.Series, characters: str) -> Flags:
    return text.str.contains(f"[{characters}]").to_numpy(dtype=bool)


def _dwarfed(text: pd.Series) -> bool:
    """Whether cells such as 2.424, read as decimals, are far smaller than cells such as 352 beside them."""
    sizes, pointed = np.abs(cells.read_numbers(text)[0]), _has(text, ".")
    whole = sizes[~pointed & (sizes > 0)]
    return bool(len(whole)) and not np.median(whole) <= 5 * np.median(sizes[pointed])


def _are_lists(text: pd.Series) -> bool:
    """Answers such as 1, 2 and "1,2". As labels they lose nothing, even if they are numbers after all."""
    labels = set(text.unique())
    pairs = [label.split(",") for label in labels if "," in label]
    halves = all(pair[-1] == "5" for pair in pairs)
    return len(labels) <= limits.FEW_LEVELS and not halves and all(labels.issuperset(pair) for pair in pairs)
