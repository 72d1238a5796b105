"""One column as features, and back: numbers are scaled, and labels become 0/1 features."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pssam_lightning.core.outliers import covariate_caps
from pssam_lightning.core.privacy import RARE, RARE_LEVEL
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.errors import InputError

FARTHEST = 1e6  # standard deviations; keeps a wild new value finite in float32


@dataclass(frozen=True)
class Numbers:
    """A feature (value - centre) / scale, then an indicator if training had missing cells."""

    name: str
    centre: float
    scale: float
    fill: float = 0.0  # the feature of a missing cell: its mean in training
    binary: bool = False
    constant: bool = False
    indicator: bool = False
    floor: float | None = None  # set if training had wild values, which count as these
    ceiling: float | None = None
    rare: int | None = None  # which of its two values goes unnamed, since very few rows have it

    @classmethod
    def fit(cls, name: str, values: Floats, capped: bool = True) -> Numbers | None:
        """None if the column has gaps and at most two values, and so is better read as labels."""
        seen = np.sort(values[~np.isnan(values)])  # so that the rows' order can't change a sum's last digit
        gaps = len(seen) < len(values)
        if not len(seen):
            return None
        low, high = float(seen.min()), float(seen.max())
        if ((seen > low) & (seen < high)).any():
            floor, ceiling = covariate_caps(seen) if capped else (None, None)
            seen = seen.clip(low if floor is None else floor, high if ceiling is None else ceiling)
            low, high = float(seen.min()), float(seen.max())
            unit = (seen - low) / (high - low)  # so that no square overflows or vanishes
            centre, scale = low + (high - low) * float(unit.mean()), (high - low) * float(unit.std())
            return cls(name, centre, scale, indicator=gaps, floor=floor, ceiling=ceiling)
        if gaps:
            return None
        if low < high:
            counts = np.bincount(seen == high)
            # Codes such as 0 and 1, or 1 and 2, say no more than the column's name does.
            rare = int(counts.argmin()) if counts.min() < RARE and high - low != 1 else None
            return cls(name, low, high - low, fill=float(np.mean(seen == high)), binary=True, rare=rare)
        if low in (0, 1):
            return cls(name, 0.0, 1.0, fill=low, binary=True, constant=True)
        return cls(name, low, 1.0, constant=True)

    @property
    def levels(self) -> tuple[str, ...]:
        """Its two values, if it has no more."""
        values = (self.centre, self.centre + self.scale) if self.binary else ()
        return tuple(RARE_LEVEL if i == self.rare else cells.briefly(value) for i, value in enumerate(values))

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, f"{self.name}: missing") if self.indicator else (self.name,)

    def _values(self, column: pd.Series) -> Floats:
        values, stray = cells.read_numbers(column)
        if stray.any() and self.binary and (self.centre, self.scale) == (0, 1):
            codes, labels = cells.read_labels(column)
            values = np.array([*map(cells.as_flag, labels), None], dtype=float)[codes]
            stray = stray & np.isnan(values)
        return cells.require_numbers(column, values, stray)

    def _capped(self, values: Floats) -> Floats:
        return (
            values
            if self.floor is None and self.ceiling is None
            else np.clip(values, self.floor, self.ceiling)
        )

    def wild(self, column: pd.Series) -> Floats:
        """The values that are capped."""
        values = self._values(column)
        return values[abs(values - self._capped(values)) > 0]

    def transform(self, column: pd.Series, out: Floats) -> None:
        scaled = (self._capped(self._values(column)) - self.centre) / self.scale
        absent = np.isnan(scaled)
        low, high = (0, 1) if self.binary else (-FARTHEST, FARTHEST)
        # A model knows nothing of a column that never varied, so a new value mustn't move it.
        out[:, 0] = np.where(absent | self.constant, self.fill, scaled.clip(low, high))
        if self.indicator:
            out[:, 1] = absent

    def missing_and_unseen(self, column: pd.Series) -> tuple[int, list[str]]:
        """How many cells are missing, and the values that a two-valued column didn't have in training."""
        values = self._values(column)
        seen = values[~np.isnan(values)]
        scaled = (seen - self.centre) / self.scale
        unseen = np.unique(seen[self.binary & (np.minimum(abs(scaled), abs(scaled - 1)) > 1e-4)])
        return len(values) - len(seen), [cells.spell(value) for value in unseen]

    def rows(self, features: Floats, like: pd.Series) -> Ints:
        """For each generated row, a row of `like` that has the nearest value."""
        values = self._values(like)
        absent = np.isnan(values)
        seen = np.flatnonzero(~absent)
        seen = seen[values[seen].argsort()]
        scaled = (self._capped(values[seen]) - self.centre) / self.scale
        wanted = features[:, 0].astype(float)
        order, rows = wanted.argsort(), np.empty(len(wanted), dtype=int)  # a search in order stays in cache
        rows[order] = seen[np.searchsorted((scaled[1:] + scaled[:-1]) / 2, wanted[order])]
        return np.where(features[:, 1] > 0.5, absent.argmax(), rows) if self.indicator else rows


