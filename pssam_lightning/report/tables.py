"""The tables of a manuscript as text, for the page and the Word file alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.analysis import wording
from pssam_lightning.analysis.findings import Contrast, Findings
from pssam_lightning.analysis.methods import smd_scale_name
from pssam_lightning.analysis.wording import gap, number
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.report.text import with_minus

LONGEST_WORD = 14


@dataclass(frozen=True)
class PrintedRow:
    name: str
    cells: list[str] = field(default_factory=list)  # none on a line that only heads others
    beneath: bool = False
    main: bool = False
    marked: tuple[int, ...] = ()  # the cells that are past a limit

    @property
    def blanks(self) -> int:
        """How many cells are empty before the first that isn't. The name may run on over them."""
        return next((place for place, text in enumerate(self.cells) if text), 0)


@dataclass(frozen=True)
class PrintedTable:
    title: str
    header: list[str]
    rows: list[PrintedRow]
    note: str = ""

    @property
    def longest_words(self) -> list[int]:
        """In each column of numbers. A limit keeps its "to", and a long word of the header may break."""
        columns = zip(self.header[1:], *(row.cells for row in self.rows if row.cells), strict=True)
        return [
            max(min(_longest(head), LONGEST_WORD), _longest(" ".join(cells).replace(" to ", "_to ")))
            for head, *cells in columns
        ]

    def frame(self) -> pd.DataFrame:
        blank = [""] * (len(self.header) - 1)
        rows = [["  " * row.beneath + row.name, *(row.cells or blank)] for row in self.rows]
        return pd.DataFrame(rows, columns=self.header)


def _longest(text: str) -> int:
    return max(map(len, text.split(" ")))


def _p(value: float) -> str:
    return (
        ""
        if np.isnan(value)
        else wording.p_value(value).removeprefix("p ").removeprefix("= ").replace(" ", "")
    )


def _order(findings: Findings) -> list[int]:
    return [*range(1, len(findings.arms)), 0]


def flow_table(findings: Findings) -> PrintedTable:
    steps = findings.tables["rows"]
    header = ["Rows", *(findings.arms[arm] for arm in _order(findings)), "Neither", "Total"]
    if not steps.neither.any():
        steps, header = steps.drop(columns="neither"), [*header[:-2], "Total"]
    rows = [
        PrintedRow(name, [f"{count:,}" for count in counts], main=name == "Used")
        for name, *counts in steps.itertuples(index=False)
    ]
    return PrintedTable("Rows read, left out and used", header, rows)


def table_one(findings: Findings) -> PrintedTable:
    study, real, order = findings.study, findings.support.sample, _order(findings)
    after = findings.contrasts[0].balance.judged(study.outcome is not None) or "before"
    gaps = {}
    for sample in dict.fromkeys(["before", after]):
        each = np.array([contrast.balance.features[f"smd_{sample}"] for contrast in findings.contrasts])
        gaps[sample] = each[0] if len(each) == 1 else np.abs(each).max(0)
    tested, rows = real.known_propensity is None, []
    for line in findings.characteristics:
        own = [] if line.feature is None else [values[line.feature] for values in gaps.values()]
        cells = [with_minus(line.arms[arm]) if line.arms else "" for arm in order]
        cells += [with_minus(gap(value)) for value in own] or [""] * len(gaps)
        marked = tuple(
            len(order) + place for place, value in enumerate(own) if tested and abs(value) > BALANCED
        )
        rows.append(PrintedRow(line.label, cells + [_p(line.p)] * tested, line.beneath, marked=marked))
    sizes = np.bincount(real.t)
    header = [
        "Characteristic",
        *(f"{findings.arms[arm]} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{sizes[arm]:,})" for arm in order),
    ]
    header += [f"SMD {sample}" if len(gaps) > 1 else "SMD" for sample in gaps] + ["p"] * tested
    return PrintedTable(
        "Characteristics of each arm", header, rows, " ".join(_table_one_notes(findings, after))
    )


def _table_one_notes(findings: Findings, after: str) -> Iterator[str]:
    real, (shown, covariates), arms = findings.support.sample, findings.covariates, findings.arms
    yield "Values are those observed, before adjustment."
    if weighted := bool(np.ptp(real.weight)):
        yield "Counts are of rows, and all else follows the sampling weights."
    between = (
        f"the largest absolute one of any arm against {arms[0]}" if arms[2:] else f"{arms[1]} less {arms[0]}"
    )
    yield f"SMD, standardised mean difference: {between}, over {smd_scale_name(findings.support)}."
    if after == "weighted":
        yield f"The weights are those of the estimate ({findings.support.lead})."
    elif after == "augmented" and findings.likeness:
        yield (
            "The augmented sample includes synthetic rows, so it is no evidence that the real arms are alike."
        )
    yield "IQR, interquartile range; SD, standard deviation."
    if real.known_propensity is not None:
        yield "Treatment was given at random, so there are no p-values."
    elif weighted or real.cluster is not None:
        yield (
            "The p-values are from score tests with Rao and Scott's correction for the design, on ranks for "
            "a median."
        )
    else:
        yield (
            "The p-values are from Welch's test for a mean, the Kruskal-Wallis test for a median, and "
            "Pearson's chi-squared test for counts, or Fisher's exact test for a sparse two-by-two table."
        )
    if shown < covariates:
        yield (
            f"Showing {shown} of {covariates:,} covariates: the least balanced. The saved table has them all."
        )


def _estimate(row: Any, written: Any) -> str:
    if row is None:
        return ""
    return with_minus(
        written(row.value) + (f" ({written(row.low)} to {written(row.high)})" if "low" in row else "")
    )


