"""Box plots of a sweep's replicates: a panel for each data set, and a box for each row of the table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pssam_lightning.runs.comparison import Row
from pssam_lightning.runs.scores import PLUG_IN

MAIN_SCORES = ("pehe", "policy_risk", "att", "smd_augmented")  # the first that a row has
Boxes = list[tuple[str, pd.Series]]


def panels(rows: Sequence[Row]) -> dict[tuple[str, str], Boxes]:
    """The boxes for each data set and metric."""
    found: dict[tuple[str, str], Boxes] = defaultdict(list)
    plug_in, weighted, truth = PLUG_IN
    references: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.summary is None:
            continue
        if plug_in in row.scores:
            found[row.summary.study, plug_in].append((row.name, row.scores[plug_in]))
            references[row.summary.study].append(row)
        for key in [
            key for main in MAIN_SCORES for key in row.scores if re.fullmatch(rf"{main}(\[.*\])?", key)
        ][:1]:
            # Outcomes have units of their own, and so share no axis.
            title = row.summary.study + f": {row.labels.get('dataset.outcome')}" * (
                "dataset.outcome" in row.labels
            )
            found[title, key].append((row.name, row.scores[key]))
    for study, members in references.items():
        for key, title in ((weighted, "weighting"), (truth, "true ATT")):
            # These don't depend on the model, so rows that agree on them share a box.
            distinct = {tuple(row.scores[key]): row for row in members if key in row.scores}.values()
            for row in distinct:
                name = title if len(distinct) == 1 else f"{title} ({row.name})"
                found[study, plug_in].append((name, row.scores[key]))
    return found


def save_plot(rows: Sequence[Row], path: Path) -> None:
    found = panels(rows)
    heights = [1 + 0.3 * len(boxes) for boxes in found.values()]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, min(200, sum(heights)) or 1), layout="constrained")
        if not found:
            figure.text(0.5, 0.5, "No job finished.", ha="center")
        else:
            grid = figure.subplots(len(found), 1, squeeze=False, height_ratios=heights)
            for axes, ((study, key), boxes) in zip(grid[:, 0], found.items(), strict=True):
                for place, (_, scores) in enumerate(boxes):
                    _box(axes, scores.dropna(), place)
                axes.set_yticks(range(len(boxes)), [name for name, _ in boxes])
                axes.set(title=study, xlabel=f"{key} of each replicate", ylim=(len(boxes) - 0.5, -0.5))
                axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, format="png", dpi=150)


def _box(axes: Axes, values: pd.Series, place: int) -> None:
    axes.boxplot(values, positions=[place], widths=0.6, orientation="horizontal", showfliers=False)
    axes.plot(values, [place] * len(values), ".", color="tab:blue", alpha=0.4)
