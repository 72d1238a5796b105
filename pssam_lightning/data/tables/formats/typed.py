"""Files whose columns have types: Parquet, and those of Stata, SAS and SPSS."""

import codecs
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import Request, Table
from pssam_lightning.errors import InputError

READSTAT = {".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav"}


def read_parquet(request: Request) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(request.path) as file:
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        kept = request.positions([name.strip() for name in stored], file.metadata.num_rows)
        table = file.read([stored[position] for position in kept])
    # Without pandas' metadata, a named index comes back as a column.
    return Table(table.to_pandas(ignore_metadata=True).rename(columns=str.strip))


def read_statistical(request: Request) -> Table:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{READSTAT[request.path.suffix.lower()]}")
    # These files record their own encoding, so only a key that the user changed overrides it.
    source = {"encoding": None if codecs.lookup(request.encoding).name == "utf-8" else request.encoding}
    _, meta = read(str(request.path), metadataonly=True, **source)
    names = [meta.column_names[i] for i in request.positions(meta.column_names, meta.number_rows or 0)]
    # A SAS transport file doesn't record its length, but it is made of 80-byte records.
    if request.path.suffix.lower() == ".xpt" and request.path.stat().st_size % 80:
        raise InputError(f"{request.path} is cut short: it ends inside a record. Copy it again.")
    most = 0 if meta.number_rows else min(limits.MAX_ROWS, limits.MAX_CELLS // len(names)) + 1
    frame, _ = read(str(request.path), usecols=names, row_limit=most, **source)
    limits.check_shape(*frame.shape)
    if len(frame) < (meta.number_rows or 0):
        raise InputError(
            f"{request.path} is cut short: it holds {len(frame):,} of {meta.number_rows:,} rows."
        )

    value_labels, codes = meta.variable_value_labels or _catalogue_labels(request, meta), {}
    for name in names:
        if meta.readstat_variable_types[name] == "float" and cells.holds_numbers(frame[name]):
            # Stata's 4-byte 79.04 would otherwise be 79.04000091552734.
            frame[name] = (
                pa.array(frame[name].to_numpy(np.float32)).cast(pa.string()).cast(pa.float64()).to_numpy()
            )
        if labels := value_labels.get(name):
            places, distinct = pd.factorize(frame[name])
            spelled = [cells.spell(labels.get(value, value)) for value in distinct]
            frame[name] = pd.array([*spelled, ""], dtype=cells.TEXT).take(places)
            codes[name] = {
                cells.fold(label): code
                for label, value in zip(spelled, distinct, strict=True)
                if (code := cells.as_number(value)) is not None
            }
    return Table(frame, codes)


def _catalogue_labels(request: Request, meta: Any) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a catalogue beside the data."""
    import pyreadstat

    beside = (request.path.with_suffix(".sas7bcat"), request.path.with_name("formats.sas7bcat"))
    found = [path for path in beside if path.is_file()]
    if request.path.suffix.lower() != ".sas7bdat" or not found:
        return {}
    formats = pyreadstat.read_sas7bcat(str(found[0]))[1].value_labels
    return {name: formats.get(form, {}) for name, form in meta.variable_to_label.items()}
