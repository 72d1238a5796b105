"""A forest plot: a line for each estimate, with its name on the left and its numbers on the right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

import numpy as np

from pssam_lightning.analysis.findings import Findings
from pssam_lightning.report.figures.drawing import (
    BLUE,
    GUIDE,
    INK,
    MARGIN,
    RULE,
    SMALL,
    SOFT,
    WIDTH,
    Drawing,
    Limits,
    height_of,
    limits_of,
    width_of,
    wrapped,
)
from pssam_lightning.report.text import with_minus

WIDEST_NAME, NARROWEST_PLOT, GAP = 125, 110, 8
MOST_LINES = 24  # in one figure, so that it fits a page with its axis


@dataclass(frozen=True)
class Line:
    name: str
    value: float
    low: float = np.nan
    high: float = np.nan
    detail: str = ""  # in small type beneath the name
    footnote: str = ""
    main: bool = False

    @classmethod
    def of(cls, name: str, row: Any, **more: Any) -> Line:
        return cls(name, row["value"], row.get("low", np.nan), row.get("high", np.nan), **more)


@dataclass(frozen=True)
class LineGroup:
    heading: str
    lines: Sequence[Line]
    supported: bool = True


def effect_title(findings: Findings) -> str:
    name = findings.units.name
    return f"Difference in {findings.changed.removeprefix('the ')}" + f" ({name})" * bool(name)


def effect_limits(groups: Sequence[LineGroup], factor: float) -> Limits:
    ends = [(line.value, line.low, line.high) for group in groups for line in group.lines]
    return limits_of(0, factor * np.array(ends))


def pages(groups: Sequence[LineGroup]) -> list[list[LineGroup]]:
    """A long plot in parts. Each has its own axis."""
    parts: list[list[LineGroup]] = [[]]
    for group in groups:
        for first in range(0, len(group.lines), MOST_LINES - 1):
            heading = group.heading + " (continued)" * bool(first)
            part = replace(group, heading=heading, lines=group.lines[first : first + MOST_LINES - 1])
            if sum(1 + len(one.lines) for one in [*parts[-1], part]) > MOST_LINES:
                parts.append([])
            parts[-1].append(part)
    return parts


def draw_forest(
    drawing: Drawing, findings: Findings, groups: Sequence[LineGroup], limits: Limits, column: str, key: str
) -> None:
    """`column` heads the names, and `key` says which arm is taken from which."""
    lines, units = [line for group in groups for line in group.lines], findings.units
    footnotes = dict(
        zip(dict.fromkeys(line.footnote for line in lines if line.footnote), ascii_lowercase, strict=False)
    )
    names = [line.name + f" [{footnotes.get(line.footnote)}]" * bool(line.footnote) for line in lines]
    widths = [width_of(name) * (1.15 if line.main else 1) for name, line in zip(names, lines, strict=True)]
    name_width = min(
        WIDEST_NAME, max(*widths, width_of(column) * 1.15, *(width_of(line.detail, SMALL) for line in lines))
    )
    left, has_intervals = MARGIN + name_width + GAP, not np.isnan(lines[0].low)
    heading = "Effect (95% CI)" if has_intervals else "Effect"
    for between in (" ", "\n"):
        numbers = [
            with_minus(
                units.bare(line.value)
                + (f"{between}({units.bare(line.low)} to {units.bare(line.high)})" if has_intervals else "")
            )
            for line in lines
        ]
        stretch = 1.15 if any(line.main for line in lines) else 1
        width = (
            WIDTH - MARGIN - GAP - left - max(stretch * max(map(width_of, numbers)), 1.15 * width_of(heading))
        )
        if width >= NARROWEST_PLOT:
            break

    drawing.write(MARGIN, drawing.top, column, weight="bold")
    drawing.write(WIDTH - MARGIN, drawing.top, heading, weight="bold", ha="right")
    drawing.top += 14
    top, texts, places, spans = drawing.top, iter(zip(names, numbers, strict=True)), [], []
    for group in groups:
        drawing.top += 3
        if group.heading:
            drawing.paragraph(group.heading, 9, style="italic")
        start = drawing.top
        for line in group.lines:
            places.append(_write(drawing, line, *next(texts), name_width, INK if group.supported else SOFT))
        spans.append((start, drawing.top))
    drawing.top += 2

    axes = drawing.panel(left, width, top, drawing.top - top, limits)
    axes.set_ylim(drawing.top, top)
    axes.spines["left"].set_visible(False)
    axes.vlines([0] * len(spans), *zip(*spans, strict=True), **GUIDE)
    colours = np.array(
        [BLUE if line.main else INK if one.supported else RULE for one in groups for line in one.lines]
    )
    value, low, high = units.factor * np.array([(line.value, line.low, line.high) for line in lines]).T
    if has_intervals:
        axes.hlines(places, low, high, colors=list(colours), linewidth=1.1)
    for colour in dict.fromkeys(colours):
        own, marker = colours == colour, "D" if colour == BLUE else "s"
        axes.plot(
            value[own], np.array(places)[own], marker, color=colour, markersize=5 if colour == BLUE else 4
        )
    drawing.top = drawing.title_below(axes, effect_title(findings), left + width / 2, drawing.top, 260) + 3
    drawing.paragraph(
        key + " The diamond is the main estimate." * any(line.main for line in lines), color=SOFT
    )
    for footnote, mark in footnotes.items():
        drawing.paragraph(f"[{mark}] {footnote}.", color=SOFT)


def _write(drawing: Drawing, line: Line, name: str, numbers: str, width: float, colour: str) -> float:
    """Returns the height of the line's middle."""
    name, detail = (
        wrapped(name, width / (1.15 if line.main else 1) + 0.1),
        wrapped(line.detail, width + 0.1, SMALL),
    )
    left = height_of(name) + height_of(detail, SMALL)
    height = max(left, height_of(numbers)) + 3
    middle = drawing.top + height / 2
    style: dict[str, Any] = {"color": colour, "weight": "bold" if line.main else "normal"}
    drawing.write(MARGIN, middle - left / 2 + height_of(name) / 2, name, va="center", **style)
    if detail:
        drawing.write(MARGIN, middle + height_of(name) / 2, detail, SMALL, va="center", color=SOFT)
    drawing.write(WIDTH - MARGIN, middle, numbers, ha="right", va="center", **style)
    drawing.top += height
    return middle
