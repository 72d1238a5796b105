"""Training one job and writing its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from pytorch_lightning.loggers import Logger

from pssam_lightning import pipeline, report
from pssam_lightning.analysis.findings import Findings, analyse
from pssam_lightning.analysis.results import Result
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.errors import InputError, UnsavableError
from pssam_lightning.files import write_text
from pssam_lightning.models.prognostic.learner import FittedPrognostic
from pssam_lightning.models.prognostic.metrics import recovered_sources
from pssam_lightning.report.figures.sources import sources
from pssam_lightning.report.tables import table_one
from pssam_lightning.runs import export, storage
from pssam_lightning.runs.config import Config, write_config
from pssam_lightning.runs.folder import CALLBACKS, METRICS, REPLICATES, RESUME, SUMMARY, Summary
from pssam_lightning.runs.logs import Columns, log_run
from pssam_lightning.runs.spreadsheet import write_csv
from pssam_lightning.settings import Settings


def train_and_write(
    data: CohortDataModule,
    settings: Settings,
    config: Config,
    folder: Path,
    logger: Logger | None,
    progress: bool,
    command: str,
    columns: Columns,
) -> tuple[str, ...]:
    """Returns the warnings and notes whose full text is in no file.

    `folder` is the staging folder. Checkpoints go in the run folder above it, and so outlive a failure.
    """
    with _finalized(logger):
        result = pipeline.run(
            data, settings, progress, logger, folder.parent / RESUME, folder.parent / CALLBACKS
        )
        metrics = {key: value for key, value in result.metrics.items() if np.isfinite(value)}
        if logger is not None:
            log_run(logger, result, metrics, config, columns)
    # These are the largest tables, so they go before the analysis holds its memory too.
    write_csv(export.effects_table(result), folder / "effects.csv")
    write_csv(export.balanced_table(result), folder / "balanced.csv")
    write_csv(export.pairs_table(result), folder / "pairs.csv")
    findings = analyse(replace(result, command=command))
    summary = _summary(result, findings)
    scores = result.scores.filter(list(metrics))

    write_config(folder, config)
    try:
        saved = result.study, result.models, metrics, scores.index.tolist(), findings.warnings
        storage.save_models(folder / storage.RUN_SUBFOLDER, *saved)
    except UnsavableError as error:
        summary = replace(summary, unsaved=str(error))
    (folder / "tables").mkdir()
    for name, table in {**export.model_tables(result), **findings.tables}.items():
        write_csv(table, folder / "tables" / f"{name}.csv")
    write_csv(scores.reset_index(), folder / REPLICATES)
    _write_report(findings, result, folder)
    write_text(folder / SUMMARY, json.dumps(asdict(summary), indent=2, ensure_ascii=False))
    write_text(folder / METRICS, json.dumps(metrics, indent=2))  # last: it marks the run as whole
    return findings.withheld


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


def _write_report(findings: Findings, result: Result, folder: Path) -> None:
    charts = report.charts_of(findings)
    replicate, outcome = result.first.replicate, result.first.model.outcome
    if (truth := replicate.truth.sources) is not None and isinstance(outcome, FittedPrognostic):
        charts.append(sources(truth, *recovered_sources(outcome.scores, replicate)))
        (folder / "sources.png").write_bytes(charts[-1].png)
    (folder / "propensity.png").write_bytes(next(one for one in charts if one.section == "overlap").png)
    write_csv(table_one(findings).frame(), folder / "tables" / "characteristics.csv")
    write_text(folder / "report.html", report.render(findings, charts))
    if result.settings.report.manuscript:
        for chart in charts:
            chart.save(folder / "figures")
        report.write_word(findings, charts, folder / "report.docx")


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
        estimand=result.study.estimand,
    )
