"""How alike the arms are: the Love plot and the propensities. And synthetic rows beside real ones."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pssam_lightning.analysis.balance import worst_first
from pssam_lightning.analysis.findings import Contrast, Findings
from pssam_lightning.analysis.methods import smd_scale_name
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.report.figures.drawing import (
    ALARM,
    BLUE,
    GREEN,
    INK,
    MARGIN,
    ORANGE,
    SMALL,
    SOFT,
    WIDTH,
    Chart,
    Drawing,
    Limits,
    height_of,
    limits_of,
    width_of,
    wrapped,
)

# Shapes differ as well as colours, so that a figure prints in grey.
MARKS: dict[str, dict[str, Any]] = {
    "before": {"marker": "o", "color": INK, "markerfacecolor": "none"},
    "matched": {"marker": "s", "color": ORANGE, "markerfacecolor": "none"},
    "augmented": {"marker": "^", "color": GREEN, "markerfacecolor": "none"},
    "weighted": {"marker": "o", "color": BLUE},
}
FEWEST_FEATURES, MOST_FEATURES = 40, 150  # of a wide table; between them, all that fail are shown
PAGE_OF_FEATURES = 50
MIRRORED = 85  # points: the height of a pair of histograms


def shown_samples(findings: Findings, contrast: Contrast) -> dict[str, str]:
    """Each sample that a reader needs, with its name. Weights serve only an estimate."""
    summary = contrast.balance.summary.set_index("sample")
    names = {"before": "Before adjustment", "matched": "Matched"}
    judged = contrast.balance.judged(findings.study.outcome is not None)
    if judged == "weighted":
        names["weighted"] = f"Weighted ({findings.support.lead})"
    if summary.synthetic.any():
        names["augmented"] = "Augmented (includes synthetic rows)"
    elif judged == "augmented":
        names["augmented"] = "As exported"
    return {sample: name for sample, name in names.items() if sample in summary.index}


def love_plots(findings: Findings, contrast: Contrast) -> Iterator[Chart]:
    samples = shown_samples(findings, contrast)
    every = contrast.balance.features[[f"smd_{sample}" for sample in samples]].abs()
    failing = every.max(axis=1) > BALANCED
    order = worst_first(every)
    order = order[failing[order]].append(order[~failing[order]])
    gaps = every.loc[order[: np.clip(failing.sum(), FEWEST_FEATURES, MOST_FEATURES)]]
    gaps = gaps.sort_values("smd_before", ascending=False, kind="stable")
    note = f"Each difference is over {smd_scale_name(findings.support)}."
    if len(gaps) < len(every):
        which = f"the others are within {BALANCED} in every sample"
        which = which if failing.sum() <= len(gaps) else "those least balanced in some sample"
        note += f" Showing {len(gaps)} of {len(every):,} features: {which}."
    limits = -0.02 * (top := 1.06 * max(1.5 * BALANCED, gaps.max().max())), top
    parts = np.array_split(gaps.index, -(-len(gaps) // PAGE_OF_FEATURES))
    for number, part in enumerate(parts, 1):
        names = [findings.features[feature] for feature in part]
        draw = partial(_draw_love, gaps=gaps.loc[part], names=names, samples=samples, limits=limits)
        title = "Balance of each covariate" + f", part {number} of {len(parts)}" * (len(parts) > 1)
        yield Chart("balance" + f"_{number}" * (number > 1), "balance", title, note, draw, contrast.arm, True)


def _draw_love(
    drawing: Drawing, gaps: pd.DataFrame, names: Sequence[str], samples: dict[str, str], limits: Limits
) -> None:
    styles: dict[str, dict[str, Any]] = {
        name: MARKS[name] | {"linestyle": "", "markersize": 4.5, "markeredgewidth": 0.9} for name in samples
    }
    limit: dict[str, Any] = {"color": ALARM, "linestyle": "--", "linewidth": 0.8}
    entries = [(Line2D([], [], **styles[sample]), name) for sample, name in samples.items()]
    drawing.key([*entries, (Line2D([], [], **limit), f"The limit of {BALANCED}")])
    names = [wrapped(name, 165, SMALL) for name in names]
    left, top = MARGIN + max(width_of(name, SMALL) for name in names) + 5, drawing.top
    heights = np.array([height_of(name, SMALL) + (1 if len(names) > 25 else 3) for name in names])
    places, width = top + 2 + heights.cumsum() - heights / 2, WIDTH - left - 12
    for name, place in zip(names, places, strict=True):
        drawing.write(left - 4, place, name, SMALL, ha="right", va="center")
    axes = drawing.panel(left, width, top, heights.sum() + 4, limits)
    axes.set_ylim(bottom := top + heights.sum() + 4, top)
    axes.hlines(places, *limits, color="#dde2e8", linewidth=0.5, zorder=0)
    axes.axvline(BALANCED, **limit)
    for sample, style in styles.items():
        axes.plot(gaps[f"smd_{sample}"], places, **style)
    drawing.top = drawing.title_below(
        axes, "Absolute standardised mean difference", left + width / 2, bottom, WIDTH
    )


def _mirrored(axes: Axes, bins: pd.DataFrame, columns: Sequence[str], colours: Sequence[str]) -> None:
    """The first column's shares above the axis, and the second's below."""
    edges = np.append(bins.low, bins.high.iloc[-1])
    for sign, column, colour in zip((1, -1), columns, colours, strict=True):
        axes.stairs(sign * _shares(bins, column), edges, fill=True, color=colour)
    axes.axhline(0, color="white", linewidth=0.6)
    axes.set_yticklabels([label.get_text().lstrip("\N{MINUS SIGN}") for label in axes.get_yticklabels()])


def _shares(bins: pd.DataFrame, column: str) -> pd.Series:
    return 100 * bins[column] / (bins[column].sum() or 1)


def _heights(tables: Sequence[pd.DataFrame], columns: Sequence[str]) -> Limits:
    up, down = (max(_shares(bins, column).max() for bins in tables) for column in columns)
    return limits_of(up, -down)


def propensities(findings: Findings, contrast: Contrast) -> Chart:
    titles = {"before": "Original", "matched": "Matched", "augmented": "Augmented"}
    samples, arms = shown_samples(findings, contrast), (findings.arms[contrast.arm], findings.arms[0])
    found = {
        name: bins
        for name, bins in contrast.balance.histograms.groupby("sample", sort=False)
        if name in samples
    }
    columns, colours = ("treated", "control"), (ORANGE, BLUE)

    def draw(drawing: Drawing) -> None:
        drawing.key([(Patch(color=ORANGE), f"{arms[0]} (above)"), (Patch(color=BLUE), f"{arms[1]} (below)")])
        heights = _heights(list(found.values()), columns)
        plots = [("Propensity", (0.0, 1.0), "Share of the arm (%)", heights)] * len(found)
        for axes, bins in zip(
            drawing.plots(120, *plots, titles=[titles[name] for name in found]), found.values(), strict=True
        ):
            _mirrored(axes, bins, columns, colours)

    note = f"The propensity is a row's estimated chance of {arms[0]} rather than {arms[1]}."
    note += " The augmented sample includes synthetic rows." * bool(contrast.balance.summary.synthetic.any())
    return Chart("propensity", "overlap", "Propensity scores in each arm", note, draw, contrast.arm, True)


def synthetic_rows(findings: Findings) -> Iterator[Chart]:
    if findings.likeness is None or not (histograms := findings.likeness.histograms):
        return
    columns = "real", "synthetic"

    def draw(drawing: Drawing) -> None:
        drawing.key([(Patch(color=SOFT), "Real (above)"), (Patch(color=GREEN), "Synthetic (below)")])
        for pair in zip_longest(histograms[::2], histograms[1::2]):
            shown = list(filter(None, pair))
            plots = [
                (
                    findings.names.variable(name),
                    limits_of(bins.low, bins.high, margin=0),
                    "Rows (%)",
                    _heights([bins], columns),
                )
                for name, bins in shown
            ]
            for axes, (_, bins) in zip(drawing.plots(MIRRORED, *plots), shown, strict=True):
                _mirrored(axes, bins, columns, (SOFT, GREEN))

    note = "These are the numeric covariates whose means differ most. The end bars include the tails."
    yield Chart("synthetic", "synthetic", "Synthetic rows beside the real rows that they imitate", note, draw)
