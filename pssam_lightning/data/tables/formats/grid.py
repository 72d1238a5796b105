"""What the readers share: the request, its answer, and finding a table in rows of text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pssam_lightning.core.types import Flags
from pssam_lightning.data.tables import cells, limits

TOP = 50  # the header is among this many lines
UNUSED_ROWS, UNUSED_COLUMNS = 20_000, 200  # how much of the unused columns is kept for the checks


@dataclass(frozen=True)
class Request:
    path: Path
    columns: Sequence[str]  # they must exist, and they tell which line is the header
    encoding: str | None = None
    sheet: str | int | None = None
    choose: Callable[[list[str]], Sequence[str]] | None = None  # the columns to read, given the header

    def positions(self, header: list[str], rows: int) -> list[int]:
        """The columns to read, once it is known that they exist and fit."""
        limits.check_shape(0, len(header))
        names = cells.Lookup(header)
        found = [names.column(name) for name in (self.choose(header) if self.choose else self.columns)]
        kept = sorted(set(found)) if self.choose else list(range(len(header)))
        limits.check_shape(rows, len(kept))
        return kept


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    codes: dict[str, dict[str, float]] = field(default_factory=dict)  # by column, each value label's code
    partly_labelled: frozenset[str] = frozenset()  # numbers, of which a few have a value label
    unused: pd.DataFrame = field(default_factory=pd.DataFrame)  # the first rows of columns without a role
    labels: dict[str, str] = field(default_factory=dict)  # by column, its variable label


def find_header(rows: Iterable[list[str]], columns: Sequence[str]) -> tuple[tuple[int, bool, int, int], int]:
    """How much the best row looks like the header, and its place: the first with most named columns."""
    wanted = {cells.fold(name) for name in columns}
    best = (0, False, -TOP, 0), 0
    for place, row in enumerate(rows):
        filled = [cell for cell in row[: limits.MAX_COLUMNS] if cell.strip()]
        hits = len(wanted.intersection(map(cells.fold, filled)))
        if filled:
            best = max(best, ((hits, len(filled) > 1, -place, len(filled)), place))
        if hits == len(wanted) and len(filled) > 1:
            break
    return best


def has_text(row: Sequence[str]) -> bool:
    return any(map(str.strip, row))


def filled(column: pa.ChunkedArray) -> Flags:
    return np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))


def unused_positions(header: list[str], kept: list[int]) -> list[int]:
    return sorted(set(range(len(header))) - set(kept))[:UNUSED_COLUMNS]


def gather(header: list[str], tables: Iterable[pa.Table], kept: list[int]) -> Table:
    """The kept columns of tables of text as wide as the header, without their blank rows."""
    unused = unused_positions(header, kept)
    pieces: list[pa.Table] = []
    samples: list[pa.Table] = []
    count = 0
    for table in map(_without_blank_rows, tables):
        if count < UNUSED_ROWS:
            samples.append(table.select(unused))
        count += len(table)
        limits.check_shape(count, len(kept))
        pieces.append(table.select(kept))
    if not count:
        return Table(pd.DataFrame())
    sample = _as_frame(samples, [header[position] for position in unused]).head(UNUSED_ROWS)
    return Table(_as_frame(pieces, [header[position] for position in kept]), unused=sample)


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = np.ones(len(table), dtype=bool)
    for column in table.itercolumns():
        blank &= ~filled(column)
        if not blank.any():
            return table
    return table.filter(~blank)


def _as_frame(pieces: list[pa.Table], names: list[str]) -> pd.DataFrame:
    columns = pa.concat_tables(pieces).columns
    frame = pd.DataFrame({i: pd.arrays.ArrowStringArray(column) for i, column in enumerate(columns)})
    frame.columns = names
    return frame
