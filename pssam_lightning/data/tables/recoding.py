"""What is done to a column's cells before they are read as numbers or labels. New rows get the same."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.marks import Marked, Marks, read_marks


@dataclass(frozen=True)
class Recoding:
    missing: tuple[str, ...] = ()  # codes and labels that mean missing
    codes: dict[str, float] = field(default_factory=dict)  # the numbers behind a few value labels
    marks: Marks = field(default_factory=Marks)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Recoding:
        return cls(tuple(saved["missing"]), dict(saved["codes"]), Marks(**saved["marks"]))

    def blanked(self, column: pd.Series) -> pd.Series:
        return column.mask(is_among(column, self.missing)) if self.missing else column

    def numbers(self, column: pd.Series, may_be_labels: bool = False) -> Marked:
        """The column with its numbers written plainly. Cells that are no numbers stay, to be refused."""
        column = self.blanked(column)
        if self.codes:
            return Marked(as_codes(column, self.codes), self.marks)
        marked = read_marks(column, self.marks, may_be_labels)
        return replace(marked, column=self.blanked(marked.column))  # 9,999 is the code 9999


def is_among(column: pd.Series, wanted: Iterable[Any]) -> np.ndarray:
    """Which cells are one of these numbers or labels, however they are spelled."""
    lookup = cells.Lookup(wanted)
    values, _ = cells.read_numbers(column)
    numbers = [cells.FLAGS.get(cells.fold(value), cells.as_number(value)) for value in lookup.known]
    found = np.isin(values, [number for number in numbers if number is not None])
    if not cells.holds_numbers(column):
        places, labels = cells.read_labels(column[np.isnan(values)])
        found[np.isnan(values)] = np.array([*(bool(lookup.positions(text)) for text in labels), False])[
            places
        ]
    return found


def as_codes(column: pd.Series, codes: Mapping[str, float]) -> pd.Series:
    """Value labels as the numbers that they stand for."""
    stray = cells.read_numbers(column)[1]
    if not stray.any():
        return column
    by_label = {cells.fold(label): code for label, code in codes.items()}
    places, labels = cells.read_labels(column[stray])
    text = column.astype(cells.TEXT)
    text[stray] = np.array([cells.spell(by_label.get(cells.fold(label), label)) for label in labels])[places]
    return text
