"""The TOC, Qini and calibration charts. Their numbers are the tables `targeting` and `groups`."""

import io
import re
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pssam_lightning.report.figures import CONTROL

GUIDE: dict[str, Any] = {"color": "#8a94a1", "linewidth": 1}


def _panel(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3, 2.5))
    axes = figure.add_axes((0.23, 0.18, 0.71, 0.76))  # a layout engine would double the time
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=9)
    return figure, axes


def curve_figure(curves: pd.DataFrame, name: str, factor: float) -> Figure:
    """`name` is toc or qini."""
    figure, axes = _panel("Share of rows, in rank order", {"toc": "TOC", "qini": "Qini"}[name])
    share, (value, low, high) = curves.share, (factor * curves[name + end] for end in ("", "_low", "_high"))
    axes.axhline(0, **GUIDE)
    axes.fill_between(share, low, high, color=CONTROL, alpha=0.15, linewidth=0)
    axes.plot(share, value, color=CONTROL)
    axes.set(xlim=(0, 1), xticks=np.linspace(0, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def calibration_figure(quintiles: pd.DataFrame, factor: float) -> Figure:
    figure, axes = _panel("Predicted effect", "Doubly robust effect")
    predicted, value, low, high = (factor * quintiles[name] for name in ("predicted", "value", "low", "high"))
    axes.vlines(predicted, low, high, color=CONTROL)
    axes.plot(predicted, value, "o", color=CONTROL, markersize=5)
    axes.axline((predicted.mean(), predicted.mean()), slope=1, **GUIDE)
    return figure


def inline(figure: Figure, name: str) -> Markup:
    """As an element of a page, the same from run to run. `name` keeps its ids apart from other charts'."""
    stream = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    drawn = re.sub(r"(?<=\.\d\d)\d+(?=[^<>]*>)", "", stream.getvalue())  # two decimals within a tag
    # In HTML the namespaces are implied, and the style sheet would reach the whole page.
    unwanted = r' xmlns\S*="[^"]*"|<style.*?</style>|(?<=<g) id="[^"]*"'
    return Markup(re.sub(unwanted, "", drawn[drawn.index("<svg") :]))
