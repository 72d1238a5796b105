"""The files of Stata, SAS and SPSS, with their value labels and dates."""

import codecs
import mmap
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat

from pssam_lightning.core.types import Flags
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import UNUSED_ROWS, Request, Table, unused_positions
from pssam_lightning.errors import InputError

READSTAT = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
}
MOSTLY_LABELLED = 0.75  # a column is a category if more of its values than this have a label of their own

# The display formats of dates that pyreadstat leaves as numbers, with their origin, unit and step.
_SAS_DAYS = r"(DATE|DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|WORDDAT[EX]|WEEKDAT[EX]|JULIAN"
_DATES = {
    r"%-?(t[db]|d).*": ("1960-01-01", "D", 1),
    r"%-?tw.*": ("1960-01-01", "h", 8766 / 52),
    r"%-?tm.*": ("1960-01", "M", 1),
    r"%-?tq.*": ("1960-01", "M", 3),
    r"%-?th.*": ("1960-01", "M", 6),
    r"%-?t[cC].*": ("1960-01-01", "ms", 1),
    r"(MOYR|QYR|WKYR)[0-9.]*": ("1582-10-14", "s", 1),
    rf"({_SAS_DAYS})[0-9.]*": ("1960-01-01", "D", 1),
    r"(DATETIME|DATEAMPM)[0-9.]*": ("1960-01-01", "s", 1),
}
CALENDAR = np.datetime64("0001-01-01"), np.datetime64("10000-01-01")  # Python's
SURELY_A_DATE = 700_000  # so many days from 1960, or fewer, lie within that calendar


def read_statistical(request: Request) -> Table:
    kind = READSTAT[request.path.suffix.lower()]
    read = partial(getattr(pyreadstat, f"read_{kind}"), str(request.path))
    if request.encoding and kind != "por":
        # These files record their encoding, though not always truly. iconv knows fewer aliases than Python.
        name = codecs.lookup(request.encoding).name.replace("_", "-").removesuffix("-sig")
        read = partial(read, encoding={"mac-roman": "macintosh"}.get(name, name))
    _, meta = read(metadataonly=True)
    kept = request.positions(meta.column_names, meta.number_rows or 0)
    names = [meta.column_names[position] for position in kept]
    if kind == "xport":
        _check_transport_file(request.path)
    most = 0 if meta.number_rows else min(limits.MAX_ROWS, limits.MAX_CELLS // len(names)) + 1
    frame = _read_columns(partial(read, row_limit=most), names)
    limits.check_shape(*frame.shape)
    if len(frame) < (meta.number_rows or 0):
        raise InputError(
            f"{request.path} is cut short: it holds {len(frame):,} of {meta.number_rows:,} rows."
        )

    value_labels, codes, partly = meta.variable_value_labels or _catalogue_labels(request, meta), {}, set()
    for name in names:
        if meta.readstat_variable_types[name] == "float" and cells.holds_numbers(frame[name]):
            # Stata's 4-byte 79.04 would otherwise be 79.04000091552734.
            frame[name] = (
                pa.array(frame[name].to_numpy(np.float32)).cast(pa.string()).cast(pa.float64()).to_numpy()
            )
        if labels := value_labels.get(name):
            frame[name], codes[name], is_category = _labelled(frame[name], labels)
            if not is_category:
                partly.add(name)
        elif cells.holds_numbers(frame[name]):
            frame[name] = _as_dates(frame[name], meta.original_variable_types.get(name) or "")
    # Text is skipped, so that a column that isn't used can't fail on its encoding.
    unused = [meta.column_names[position] for position in unused_positions(meta.column_names, kept)]
    numeric = [name for name in unused if meta.readstat_variable_types[name] != "string"]
    first_rows = partial(read, row_limit=UNUSED_ROWS, disable_datetime_conversion=True)
    sample = _read_columns(first_rows, numeric) if numeric else pd.DataFrame()
    described = {
        name: label for name in names if (label := (meta.column_names_to_labels[name] or "").strip())
    }
    return Table(frame, codes, frozenset(partly), sample, described)


def _read_columns(read: Callable[..., Any], names: list[str]) -> pd.DataFrame:
    try:
        return read(usecols=names)[0].infer_objects()  # pyreadstat makes objects of integers beside a gap
    except OverflowError:  # a date beyond the calendar, in a column that pyreadstat doesn't name
        stored = read(usecols=names, disable_datetime_conversion=True)[0].infer_objects()
        for name, column in stored.select_dtypes("number").items():
            if (largest := column.abs().max()) > SURELY_A_DATE:
                try:
                    read(usecols=[name])
                except OverflowError:
                    _refuse_dates(column, (column.abs() == largest).to_numpy())
        raise


def _refuse_dates(column: pd.Series, bad: Flags) -> None:
    if bad.any():
        advice = "The file formats this column as dates. Make such cells missing there, or change the format."
        cells.refuse_cells(column.map(cells.spell), bad, "no date", advice)


def _check_transport_file(path: Path) -> None:
    """A SAS transport file doesn't record its length. It is 80-byte records, with a header for each set."""
    if path.stat().st_size % 80:
        raise InputError(f"{path} is cut short: it ends inside a record. Copy it again.")
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        sets = len(re.findall(rb"HEADER RECORD\*{7}MEMB", data))
    if sets > 1:
        raise InputError(f"{path} holds {sets} data sets. Export the one to analyse to a file of its own.")


def _labelled(column: pd.Series, labels: dict[Any, str]) -> tuple[Any, dict[str, float], bool]:
    """The column as text in which no two codes meet, each label's code, and whether it is a category."""
    places, values = pd.factorize(column)
    uses = Counter(cells.fold(labels.get(value, value)) for value in {*labels, *values})
    worded = {code: cells.spell(label) for code, label in labels.items() if label.strip()}
    own = {code: label for code, label in worded.items() if uses[cells.fold(label)] == 1 and label != "."}
    texts = {code: f"{label} (code {cells.spell(code)})" for code, label in worded.items()} | own
    spelled = [texts.get(value, cells.spell(value)) for value in values]
    codes = {text: number for code, text in texts.items() if (number := cells.as_number(code)) is not None}
    is_category = not cells.holds_numbers(column) or (
        sum(value in own for value in values) > MOSTLY_LABELLED * len(values)
        and all(value in own for value in values if value in labels)
    )
    return pd.array([*spelled, ""], dtype=cells.TEXT).take(places), codes, is_category


def _as_dates(column: pd.Series, display: str) -> Any:
    for pattern, (origin, unit, step) in _DATES.items():
        if re.fullmatch(pattern, display):
            offsets = (column.to_numpy(float) * step).astype(f"timedelta64[{unit}]")
            dates = np.datetime64(origin) + offsets
            _refuse_dates(column, (dates < CALENDAR[0]) | (dates >= CALENDAR[1]))
            return dates.astype("datetime64[ms]")
    return column


def _catalogue_labels(request: Request, meta: Any) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a catalogue beside the data."""
    beside = (request.path.with_suffix(".sas7bcat"), request.path.with_name("formats.sas7bcat"))
    found = [path for path in beside if path.is_file()]
    if request.path.suffix.lower() != ".sas7bdat" or not found:
        return {}
    formats = pyreadstat.read_sas7bcat(str(found[0]))[1].value_labels
    return {name: formats.get(form, {}) for name, form in meta.variable_to_label.items()}
