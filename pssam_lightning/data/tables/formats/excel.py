"""Excel workbooks. Cells become the text that a CSV would hold."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
lazy from openpyxl import load_workbook

from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import TOP, Request, Table, find_header, gather, has_text
from pssam_lightning.errors import InputError

BATCH = 512  # rows held as Python strings at once
UNSAVED, SAVED_ZERO = "\0no value", "\0zero"  # stand for formulas; no workbook can hold these texts
# Excel escapes these control characters, and openpyxl leaves them so. A name such as tile_x1024_ must stay.
ESCAPED_SPACE = re.compile("_x(000[9A-Da-d])_")

Sheets = dict[str, Callable[[], Iterable[Sequence[Any]]]]


def read_xlsx(request: Request) -> Table:
    with ZipFile(request.path) as archive:
        limits.check_text(sum(member.file_size for member in archive.infolist()))
    # Row by row, since pandas would pad the sheet out to its farthest stray cell.
    with (
        closing(load_workbook(request.path, read_only=True)) as typed,
        closing(load_workbook(request.path, read_only=True, data_only=True)) as saved,
    ):
        for sheet in (*typed.worksheets, *saved.worksheets):
            sheet.reset_dimensions()  # some programs record them wrongly
        sheets: Sheets = {
            sheet.title: partial(_rows, sheet, saved[sheet.title]) for sheet in typed.worksheets
        }
        table = _read(sheets, request)
    _settle_formulas(table.frame, request)
    return table


def _rows(typed: Any, saved: Any) -> Iterator[list[Any]]:
    """Cells' values. openpyxl gives formulas or saved values, so a sheet with formulas is read twice."""
    saved_rows, place = saved.iter_rows(), 0
    for number, row in enumerate(typed.iter_rows()):
        values = [cell.value for cell in row]
        if formulas := [position for position, cell in enumerate(row) if cell.data_type == "f"]:
            results, place = next(islice(saved_rows, number - place, None)), number + 1
            for position in formulas:
                result = results[position]
                stand_ins = {None: UNSAVED, 0: SAVED_ZERO} if result.data_type == "n" else {}
                values[position] = stand_ins.get(result.value, result.value)
        yield values


def _settle_formulas(frame: pd.DataFrame, request: Request) -> None:
    """Programs that write formulas without calculating them save no value, or 0 for every one."""
    names = cells.Lookup(frame.columns)
    needed = {position for name in request.columns for position in names.positions(name)}
    for position, (name, column) in enumerate(frame.items()):
        unsaved, zero = (column == UNSAVED).to_numpy(bool), (column == SAVED_ZERO).to_numpy(bool)
        if (request.choose or position in needed) and (unsaved.any() or (zero.all() and request.choose)):
            raise InputError(
                f"Column '{name}' has a formula without a calculated value in row {unsaved.argmax() + 1}. "
                f"Open {request.path} in a spreadsheet, recalculate it and save it, or leave the column out."
            )
        if unsaved.any() or zero.any():
            frame.isetitem(position, column.mask(unsaved, "").mask(zero, "0"))


def read_xls(request: Request) -> Table:
    frames = pd.read_excel(request.path, sheet_name=None, header=None, dtype=object, na_filter=False)
    return _read({name: frame.to_numpy for name, frame in frames.items()}, request)


def _text(rows: Iterable[Sequence[Any]]) -> Iterator[list[str]]:
    return ([_spell(cell) for cell in row] for row in rows)


def _spell(cell: Any) -> str:
    if isinstance(cell, str) and "_x000" in cell:
        cell = re.sub(r"\r\n?", "\n", ESCAPED_SPACE.sub(lambda code: chr(int(code[1], 16)), cell))
    text = "" if cell is None else cells.spell(cell)
    # A number's point is never a thousands mark, and a fourth decimal keeps it from looking like one.
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text


def _read(sheets: Sheets, request: Request) -> Table:
    headers = {
        name: find_header(islice(_text(rows()), TOP), request.columns) for name, rows in sheets.items()
    }
    name = _choose_sheet({name: score[0] for name, (score, _) in headers.items()}, request)
    rows = filter(has_text, islice(_text(sheets[name]()), headers[name][1], None))
    if not (header := next(rows, None)):
        raise InputError(f"Sheet '{name}' of {request.path} is empty: it has 0 rows.")
    padded = (row[: len(header)] + [""] * (len(header) - len(row)) for row in rows)
    return gather(header, _batches(padded, len(header)), request.positions(header, 0))


def _batches(rows: Iterator[list[str]], width: int) -> Iterator[pa.Table]:
    while batch := list(islice(rows, BATCH)):
        columns = [pa.array(column, pa.large_string()) for column in zip(*batch, strict=True)]
        yield pa.table(columns, names=[str(position) for position in range(width)])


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
