"""A table's covariates as model features: recorded once, replayed on new rows, and undone for export."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.core.study import NO_COVARIATES, Layout
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.features import Labels, Numbers, fit_column
from pssam_lightning.data.tables.marks import refuse_doubtful
from pssam_lightning.data.tables.recoding import Recoding


@dataclass(frozen=True)
class Encoding:
    """How each column becomes features. A feature times `scale` plus `centre` is in the column's units.

    `parts`, `columns` and `spans` follow the table's columns, but the features stand as `order` says.
    Without any column there is one feature, which is always 0.
    """

    parts: tuple[Numbers | Labels, ...]
    recodings: dict[str, Recoding] = field(default_factory=dict)  # of the columns that need one
    order: tuple[int, ...] = ()  # the columns' positions; by default the table's own order

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", tuple(self.order or range(len(self.parts))))

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, categorical: Sequence[str] = (), uncapped: Collection[str] = ()
    ) -> Encoding:
        """Text, a category dtype and the columns named in `categorical` are labels; the rest are numbers."""
        names = cells.Lookup(frame.columns)
        labelled = {names.column(name) for name in categorical}
        columns = frame.reset_index(drop=True).items()
        return cls(
            tuple(
                fit_column(cells.spell(name), column, i in labelled, name not in uncapped)
                for i, (name, column) in enumerate(columns)
            )
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Each column's features."""
        spans, start = {}, 0
        for position in self.order:
            spans[position] = slice(start, start + len(self.parts[position].names))
            start = spans[position].stop
        return tuple(spans[position] for position in range(len(self.parts)))

    @cached_property
    def in_feature_order(self) -> tuple[tuple[Numbers | Labels, slice], ...]:
        return tuple((self.parts[position], self.spans[position]) for position in self.order)

    @cached_property
    def given_order(self) -> Ints:
        """Indexes the features in the order of the table's columns."""
        return np.array([feature for span in self.spans for feature in range(span.start, span.stop)], int)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """Each feature's column."""
        return tuple(part.name for part, _ in self.in_feature_order for _ in part.names) or (NO_COVARIATES,)

    @property
    def centre(self) -> Floats:
        return self._per_feature("centre", 0.0)

    @property
    def scale(self) -> Floats:
        return self._per_feature("scale", 1.0)

    def _per_feature(self, name: str, default: float) -> Floats:
        values = np.full(len(self.sources), default)
        for part, span in zip(self.parts, self.spans, strict=True):
            if isinstance(part, Numbers):
                values[span.start] = getattr(part, name)
        return values

    @cached_property
    def layout(self) -> Layout:
        if not self.parts:
            return Layout((NO_COVARIATES,), binary=(0,))
        numeric: list[int] = []
        binary: list[int] = []
        categories, missing = [], []
        for part, span in self.in_feature_order:
            features = tuple(range(span.start, span.stop))
            if isinstance(part, Numbers) and not part.binary:
                numeric.append(features[0])
                if part.indicator:
                    binary.append(features[1])
                    missing.append((features[1], features[0]))
            elif len(features) > 1:
                categories.append(features)
            else:
                binary.extend(features)
        names = tuple(name for part, _ in self.in_feature_order for name in part.names)
        return Layout(names, tuple(numeric), tuple(binary), tuple(categories), tuple(missing))

    def _beside(self, frame: pd.DataFrame) -> Iterator[tuple[Numbers | Labels, slice, pd.Series]]:
        names = cells.Lookup(frame.columns)
        columns = [column for _, column in frame.reset_index(drop=True).items()]
        for part, span in zip(self.parts, self.spans, strict=True):
            yield part, span, columns[names.column(part.name)]

    def _recoded(self, frame: pd.DataFrame) -> list[tuple[Numbers | Labels, slice, pd.Series]]:
        """New rows' columns, read as the training rows' were."""
        recoded, numbers = [], []
        for part, span, column in self._beside(frame):
            recoding = self.recodings.get(part.name, Recoding())
            if isinstance(part, Numbers) or part.numeric:
                numbers.append(recoding.numbers(column))
                recoded.append((part, span, numbers[-1].column))
            else:
                recoded.append((part, span, recoding.blanked(column)))
        refuse_doubtful(numbers)
        return recoded

    def transform(self, frame: Any) -> Floats:
        """Features, float32 [row, feature]. A frame's columns are found by name, an array's by position.

        A gap or a label that training has no level for takes the column's training mean.
        """
        frame = cells.as_frame(frame, self.columns or None)
        x = np.zeros((len(frame), len(self.sources)), dtype=np.float32)
        for part, span, column in self._recoded(frame):
            part.transform(column, x[:, span])
        return x

    def pooled_codes(self, frame: pd.DataFrame) -> list[Ints]:
        """What pooling hides from the features: for each column with rare labels, which one a row has."""
        columns = [(part, column) for part, _, column in self._beside(frame)]
        pairs = (columns[position] for position in self.order)
        return [part.pooled_codes(own) for part, own in pairs if isinstance(part, Labels) and part.pooled[1:]]

    def notes(self, frame: Any) -> tuple[str, ...]:
        """What `transform` has to make up for these rows: gaps, and labels that training didn't have."""
        notes = []
        for part, _, column in self._recoded(cells.as_frame(frame, self.columns or None)):
            missing, unseen = part.missing_and_unseen(column)
            if missing:
                notes.append(
                    f"Column '{part.name}' is missing in {missing:,} of {len(column):,} rows; imputed."
                )
            if unseen:
                new = "rare or unseen" if isinstance(part, Labels) and part.has_rare else "unseen"
                notes.append(f"Column '{part.name}' has values {new} in training: {cells.quote(unseen)}.")
        return tuple(notes)

    def decode(self, x: Floats, like: pd.DataFrame) -> pd.DataFrame:
        """Valid rows from generated features. Each cell is one of its column in `like`, the training rows."""
        return pd.DataFrame(
            {
                column.name: column.take(part.rows(x[:, span], column)).reset_index(drop=True)
                for part, span, column in self._beside(like)
            }
        )

    def shareable(self) -> Encoding:
        """Without the rare labels. It gives the same features."""
        parts = (part.shareable() if isinstance(part, Labels) else part for part in self.parts)
        return replace(self, parts=tuple(parts))

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": [{"kind": type(part).__name__, **asdict(part)} for part in self.parts],
            "recodings": {name: asdict(recoding) for name, recoding in self.recodings.items()},
            "order": list(self.order),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Encoding:
        parts = []
        for column in saved["columns"]:
            fields: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value for key, value in column.items()
            }
            parts.append({"Numbers": Numbers, "Labels": Labels}[fields.pop("kind")](**fields))
        recodings = {name: Recoding.from_dict(entry) for name, entry in saved["recodings"].items()}
        return cls(tuple(parts), recodings, saved["order"])
