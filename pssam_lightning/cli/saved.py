"""Using a saved run: its scores again, and effects for new rows."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from pssam_lightning import prediction
from pssam_lightning.cli.folder import SUMMARY, Summary
from pssam_lightning.cli.job import dataset_of, input_hashes, read_config
from pssam_lightning.cli.schemas import Evaluate
from pssam_lightning.cli.scores import read_scores
from pssam_lightning.cli.terminal import show_scores, show_words
from pssam_lightning.data.datasets.catalogue import datamodule
from pssam_lightning.data.datasets.table import find_column
from pssam_lightning.data.tables.reading import read_table
from pssam_lightning.errors import InputError
from pssam_lightning.runs import export, storage


def score_again(run: Path, summary: Summary, out: Path | None) -> None:
    saved, scores = storage.load_models(run), read_scores(run)
    if summary.test_rows:
        fresh = _test_scores(run, saved)
        scores = scores.assign(**fresh)
        source = f"Scored again from the saved models: {', '.join(fresh)}. The rest is as the run stored it."
    else:
        source = "This run had no test rows to score, so these are the estimates that it stored."
    show_words(summary)
    show_scores(scores)
    print(source)
    if out is not None:
        _write(scores.reset_index(), out)


def _test_scores(run: Path, saved: storage.Saved) -> pd.DataFrame:
    config = read_config(run)
    dataset = dataset_of(config)
    if input_hashes(dataset) != config.get("input_sha256"):
        raise InputError(
            "The data set's files have changed since the run, so its test rows can't be rebuilt."
        )
    data = datamodule(dataset)
    data.setup("test")
    scores = [
        prediction.score(model, data.replicate(number, model.settings.seed))
        for number, model in zip(saved.numbers, saved.models, strict=True)
    ]
    return pd.DataFrame(scores, index=list(saved.numbers))


def write_effects(run: Path, data: Path, out: Path, options: Evaluate) -> None:
    """From the first replicate's model, as in the run's own effects.csv."""
    saved = storage.load_models(run)
    model = saved.models[0]
    rows = read_table(data, model.encoding.columns, options.encoding, options.sheet)
    y0, y1 = prediction.predict_outcomes(model, rows).T
    effects = {"y0": y0, "y1": y1, "effect": y1 - y0}
    if options.draws is not None:
        effects["spread"] = prediction.predict_spread(model, rows, options.draws)
    if (wild := ~np.isfinite(np.column_stack(list(effects.values()))).all(axis=1)).any():
        raise InputError(
            f"Row {wild.argmax() + 1} of {data} is too far from the training rows to predict for."
        )
    ids = pd.DataFrame({"row": np.arange(1, len(rows) + 1)})
    if saved.study.id is not None:
        with suppress(InputError):  # new rows needn't have an id
            ids = rows[[find_column(saved.study.id, rows.columns)]].reset_index(drop=True)
    _write(export.beside(ids, effects), out)
    for warning in Summary.read(run).warnings if (run / SUMMARY).exists() else ():
        print(f"Warning from the run: {warning}")
    for note in model.encoding.notes(rows):
        print(f"Warning: {note}")
    print(f"Effects for {len(rows):,} rows are in {out}")


def _write(table: pd.DataFrame, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    export.write_csv(table, out)
