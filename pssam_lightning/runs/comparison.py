"""A sweep's jobs as rows of a table: shards joined, labelled, and tested against a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os.path import commonpath
from pathlib import Path

import pandas as pd

from pssam_lightning.errors import InputError
from pssam_lightning.inference.comparison import paired_p_value
from pssam_lightning.runs.baseline import Baseline
from pssam_lightning.runs.config import Config, read_config, work
from pssam_lightning.runs.folder import Summary, finished
from pssam_lightning.runs.plan import ERROR, Entry, read_plan
from pssam_lightning.runs.scores import ERRORS, Cell, read_scores
from pssam_lightning.settings.datasets import DATASETS
from pssam_lightning.settings.plugins import TARGET

NAMES = ("experiment", "dataset.name", "model.name", "augment.name")
FILE_KEYS = {f"dataset.{key}" for kind in DATASETS.values() for key in kind.files()}


@dataclass
class Row:
    """The jobs that share their settings, apart from the first replicate and the hardware."""

    settings: Config  # under dotted keys
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row a replicate
    summary: Summary | None = None
    failures: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    baseline: Row | None = None
    against: str = ""  # what marks the baseline, such as augment=none

    @property
    def name(self) -> str:
        groups = [key.removesuffix(".name") for key in NAMES]
        return ", ".join(
            text if key in groups else f"{key}={text}" for key, text in self.labels.items() if text
        )

    @property
    def status(self) -> str:
        return "ok" if not self.failures else "partly failed" if len(self.scores) else "failed"

    @property
    def warnings(self) -> list[str]:
        return self.summary.warnings if self.summary else []

    def cell(self, key: str) -> Cell | None:
        cell = Cell.of(self.scores, key)
        if cell and cell.interval and f"{key}_p" in self.scores:  # an effect's own, against no effect
            return replace(cell, p=self.scores[f"{key}_p"].iloc[0])
        return cell and replace(cell, p=self._p_value(key))

    def _p_value(self, key: str) -> float | None:
        if key not in ERRORS or not self.summary or not self.baseline or key not in self.baseline.scores:
            return None
        pairs = pd.concat([self.scores[key], self.baseline.scores[key]], axis=1).dropna().to_numpy()
        shared = not self.summary.independent_replicates
        test_to_train = self.summary.test_rows / self.scores["rows"].mean() if shared else 0.0
        return paired_p_value(pairs[:, 0], pairs[:, 1], test_to_train)


def compare(sweep: Path, against: str | None = None) -> list[Row]:
    entries = read_plan(sweep)
    baseline = Baseline() if against is None else Baseline.find(against, [entry.config for entry in entries])
    rows: list[Row] = []
    for entry in entries:
        settings = {key: value for key, value in work(entry.config).items() if key != "first_replicate"}
        row = next((row for row in rows if row.settings == settings), None)
        if row is None:
            rows.append(row := Row(settings))
        try:
            summary, scores = _results(sweep, entry)
        except InputError as error:
            row.failures.append(f"Job {entry.folder} failed. {error}")
            continue
        warnings = [*row.summary.warnings, *summary.warnings] if row.summary else summary.warnings
        row.summary = replace(summary, warnings=list(dict.fromkeys(warnings)))
        joined = pd.concat([row.scores, scores]) if len(row.scores) else scores
        row.scores = joined[~joined.index.duplicated()].sort_index()  # shards may overlap
    _label(rows)
    references = [row for row in rows if baseline.holds(row.settings)]
    for row in rows:
        if not baseline.holds(row.settings):
            row.baseline, row.against = _nearest(row, references, baseline), str(baseline)
    return rows


def _nearest(row: Row, references: Sequence[Row], baseline: Baseline) -> Row | None:
    """Of the baseline's rows with otherwise equal settings, the one with most in common."""
    alike = [
        other for other in references if baseline.others(other.settings) == baseline.others(row.settings)
    ]
    return max(
        alike,
        key=lambda other: sum(other.settings.get(key) == value for key, value in row.settings.items()),
        default=None,
    )


def _results(sweep: Path, entry: Entry) -> tuple[Summary, pd.DataFrame]:
    folder = sweep / entry.folder
    if not finished(folder):
        if (folder / ERROR).is_file():
            raise InputError((folder / ERROR).read_text(encoding="utf-8").partition("\n")[0])
        raise InputError("It left no result: it was stopped, or it is still queued or running.")
    if work(read_config(folder)) != work(entry.config):
        raise InputError("Its folder holds the results of another config.")
    return Summary.read(folder), read_scores(folder)


def _label(rows: Sequence[Row]) -> None:
    """By the names and classes that differ, and by any setting that tells apart rows which those don't."""

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(repr(row.settings.get(key)) for key in keys) for row in rows})

    every = list(dict.fromkeys(key for row in rows for key in row.settings))
    keys = [key for key in (*NAMES, *(key for key in every if key.endswith(TARGET))) if kinds([key]) > 1]
    for key in every:
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    for key in keys or NAMES[1:]:
        texts = ["" if row.settings.get(key) is None else str(row.settings[key]) for row in rows]
        if key in FILE_KEYS and len(paths := set(texts) - {""}) > 1:
            texts = [text.removeprefix(commonpath(list(paths))).lstrip("/\\") for text in texts]
        column = key.removesuffix(".name" if key in NAMES else f".{TARGET}")
        for row, text in zip(rows, texts, strict=True):
            row.labels[column] = text
