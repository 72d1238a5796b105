"""pssam-evaluate."""

import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pssam_lightning.cli.command import escaping, execute
from pssam_lightning.cli.plugins import build
from pssam_lightning.cli.quiet import quiet_libraries
from pssam_lightning.cli.schemas import Evaluate
from pssam_lightning.cli.startup import import_pipeline
from pssam_lightning.errors import InputError
from pssam_lightning.runs.config import existing_file
from pssam_lightning.runs.folder import PLAN, finished
from pssam_lightning.runs.plan import finished_jobs, refuse_taken
lazy from pssam_lightning.cli.terminal import show_comparison, show_run
lazy from pssam_lightning.runs import reuse
lazy from pssam_lightning.runs.spreadsheet import write_csv


def main() -> int:
    return execute("evaluate", evaluate)


@escaping()
def evaluate(config: DictConfig) -> None:
    options: Any = OmegaConf.to_object(config)
    run = Path(options.run).expanduser()
    out = None if options.out is None else Path(options.out).expanduser()
    if not run.is_dir():
        raise InputError(f"run: there is no folder {run}.")
    if options.data is None and not finished(run):
        raise SystemExit(_compare(run, out, options.baseline))
    data = None if options.data is None else existing_file("data", options.data)
    if out is not None and out.exists():
        raise InputError(f"out: {out} exists, and is never overwritten. Choose another name.")
    if out is not None and out.suffix.lower() != ".csv":
        raise InputError(f"out: the results are written as CSV, so end {out.name} with .csv.")
    with quiet_libraries():
        _use(run, data, out, options)


def _use(run: Path, data: Path | None, out: Path | None, options: Evaluate) -> None:
    import_pipeline()
    if options.trust:  # never otherwise: the working folder may be a run from somebody else
        sys.path.append(str(Path.cwd()))
    if data is None:
        scores, source = reuse.score_again(run, options.trust, build)
        show_run(run, scores)
        table, lines = scores.reset_index(), [source]
    else:
        table, lines = reuse.new_effects(
            run, data, options.encoding, options.sheet, options.draws, options.trust
        )
        lines.append(f"Effects for {len(table):,} rows are in {out}")
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_csv(table, out)
    print(*lines, sep="\n")


def _compare(sweep: Path, out: Path | None, baseline: str | None) -> int:
    planned = (sweep / PLAN).is_file()
    if not planned and not finished_jobs(sweep):
        raise InputError(f"{sweep} holds no finished run and no sweep. A saved model needs data= and out=.")
    if out is not None:
        refuse_taken(out, "out=")

    return show_comparison(sweep, out or (sweep if planned else None), baseline)
