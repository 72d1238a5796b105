"""A figure that is laid out in points from the top down, and its files.

matplotlib's layout engines would double the time, and they neither wrap a long name nor thin out wide ticks.
"""

import io
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from pssam_lightning.analysis.wording import ungrouped
from pssam_lightning.files import whole_file
from pssam_lightning.report.text import printable, with_minus

WIDTH = 360  # points: a journal's column and a half, and on a phone about a pixel each
MARGIN = 4
SIZE, SMALL, LEADING = 9.0, 8.0, 1.25
DPI, MOST_TICKS = 300, 7
INK, SOFT, RULE, ALARM = "#1c2430", "#586373", "#8a94a1", "#a8321a"
BLUE, ORANGE, GREEN = "#1f6aa5", "#c2571a", "#1d7f63"
ARM_COLOURS = (BLUE, ORANGE, GREEN, "#7a4aa8", "#8a6d00", "#b5306f")
GUIDE: dict[str, Any] = {"color": RULE, "linewidth": 0.7}
# The faces that journals ask for, then matplotlib's own, then some for Chinese, Japanese and Korean.
FACES = ("Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's "$" means nothing
    "text.usetex": False,
    "text.color": INK,
    "font.size": SIZE,
    "axes.grid": False,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
    "svg.fonttype": "none",  # text stays text, for an editor
    "svg.hashsalt": "pssam",  # the same file from run to run
}
Limits = tuple[float, float]


@cache
def _faces() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return [face for face in FACES if face in installed]


@cache
def _advance(character: str) -> float:
    """At a size of 1. Between two bars, since a space has no outline to measure."""
    font = FontProperties(family=_faces(), size=100)
    with warnings.catch_warnings(action="ignore"):  # of a glyph that no installed font has
        whole, bars = (
            text_to_path.get_text_width_height_descent(f"|{text}|", font, False)[0]
            for text in (character, "")
        )
    return (whole - bars) / 100


def width_of(text: str, size: float = SIZE) -> float:
    return size * max(sum(map(_advance, printable(line))) for line in text.split("\n"))


def height_of(text: str, size: float = SIZE) -> float:
    return size * LEADING * len(text.splitlines())


def wrapped(text: str, width: float, size: float = SIZE) -> str:
    """Broken at spaces, and within a word that is wider than a line."""
    lines = [""]
    for word in printable(text).split():
        if lines[-1] and width_of(f"{lines[-1]} {word}", size) > width:
            lines.append("")
        for character in f" {word}" if lines[-1] else word:
            if lines[-1] and width_of(lines[-1] + character, size) > width:
                lines.append("")
            lines[-1] += character
    return "\n".join(lines)


def wrapped_title(title: str, width: float) -> str:
    """If it must break, then before its unit."""
    name, bracket, unit = title.rpartition(" (")
    if width_of(title) <= width or not bracket:
        return wrapped(title, width)
    return f"{wrapped(name, width)}\n{wrapped(f'({unit}', width)}"


def limits_of(*values: ArrayLike, margin: float = 0.05) -> Limits:
    flat = np.concatenate([np.ravel(part) for part in values]).astype(float)
    low, high = float(np.nanmin(flat)), float(np.nanmax(flat))
    pad = margin * (high - low) if high > low else 1
    return low - pad, high + pad


def tick_labels(values: Collection[float]) -> dict[float, str]:
    """Values that may be years have no comma."""
    labels = {float(value): with_minus(f"{value:z,.9g}") for value in values}
    years = all(1000 <= value < 3000 for value in values)
    return {value: ungrouped(label) if years else label for value, label in labels.items()}


def round_ticks(limits: Limits, length: float, upright: bool = False) -> dict[float, str]:
    """Round values whose labels don't touch along that length. Less round ones serve to have three."""
    (low, high), found = limits, []
    for multiple, power in product((1, 2, 5, 2.5, 4, 3), np.floor(np.log10(high - low)) - np.array([0, 1])):
        step = multiple * 10.0**power
        ticks = tick_labels(step * np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1))
        sizes = [SMALL if upright else width_of(label, SMALL) for label in ticks.values()]
        needed = max(((one + other) / 2 + SMALL for one, other in pairwise(sizes)), default=0)
        if 0 < len(ticks) <= MOST_TICKS and needed <= length * step / (high - low):
            found.append((min(len(ticks), 3), multiple in (1, 2, 5), len(ticks), ticks))
    return max(found, key=lambda one: one[:3])[3] if found else tick_labels([low])


