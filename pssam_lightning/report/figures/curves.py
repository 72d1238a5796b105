"""Each arm's risk over time, above its numbers at risk."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pssam_lightning.analysis.findings import Findings
from pssam_lightning.analysis.support import lead_name
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.report.figures.drawing import (
    ARM_COLOURS,
    MARGIN,
    SMALL,
    SOFT,
    Chart,
    Drawing,
    tick_labels,
)

CRUDE: dict[str, Any] = {"linestyle": ":", "linewidth": 0.9}
DASHES = ("-", "--", "-.")  # so that the arms differ in grey too


def curves(findings: Findings) -> Iterator[Chart]:
    if "curves" not in findings.tables or not isinstance(outcome := findings.study.kind, TimeToEvent):
        return
    note = (
        f"The bold lines are adjusted, for the population of the {lead_name(findings.support)}. The dotted "
        f"lines are each arm's own {'Aalen-Johansen' if outcome.competing else 'Kaplan-Meier'} curve. Both "
        "correct for censoring, but only the adjusted ones let it depend on the covariates."
    )
    draw = partial(_draw, findings=findings, outcome=outcome)
    yield Chart("curves", "curves", "Cumulative risk in each arm", note, draw, main=True)


def _draw(drawing: Drawing, findings: Findings, outcome: TimeToEvent) -> None:
    table, at_risk, unit = (
        findings.tables["curves"],
        findings.tables["at_risk"],
        findings.settings.report.unit,
    )
    styles: list[dict[str, Any]] = [
        {"color": ARM_COLOURS[arm % 6], "linestyle": DASHES[(arm + arm // 6) % 3], "linewidth": 1.6}
        for arm in range(len(findings.arms))
    ]
    drawing.key(
        [(Line2D([], [], **style), arm) for style, arm in zip(styles, findings.arms, strict=True)]
        + [
            (Patch(color=SOFT, alpha=0.2, linewidth=0), "Pointwise 95% CI"),
            (Line2D([], [], color=SOFT, **CRUDE), "Crude"),
        ]
    )
    across = outcome.time + f" ({unit})" * (bool(unit) and unit not in outcome.time)
    up = f"Risk of {findings.study.outcome} = {outcome.event} (%)"
    (axes,) = drawing.plots(
        170, (across, (0.0, outcome.horizon), up, (0.0, 104 * table[["high", "crude"]].max().max()))
    )
    ticks, grid = at_risk.time.unique(), np.array(outcome.grid)
    axes.set_xticks(ticks, list(tick_labels(ticks).values()))
    times = np.sort(
        np.append(grid, np.nextafter(grid[1:], 0))
    )  # a point just before each draws any step there
    for style, (_, rows) in zip(styles, table.groupby("arm", sort=False), strict=True):
        risk, low, high, crude = (
            100 * outcome.at(rows[name].to_numpy(), times) for name in ("risk", "low", "high", "crude")
        )
        axes.fill_between(times, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.plot(times, crude, color=style["color"], **CRUDE)
        axes.plot(times, risk, **style)

    left, _, width, _ = drawing.box_of(axes)
    for style, arm, (_, rows) in zip(styles, findings.arms, at_risk.groupby("arm", sort=False), strict=True):
        drawing.paragraph(f"At risk, {arm}", color=style["color"])
        for time, count in zip(rows.time, rows.at_risk, strict=True):
            drawing.write(
                left + width * time / outcome.horizon, drawing.top - 1, f"{count:,}", SMALL, ha="center"
            )
        drawing.top += SMALL + MARGIN
