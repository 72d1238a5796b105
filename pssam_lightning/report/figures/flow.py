"""The flow of rows, from those read to each arm."""

from functools import partial

from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from pssam_lightning.analysis.findings import Findings
from pssam_lightning.report.figures.drawing import (
    INK,
    MARGIN,
    SMALL,
    WIDTH,
    Chart,
    Drawing,
    height_of,
    wrapped,
)

STEM, PAD, MOST_ACROSS = 120, 5, 4


def flow(findings: Findings) -> Chart:
    return Chart("flow", "rows", "The flow of rows", "", partial(_draw, findings=findings), main=True)


def _box(drawing: Drawing, centre: float, width: float, *lines: str, height: float = 0) -> float:
    """At the drawing's top. Returns its height."""
    text = "\n".join(wrapped(line, width - 2 * PAD, SMALL) for line in lines)
    height = height or height_of(text, SMALL) + 2 * PAD
    corner = centre - width / 2, drawing.top
    drawing.add_artist(
        Rectangle(
            corner,
            width,
            height,
            facecolor="white",
            edgecolor=INK,
            linewidth=0.7,
            zorder=2.5,
            transform=drawing.points,
        )
    )
    drawing.write(centre, drawing.top + height / 2, text, SMALL, ha="center", va="center")
    return height


def _arrow(drawing: Drawing, xs: list[float], ys: list[float], head: str) -> None:
    style = {"color": INK, "linewidth": 0.7, "markersize": 3.5, "markevery": [-1]}
    drawing.add_artist(Line2D(xs, ys, marker=head, transform=drawing.points, **style))  # type: ignore[arg-type]


def _draw(drawing: Drawing, findings: Findings) -> None:
    steps = findings.tables["rows"]
    (_, read), *gone, (_, used) = zip(steps.rows, steps.total, strict=True)
    stem = STEM if gone else WIDTH / 2
    if gone:
        drawing.top += _box(drawing, stem, 130, "Rows read", f"n = {read:,}")
        start, left = drawing.top, stem + 30
        for reason, count in gone:
            drawing.top += 7
            width = WIDTH - MARGIN - left
            height = _box(drawing, left + width / 2, width, reason, f"n = {count:,}")
            _arrow(drawing, [stem, left - 2], [drawing.top + height / 2] * 2, ">")
            drawing.top += height
        drawing.top += 9
        _arrow(drawing, [stem, stem], [start, drawing.top - 2], "v")
    drawing.top += _box(drawing, stem, 130, "Analysed" if gone else "Read and analysed", f"n = {used:,}")

    order, arms = [*range(1, len(findings.arms)), 0], []
    for arm, size in zip(order, steps.iloc[-1, 1:], strict=False):
        arms.append([findings.arms[arm], f"n = {size:,}"])
        if "outcomes" in findings.tables:
            seen = findings.tables["outcomes"].iloc[arm]
            counts = {"Outcome missing": seen.rows - seen.observed, "Censored": seen.get("censored", 0)}
            arms[-1] += [f"{name}: {count:,}" for name, count in counts.items() if count]
    if len(arms) > MOST_ACROSS:
        _arrow(drawing, [stem, stem], [drawing.top, drawing.top + 10], "v")
        drawing.top += 12
        drawing.top += _box(drawing, WIDTH / 2, WIDTH - 2 * MARGIN, *("; ".join(arm) for arm in arms))
        return
    share, start = (WIDTH - MARGIN) / len(arms), drawing.top
    drawing.top += 22
    height = 2 * PAD + max(
        sum(height_of(wrapped(line, share - 8 - 2 * PAD, SMALL), SMALL) for line in arm) for arm in arms
    )
    for place, lines in enumerate(arms):
        centre = MARGIN / 2 + share * (place + 0.5)
        _arrow(drawing, [stem, stem, centre, centre], [start, start + 9, start + 9, drawing.top - 2], "v")
        _box(drawing, centre, share - 8, *lines, height=height)
    drawing.top += height