def _observed(findings: Findings, arm: int) -> Iterator[PrintedRow]:
    pair, kind = [findings.tables["outcomes"].iloc[own] for own in (arm, 0)], findings.study.kind
    if "events" not in pair[0]:
        step = max(row.sd for row in pair) / 10
        yield PrintedRow("Rows with an outcome, n", [f"{row.observed:,}" for row in pair], True)
        yield PrintedRow(
            "Mean (SD)",
            [with_minus(f"{number(row['mean'], step)} ({number(row.sd, step)})") for row in pair],
            True,
        )
        return
    yield PrintedRow(
        "Events, n/N (%)", [f"{row.events:,}/{row.observed:,} ({100 * row.share:.1f})" for row in pair], True
    )
    if isinstance(kind, TimeToEvent):
        if kind.competing:
            yield PrintedRow("Competing events, n", [f"{row.competing:,}" for row in pair], True)
        yield PrintedRow("Censored before the horizon, n", [f"{row.censored:,}" for row in pair], True)


def _adjusted(findings: Findings, contrast: Contrast, effect: str) -> Iterator[PrintedRow]:
    kind, unit, tables = findings.study.kind, findings.settings.report.unit, contrast.tables
    final = tables["estimates"].query("final").set_index("effect").loc[effect]
    leads = effect == findings.support.lead and findings.support.allows(effect)
    if "horizon" in tables:
        found = dict(tables["horizon"][tables["horizon"].effect == effect].set_index("measure").iterrows())
        measures = {"risk": "Risk", "rmst": "Restricted mean"}
    else:
        means = tables.get(f"{kind.average}s", pd.DataFrame(columns=["effect"]))
        parts = zip(("treated", "control", "ratio"), means[means.effect == effect].iterrows(), strict=False)
        found = {f"{kind.average}_{part}": row for part, (_, row) in parts} | {
            f"{kind.average}_difference": final
        }
        measures = {kind.average: {"rmst": "Restricted mean"}.get(kind.average, kind.average.title())}
    for measure, name in measures.items():
        treated, control, difference, ratio = (
            found.get(f"{measure}_{part}") for part in ("treated", "control", "difference", "ratio")
        )
        assert difference is not None
        factor, units = (100, "%") if measure == "risk" else (1, unit)
        step = findings.units.resolution if measure == kind.average else difference.se

        def written(value: float, factor: float = factor, step: float = step) -> str:
            return number(value * factor, step * factor)

        cells = [_estimate(row, written) for row in (treated, control, difference)]
        cells += [_p(difference.get("p", np.nan)), _estimate(ratio, _ratio)]
        yield PrintedRow(name + f", {units}" * bool(units), cells, True, leads and measure == kind.average)
    if (hazard := found.get("hazard_ratio")) is not None:
        yield PrintedRow("Hazard", ["", "", "", "", _estimate(hazard, _ratio)], True)


def _ratio(value: float) -> str:
    return number(value, min(0.1, value or 0.1))


def effects_table(findings: Findings, contrast: Contrast) -> PrintedTable:
    study, support, arms = findings.study, findings.support, findings.arms
    rows = [
        PrintedRow("Observed"),
        *(PrintedRow(row.name, [*row.cells, "", "", ""], True) for row in _observed(findings, contrast.arm)),
    ]
    for effect in support.estimands:
        whom = {ATE: "Adjusted, in all rows (ATE)", ATT: "Adjusted, in the treated (ATT)"}.get(
            effect, "Adjusted, with overlap weights"
        )
        rows += [
            PrintedRow(whom + ": not supported by the data" * (not support.allows(effect))),
            *_adjusted(findings, contrast, effect),
        ]
    header = [arms[contrast.arm], arms[0], "Difference", "p", "Ratio"]
    filled = [place for place in range(len(header)) if any(row.cells[place] for row in rows if row.cells)]
    rows = [
        PrintedRow(row.name, [row.cells[place] for place in filled if row.cells], row.beneath, row.main)
        for row in rows
    ]
    title = f"The effect of {study.treatment} on {findings.changed}{findings.versus(contrast)}"
    return PrintedTable(
        title,
        ["Measure", *(header[place] for place in filled)],
        rows,
        " ".join(_effects_notes(findings, contrast)),
    )


def _effects_notes(findings: Findings, contrast: Contrast) -> Iterator[str]:
    kind, tables = findings.study.kind, contrast.tables
    if "low" not in tables["estimates"]:
        yield "Adjusted differences are means of the model's in-sample predictions, and have no intervals."
        return
    yield "Adjusted values are doubly robust, with 95% confidence intervals in brackets."
    if findings.study.design.weights:
        yield "Counts are of rows, and all else follows the sampling weights."
    if kind.is_risk or isinstance(kind, TimeToEvent):
        yield "A difference of risks is in percentage points."
    if isinstance(kind, TimeToEvent):
        yield "The restricted mean is the mean time free of the event up to the horizon."
        if kind.competing:
            yield (
                "Time after a competing event counts as free of it, so a treatment that brings on competing "
                "events lowers the risk too."
            )
        if "hazard_ratio" in set(tables["horizon"].measure):
            yield (
                f"The {'cause-specific ' * bool(kind.competing)}hazard ratio, from a weighted Cox model, is "
                "a secondary figure. It averages over time, misleads where hazards cross, and takes "
                "censoring to be unrelated to the covariates."
            )
    elif kind.has_ratio and len(tables[f"{kind.average}s"]) < 3 * len(findings.support.estimands):
        yield (
            f"There is no {kind.average} ratio where an arm has no events, or an estimated {kind.average} of "
            "0."
        )
