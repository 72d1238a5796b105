"""Writing a file so that it is either whole or absent, and hashing files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from uuid import uuid4


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A draft to write to, which replaces `path` only if the block finishes."""
    draft = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def sha256(*paths: Path) -> str:
    """Of the files, one after another. They are read again only if their sizes or times have changed."""
    marks = ((status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, paths))
    return _sha256(tuple(map(Path.absolute, paths)), tuple(marks))


@lru_cache
def _sha256(paths: tuple[Path, ...], marks: object) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
