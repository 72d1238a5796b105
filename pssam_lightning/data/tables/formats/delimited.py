"""CSV and its relatives. Cells stay text, so that labels such as 01 or None reach the checks as typed."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from pssam_lightning.core.types import Flags
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import TOP, Request, Table, collect, find_header, has_text
from pssam_lightning.errors import InputError

SEPARATORS = ",;\t|"
LONGEST_LINE = 10_000_000

_COMMA = r"\s*[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?\s*"
_POINT = r"\s*[+-]?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?\s*"
_THOUSANDS = r"\s*[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}\s*"


def read_delimited(request: Request) -> Table:
    try:
        return _read(request)
    except UnicodeError as error:
        raise _wrong_encoding(request) from error


def _read(request: Request) -> Table:
    line_count = _count_lines(request)
    with _open(request, newline="") as stream:
        lines = iter(partial(stream.readline, LONGEST_LINE), "")
        top = [line.removeprefix("\ufeff") for line in islice(lines, TOP)]
        if not has_text(top):
            raise InputError(f"{request.path} is empty: it has 0 rows.")
        if "\0" in top[0]:
            raise _wrong_encoding(request)
        scored = {mark: find_header(_first_rows(top, mark), request.columns) for mark in SEPARATORS}
        separator = max(scored, key=lambda mark: scored[mark][0])
        skipped = scored[separator][1]
        rows = _rows(chain(top[skipped:], lines), separator, skipped, request)
        header = [cell.strip() for cell in next(rows)]
        frame = collect(header, rows, request.positions(header, line_count - skipped - 1))
    _settle_decimal_marks(frame, separator, request)
    return Table(frame)


def _open(request: Request, newline: str | None) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(pa.input_stream(request.path), request.encoding, newline=newline)
    except LookupError as error:
        raise _wrong_encoding(request) from error


def _wrong_encoding(request: Request) -> InputError:
    return InputError(
        f"{request.path} is not {request.encoding} text. Give its encoding with dataset.encoding, "
        "such as cp1252 or utf-16, or save it as UTF-8."
    )


def _count_lines(request: Request) -> int:
    """A quick pass, so that a file past the limits is refused before any of it is held."""
    lines = size = 0
    with _open(request, newline=None) as stream:
        while block := stream.read(1 << 22):
            lines, size = lines + block.count("\n"), size + len(block)
            limits.check_shape(lines - TOP, 1)
            limits.check_text(size)
    return lines


def _first_rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    """The row that would start at each line."""
    for start in range(len(lines)):
        row: list[str] = []
        with suppress(csv.Error):  # a wrong separator makes one huge field of a wide row
            row = next(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True))
        yield row


def _rows(lines: Iterable[str], separator: str, skipped: int, request: Request) -> Iterator[list[str]]:
    """The header and the rows under it, all of one width. A row of another width would shift its cells."""
    # Strict quoting stops a stray quote from swallowing rows, but it also rejects padding after a quote.
    padding = re.compile(f'" +(?=[{separator}\r\n]|$)')
    tidy = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        while not header[-1].strip():
            header.pop()
        yield header
        width, usual = len(header), None  # some programs end every row with a separator
        for row in filter(has_text, reader):
            usual = usual or max(len(row), width)
            if len(row) != usual or (usual > width and has_text(row[width:])):
                cause = (
                    "Is the file cut short, or the line a note?"
                    if len(row) < usual
                    else "Is a quote missing?"
                )
                raise InputError(
                    f"Line {skipped + reader.line_num:,} of {request.path} has {len(row):,} fields, but the "
                    f"header has {width:,} names. {cause} Give every row a field for each name."
                )
            yield row if usual == width else row[:width]
    except csv.Error as error:
        raise InputError(
            f"{request.path} can't be read at line {skipped + reader.line_num:,}: {error}. "
            "Look for a quote that isn't closed, or for a file cut short."
        ) from error


def _settle_decimal_marks(frame: pd.DataFrame, separator: str, request: Request) -> None:
    """Write decimal commas as points. One that may mark thousands stays, and is refused as a stray cell."""
    names = cells.Lookup(frame.columns)
    everything = request.choose or not request.columns
    used = range(frame.shape[1]) if everything else [names.column(name) for name in request.columns]
    columns = {position: frame.iloc[:, position] for position in used}
    with_commas = [i for i, column in columns.items() if column.str.contains(",", regex=False).any()]
    commas = _marked({i: columns[i] for i in with_commas}, _COMMA)
    if not any(commas.values()):
        return
    points = _marked(columns, _POINT)
    # Beside columns with points, only a semicolon file's commas are trusted, and only where they are certain.
    settled = [
        i for i, certain in commas.items() if not points or (separator == ";" and certain and i not in points)
    ]
    for position in settled:
        column = columns[position]
        frame.isetitem(position, column.mask(_matches(column, _COMMA), column.str.replace(",", ".")))
    for position, certain in points.items():
        if settled and not certain:
            cells.refuse_cells(
                columns[position],
                _matches(columns[position], _THOUSANDS),
                "ambiguous in a file with decimal commas",
                "Write numbers without thousands marks, and with one decimal mark throughout.",
            )


def _matches(column: pd.Series, pattern: str) -> Flags:
    return column.str.fullmatch(pattern).to_numpy(dtype=bool)


def _marked(columns: dict[int, pd.Series], pattern: str) -> dict[int, bool]:
    """The columns with a number of this pattern, and whether one proves the mark to be a decimal mark."""
    found = {position: column[_matches(column, pattern)] for position, column in columns.items()}
    return {i: not _matches(numbers, _THOUSANDS).all() for i, numbers in found.items() if len(numbers)}