class Drawing(Figure):
    """Each part goes at `top`, and moves it down. `finish` then sets the figure's height."""

    def __init__(self) -> None:
        super().__init__(figsize=(WIDTH / 72, 1), facecolor="white")
        self.top: float = MARGIN
        self._from_top = Affine2D()
        self.points = self._from_top + self.transFigure
        self._boxes: list[tuple[Axes, tuple[float, float, float, float]]] = []

    def write(self, x: float, y: float, text: str, size: float = SIZE, va: str = "top", **style: Any) -> None:
        self.text(x, y, text, fontsize=size, linespacing=LEADING, va=va, transform=self.points, **style)

    def paragraph(self, text: str, size: float = SMALL, **style: Any) -> None:
        text = wrapped(text, (WIDTH - 2 * MARGIN) / (1.15 if "weight" in style else 1), size)
        self.write(MARGIN, self.top, text, size, **style)
        self.top += height_of(text, size) + 2

    def key(self, entries: Sequence[tuple[Artist, str]]) -> None:
        labels = [wrapped(label, WIDTH - 50, SMALL) for _, label in entries]
        widths = [width_of(label, SMALL) + 3.6 * SMALL for label in labels]
        columns = max(
            count
            for count in range(1, len(labels) + 1)
            if count == 1 or sum(part.max() for part in np.array_split(widths, count)) < WIDTH
        )
        legend = self.legend(
            [artist for artist, _ in entries],
            [""] * len(entries),
            loc="upper left",
            bbox_to_anchor=(MARGIN, self.top),
            bbox_transform=self.points,
            ncols=columns,
            **{"frameon": False, "fontsize": SMALL, "borderpad": 0, "borderaxespad": 0},
            **{"handlelength": 1.8, "handletextpad": 0.5, "columnspacing": 1.2},
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # afterwards, since a legend may skip a label that starts with "_"
        self.top += -(-len(labels) // columns) * (max(height_of(label, SMALL) for label in labels) + 3) + 4

    def panel(self, left: float, width: float, top: float, height: float, limits: Limits) -> Axes:
        axes = self.add_axes((0, 0, 1, 1), facecolor="none")
        self._boxes.append((axes, (left, top, width, height)))
        axes.tick_params(labelsize=SMALL, length=3, width=0.7, pad=2, labelfontfamily=_faces())
        ticks = round_ticks(limits, width)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlim=limits, yticks=[])
        return axes

    def title_below(self, axes: Axes, title: str, centre: float, top: float, room: float) -> float:
        """Returns where it ends."""
        text = wrapped_title(title, room)
        half = width_of(text) / 2 + MARGIN
        axes.set_xlabel(text, fontsize=SIZE, linespacing=LEADING)
        axes.xaxis.set_label_coords(float(np.clip(centre, half, WIDTH - half)), top + 17, self.points)
        return top + 19 + height_of(text)

    def plots(
        self, height: float, *plots: tuple[str, Limits, str, Limits], titles: Sequence[str] = ()
    ) -> list[Axes]:
        """Side by side. Each is given as the title and the limits of its x axis, then of its y axis."""
        share, made, ends = WIDTH / len(plots), [], []
        titles = [wrapped(title, (share - 12) / 1.15) for title in titles]
        for place, title in enumerate(titles):
            self.write(place * share + MARGIN, self.top, title, weight="bold")
        top = self.top + 5 + max(map(height_of, titles), default=0)
        for place, (across, x_limits, up, y_limits) in enumerate(plots):
            ticks, up = round_ticks(y_limits, height, upright=True), wrapped_title(up, height + 10)
            labels = max(width_of(label, SMALL) for label in ticks.values())
            left = place * share + MARGIN + height_of(up) + labels + 9
            width = (place + 1) * share - left - MARGIN - width_of(f"{x_limits[1]:,.0f}", SMALL) / 2 - 4
            made.append(axes := self.panel(left, width, top, height, x_limits))
            axes.set_yticks(list(ticks), list(ticks.values()))
            axes.set_ylim(y_limits)
            axes.set_ylabel(up, fontsize=SIZE, linespacing=LEADING)
            axes.yaxis.set_label_coords(left - labels - 9, top + height / 2, self.points)
            ends.append(
                self.title_below(axes, across, left + width / 2, top + height, min(share - 30, width + 30))
            )
        self.top = max(ends) + 4
        return made

    def box_of(self, axes: Axes) -> tuple[float, float, float, float]:
        """Its left, top, width and height."""
        return next(box for own, box in self._boxes if own is axes)

    def finish(self) -> None:
        height = self.top + MARGIN
        self.set_size_inches(WIDTH / 72, height / 72)
        self._from_top.scale(1 / WIDTH, -1 / height).translate(0, 1)
        for axes, (left, top, width, tall) in self._boxes:
            axes.set_position((left / WIDTH, 1 - (top + tall) / height, width / WIDTH, tall / height))

    def _repr_svg_(self) -> str:
        """So that a notebook shows it without pyplot."""
        return _svg(self)


def _svg(figure: Figure) -> str:
    stream = io.StringIO()
    # The viewer's fonts draw the text, so it doesn't matter if ours lack a glyph.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    families = ", ".join(f"'{face}'" for face in _faces())
    return stream.getvalue().replace(families, f"Arial, Helvetica, {families}, sans-serif")


@dataclass(frozen=True)
class Chart:
    """It is drawn when first asked for, and once for the page, the Word file and its own files."""

    name: str  # of its files
    section: str  # of the page
    title: str
    note: str
    draw: Callable[[Drawing], None]
    arm: int = 0  # that it compares with the control; 0 if it is of every arm
    main: bool = False  # whether it goes in the Word file

    @cached_property
    def figure(self) -> Figure:
        with matplotlib.rc_context(STYLE | {"font.family": _faces()}):
            drawing = Drawing()
            self.draw(drawing)
            drawing.finish()
        return drawing

    @cached_property
    def svg(self) -> str:
        return _svg(self.figure)

    @cached_property
    def png(self) -> bytes:
        stream = io.BytesIO()
        with matplotlib.rc_context(STYLE):
            self.figure.savefig(stream, format="png", dpi=DPI, pil_kwargs={"compress_level": 2})
        return stream.getvalue()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, content in (("svg", self.svg.encode()), ("png", self.png)):
            with whole_file(folder / f"{self.name}.{suffix}") as draft:
                draft.write_bytes(content)
