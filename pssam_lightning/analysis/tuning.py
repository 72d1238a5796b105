"""A fitted model's score on other rows, for choosing between models without knowing the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.core.folds import deal_folds
from pssam_lightning.core.privacy import RARE_LEVEL
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.data.ordering import canonical_rows, ranks
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.joining import refuse_other_indexes
from pssam_lightning.data.tables.recoding import Recoding
from pssam_lightning.errors import InputError
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.losses import r_loss, reference_outcomes
from pssam_lightning.models.curves import new_pseudo_outcomes
from pssam_lightning.models.model import Model
from pssam_lightning.nn.isolation import torch_defaults

FOLDS = 5  # of the reference model
FEWEST_ROWS = 10


@torch_defaults()
def effect_score(
    study: Study, model: Model, X: Any, y: Any, treatment: Any, weight: Any, time: Any = None
) -> float:
    """The negative R-loss. Rows without an outcome, or in none of the study's arms, are left out."""
    x, frame = model.encoding.transform(X), cells.as_frame(X)

    def column(name: str, values: Any) -> pd.Series:
        values = frame[cells.find_column(values, frame.columns)] if isinstance(values, str) else values
        if len(values := cells.as_frame(values, argument=name).iloc[:, 0]) != len(x):
            raise InputError(f"X has {len(x):,} rows, but {name} has {len(values):,}.")
        return values.reset_index(drop=True).rename(name)

    kind, t, outcome = study.kind, _places(column("treatment", treatment), study.arms), column("y", y)
    outcome = model.encoding.recodings.get(str(study.outcome), Recoding()).numbers(outcome, True).column
    if isinstance(kind, TimeToEvent):
        if time is None and kind.time not in frame.columns:
            raise InputError("score needs time=, or the follow-up time as a column of X.")
        times = column("time", kind.time if time is None else time)
        times = model.encoding.recodings.get(kind.time, Recoding()).numbers(times, False).column
        status = _places(outcome, kind.labels)
        if RARE_LEVEL in kind.labels:  # a saved model doesn't keep a rare competing event's label
            status[np.isnan(status) & (cells.read_groups(outcome) >= 0)] = kind.labels.index(RARE_LEVEL)
        values = _pseudo_outcomes(model, x, t, times, status)
    elif classes := kind.classes:
        values = _places(outcome, classes)
        if classes[0] == f"not {classes[1]}":  # the event is one of several labels
            values[np.isnan(values) & (cells.read_groups(outcome) >= 0)] = 0
    else:
        values = cells.require_numbers(outcome, *cells.read_numbers(outcome))
    given = column("sample_weight", np.ones(len(x)) if weight is None else weight)
    weights = cells.require_numbers(given, *cells.read_numbers(given))
    cells.refuse_cells(given, ~(weights >= 0), "no weight", "Give every row a weight of 0 or more.")
    refuse_other_indexes({"X": X, "y": y, "treatment": treatment, "sample_weight": weight, "time": time})
    rows = ~np.isnan(t) & ~np.isnan(values) & (weights > 0)
    if rows.sum() < FEWEST_ROWS:
        raise InputError(
            f"A score needs {FEWEST_ROWS} rows with an outcome in the arms {cells.quote(study.arms)}."
        )
    sample = Sample(x[rows], t[rows].astype(int), values[rows], weights[rows])
    _, sample = canonical_rows(sample, [ranks(feature) for feature in sample.x.T], np.arange(len(sample)))
    folds = deal_folds(sample, FOLDS, np.random.default_rng(0))
    reference = reference_outcomes(sample, len(study.arms), folds)
    return -r_loss(
        CrossFit(sample, model.mean_propensity(sample.x), reference, folds), model.mean_outcomes(sample.x)
    )


def _pseudo_outcomes(model: Model, x: Floats, t: Floats, times: pd.Series, status: Floats) -> Floats:
    """They come from the hazards alone, so every outcome model is judged against the same."""
    time = cells.require_numbers(times, *cells.read_numbers(times))
    cells.refuse_cells(times, time < 0, "a negative time", "Mend it, or leave the row out.")
    arm, known = np.nan_to_num([t, status]).astype(int)
    return new_pseudo_outcomes(model, Sample(x, arm, time + status, time=np.nan_to_num(time), status=known))


def _places(column: pd.Series, labels: Sequence[str]) -> Floats:
    """Each cell's place among the labels, or NaN."""
    codes, found = cells.read_labels(column)
    known = cells.Lookup(labels)
    return np.array([*(next(iter(known.positions(label)), np.nan) for label in found), np.nan], float)[codes]
