"""A sweep's comparison as text, and as CSV, Markdown, LaTeX and a plot."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pssam_lightning.files import whole_file, write_text
from pssam_lightning.runs.comparison import Row
from pssam_lightning.runs.comparison_plot import save_plot
from pssam_lightning.runs.plan import COMPARISON
from pssam_lightning.runs.scores import EFFECTS, ERRORS, OWN_ERROR, PLUG_IN, SCORES, effect_keys
from pssam_lightning.runs.spreadsheet import write_csv

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bracket or a star would be read as an argument of it
    "*": "{*}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Comparison:
    rows: Sequence[Row]
    header: list[str]
    body: list[list[str]]
    notes: list[str]
    warnings: list[str]
    failures: list[str]

    @classmethod
    def of(cls, rows: Sequence[Row], objective: str | None = None) -> Comparison:
        header, body = _text_table(rows, objective)
        failures = [f"{row.name}: {failure}" for row in rows for failure in row.failures]
        return cls(rows, header, body, _notes(rows, header), _warnings(rows), failures)

    def save(self, folder: Path) -> Path:
        """Returns the files' common stem."""
        folder.mkdir(parents=True, exist_ok=True)
        stem, notes = folder / COMPARISON, self.notes + self.failures
        write_csv(_numbers(self.rows), stem.with_suffix(".csv"))
        write_text(stem.with_suffix(".md"), markdown(self.header, self.body, notes + self.warnings))
        write_text(stem.with_suffix(".tex"), latex(self.header, self.body, notes + self.warnings))
        with whole_file(stem.with_suffix(".png")) as draft:
            save_plot(self.rows, draft)
        return stem


def markdown(header: Sequence[str], body: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        # An underscore within a word is no emphasis.
        return re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    lines = [f"| {' | '.join(map(escape, cells))} |" for cells in (header, ["---"] * len(header), *body)]
    return "\n".join([*lines, "", *(f"- {escape(note)}" for note in notes), ""])


def latex(header: Sequence[str], body: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    head, *lines = (" & ".join(map(escape, cells)) + r" \\" for cells in (header, *body))
    rule = r"\hline"
    table = [rf"\begin{{tabular}}{{{'l' * len(header)}}}", rule, head, rule, *lines, rule, r"\end{tabular}"]
    return "\n".join([*table, *(rf"\par{{\footnotesize {escape(note)}}}" for note in notes), ""])


def _shown(row: Row) -> Sequence[str]:
    """Errors where the truth is known, or else the effects, or without an outcome the balance."""
    plug_in = PLUG_IN if PLUG_IN[0] in row.scores else ()
    if any(key in row.scores for key in ERRORS):
        return (*plug_in, *SCORES)
    if effects := effect_keys(row.scores, row.summary.estimand if row.summary else None):
        return (*effects, *plug_in, "smd_weighted")
    return (*plug_in, "smd_augmented", "ks_augmented")


def _text_table(rows: Sequence[Row], objective: str | None) -> tuple[list[str], list[list[str]]]:
    keys = list(
        dict.fromkeys(key for row in rows for key in (objective or "", *_shown(row)) if key in row.scores)
    )
    status = any(row.failures for row in rows)
    estimated, numbers = (
        _has_effects(keys),
        {warning: place for place, warning in enumerate(_warned(rows), 1)},
    )
    header = [
        *rows[0].labels,
        *["status"] * status,
        "n",
        *["rows"] * estimated,
        *keys,
        *["warnings"] * bool(numbers),
    ]
    return header, [
        [
            *row.labels.values(),
            *[row.status] * status,
            str(len(row.scores)),
            *[_rows_used(row)] * estimated,
            *(str(row.cell(key) or "") for key in keys),
            *[", ".join(map(str, sorted(numbers[warning] for warning in row.warnings)))] * bool(numbers),
        ]
        for row in rows
    ]


def _has_effects(keys: Sequence[str]) -> bool:
    return any(key.partition("[")[0] in EFFECTS for key in keys)


def _rows_used(row: Row) -> str:
    means = row.scores.mean()
    if "rows" not in means:
        return ""
    observed = means.get("rows_observed", means["rows"])
    return f"{means['rows']:,.0f}" + f" ({observed:,.0f} with the outcome)" * bool(observed < means["rows"])


def _numbers(rows: Sequence[Row]) -> pd.DataFrame:
    """Every metric, unrounded."""
    records = []
    for row in rows:
        record: dict[str, object] = {**row.labels, "status": row.status, "n": len(row.scores)}
        for key in row.scores:
            if not key.endswith(("_se", "_low", "_high")) and (cell := row.cell(key)):
                record |= {key: cell.mean, f"{key}_se": cell.se}
                record |= {f"{key}_p": cell.p} if key in ERRORS else {}
                record |= dict(zip((f"{key}_low", f"{key}_high"), cell.interval or (), strict=False))
        baseline = row.baseline.name if row.baseline else None
        records.append(record | {"baseline": baseline, "warnings": " ".join(row.warnings)})
    return pd.DataFrame(records)


def _notes(rows: Sequence[Row], header: Sequence[str]) -> list[str]:
    done = [(row, row.summary) for row in rows if row.summary]
    if not done:
        return []
    studies = "; ".join(dict.fromkeys(summary.study for _, summary in done))
    notes = [f"Mean ± standard error over n replicates. Data: {studies}."]
    if _has_effects(header):
        notes.append(OWN_ERROR)
    if len({row.settings.get("dataset.outcome") for row in rows}) > 1:
        notes.append(
            "Each effect is in its outcome's own units, and a difference of risks is a proportion. Intervals "
            "and p-values are not adjusted for the number of outcomes."
        )
    tested = {
        summary.independent_replicates
        for row, summary in done
        if any((cell := row.cell(key)) and cell.p is not None for key in ERRORS)
    }
    if tested:
        against = next(row.against for row in rows if row.against)
        notes.append(f"p: two-sided paired t test against {against}, unadjusted for the number of tests.")
    if False in tested:
        notes.append("Where replicates are splits of the same rows, p has Nadeau and Bengio's correction.")
    return notes


def _warned(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Each warning, with the names of the rows that have it."""
    warned = defaultdict(list)
    for row in rows:
        for warning in row.warnings:
            warned[warning].append(row.name)
    return warned


def _warnings(rows: Sequence[Row]) -> list[str]:
    return [
        f"Warning {number} ({'every row' if len(names) == len(rows) else '; '.join(names)}): {warning}"
        for number, (warning, names) in enumerate(_warned(rows).items(), 1)
    ]
