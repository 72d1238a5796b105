"""A column of labels as classes, and the treatment's as arms."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.core.types import Ints
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.roles import Name
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import UserTable

MISSING, OTHER = -1, -2


@dataclass(frozen=True)
class Arms:
    values: Ints  # each row's arm, or MISSING, or OTHER for a label that isn't compared
    labels: tuple[str, ...]  # the control first


@dataclass(frozen=True)
class Classes:
    """A column's distinct labels, and each row's place among them: -1 if it is missing."""

    name: str
    places: Ints
    labels: list[str]
    codes: list[float | None]  # what a Stata, SAS or SPSS file stores for each label

    @classmethod
    def read(cls, column: pd.Series, codes: dict[str, float], named: list[Name | None]) -> Classes:
        places, labels = cells.read_labels(column)
        absent = cells.MISSING - {cells.fold(name) for name in named if name is not None}
        present = [label for label in labels if cells.fold(label) not in absent]
        flags = all(cells.as_flag(label) is not None for label in present)
        meaning = cells.as_flag if flags else cells.fold  # "1", "yes" and "TRUE" are then one class
        classes = {meaning(label): label for label in reversed(present)}
        kept = [label for label in present if classes[meaning(label)] == label]
        place = {meaning(label): i for i, label in enumerate(kept)}
        recode = [MISSING if cells.fold(label) in absent else place[meaning(label)] for label in labels]
        by_label = {cells.fold(label): code for label, code in codes.items()}
        stored = [
            by_label.get(cells.fold(label), cells.as_number(label)) if codes else None for label in kept
        ]
        return cls(str(column.name), np.array([*recode, MISSING])[places], kept, stored)

    def counted(self) -> str:
        counts = np.bincount(self.places + 1, minlength=len(self.labels) + 1)
        shown = [
            f"{cells.quote([label])} ({n:,} rows)" for label, n in zip(self.labels, counts[1:], strict=True)
        ]
        more = [f"{len(shown) - 12:,} more"] * (len(shown) > 12)
        return ", ".join(shown[:12] + more + [f"missing ({counts[0]:,} rows)"] * bool(counts[0]))

    def find(self, key: str, label: Name) -> int:
        found = cells.Lookup(self.labels).positions(label)
        if not found and None not in self.codes:
            found = cells.Lookup(self.codes).positions(label)
        if len(found) != 1:
            raise InputError(
                f"dataset.{key}='{label}' is not a label of '{self.name}', which has {self.counted()}."
            )
        return found[0]

    def true_one(self, key: str, role: str) -> int:
        """Which of two labels is 1, where the labels or their stored codes say so."""
        for spelling in (self.labels, self.codes):
            flags = [cells.as_flag(value) for value in spelling]
            if set(flags) == {0, 1}:
                return flags.index(1)
        raise InputError(
            f"Column '{self.name}' has {self.counted()}. Say which is {role} with dataset.{key}."
        )


def read_treatment(column: pd.Series, codes: dict[str, float], options: UserTable) -> Arms:
    """Two arms; or, given only the control among three or more labels, an arm for each."""
    if cells.count_distinct(column) > limits.MAX_LEVELS:
        raise InputError(
            f"The treatment '{column.name}' has over {limits.MAX_LEVELS:,} values. Derive a few groups."
        )
    classes = Classes.read(column, codes, [options.treated, options.control])
    count = len(classes.labels)
    if count < 2:
        raise InputError(f"The treatment '{column.name}' needs two arms, but has only {classes.counted()}.")
    treated, control = (
        None if label is None else classes.find(key, label)
        for key, label in (("treated", options.treated), ("control", options.control))
    )
    if count > 2 and (control is None or (treated is None and count > limits.MAX_ARMS)):
        raise InputError(
            f"The treatment '{column.name}' has {count:,} labels: {classes.counted()}. Choose two with "
            f"dataset.treated and dataset.control, or compare up to {limits.MAX_ARMS} arms by giving "
            "dataset.control alone. Delete any row of totals or units."
        )
    if control is None:
        control = 1 - (classes.true_one("treated", "the treated arm") if treated is None else treated)
    if treated == control:
        raise InputError(f"dataset.treated and dataset.control are both '{classes.labels[control]}'.")
    others = sorted(set(range(count)) - {control}, key=lambda place: (classes.codes[place] or 0, place))
    places = [control, *(others if treated is None else [treated])]
    arm_of = np.append(np.full(count, OTHER), [MISSING])
    arm_of[places] = np.arange(len(places))
    return Arms(arm_of[classes.places], tuple(classes.labels[place] for place in places))
