"""The records that pass between stages."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

    from pssam_lightning.data.tables.encoding import Encoding
    from pssam_lightning.inference.matching import Matches
    from pssam_lightning.settings import Settings

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

State = dict[str, Any]
"""What a stack has learned: tensors whose first axis is the member.

A user's scikit-learn learner is the exception. It is held in a numpy array of objects.
"""


@dataclass(frozen=True)
class Layout:
    """What each feature of an encoded table is. Every feature is numeric, binary or in one category."""

    names: tuple[str, ...]
    numeric: tuple[int, ...] = ()  # standardised
    binary: tuple[int, ...] = ()  # 0 or 1, missing-value indicators among them
    categories: tuple[tuple[int, ...], ...] = ()  # one-hot blocks with exactly one 1 a row
    missing: tuple[tuple[int, int], ...] = ()  # (indicator, the numeric feature that is 0 where it is 1)


@dataclass(frozen=True)
class Exclusion:
    """Rows left out for one reason."""

    reason: str
    treated: int = 0
    control: int = 0
    neither: int = 0

    def __str__(self) -> str:
        others = f", {self.neither:,} in neither arm" if self.neither else ""
        return f"Rows left out ({self.reason}): {self.treated:,} treated, {self.control:,} control{others}."


@dataclass(frozen=True)
class Study:
    """What a data set is, in its owner's words. It holds no rows."""

    name: str
    treatment: str
    outcome: str | None
    treated: str = "1"
    control: str = "0"
    event: str | None = None  # the label counted as 1; None unless the outcome is binary
    no_event: str | None = None
    id: str | None = None
    rows_read: int = 0
    exclusions: tuple[Exclusion, ...] = ()
    missing: dict[str, int] = field(default_factory=dict)  # by covariate, among the rows used
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    sha256: str = ""
    credit: str = ""
    simulated: bool = False
    independent_replicates: bool = False  # new draws, as opposed to new splits of the same rows

    @property
    def binary(self) -> bool:
        return self.event is not None


@dataclass(frozen=True)
class Cohort:
    """Real rows, as their owner wrote them and as the models read them."""

    covariates: pd.DataFrame  # default index
    x: Floats  # float32 [row, feature]
    t: Ints
    y: Floats | None
    ids: NDArray[Any]  # the id column, or row numbers from 1


@dataclass(frozen=True)
class Truth:
    """What only a benchmark knows. It is for scores, and never reaches a fit."""

    effect: Floats | None = None  # mu1 - mu0 of the test rows
    noisy_effect: Floats | None = None  # y1 - y0 of the test rows
    randomised: Flags | None = None  # of the test rows
    train_ate: float | None = None  # of the training rows, which the intervals are about
    train_att: float | None = None
    sources: Floats | None = None  # hidden sources of the training rows


@dataclass(frozen=True)
class Replicate:
    """One realisation or split of a data set."""

    number: int  # from 1
    encoding: Encoding  # fitted on the training rows
    train: Cohort
    test: Cohort | None = None
    truth: Truth = Truth()


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error and 95% interval."""

    value: float
    se: float
    low: float
    high: float


@dataclass(frozen=True)
class Synthetic:
    """Generated rows. They train models and never count as evidence."""

    x: Floats
    t: Ints
    propensity: Floats
    weight: Floats
    y: Floats | None = None  # a probability if the outcome is binary


@dataclass(frozen=True)
class Balanced:
    """All the training rows, matched and augmented, for export and for balance figures."""

    propensity: Floats  # what was matched on; not out of fold
    strata: Ints | None  # the groups of exact matching
    matches: Matches  # partners for the smaller arm
    matched_weight: Floats  # of each real row in the matched sample; 0 if it is left out
    weight: Floats  # of each real row beside the synthetic ones
    synthetic: Synthetic | None  # None if augmentation is off or was skipped


@dataclass(frozen=True)
class Model:
    """One replicate's members: all that prediction needs."""

    settings: Settings
    encoding: Encoding
    binary: bool
    propensity: State
    outcome: State | None


@dataclass(frozen=True)
class Fit:
    """Everything learned from one replicate. Arrays have a row for each real training row."""

    replicate: Replicate
    model: Model
    folds: Ints | None  # None without cross-fitting: predictions are then in sample, and give no interval
    propensity: Floats  # out of fold, unclipped
    outcomes: Floats | None  # [row, 2], out of fold, from the final model
    unaugmented: Floats | None  # the same from a model that saw no synthetic row, where one was fitted
    balanced: Balanced
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # what the model says of itself
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    """A finished run."""

    study: Study
    settings: Settings
    first: Fit  # the first replicate, which the tables and figures show
    models: tuple[Model, ...]  # one a replicate
    scores: pd.DataFrame  # the metrics, a row a replicate, indexed by its number
    warnings: tuple[str, ...] = ()  # such as replicates left out because they diverged

    @property
    def metrics(self) -> dict[str, float]:
        return {str(key): float(value) for key, value in self.scores.mean().dropna().items()}
