"""Writing a table as CSV that is safe to open in a spreadsheet."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pssam_lightning.data.tables import cells
from pssam_lightning.files import whole_file

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NEGATIVE = r"^\s*-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*$"
_NEEDS_QUOTES = r'[,;"\t\r\n]'  # a spreadsheet may split on ; or a tab, and find a formula after it


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 with no index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = _as_text(pd.Series([str(name) for name in frame.columns]))
    columns = [
        pa.array(column, from_pandas=True) if column.dtype.kind in "iuf" else _as_text(column)
        for _, column in frame.items()
    ]
    header = io.StringIO()
    writer = csv.writer(
        header, lineterminator="\n", quoting=csv.QUOTE_ALL if _needs_quotes(names) else csv.QUOTE_MINIMAL
    )
    writer.writerow(names.to_pylist())
    # Arrow is many times faster than DataFrame.to_csv. Its "needed" quotes all text, needed or not.
    style = "needed" if any(map(_needs_quotes, columns)) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    with whole_file(Path(path)) as draft, draft.open("wb") as stream:
        stream.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, names=names.to_pylist()), stream, options)


def _as_text(column: pd.Series) -> pa.Array:
    text = pa.array(column.astype(cells.TEXT))
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _needs_quotes(column: pa.Array) -> bool:
    return column.type == pa.large_string() and bool(
        pc.any(pc.match_substring_regex(column, _NEEDS_QUOTES)).as_py()
    )
