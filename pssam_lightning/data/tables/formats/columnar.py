"""Arrow's own files: Parquet and Feather."""

from typing import Any

import pandas as pd
import pyarrow as pa
lazy from pyarrow.dataset import dataset, field

from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.formats.grid import UNUSED_ROWS, Request, Table, unused_positions
from pssam_lightning.errors import InputError

NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def read_parquet(request: Request) -> Table:
    return _read(request, "parquet")


def read_feather(request: Request) -> Table:
    with request.path.open("rb") as stream:
        if stream.read(4) == b"FEA1":
            raise InputError(
                f"{request.path} is in Feather V1, which Arrow is dropping. Save it as Feather V2, with "
                "R's arrow::write_feather or pandas' to_feather, or as Parquet or CSV."
            )
    return _read(request, "feather")


def _read(request: Request, kind: str) -> Table:
    file = dataset(request.path, format=kind)
    stored = [name for name in file.schema.names if not name.startswith("__index_level_")]
    header = [name.strip() for name in stored]
    kept = request.positions(header, file.count_rows())
    names = cells.Lookup(header)
    for position in kept:
        names.column(header[position])  # refuses a duplicate, which would replace its namesake below

    def columns(positions: list[int]) -> dict[str, Any]:
        return {header[position]: field(stored[position]) for position in positions}

    described = (file.schema.pandas_metadata or {}).get("columns", [])
    # Parquet stores a category of numbers as plain numbers.
    categories = {
        str(entry["field_name"]).strip() for entry in described if entry["pandas_type"] == "categorical"
    }
    unused = columns(unused_positions(header, kept))
    return Table(
        _as_frame(file.to_table(columns(kept)), categories),
        unused=_as_frame(file.head(UNUSED_ROWS, unused), categories) if unused else pd.DataFrame(),
    )


def _as_frame(table: pa.Table, categories: set[str]) -> pd.DataFrame:
    # Without pandas' metadata, a named index comes back as a column.
    frame = table.to_pandas(ignore_metadata=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type in NULLABLE and column.null_count and frame[name].abs().max() >= 2**53:
            frame[name] = column.to_pandas(types_mapper=NULLABLE.get)  # as floats, these would be rounded
        if name in categories:
            frame[name] = frame[name].astype("category")
    return frame
