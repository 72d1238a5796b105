"""Covariates that identify a row or fix its treatment or outcome. Passing these checks proves nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.data.tables import cells, formulas
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.follow_up import as_plain_outcomes
from pssam_lightning.data.tables.roles import to_paste
from pssam_lightning.errors import InputError

PURE_ROWS, PURE_SHARE = 30, 0.2  # levels this large that hold one class only, and their share of the rows
CLIFF = 0.25  # a class that is this common just outside the levels that lack it is no mere rare event
MANY_GROUPS = 10
SPLIT_AUC, VALLEY = 0.99, 2.5


@dataclass(frozen=True)
class Suspect:
    """A leak is refused, and so is a covariate that decides the treatment. A doubt is a warning."""

    kind: Literal["leak", "decides", "doubt"]
    columns: tuple[str, ...]
    reason: str
    condition: str = ""  # for `dataset.where`: it keeps the rows that have a counterpart

    def __str__(self) -> str:
        return f"{cells.quote(self.columns)}: {self.reason}."


def check_leaks(cohort: Cohort, encoding: Encoding, study: Study, allowed: frozenset[str]) -> list[str]:
    """Refuses leaks, and gives warnings of what may be either a leak or a strong confounder."""
    found: dict[tuple[str, ...], Suspect] = {}
    suspects = [
        one
        for rows, plain in as_plain_outcomes(study, cohort)
        for one in _find(rows, encoding, plain, allowed)
    ]
    for suspect in sorted(suspects, key=lambda entry: entry.kind == "doubt"):
        found.setdefault(suspect.columns, suspect)
    if refused := [suspect for suspect in found.values() if suspect.kind != "doubt"]:
        raise InputError(_refusal(refused, allowed))
    return [f"Kept as a confounder, though it may be a leak. {suspect}" for suspect in found.values()][:10]


def _refusal(refused: list[Suspect], allowed: frozenset[str]) -> str:
    lines = ["These covariates can't serve as they are:", *(f"  {suspect}" for suspect in refused[:10])]
    lines += [f"  And {len(refused) - 10:,} more."] * (len(refused) > 10)
    if deciding := [suspect for suspect in refused if suspect.kind == "decides"]:
        conditions = [suspect.condition for suspect in deciding if suspect.condition]
        example = f", as in {to_paste('where', conditions[:10])}" if conditions else ""
        lines.append(
            "A covariate that fixes the treatment may say who is eligible for it. Those rows then have no "
            f"counterpart: keep the covariate, and leave them out with dataset.where{example}. "
            "Leaving out the covariate instead would hide that, and bias the effect. If whole groups were "
            "treated alike, name them in dataset.cluster."
        )
    names = dict.fromkeys([*sorted(allowed), *(name for suspect in refused for name in suspect.columns)])
    override = to_paste("allow_leaks", names if len(names) <= 50 else ["all"])
    lines.append(
        "Leave out an identifier, and a covariate that was measured after the treatment or derived from it "
        "or from the outcome. To keep one that was settled before the treatment, with all the rows, add "
        + override
    )
    return "\n".join(lines)


def _find(cohort: Cohort, encoding: Encoding, study: Study, allowed: frozenset[str]) -> Iterator[Suspect]:
    treatment, outcome = f"the treatment '{study.treatment}'", f"the outcome '{study.outcome}'"
    arms = [cohort.t == arm for arm in range(len(study.arms) == 2, len(study.arms))]  # of two, one tells all
    seen = cohort.observed
    y = cohort.y[seen]
    numeric = {encoding.sources[feature]: feature for feature in encoding.layout.numeric}
    for name, column in cohort.covariates.items():
        if name in allowed:
            continue
        levels = column.array.factorize()[0] + 1  # 0 is missing
        if levels.max() == len(column) and _is_serial(column):
            yield Suspect("leak", (name,), "an identifier, with another whole number in every row")
        values = cohort.x[:, numeric[name]] if name in numeric else None
        for arm in arms:
            yield from _fixes_treatment(column, levels, values, arm, cohort.cluster, treatment)
        if study.kind.classes:
            yield from _fixes_event(
                name, levels[seen], None if values is None else values[seen], y == 1, outcome
            )

    checked = np.array([source not in allowed for source in encoding.sources])
    for arm in arms:
        if fit := formulas.close_fit(cohort, arm.astype(float), np.flatnonzero(checked), encoding):
            yield Suspect("leak", fit.columns, f"a linear formula gives {treatment}")
    if not len(y):
        return
    if fit := formulas.close_fit(cohort, cohort.y, np.flatnonzero(checked), encoding):
        if fit.exact or study.kind.classes:
            yield Suspect("leak", fit.columns, f"a linear formula gives {outcome}")
        else:
            reason = f"a linear formula nearly gives {outcome}. That is harmless for a baseline measure"
            yield Suspect("doubt", fit.columns, reason)
    if not study.kind.classes:
        checked[list(encoding.layout.numeric)] = False
        for feature, high in _splitters(cohort, np.flatnonzero(checked)):
            kind: Literal["leak", "doubt"] = "leak" if _is_cut(y[~high], y[high]) else "doubt"
            yield Suspect(kind, (encoding.sources[feature],), f"it splits {outcome} into high and low")


def _is_serial(column: pd.Series) -> bool:
    """Distinct whole numbers that rise, or that lie too close together to be distinct by chance."""
    values, stray = cells.read_numbers(column)
    if stray.any() or not (values == np.round(values)).all():
        return False
    steps = np.diff(values)
    expected_ties = len(values) ** 2 / (2 * np.ptp(values))
    return bool((steps > 0).all() or (steps < 0).all() or expected_ties > 20)


def _fixes_treatment(
    column: pd.Series, levels: Ints, values: Floats | None, arm: Flags, cluster: Ints | None, title: str
) -> Iterator[Suspect]:
    name, pure = str(column.name), _pure_rows(levels, arm)
    # Where whole clusters were treated alike, it is they that must be too many for chance. But a category
    # that names the clusters leaves no row a counterpart.
    if cluster is not None and pure.mean() >= PURE_SHARE and (values is not None or pure.mean() < 0.9):
        pure = _pure_rows(levels, arm, cluster)
    if pure.mean() >= PURE_SHARE:
        reason = f"its value fixes {title} in {pure.mean():.0%} of the rows"
        if values is not None and cluster is None and _alternates(values[pure], arm[pure]):
            advice = "It seems to describe groups that were treated alike; name them in dataset.cluster"
            yield Suspect("doubt", (name,), f"{reason}. {advice}")
        else:
            yield Suspect("decides", (name,), reason, _condition(column, pure, levels, arm))
    elif values is not None and _separates(values, arm):
        yield Suspect("decides", (name,), f"a threshold on it fixes {title}")


def _fixes_event(
    name: str, levels: Ints, values: Floats | None, event: Flags, title: str
) -> Iterator[Suspect]:
    pure = _pure_rows(levels, event)
    if values is not None and _separates(values, event):
        yield Suspect("leak", (name,), f"a threshold on it fixes {title}")
    elif pure.mean() >= PURE_SHARE:
        # The young may all be spared a disease of the old. But then it is still rare among the next oldest.
        others = event[~pure]
        if values is not None and levels[pure].all() and len(others):
            distance = np.abs(values[~pure] - values[~pure].clip(values[pure].min(), values[pure].max()))
            others = others[distance <= np.quantile(distance, min(1, max(0.1, PURE_ROWS / len(others))))]
        is_leak = event[pure].min() < event[pure].max() or np.mean(others != event[pure][0]) >= CLIFF
        if is_leak or values is None or not levels[pure].all():
            reason = f"its value fixes {title} in {pure.mean():.0%} of the rows"
            yield Suspect("leak" if is_leak else "doubt", (name,), reason)


def _pure_rows(levels: Ints, target: Flags, cluster: Ints | None = None) -> Flags:
    """The rows in large levels of one class, unless chance explains them, as with 2% treated."""
    sizes, ones, share = np.bincount(levels), np.bincount(levels, target), target.mean()
    draws = sizes if cluster is None else np.bincount(np.unique(cluster * len(sizes) + levels) % len(sizes))
    log_chance = np.select([ones == sizes, ones == 0], [draws * np.log(share), draws * np.log1p(-share)], 0)
    pure = (sizes >= PURE_ROWS) & (log_chance < np.log(1e-3))
    return (pure & (log_chance[pure].sum() < np.log(1e-6)))[levels]


def _alternates(values: Floats, arm: Flags) -> bool:
    """Whether the arms keep changing along a number, as they do along the mean income of treated schools."""
    return bool(np.diff(arm[values.argsort()]).sum() >= MANY_GROUPS)


def _condition(column: pd.Series, pure: Flags, levels: Ints, arm: Flags) -> str:
    """One that leaves out the pure rows, if there is a simple one and the rest hold both arms."""
    mixed = (np.bincount(levels, arm) % np.maximum(np.bincount(levels), 1) > 0)[levels]
    if not mixed.any():
        return ""
    if cells.holds_numbers(column):
        values = cells.read_numbers(column)[0]
        if values[pure].max() < np.nanmin(values[mixed], initial=np.inf):
            return f"{column.name}>{cells.spell(values[pure].max())}"
        if values[pure].min() > np.nanmax(values[mixed], initial=-np.inf):
            return f"{column.name}<{cells.spell(values[pure].min())}"
    labels = column[pure].unique()
    label = "NA" if pd.isna(labels[0]) else cells.spell(labels[0]) or "NA"
    return f"{column.name}!={label}" if len(labels) == 1 else ""


def _separates(values: Floats, target: Flags) -> bool:
    ones, zeros = values[target], values[~target]
    return bool(ones.min() > zeros.max() or zeros.min() > ones.max())


def _splitters(cohort: Cohort, features: Ints) -> Iterator[tuple[int, Flags]]:
    """The 0/1 features whose two sides barely share a range of outcomes, each with its higher side."""
    seen = cohort.observed
    ranks = pd.Series(cohort.y[seen]).rank().to_numpy()
    for feature in features:
        inside = (cohort.x[:, feature] == 1)[seen]
        ones, zeros = int(inside.sum()), int((~inside).sum())
        if min(ones, zeros) >= max(10, 0.05 * len(ranks)):
            auc = (ranks[inside].mean() - (ones + 1) / 2) / zeros
            if max(auc, 1 - auc) >= SPLIT_AUC:
                yield int(feature), inside if auc > 0.5 else ~inside


def _is_cut(low: Floats, high: Floats) -> bool:
    """A cut through the outcome leaves rows crowding the boundary. A strong cause leaves a valley there."""
    if np.ptp(low) == 0 or np.ptp(high) == 0:
        return True
    ordered, boundary, smaller = np.sort(np.append(low, high)), len(low), min(len(low), len(high))
    if np.sum(high < ordered[boundary - 1]) > 0.01 * smaller:
        return False
    window = max(3, smaller // 10)
    edges = ordered[boundary + window * np.array([-3, -1, 1, 3])]
    below, across, above = np.maximum(np.diff(edges), np.diff(np.unique(ordered)).min())
    by_chance = np.exp(4 * np.sqrt(0.75 / window))  # four SDs of the log of this ratio of spacings
    return bool(across < max(VALLEY, by_chance) * np.sqrt(below) * np.sqrt(above))
