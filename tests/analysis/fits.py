"""Finished runs made with scikit-learn, so that the analysis is tested without training a network."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from pssam_lightning.analysis.estimation import estimated
from pssam_lightning.analysis.results import Learned, Result
from pssam_lightning.augment.matching import match_fold, whole_fold
from pssam_lightning.augment.synthesis import generate
from pssam_lightning.core.folds import split
from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.models.model import Model
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment, Settings

NAMES = [
    "<script>alert(1)</script>",
    "cost_$_to_$",
    "${oc.env:HOME} {{ 7*7 }}",
    '"><img src=x> 年齢' + "W" * 70,
]


def table(rows=800, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(50, 10, rows),
            "sex": rng.integers(1, 3, rows),
            "site": rng.choice(["north", "south", "west"], rows),
            "dose": np.where(rng.random(rows) < 0.1, np.nan, rng.exponential(size=rows)),
        }
    )


def finished(frame=None, outcome="continuous", logit=lambda x: 0.7 * x - 0.8, slope=0.0, **options):
    """Column 1 confounds. The effect is 2 (or a risk of 0.2), plus `slope` times the second feature."""
    frame = table() if frame is None else frame
    settings = Settings(**{"augment": Augment("copy"), **options})
    rng, encoding = np.random.default_rng(2), Encoding.fit(frame)
    x = encoding.transform(frame)
    p = expit(logit(x[:, 0].astype(float)))
    t, folds = rng.binomial(1, p), np.arange(len(x)) % settings.folds
    y = outcomes = None
    if outcome == "binary":
        y = rng.binomial(1, 0.1 + 0.4 * expit(2 * x[:, 0]) + 0.2 * t).astype(float)
    elif outcome:
        y = 3 * x[:, 0] + t * (2 + slope * x[:, 1]) + rng.normal(size=len(x))
    if outcome:
        outcomes = np.zeros((len(x), 2))
        for fold, arm in np.ndindex(settings.folds, 2):
            train = (t == arm) & ((folds != fold) | (settings.folds == 1))
            outcomes[folds == fold, arm] = (
                LinearRegression().fit(x[train], y[train]).predict(x[folds == fold])
            )

    kind = Binary("dead", "alive") if outcome == "binary" else Continuous()
    missing = frame.isna().sum().to_dict()
    study = Study(
        "clinic.csv", "drug", outcome and "result", ("old", "new"), kind, id="patient", missing=missing
    )
    real, chances = (
        Cohort(x, t, y, covariates=frame, ids=np.arange(len(x)) + 70_001),
        np.column_stack([1 - p, p]),
    )
    model = Model(settings, encoding, study.task(encoding.layout), None, None)
    whole = whole_fold([split(real, 0, 1, 1)[0].changed(propensity=chances)])
    replicate, matched = Replicate(1, encoding, real), match_fold(whole, 0, None, settings, False)
    (balanced,) = generate([replicate], [matched], None, settings, model.task, Runner())
    if balanced.synthetic:
        made = replace(balanced.synthetic, propensity=chances[balanced.unmatched[0]])
        balanced = replace(balanced, synthetic=made)
    unaugmented = (
        None if outcomes is None else outcomes + 0.05 * settings.augment.active * np.sin(9 * x[:, :1])
    )
    folds = folds if settings.folds > 1 else None
    fit = estimated(Learned(replicate, model, folds, chances, balanced, outcomes, unaugmented))
    return Result(study, settings, fit, (model,), pd.DataFrame({"rows": [len(x)]}))


def with_fit(result, **changes):
    learned = {entry.name: getattr(result.first, entry.name) for entry in fields(Learned)}
    return replace(result, first=estimated(Learned(**learned | changes)))


def with_outcome(result, y):
    replicate = result.first.replicate
    return with_fit(result, replicate=replace(replicate, train=replace(replicate.train, y=y)))
