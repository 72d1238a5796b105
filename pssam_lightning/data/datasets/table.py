"""A user's own table, from a file or from Python objects."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.ordering import canonical
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.data.tables.formats.grid import UNUSED_COLUMNS, UNUSED_ROWS, Request, Table
from pssam_lightning.data.tables.joining import ROLES, join
from pssam_lightning.data.tables.preparing import prepare
from pssam_lightning.data.tables.reading import read
from pssam_lightning.data.tables.roles import Roles, assign_roles, named_columns
from pssam_lightning.errors import InputError
from pssam_lightning.files import sha256
from pssam_lightning.settings.datasets import UserTable


class TableDataModule(UserTable, CohortDataModule):
    """Its arguments are the `dataset.*` keys. Every replicate has the same rows, and none has test rows."""

    def __post_init__(self) -> None:
        CohortDataModule.__init__(self)
        super().__post_init__()
        self._frame: pd.DataFrame | None = None

    @classmethod
    def from_arrays(cls, X: Any, y: Any = None, treatment: Any = None, **options: Any) -> Self:
        """From frames, series, arrays or lists. X's columns are the covariates, bar those with a role."""
        arrays = {argument: options.pop(argument) for argument in ROLES if argument in options}
        known = {entry.name for entry in fields(UserTable)} - {"name", "path", "outcome", "encoding", "sheet"}
        if unknown := options.keys() - known:
            choices = ", ".join(sorted({*known, *ROLES} - {"y", "cluster", "weights", "propensity"}))
            raise InputError(f"There is no option {min(unknown)!r}. The options are: {choices}.")
        frame, keys = join(X, {"treatment": treatment, "y": y, **arrays})
        module = cls(**{"covariates": "all", **options, **keys})
        module._frame = frame
        return module

    def setup(self, stage: str = "fit") -> None:
        if hasattr(self, "study"):
            return
        if self._frame is None:
            table, roles, name, digest = self._read()
        else:
            roles = assign_roles(list(self._frame.columns), self)
            unused = self._frame.head(UNUSED_ROWS).drop(columns=roles.columns).iloc[:, :UNUSED_COLUMNS]
            table, name, digest = Table(self._frame[roles.columns], unused=unused), "your table", ""
        study, encoding, cohort = prepare(table, roles, self, name)
        self.study = replace(study, sha256=digest or _hash_frame(table.frame))
        del table
        self._frame = None
        self._first = canonical(Replicate(1, encoding, cohort))
        pa.default_memory_pool().release_unused()  # a large file's text, before training needs the memory

    def _read(self) -> tuple[Table, Roles, str, str]:
        if self.path is None:
            raise InputError("Set dataset.path to your table: CSV, Parquet, Excel, Stata, SAS or SPSS.")
        path = Path(str(self.path)).expanduser()
        assigned: list[Roles] = []

        def choose(header: list[str]) -> list[str]:
            assigned.append(assign_roles(header, self))
            return assigned[0].columns

        table = read(Request(path, named_columns(self), self.encoding, self.sheet, choose))
        return table, assigned[0], path.name, sha256(path)

    def replicate(self, number: int, seed: int) -> Replicate:
        self.setup()
        return replace(self._first, number=number)


def _hash_frame(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return digest.hexdigest()