@dataclass(frozen=True)
class Labels:
    """Levels: the labels, then one for the pooled rare labels, then one for blanks.

    Three or more levels are a one-hot block, two are one 0/1 feature, and one has no feature.
    """

    name: str
    labels: tuple[str, ...]
    pooled: tuple[str, ...]
    blank: bool
    shares: tuple[float, ...]  # of each level in training
    numeric: bool = False  # numbers with gaps: "NA" is a blank, and other text is a mistake

    @classmethod
    def fit(cls, name: str, column: pd.Series, numeric: bool) -> Labels:
        codes, labels = cells.read_labels(column)
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)
        blanks, counts = counts[0], counts[1:]
        rare = counts < RARE
        telling = [
            cells.as_flag(label) is None and cells.fold(label) not in cells.MISSING for label in labels
        ]
        if rare.sum() == 1 and not np.any(rare & telling):  # a lone yes or NA gives nothing away
            rare[:] = False
        sizes = [size for size in (*counts[~rare], counts[rare].sum(), blanks) if size]
        return cls(
            name,
            labels=tuple(label for label, pool in zip(labels, rare, strict=True) if not pool),
            pooled=tuple(label for label, pool in zip(labels, rare, strict=True) if pool),
            blank=bool(blanks),
            shares=tuple(float(size / len(codes)) for size in sizes),
            numeric=numeric,
        )

    @property
    def has_rare(self) -> bool:
        """Whether there is a level for rare labels, which a saved model keeps without their names."""
        return len(self.shares) > len(self.labels) + self.blank

    def shareable(self) -> Labels:
        """A label that it doesn't know counts as rare. So it keeps only those that might pass for another."""
        common = cells.Lookup(self.labels)
        needed = [
            label
            for label in self.pooled
            if cells.fold(label) in cells.MISSING
            or common.positions(label)
            or common.positions(_respelled(label))
        ]
        return replace(self, pooled=tuple(needed))

    @property
    def _first(self) -> int:
        """The first level that has a feature."""
        return 0 if len(self.shares) > 2 else 1

    @property
    def levels(self) -> tuple[str, ...]:
        """The one without a feature too."""
        return *self.labels, *[RARE_LEVEL] * self.has_rare, *["missing"] * self.blank

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}: {level}" for level in self.levels[self._first :])

    def _read(self, column: pd.Series) -> tuple[Ints, int, list[str]]:
        """Each cell's level, or -1; how many are missing; and the labels that training didn't have."""
        if self.numeric:
            column = pd.Series(cells.require_numbers(column, *cells.read_numbers(column)))
        codes, labels = cells.read_labels(column)
        known = cells.Lookup(self.labels + self.pooled)
        other = len(self.labels) if self.has_rare else -1
        gaps = [level for level, label in enumerate(self.labels) if cells.fold(label) in cells.MISSING]
        gap = len(self.shares) - 1 if self.blank else max(gaps, default=-1)
        levels, missing, unseen = [], [-1], []
        for code, label in enumerate(labels):
            if found := known.positions(label) or known.positions(_respelled(label)):
                levels.append(min(found[0], len(self.labels)))
            elif cells.fold(label) in cells.MISSING:
                levels.append(gap)
                missing.append(code)
            else:
                levels.append(other)
                unseen.append(label)
        if len(self.labels) == 2 and not self.has_rare and len(unseen) == len(labels) - len(missing) + 1 >= 2:
            raise InputError(
                f"Column '{self.name}' has {cells.quote(unseen)}, but had {cells.quote(self.labels)} "
                "in training. Use the same labels."
            )
        return np.array([*levels, gap])[codes], sum(int((codes == code).sum()) for code in missing), unseen

    def transform(self, column: pd.Series, out: Floats) -> None:
        levels = self._read(column)[0]
        out[:] = levels[:, None] == np.arange(self._first, len(self.shares))
        out[levels < 0] = self.shares[self._first :]

    def pooled_codes(self, column: pd.Series) -> Ints:
        """For each training cell, which of the pooled labels it has, or -1."""
        codes, labels = cells.read_labels(column)
        places = {label: place for place, label in enumerate(self.pooled)}
        return np.array([*(places.get(label, -1) for label in labels), -1])[codes]

    def missing_and_unseen(self, column: pd.Series) -> tuple[int, list[str]]:
        """How many cells are missing, and the labels that training didn't have."""
        return self._read(column)[1:]

    def rows(self, features: Floats, like: pd.Series) -> Ints:
        """For each generated row, a row of `like` at its level. They take turns, so pooled labels vary."""
        wanted = features.argmax(1) if features.shape[1] > 1 else (features > 0.5).sum(1)
        levels = self._read(like)[0]
        counts = np.bincount(levels, minlength=len(self.shares))
        starts = counts.cumsum() - counts
        return levels.argsort(kind="stable")[starts[wanted] + np.arange(len(wanted)) % counts[wanted]]


def _respelled(label: str) -> str:
    """As training may have had it: with a decimal point, or without a shared value label's code."""
    return re.sub(r" \(code -?[0-9.]+\)$", "", re.sub(r"^(-?[0-9]+),([0-9]+)$", r"\1.\2", label))


def fit_column(name: str, column: pd.Series, categorical: bool, capped: bool = True) -> Numbers | Labels:
    if not categorical and not cells.holds_labels(column):
        values, stray = cells.read_numbers(column)
        if not stray.any():
            cells.require_numbers(column, values, stray)
            return Numbers.fit(name, values, capped) or Labels.fit(name, pd.Series(values), numeric=True)
    return Labels.fit(name, column, numeric=False)
