"""Training one job and writing its files."""

import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning.loggers import TensorBoardLogger

from pssam_lightning import pipeline, report
from pssam_lightning.analysis.findings import Findings, analyse
from pssam_lightning.cli.folder import METRICS, REPLICATES, SUMMARY, Summary
from pssam_lightning.cli.job import Job, flatten, write_config
from pssam_lightning.data.datasets.catalogue import datamodule
from pssam_lightning.files import write_text
from pssam_lightning.records import Result
from pssam_lightning.report.figures import propensity_histograms
from pssam_lightning.report.sources import sources_figure
from pssam_lightning.runs import export, storage


def run_job(job: Job, folder: Path, progress: bool) -> tuple[Summary, pd.DataFrame]:
    """Returns what to tell the user, and the scores with a row for each replicate."""
    logger = TensorBoardLogger(folder, name="tensorboard", version="", default_hp_metric=False)
    with closing(logger.experiment):
        result = pipeline.run(datamodule(job.dataset), job.settings, progress=progress, logger=logger)
        metrics = {key: value for key, value in result.metrics.items() if np.isfinite(value)}
        _log(logger, job, result, metrics)
    findings = analyse(result)
    summary = _summary(result, findings)
    scores = result.scores.filter(list(metrics))

    write_config(folder, job.config)
    storage.save_models(
        folder / storage.RUN_SUBFOLDER, result.study, result.models, metrics, scores.index.tolist()
    )
    (folder / "tables").mkdir()
    for name, table in {**result.first.tables, **findings.tables}.items():
        export.write_csv(table, folder / "tables" / f"{name}.csv")
    export.write_csv(scores.reset_index(), folder / REPLICATES)
    export.write_csv(export.effects_table(result), folder / "effects.csv")
    export.write_csv(export.balanced_table(result), folder / "balanced.csv")
    export.write_csv(export.pairs_table(result), folder / "pairs.csv")
    write_text(folder / "report.html", report.render(findings))
    write_text(folder / SUMMARY, json.dumps(asdict(summary), indent=2, ensure_ascii=False))
    propensity_histograms(result.first, result.study).savefig(folder / "propensity.png", dpi=150)
    if "source_correlation" in metrics:
        sources_figure(result.first).savefig(folder / "sources.png", dpi=150)
    write_text(folder / METRICS, json.dumps(metrics, indent=2))  # last: it marks the run as whole
    return summary, scores


def _log(logger: TensorBoardLogger, job: Job, result: Result, metrics: dict[str, float]) -> None:
    fit = result.first
    groups = {
        "control": fit.balanced.propensity[fit.replicate.train.t == 0],
        "treated": fit.balanced.propensity[fit.replicate.train.t == 1],
    }
    if fit.balanced.synthetic is not None:
        groups["synthetic"] = fit.balanced.synthetic.propensity
    for name, scores in groups.items():
        logger.experiment.add_histogram(f"propensity/{name}", scores, 0, bins=np.linspace(0, 1, 41))
    logger.log_hyperparams(flatten(job.config), metrics)


def _summary(result: Result, findings: Findings) -> Summary:
    test = result.first.replicate.test
    return Summary(
        study=result.study.name,
        sentence=findings.sentence,
        warnings=list(findings.warnings),
        left_out=[str(exclusion) for exclusion in result.study.exclusions],
        independent_replicates=result.study.independent_replicates,
        test_rows=0 if test is None else len(test.t),
    )
