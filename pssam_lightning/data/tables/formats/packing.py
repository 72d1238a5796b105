"""Compressed files and archives, opened as the one file that they hold."""

import lzma
from pathlib import Path, PurePath
from typing import Any
from zipfile import ZipFile

import pyarrow as pa

from pssam_lightning.data.tables import cells
from pssam_lightning.errors import InputError

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PACKED = {*CODECS, ".xz", ".zip"}


def inner_name(path: Path) -> PurePath:
    """The name of the file inside a packed one."""
    return PurePath(_member(path) if path.suffix.lower() == ".zip" else path.stem)


def open_bytes(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:  # an open member keeps the file open
            return archive.open(_member(path))
    return lzma.open(path) if suffix == ".xz" else pa.input_stream(path, CODECS.get(suffix))


def _member(path: Path) -> str:
    with ZipFile(path) as archive:
        files = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in files if not PurePath(name).name.startswith(".")]  # macOS adds hidden ones
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names):,} files: {cells.quote(names)}. Unpack the table.")
    return names[0]
