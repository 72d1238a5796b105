"""CSV and its relatives. Cells stay text, so that labels such as 01 or None reach the checks as typed."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pssam_lightning.data.tables import limits
from pssam_lightning.data.tables.formats.grid import (
    TOP,
    Request,
    Table,
    filled,
    find_header,
    gather,
    has_text,
)
from pssam_lightning.data.tables.formats.packing import open_bytes
from pssam_lightning.errors import InputError

SEPARATORS = ",;\t|"
LONGEST_LINE = 10_000_000
BLOCK = 1 << 23  # characters parsed at once


@dataclass(frozen=True)
class _Block:
    """Whole rows of the file."""

    text: str
    above: int  # lines before it


def read_delimited(request: Request) -> Table:
    try:
        return _read(request)
    except UnicodeError as error:
        raise _wrong_encoding(request) from error


def _read(request: Request) -> Table:
    line_count = _count_lines(request)
    separator, skipped = _find_header(request)
    with _open(request) as stream:
        top = csv.reader(islice(_lines(stream), skipped, None), delimiter=separator, skipinitialspace=True)
        header = [cell.strip() for cell in next(top)]
        while not header[-1]:
            header.pop()
        above = skipped + top.line_num
        kept = request.positions(header, line_count - above)
        blocks = _blocks(stream, separator, above, request)
        first = next(blocks, _Block("\n", above))
        rows = csv.reader(io.StringIO(first.text), delimiter=separator)
        width = max(len(header), len(next(filter(has_text, rows), [])))
        parser = _Parser(request, separator, len(header), width)
        tables: Iterable[pa.Table] = map(parser.parse, chain([first], blocks))
        if width > len(header):
            tables = _named_fields(
                iter(tables), len(header), parser.wrong_width(above + rows.line_num, width)
            )
        return gather(header, tables, kept)


def _open(request: Request) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(open_bytes(request.path), request.encoding or "utf-8")
    except LookupError as error:
        raise _wrong_encoding(request) from error


def _lines(stream: io.TextIOWrapper) -> Iterator[str]:
    return (line.removeprefix("\ufeff") for line in iter(partial(stream.readline, LONGEST_LINE), ""))


def _wrong_encoding(request: Request) -> InputError:
    return InputError(
        f"{request.path} is not {request.encoding or 'utf-8'} text. Give its encoding with "
        "dataset.encoding, such as cp1252 or utf-16, or save it as UTF-8."
    )


def _count_lines(request: Request) -> int:
    """A quick pass, so that a file past the limits is refused before any of it is held."""
    lines = size = 0
    with _open(request) as stream:
        while block := stream.read(BLOCK):
            lines, size = lines + block.count("\n"), size + len(block)
            limits.check_shape(lines - TOP, 1)
            limits.check_text(size)
    return lines


def _find_header(request: Request) -> tuple[str, int]:
    """The separator that shows most of the named columns, and the number of lines above them."""
    with _open(request) as stream:
        top = list(islice(_lines(stream), TOP))
    if not has_text(top):
        raise InputError(f"{request.path} is empty: it has 0 rows.")
    if "\0" in top[0]:
        raise _wrong_encoding(request)
    scored = {mark: find_header(_first_rows(top, mark), request.columns) for mark in SEPARATORS + " "}
    separator = max(SEPARATORS, key=lambda mark: scored[mark][0])
    # Any title has spaces, so they separate only where they show more of the columns.
    if scored[" "][0][0] > scored[separator][0][0]:
        separator = " "
    return separator, scored[separator][1]


def _first_rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    """The row that would start at each line."""
    for start in range(len(lines)):
        row: list[str] = []
        with suppress(csv.Error):  # a wrong separator makes one huge field of a wide row
            row = next(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True))
        yield row


def _blocks(stream: io.TextIOWrapper, separator: str, above: int, request: Request) -> Iterator[_Block]:
    """The text in pieces that end outside quotes. Arrow would let a stray quote swallow the rows after it."""
    mark, padding = re.escape(separator), "" if separator == " " else " *+"
    field = rf'(?:"(?:[^"]++|"")*+"{padding}|(?!")[^{mark}\n]*+)'
    whole_rows = re.compile(rf"(?:{field}(?:{mark}{field})*+\n)*+")
    # It takes a quoted cell whole, so that no separator or line break inside it counts.
    padded_cell = re.compile(rf'(^|{mark}) *+("(?:[^"]++|"")*+)', re.MULTILINE)
    rest = ""
    while text := stream.read(BLOCK) + stream.readline(LONGEST_LINE):
        text = rest + text + "\n" * (not text.endswith("\n"))
        if padding and ' "' in text:  # to Arrow, a quote after a space is part of the cell
            text = padded_cell.sub(r"\1\2", text)
        end = found.end() if '"' in text and (found := whole_rows.match(text)) else len(text)
        rest = text[end:]
        if not end:
            break
        yield _Block(text[:end], above)
        above += text.count("\n", 0, end)
    if rest:
        raise InputError(
            f"{request.path} can't be read at line {above + 1:,}. "
            "Look there for a quote that isn't closed, or for a file cut short."
        )


@dataclass(frozen=True)
class _Parser:
    request: Request
    separator: str
    names: int  # in the header
    width: int  # of the first row, which the others must share

    def parse(self, block: _Block) -> pa.Table:
        """A row of another width is refused unless it is blank, since its cells may have shifted."""
        wrong = []

        def on_wrong_width(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.separator, "").replace('"', "").strip():
                return "skip"
            wrong.append(row)
            return "error"

        data, names = block.text.encode(), [str(position) for position in range(self.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_wrong_width
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:
            if not wrong:
                raise
            before = f"\n{block.text}".partition(f"\n{wrong[0].text}\n")[0]
            line = block.above + f"{before}\n".count("\n")
            raise self.wrong_width(line, wrong[0].actual_columns) from None
        if " " not in block.text:
            return table
        return pa.table([pc.utf8_trim(column, " ") for column in table.columns], names)

    def wrong_width(self, line: int, fields: int) -> InputError:
        cause = (
            "Is the file cut short, or the line a note?"
            if fields < self.names
            else "Does a cell hold the separator without quotes, or does a column lack its name?"
        )
        return InputError(
            f"Line {line:,} of {self.request.path} has {fields:,} fields, but the header has "
            f"{self.names:,} names. {cause} Give every row a field for each name."
        )


def _named_fields(tables: Iterator[pa.Table], names: int, too_wide: InputError) -> Iterator[pa.Table]:
    """Rows wider than the header either end in separators, or begin with R's row names, which all differ."""
    first = next(tables)
    row_names = []
    starts_unnamed = first.num_columns == names + 1 and filled(first[names]).any()
    for table in chain([first], tables):
        if starts_unnamed:
            row_names += table[0].filter(filled(table[0])).chunks
        elif any(filled(column).any() for column in table.columns[names:]):
            raise too_wide
        yield table.remove_column(0) if starts_unnamed else table.select(range(names))
    found = pa.chunked_array(row_names, pa.large_string())
    if len(found.unique()) < len(found):
        raise too_wide
