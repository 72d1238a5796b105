"""How the predicted effects are spread, how true they are, and how well they rank the rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pssam_lightning.analysis.benefit import Benefit
from pssam_lightning.analysis.findings import Contrast, Findings
from pssam_lightning.analysis.wording import Units
from pssam_lightning.report.figures.drawing import BLUE, GUIDE, Chart, Drawing, limits_of


def targeting(findings: Findings, contrast: Contrast) -> Iterator[Chart]:
    if (benefit := contrast.benefit) is None or benefit.histogram is None:
        return
    units, arm = findings.units, contrast.arm
    note = "The histogram runs from the 1st to the 99th percentile."
    draw = partial(_draw_predictions, benefit=benefit, units=units)
    yield Chart("predicted_effects", "predictions", "The predicted effects", note, draw, arm)
    if len(benefit.curves):
        measure = "benefit" if findings.settings.report.better else "effect"
        note = (
            f"The TOC is how far the first rows' {measure} exceeds the average. Times their share, it is the "
            f"Qini curve: the {measure} over a lottery. AUTOC and Qini are the areas under the two curves."
        )
        draw = partial(_draw_ranking, benefit=benefit, units=units, measure=measure)
        yield Chart("ranking", "ranking", "The TOC and Qini curves", note, draw, arm)


def _titled(name: str, units: Units) -> str:
    return name + f" ({units.name})" * bool(units.name)


def _draw_predictions(drawing: Drawing, benefit: Benefit, units: Units) -> None:
    assert benefit.histogram is not None
    bins, across = benefit.histogram, _titled("Predicted effect", units)
    edges = units.factor * np.append(bins.low, bins.high.iloc[-1])
    plots, titles = [(across, limits_of(edges), "Rows", (0.0, 1.05 * bins.rows.max()))], []
    if calibrated := bool(benefit.quintiles and len(table := benefit.quintiles.table)):
        predicted, value, low, high = (
            units.factor * table[name] for name in ("predicted", "value", "low", "high")
        )
        up = _titled("Doubly robust effect", units)
        plots.append((across, limits_of(predicted, margin=0.15), up, limits_of(low, high, predicted)))
        titles = ["Distribution", "Calibration"]
        point = Line2D([], [], color=BLUE, marker="o", markersize=4, linewidth=1)
        drawing.key([(point, "A quintile, with its 95% CI"), (Line2D([], [], **GUIDE), "Exact prediction")])
    panels = drawing.plots(115, *plots, titles=titles)
    panels[0].stairs(bins.rows, edges, fill=True, color=BLUE)
    if calibrated:
        panels[1].axline((predicted.mean(), predicted.mean()), slope=1, **GUIDE)
        panels[1].vlines(predicted, low, high, color=BLUE, linewidth=1)
        panels[1].plot(predicted, value, "o", color=BLUE, markersize=4)


def _draw_ranking(drawing: Drawing, benefit: Benefit, units: Units, measure: str) -> None:
    band: dict[str, Any] = {"color": BLUE, "alpha": 0.18, "linewidth": 0}
    drawing.key(
        [
            (Line2D([], [], color=BLUE), "Estimate"),
            (Patch(**band), "Pointwise 95% CI"),
            (Line2D([], [], **GUIDE), "Chance"),
        ]
    )
    share = 100 * benefit.curves.share
    curves = {
        _titled(title, units): [units.factor * benefit.curves[name + end] for end in ("", "_low", "_high")]
        for name, title in (("toc", f"Excess {measure}"), ("qini", "Gain over a lottery"))
    }
    plots = [
        ("Rows, in rank order (%)", (0.0, 100.0), up, limits_of(0, *ends)) for up, ends in curves.items()
    ]
    for axes, (value, low, high) in zip(
        drawing.plots(115, *plots, titles=["TOC", "Qini"]), curves.values(), strict=True
    ):
        axes.axhline(0, **GUIDE)
        axes.fill_between(share, low, high, **band)
        axes.plot(share, value, color=BLUE, linewidth=1.3)
