"""Results on the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from pssam_lightning.cli.quiet import quiet_libraries
from pssam_lightning.runs.comparison import compare
from pssam_lightning.runs.comparison_tables import Comparison
from pssam_lightning.runs.folder import Summary
from pssam_lightning.runs.scores import BALANCE, OWN_ERROR, PLUG_IN, SCORES, Cell, effect_keys

GAP = 3  # between columns
MOST_WARNINGS = 4


def show_run(folder: Path, scores: pd.DataFrame) -> None:
    """The answer, and the main metrics from a row for each replicate."""
    summary = Summary.read(folder)
    if summary.device:
        print(f"Trained on {summary.device}.")
    print(f"\n{summary.sentence}")
    for warning in summary.warnings:
        print(f"Warning: {warning}")
    for line in summary.left_out:
        print(line)
    effects = effect_keys(scores, summary.estimand)
    keys = [*effects, *(PLUG_IN if PLUG_IN[0] in scores else ()), *SCORES, *BALANCE]
    rows = [[key, str(cell)] for key in keys if (cell := Cell.of(scores, key))]
    several = len(scores) > 1
    show_table(["metric", f"mean ± standard error, {len(scores)} replicates" if several else "value"], rows)
    if several and effects:
        print(OWN_ERROR)
    if summary.rule:
        print(f"The rule{' of the first replicate' * several}:\n{summary.rule}\n")


def show_comparison(sweep: Path, out: Path | None, baseline: str | None, objective: str | None = None) -> int:
    """Print the comparison, and save it in `out`. The status is 1 if a job failed."""
    comparison = Comparison.of(compare(sweep, baseline), objective)
    show_table(comparison.header, comparison.body, len(comparison.rows[0].labels))
    print(*comparison.notes, *comparison.warnings[:MOST_WARNINGS], sep="\n")
    if more := len(comparison.warnings[MOST_WARNINGS:]):
        print(f"There are {more} more warnings, in comparison.md and in the jobs' reports.")
    for failure in comparison.failures:
        print(failure, file=sys.stderr)
    if out is not None:
        with quiet_libraries():
            print(f"\nThe comparison is in {comparison.save(out)}.csv, .md, .tex and .png")
    return 1 if comparison.failures else 0


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """On a narrow terminal the table continues below, with its first `labels` columns repeated."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a log file has no edge to wrap at
    widths = [GAP + max(map(len, column)) for column in zip(header, *rows, strict=True)]
    parts = [list(range(labels))]
    for column in range(labels, len(header)):
        if len(parts[-1]) > labels and sum(widths[c] for c in [*parts[-1], column]) > console.width:
            parts.append(list(range(labels)))
        parts[-1].append(column)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for column in part:
            table.add_column(header[column], overflow="fold")
        for row in rows:
            if part is parts[0] or any(row[column] for column in part[labels:]):
                table.add_row(*(row[column] for column in part))
        console.print(table)
