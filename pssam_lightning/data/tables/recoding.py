"""What is done to a column's cells before they are read as numbers or labels. New rows get the same."""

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
            return Marked(as_codes(column, self.codes), Marks())
        marked = read_marks(column, self.marks, may_be_labels)
        return replace(marked, column=self.blanked(marked.column))  # 9,999 is the code 9999


def is_among(column: pd.Series, wanted: Iterable[Any], flags: bool = False) -> np.ndarray:
    """Which cells are one of these numbers or labels, however spelled. With `flags`, yes and true are 1."""
    words = {cells.fold(value) for value in wanted}
    numbers = {number for word in words if (number := cells.as_number(word)) is not None}
    if flags:
        numbers |= {cells.FLAGS[word] for word in words if word in cells.FLAGS}
        words |= {word for word, number in cells.FLAGS.items() if number in numbers}
    values, _ = cells.read_numbers(column)
    # A 4-byte 0.1 is not the 8-byte one.
    found = np.isin(values, np.array(list(numbers), np.float32 if column.dtype == np.float32 else float))
    if not cells.holds_numbers(column):
        places, labels = cells.read_labels(column[np.isnan(values)])
        found[np.isnan(values)] = np.array([*(cells.fold(label) in words for label in labels), False])[places]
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
