"""From a user's file to a frame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.formats.columnar import read_feather, read_parquet
from pssam_lightning.data.tables.formats.delimited import read_delimited
from pssam_lightning.data.tables.formats.excel import read_xls, read_xlsx
from pssam_lightning.data.tables.formats.grid import Request, Table
from pssam_lightning.data.tables.formats.packing import PACKED, inner_name
from pssam_lightning.data.tables.formats.statistical import READSTAT, read_statistical
from pssam_lightning.errors import InputError

READERS = {
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".feather", ".arrow"), read_feather),
    **dict.fromkeys((".xlsx", ".xlsm"), read_xlsx),
    ".xls": read_xls,
    **dict.fromkeys(READSTAT, read_statistical),
}
UNREAD = {".rds", ".rdata", ".rda", ".json", ".jsonl", ".ods", ".xlsb", ".pkl", ".npz", ".7z"}


def read_table(
    path: str | Path, columns: Sequence[str], encoding: str | None = None, sheet: str | int | None = None
) -> pd.DataFrame:
    """Every column of a file that must have `columns`. Text files and workbooks give cells of text."""
    return read(Request(Path(str(path)).expanduser(), columns, encoding, sheet)).frame


def read(request: Request) -> Table:
    path, suffix = request.path, request.path.suffix.lower()
    try:
        if not path.is_file():
            raise InputError(
                f"{path} is a folder, not a table." if path.is_dir() else f"There is no file {path}."
            )
        if suffix in UNREAD:
            raise InputError(f"A {suffix} file can't be read. Save {path} as CSV or Parquet.")
        if suffix in PACKED and (inner := inner_name(path)).suffix.lower() in {*READERS, *UNREAD, ".tar"}:
            raise InputError(
                f"{path} holds {inner.name}, but only text is read from a packed file. Unpack it."
            )
        table = READERS.get(suffix, read_delimited)(request)
    except InputError, MemoryError, ImportError:
        raise
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror or error}") from error
    except Exception as error:  # the readers share no type of error for a damaged file
        raise InputError(
            f"{path} can't be read as a {suffix or 'text'} file: {error}. If it is damaged or cut short, "
            "export it again. If its text is in another encoding, set dataset.encoding."
        ) from error
    if table.frame.empty:
        raise InputError(f"{path} has a header and 0 rows.")
    return replace(table, frame=cells.with_true_zeros(table.frame))
