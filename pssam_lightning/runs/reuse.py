"""Using a saved run: its scores again, and effects for new rows."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from pssam_lightning.analysis.accuracy import accuracy
from pssam_lightning.analysis.metrics import arm_key
from pssam_lightning.data.datasets.catalogue import datamodule
from pssam_lightning.data.ordering import with_feature_order
from pssam_lightning.data.tables.cells import find_column
from pssam_lightning.data.tables.reading import read_table
from pssam_lightning.errors import InputError
from pssam_lightning.runs import export, storage
from pssam_lightning.runs.config import Config, dataset_of, input_hashes, read_config, targets
from pssam_lightning.runs.folder import SUMMARY, Summary
from pssam_lightning.runs.scores import read_scores

CHANGED = "The data has changed since the run, so its test rows can't be rebuilt."
Builder = Callable[[Config], Config]  # puts objects in place of `_target_` mappings


def score_again(run: Path, trust: Collection[str], build: Builder) -> tuple[pd.DataFrame, str]:
    """A row of scores for each replicate, and a sentence on where they come from."""
    summary, scores = Summary.read(run), read_scores(run)
    if summary.unsaved:
        return scores, f"These are the scores that the run stored. {summary.no_model}"
    saved = storage.load_models(run, trust)
    if not summary.test_rows:
        return scores, "This run had no test rows to score, so these are the estimates that it stored."
    fresh = _test_scores(run, saved, trust, build)
    source = f"Scored again from the saved models: {', '.join(fresh)}. The rest is as the run stored it."
    return scores.assign(**fresh), source


def _test_scores(run: Path, saved: storage.Saved, trust: Collection[str], build: Builder) -> pd.DataFrame:
    config = read_config(run)
    dataset = dataset_of(config)
    if untrusted := [str(name) for name in targets(config["dataset"]) if name not in list(trust)]:
        raise InputError(
            f"The run's test rows come from {', '.join(untrusted)}, and rebuilding them runs that code. "
            f"If you trust it, add 'trust=[{','.join([*trust, *untrusted])}]'."
        )
    if input_hashes(dataset) != config.get("input_sha256"):
        raise InputError(CHANGED)
    data = datamodule(dataset_of(build({"dataset": config["dataset"]})))
    data.setup("test")
    if dataset.name == "custom" and data.study.sha256 != saved.study.sha256:
        raise InputError(CHANGED)
    scores = []
    for number, model in zip(saved.numbers, saved.models, strict=True):
        replicate = data.replicate(number, model.settings.seed)
        scores.append(accuracy(model, with_feature_order(replicate, model.encoding.order)))
    return pd.DataFrame(scores, index=list(saved.numbers))


def new_effects(
    run: Path, data: Path, encoding: str | None, sheet: str | None, draws: int | None, trust: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """From the first replicate's model, as in the run's own effects.csv. Also returns the warnings."""
    summary = Summary.read(run) if (run / SUMMARY).exists() else None
    if summary and summary.unsaved:
        raise InputError(summary.no_model)
    saved = storage.load_models(run, trust)
    model = saved.models[0]
    rows = read_table(data, model.encoding.columns, encoding, sheet)
    x = model.encoding.transform(rows)
    outcomes, variances = (
        model.outcomes_and_variances(x) if model.uncertainty else (model.mean_outcomes(x), None)
    )
    intervals = None if variances is None else model.intervals(outcomes, variances)
    effects = export.effect_columns(saved.study, outcomes, intervals)
    if draws is not None:
        for arm, spread in enumerate(model.predict_spread(rows, draws).T, 1):
            effects[arm_key("spread", saved.study, arm)] = spread
    if (wild := ~np.isfinite(np.column_stack(list(effects.values()))).all(axis=1)).any():
        raise InputError(
            f"Row {wild.argmax() + 1} of {data} is too far from the training rows to predict for."
        )
    if model.rule:
        effects["rule"] = model.rule.labels(x)
    ids = pd.DataFrame({"row": np.arange(1, len(rows) + 1)})
    if saved.study.id is not None:
        with suppress(InputError):  # new rows needn't have an id
            ids = rows[[find_column(saved.study.id, rows.columns)]].reset_index(drop=True)
    earlier = summary.warnings if summary else []
    warnings = [f"Warning from the run: {warning}" for warning in earlier]
    return export.beside(ids, effects), warnings + [f"Warning: {note}" for note in model.notes(rows)]
