"""Training one job and writing its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from pssam_lightning import pipeline, report
from pssam_lightning.analysis.findings import Findings, analyse
from pssam_lightning.analysis.results import Result
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.errors import InputError, UnsavableError
from pssam_lightning.files import write_text
from pssam_lightning.report.figures import propensity_histograms
from pssam_lightning.report.sources import sources_figure
from pssam_lightning.runs import export, storage
from pssam_lightning.runs.config import Config, flatten, write_config
from pssam_lightning.runs.folder import CALLBACKS, METRICS, REPLICATES, RESUME, SUMMARY, Summary
from pssam_lightning.runs.spreadsheet import write_csv
from pssam_lightning.settings import Settings


def train_and_write(
    data: CohortDataModule,
    settings: Settings,
    config: Config,
    folder: Path,
    logger: Logger | None,
    progress: bool,
) -> None:
    """`folder` is the staging folder. Checkpoints go in the run folder above it, and so outlive a failure."""
    with _finalized(logger):
        result = pipeline.run(
            data, settings, progress, logger, folder.parent / RESUME, folder.parent / CALLBACKS
        )
        metrics = {key: value for key, value in result.metrics.items() if np.isfinite(value)}
        if isinstance(logger, TensorBoardLogger):
            _log_histograms(logger, result)
            logger.log_hyperparams(flatten(config), metrics)  # its HParams tab takes both at once
        elif logger is not None:
            logger.log_hyperparams(flatten(config))
            logger.log_metrics(metrics)
    findings = analyse(result)
    summary = _summary(result, findings)
    scores = result.scores.filter(list(metrics))

    write_config(folder, config)
    try:
        saved = result.study, result.models, metrics, scores.index.tolist(), findings.warnings
        storage.save_models(folder / storage.RUN_SUBFOLDER, *saved)
    except UnsavableError as error:
        summary = replace(summary, unsaved=str(error))
    (folder / "tables").mkdir()
    for name, table in {**result.first.tables, **findings.tables}.items():
        write_csv(table, folder / "tables" / f"{name}.csv")
    write_csv(scores.reset_index(), folder / REPLICATES)
    write_csv(export.effects_table(result), folder / "effects.csv")
    write_csv(export.balanced_table(result), folder / "balanced.csv")
    write_csv(export.pairs_table(result), folder / "pairs.csv")
    write_text(folder / "report.html", report.render(findings))
    write_text(folder / SUMMARY, json.dumps(asdict(summary), indent=2, ensure_ascii=False))
    propensity_histograms(result.first, result.study).savefig(folder / "propensity.png", dpi=150)
    if "source_correlation" in metrics:
        sources_figure(result.first).savefig(folder / "sources.png", dpi=150)
    write_text(folder / METRICS, json.dumps(metrics, indent=2))  # last: it marks the run as whole


@contextmanager
def _finalized(logger: Logger | None) -> Iterator[None]:
    if logger is None:
        yield
        return
    if not isinstance(logger, Logger):
        raise InputError(f"logger is a {type(logger).__name__}. It must be a Logger of pytorch_lightning.")
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        logger.finalize(status)


def _log_histograms(logger: TensorBoardLogger, result: Result) -> None:
    balanced = result.first.balanced
    real = balanced.fold.sample
    groups = {
        name.removeprefix("with "): 1 - real.chances[real.t == arm, 0]
        for arm, name in enumerate(result.study.arm_names)
    }
    if balanced.synthetic is not None:
        groups["synthetic"] = 1 - balanced.synthetic.chances[:, 0]
    for name, scores in groups.items():
        logger.experiment.add_histogram(f"propensity/{name}", scores, 0, bins=np.linspace(0, 1, 41))


def _summary(result: Result, findings: Findings) -> Summary:
    test = result.first.replicate.test
    return Summary(
        study=result.study.name,
        sentence=findings.sentence,
        warnings=list(findings.warnings),
        left_out=result.study.left_out,
        independent_replicates=result.study.independent_replicates,
        test_rows=0 if test is None else len(test.t),
        rule=str(result.rule or ""),
        device=result.device,
    )
