"""The questions that a treatment rule may ask of a row, in the user's columns and units."""

import math
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.features import Labels, Numbers
from pssam_lightning.inference.policy import Condition

MOST_COLUMNS = 8
MOST_CUTS = 64  # of a column
SCREENING_ROWS, SCREENING_LEAVES = 4000, 64


def conditions(encoding: Encoding, covariates: pd.DataFrame, x: Floats, effects: Floats) -> list[Condition]:
    """On the covariates that the predicted effects, [row, arm - 1], depend on most."""
    positions = np.array(encoding.order, int)
    if len(positions) > MOST_COLUMNS:
        step = 1 + len(x) // SCREENING_ROWS
        tree = DecisionTreeRegressor(max_leaf_nodes=SCREENING_LEAVES, random_state=0)
        importances = tree.fit(x[::step], effects[::step]).feature_importances_
        totals = np.array([importances[span].sum() for _, span in encoding.in_feature_order])
        positions = positions[np.argsort(-totals)[:MOST_COLUMNS]]
    found: list[Condition] = []
    for position in positions:
        part, span = encoding.parts[position], encoding.spans[position]
        if len(part.levels) == 2:
            first, second = (f"{part.name} is {level}" for level in part.levels)
            found.append(Condition(part.name, (first, second), (span.start,)))
        elif isinstance(part, Labels):
            found += _of_labels(part, span.start, x[:, span], effects)
        else:
            found += _of_numbers(part, span.start, cells.read_numbers(covariates.iloc[:, position])[0])
    return found


def _of_numbers(part: Numbers, feature: int, values: Floats) -> Iterator[Condition]:
    name, seen = part.name, values[~np.isnan(values)]
    edges = np.unique(seen)
    if len(edges) > 1.5 * MOST_CUTS:
        edges = np.unique(np.quantile(seen, np.linspace(0, 1, MOST_CUTS + 1), method="lower"))
    for low, high in pairwise(edges.tolist()):
        cut = _roundest(low, high)
        below, above = f"{name} is {cut:z.15g} or less", f"{name} is over {cut:z.15g}"
        place = (feature,), (cut - part.centre) / part.scale
        if part.indicator:
            yield Condition(name, (f"{below} (or missing)", above), *place, feature + 1, True)
            yield Condition(name, (below, f"{above} (or missing)"), *place, feature + 1, False)
        else:
            yield Condition(name, (below, above), *place)
    if part.indicator:
        yield Condition(name, (f"{name} is known", f"{name} is missing"), (feature + 1,))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    for digits in count(-math.ceil(math.log10(high - low)) - 1):
        for cut in (round(low, digits), round((low + high) / 2, digits)):
            if low <= cut < high:
                return cut
    raise AssertionError("low itself has finitely many digits")


def _of_labels(part: Labels, first: int, block: Floats, effects: Floats) -> Iterator[Condition]:
    """Each label alone, and the labels with the highest effects of an arm together."""
    levels, sizes = part.levels, block.sum(0)
    orders = np.argsort(block.T @ effects / sizes.clip(1)[:, None], axis=0).T.tolist()
    groups = [[level] for level in np.argsort(-sizes)[: MOST_CUTS // 2].tolist()]
    for order in orders:
        ends = range(2, len(levels) - 1, 1 + len(levels) * len(orders) // MOST_CUTS)
        groups += [min(order[:end], order[end:], key=len) for end in ends]
    for group in dict.fromkeys(tuple(sorted(group)) for group in groups):
        named = " or ".join(levels[level] for level in group)
        words = f"{part.name} is not {named}", f"{part.name} is {named}"
        yield Condition(part.name, words, tuple(first + level for level in group))
