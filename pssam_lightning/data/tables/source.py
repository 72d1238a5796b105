"""A table's columns as their owner meant them, with a record of what that took."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells, eligibility, missing_codes
from pssam_lightning.data.tables.formats.grid import Table
from pssam_lightning.data.tables.marks import OTHER, Marked, Marks, refuse_doubtful
from pssam_lightning.data.tables.recoding import Recoding, as_codes, is_among
from pssam_lightning.errors import InputError

DECIMALS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass
class Source:
    """Each column that it gives has an index that counts the table's rows, so that a refusal can name one."""

    table: Table
    missing: dict[str, tuple[str, ...]]  # `dataset.missing`
    decimal: str | None
    recodings: dict[str, Recoding] = field(default_factory=dict)
    _read: list[Marked] = field(default_factory=list)

    def codes(self, name: str) -> dict[str, float]:
        return self.table.codes.get(name, {})

    def is_real(self, name: str) -> bool:
        """Whether the user vouched for the column's odd values."""
        return self.missing.get(name) == ()

    def labels(self, name: str, rows: Ints | None = None) -> pd.Series:
        self.recodings[name] = Recoding(self._with_value_labels(name, self.missing.get(name, ())))
        column = self.table.frame[name]
        return self.recodings[name].blanked(column if rows is None else column.take(rows))

    def numbers(self, name: str, rows: Ints | None = None, may_be_labels: bool = False) -> pd.Series:
        """With plain numbers in place of marked ones. Value labels stay."""
        column = self.labels(name, rows)
        if self.codes(name):
            return column
        mark = DECIMALS.get(self.decimal or "")
        recoding = replace(self.recodings[name], marks=Marks(mark, OTHER[mark]) if mark else Marks())
        marked = recoding.numbers(column, may_be_labels)
        # Only a thousands mark that the column had is kept, lest a new row's 6.101 be read as 6101.
        marks = replace(marked.marks, decimal=marked.marks.decimal or mark or "")
        self.recodings[name] = replace(recoding, marks=marks)
        if marked.doubtful or marked.marks.decimal == ",":
            self._read.append(marked)
            refuse_doubtful(self._read)
        return marked.column

    def plain_numbers(self, name: str, rows: Ints) -> tuple[pd.Series, Floats]:
        """A column that must be numbers, and its values."""
        column = as_codes(self.numbers(name, rows), self.codes(name))
        return column, cells.require_numbers(column, *cells.read_numbers(column))

    def covariate(self, name: str, rows: Ints, categorical: bool) -> pd.Series:
        if categorical:
            return self.labels(name, rows)
        column = self.numbers(name, rows, may_be_labels=True)
        if name not in self.table.partly_labelled:
            return column
        codes = self.codes(name)
        if not self.is_real(name):
            suspects = missing_codes.suspect_labels(column, codes, scale=True)
            missing_codes.refuse(name, suspects, self.missing.get(name, ()))
            codes = {label: code for label, code in codes.items() if not missing_codes.is_non_answer(label)}
        self.recodings[name] = replace(self.recodings[name], codes=codes)
        return as_codes(column, codes)

    def meets(self, condition: eligibility.Criterion, rows: Ints) -> np.ndarray:
        """Which of these rows meet the condition. One whose cell is missing doesn't."""
        name = condition.column
        if condition.sign in eligibility.ORDERS:
            return eligibility.compare(condition, as_codes(self.numbers(name, rows), self.codes(name)))
        is_number = cells.as_number(condition.value) is not None
        column = self.numbers(name, rows, may_be_labels=True) if is_number else self.labels(name, rows)
        values, stray = cells.read_numbers(column)
        absent = np.isnan(values) & ~stray
        wanted = self._with_value_labels(name, (condition.value,))
        flags = not self.codes(name)  # in a labelled column, the code 1 may well be labelled No
        equal = is_among(column, wanted, flags)
        if cells.fold(condition.value) in cells.MISSING:
            equal = absent
        elif not (is_number or is_among(self.table.frame[name], wanted, flags).any()):
            # A mistyped label after != would otherwise keep the rows that it was meant to leave out.
            raise InputError(
                f"dataset.where: in '{condition}', '{condition.value}' is not a label of '{name}', which has "
                f"{cells.quote(cells.read_labels(column.head(10_000))[1], 12)}. A condition has one value."
            )
        return equal if condition.sign == "=" else ~equal & ~absent

    def _with_value_labels(self, name: str, values: tuple[str, ...]) -> tuple[str, ...]:
        """A value label and its code name the same cells."""
        codes, words = self.codes(name), set(map(cells.fold, values))
        numbers = set(map(cells.as_number, words - set(map(cells.fold, codes))))
        named = [label for label, code in codes.items() if cells.fold(label) in words or code in numbers]
        return tuple(dict.fromkeys([*values, *named, *(cells.spell(codes[label]) for label in named)]))
