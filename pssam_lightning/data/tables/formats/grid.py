"""What the readers share: the request, its answer, and finding a table in rows of text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pssam_lightning.data.tables import cells, limits

TOP = 50  # the header is among this many lines
BATCH = 512  # rows held as Python strings at once


@dataclass(frozen=True)
class Request:
    path: Path
    columns: Sequence[str]  # they must exist, and they tell which line is the header
    encoding: str = "utf-8"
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


def collect(header: list[str], rows: Iterable[list[str]], kept: list[int]) -> pd.DataFrame:
    """The kept columns of rows as wide as the header, as text."""
    chunks: list[list[pa.Array]] = [[] for _ in kept]
    rows, count = iter(rows), 0
    while batch := list(islice(rows, BATCH)):
        count += len(batch)
        limits.check_shape(count, len(kept))
        flat = pa.array(batch, pa.list_(pa.large_string())).flatten()
        for chunk, position in zip(chunks, kept, strict=True):
            chunk.append(flat.take(np.arange(position, len(flat), len(header))))
    columns = [pa.chunked_array(chunk, pa.large_string()) for chunk in chunks]
    frame = pd.DataFrame({i: pd.arrays.ArrowStringArray(column) for i, column in enumerate(columns)})
    frame.columns = [header[position] for position in kept]
    return frame
