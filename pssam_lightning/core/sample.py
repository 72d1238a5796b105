"""Encoded rows: what every stage takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pssam_lightning.core.types import Flags, Floats, Ints

FILLED_IN = cast(Any, None)  # the default of a field that is never None once its record is made


@dataclass(frozen=True)
class Sample:
    """Every field but `strata` has an entry for each row."""

    x: Floats  # float32 [row, feature]
    t: Ints  # the arm; 0 is the control
    y: Floats = FILLED_IN  # NaN where the outcome is lost, or the study has none
    weight: Floats = FILLED_IN  # a cohort's sampling weights have a mean of 1
    synthetic: Flags = FILLED_IN
    cluster: Ints | None = None  # numbered from 0; None if the rows are independent
    strata: Ints | None = None  # of each cluster, even those that hold none of these rows; needs `cluster`
    known_propensity: Floats | None = None  # [row, arm], in a trial
    propensity: Floats | None = None  # [row, arm], by a model
    time: Floats | None = None  # of follow-up, for a time to event
    status: Ints | None = None  # at that time

    def __post_init__(self) -> None:
        for name, value in {"y": np.nan, "weight": 1.0, "synthetic": False}.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, np.full(len(self.t), value))

    def __len__(self) -> int:
        return len(self.t)

    @property
    def observed(self) -> Flags:
        return ~np.isnan(self.y)

    @property
    def may_be_confounded(self) -> bool:
        """A trial can't be, unless it lost some outcomes."""
        return self.known_propensity is None or 0 < int(self.observed.sum()) < len(self)

    @property
    def chances(self) -> Floats:
        """The model's propensities, for the stages after it."""
        assert self.propensity is not None
        return self.propensity

    @property
    def follow_up(self) -> tuple[Floats, Ints]:
        assert self.time is not None and self.status is not None
        return self.time, self.status

    def _columns(self) -> dict[str, Any]:
        columns = {entry.name: getattr(self, entry.name) for entry in fields(Sample)}
        return {name: column for name, column in columns.items() if column is not None and name != "strata"}

    def take(self, rows: Ints | Flags | slice) -> Sample:
        return Sample(**{name: column[rows] for name, column in self._columns().items()}, strata=self.strata)

    @staticmethod
    def join(samples: Sequence[Sample]) -> Sample:
        """One after another, with the fields that all of them have."""
        parts = [sample._columns() for sample in samples]
        shared = set.intersection(*map(set, parts))
        return Sample(**{name: np.concatenate([part[name] for part in parts]) for name in shared})


@dataclass(frozen=True)
class Cohort(Sample):
    """Real rows, also as their owner wrote them."""

    covariates: pd.DataFrame = field(kw_only=True)  # default index
    ids: NDArray[Any] = field(kw_only=True)  # the id column, or row numbers from 1
    given_order: Ints = field(kw_only=True, default=FILLED_IN)  # indexes the rows as their owner had them

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.given_order is None:
            object.__setattr__(self, "given_order", np.arange(len(self)))


def at_most(rows: Ints, limit: int, rng: np.random.Generator) -> Ints:
    return rows if len(rows) <= limit else np.sort(rng.choice(rows, limit, replace=False))


def unit_weight(weight: Floats, y: Floats) -> float:
    """The weight of one row's evidence about the mean of y: sum(w^2 e^2) / sum(w e^2), for e = y - mean.

    That is the variance of the weighted score over its curvature. A ridge worth so many rows is scaled by it,
    or it would swamp the cases of a rare outcome, whose weights are small if all of them were sampled.
    """
    squares = weight * (y - np.average(y, weights=weight)) ** 2
    return float((weight * squares).sum() / squares.sum()) if squares.any() else 1.0


def in_proportion(weight: Floats, rng: np.random.Generator) -> Ints:
    """Systematic resampling: as many rows again, each as nearly in proportion to its weight as can be."""
    edges = np.cumsum(weight, dtype=float) / weight.sum(dtype=float) * len(weight)
    return np.repeat(np.arange(len(weight)), np.diff(np.floor(edges + rng.random()), prepend=0).astype(int))
