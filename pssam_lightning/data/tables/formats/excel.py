"""Excel workbooks. Cells become the text that a CSV would hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any
from zipfile import ZipFile

import pandas as pd

from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import TOP, Request, Table, collect, find_header, has_text
from pssam_lightning.errors import InputError

Sheets = dict[str, Callable[[], Iterable[Sequence[Any]]]]


def read_xlsx(request: Request) -> Table:
    from openpyxl import load_workbook

    with ZipFile(request.path) as archive:
        limits.check_text(sum(member.file_size for member in archive.infolist()))
    # Row by row, since pandas would pad the sheet out to its farthest stray cell.
    with closing(load_workbook(request.path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
        return _read(
            {sheet.title: partial(sheet.iter_rows, values_only=True) for sheet in book.worksheets}, request
        )


def read_xls(request: Request) -> Table:
    frames = pd.read_excel(request.path, sheet_name=None, header=None, dtype=object, na_filter=False)
    return _read({name: frame.to_numpy for name, frame in frames.items()}, request)


def _text(rows: Iterable[Sequence[Any]]) -> Iterator[list[str]]:
    return (["" if cell is None else cells.spell(cell) for cell in row] for row in rows)


def _read(sheets: Sheets, request: Request) -> Table:
    headers = {
        name: find_header(islice(_text(rows()), TOP), request.columns) for name, rows in sheets.items()
    }
    name = _choose_sheet({name: score[0] for name, (score, _) in headers.items()}, request)
    rows = filter(has_text, islice(_text(sheets[name]()), headers[name][1], None))
    if not (header := next(rows, None)):
        raise InputError(f"Sheet '{name}' of {request.path} is empty: it has 0 rows.")
    padded = (row[: len(header)] + [""] * (len(header) - len(row)) for row in rows)
    return Table(collect(header, padded, request.positions(header, 0)))


def _choose_sheet(hits: dict[str, int], request: Request) -> str:
    """The sheet asked for, by name or by its number from 1; otherwise the one that has the named columns."""
    names = list(hits)
    if request.sheet is not None:
        found = cells.Lookup(names).positions(request.sheet)
        found = found or cells.Lookup(range(1, len(names) + 1)).positions(request.sheet)
        if not found:
            raise InputError(
                f"dataset.sheet='{request.sheet}' is not among the sheets: {cells.quote(names, 30)}."
            )
        return names[found[0]]
    best = [name for name in names if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(
            f"The sheets {cells.quote(best)} all have these columns. Choose one with dataset.sheet."
        )
    return best[0]
