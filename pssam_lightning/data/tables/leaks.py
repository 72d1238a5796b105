"""Covariates that identify a row or fix its treatment or outcome. Passing these checks proves nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.roles import to_paste
from pssam_lightning.errors import InputError

FIXED_R2 = 0.999
PURE_ROWS, PURE_SHARE = 30, 0.2  # levels this large that hold one class only, and their share of the rows
SPLIT_AUC = 0.99
MOST_ROWS, MOST_FEATURES = 20_000, 500  # of the linear fit, whose cost is rows times features squared


@dataclass(frozen=True)
class Leak:
    columns: tuple[str, ...]
    reason: str


def refuse_leaks(cohort: Cohort, encoding: Encoding, study: Study, allowed: frozenset[str]) -> None:
    leaks: dict[tuple[str, ...], Leak] = {}
    for leak in _find(cohort, encoding, study, allowed):
        leaks.setdefault(leak.columns, leak)
    if leaks:
        shown = [f"  {cells.quote(leak.columns)}: {leak.reason}." for leak in leaks.values()]
        more = [f"  And {len(shown) - 10:,} more."] * (len(shown) > 10)
        names = dict.fromkeys([*sorted(allowed), *(name for columns in leaks for name in columns)])
        override = to_paste("allow_leaks", names if len(names) <= 50 else ["all"])
        advice = f"Leave them out. To keep ones that were settled before the treatment, add {override}"
        raise InputError(
            "\n".join(["These covariates can't serve as confounders:", *shown[:10], *more, advice])
        )


def _find(cohort: Cohort, encoding: Encoding, study: Study, allowed: frozenset[str]) -> Iterator[Leak]:
    targets = {f"the treatment '{study.treatment}'": cohort.t.astype(float)}
    classes = dict(targets)
    if study.outcome is not None:
        targets[f"the outcome '{study.outcome}'"] = cohort.y
        classes = classes if study.kind.has_noise else targets
    numeric = {encoding.sources[feature]: feature for feature in encoding.layout.numeric}
    for name, column in cohort.covariates.items():
        if name in allowed:
            continue
        levels = column.array.factorize()[0] + 1  # 0 is missing
        if levels.max() == len(column) and _is_serial(column):
            yield Leak((name,), "an identifier, with another whole number in every row")
        for title, target in classes.items():
            if (share := _pure_share(levels, target)) >= PURE_SHARE:
                yield Leak((name,), f"its value fixes {title} in {share:.0%} of the rows")
            elif name in numeric and _separates(cohort.x[:, numeric[name]], target):
                yield Leak((name,), f"a threshold on it fixes {title}")

    checked = np.array([source not in allowed for source in encoding.sources])
    for title, target in targets.items():
        if len(features := _linear_fit(cohort.x, target, np.flatnonzero(checked), encoding)):
            names = tuple(dict.fromkeys(encoding.sources[feature] for feature in features))
            yield Leak(names, f"a linear formula gives {title} (R2 of {FIXED_R2} or more)")
    if study.outcome is not None and study.kind.has_noise:
        checked[list(encoding.layout.numeric)] = False
        for feature in _splitters(cohort.x, cohort.y, np.flatnonzero(checked)):
            yield Leak(
                (encoding.sources[feature],), f"it splits the outcome '{study.outcome}' into high and low"
            )


def _is_serial(column: pd.Series) -> bool:
    """Distinct whole numbers that rise, or that lie too close together to be distinct by chance."""
    values, stray = cells.read_numbers(column)
    if stray.any() or not (values == np.round(values)).all():
        return False
    steps = np.diff(values)
    expected_ties = len(values) ** 2 / (2 * np.ptp(values))
    return bool((steps > 0).all() or (steps < 0).all() or expected_ties > 20)


def _pure_share(levels: np.ndarray, target: Floats) -> float:
    """The share of rows in large levels of one class, unless chance explains it, as with 2% treated."""
    sizes, ones, share = np.bincount(levels), np.bincount(levels, target), target.mean()
    log_chance = np.select([ones == sizes, ones == 0], [sizes * np.log(share), sizes * np.log1p(-share)], 0)
    pure = (sizes >= PURE_ROWS) & (log_chance < np.log(1e-3))
    return float(sizes[pure].sum() / len(target)) if log_chance[pure].sum() < np.log(1e-6) else 0.0


def _separates(values: Floats, target: Floats) -> bool:
    ones, zeros = values[target == 1], values[target == 0]
    return bool(ones.min() > zeros.max() or zeros.min() > ones.max())


def _linear_fit(x: Floats, target: Floats, features: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The features that matter in a linear fit of the target, if that fit is all but exact."""
    rows = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
    x, target = x[rows], target[rows]
    # Imputed cells would hide a formula, so the rows that have none are tried too.
    gaps = x[:, [indicator for indicator, _ in encoding.layout.missing]] > 0
    subsets = [np.ones(len(x), dtype=bool), ~gaps.any(1), ~gaps[:, gaps.mean(0) < 0.2].any(1)]
    for subset in {subset.tobytes(): subset for subset in subsets}.values():
        y = target[subset]
        count = min(MOST_FEATURES, (len(y) - 1) // 2)
        if len(y) < PURE_ROWS or np.ptp(y) == 0:
            continue
        y, design = _standardise((y - y.min()) / np.ptp(y)), _standardise(x[subset][:, features])
        # Picking among many features flatters a fit, so a wide table offers fewer.
        count = count if len(features) <= count else count // 4
        best = np.sort(np.argsort(-np.abs(y.astype(np.float32) @ design))[:count])
        design = _standardise(design[:, best].astype(float))
        slopes = np.linalg.lstsq(design, y, rcond=1e-5)[0]
        if np.mean((y - design @ slopes) ** 2) <= 1 - FIXED_R2:
            return features[best[np.abs(slopes) > 0.05 * np.abs(slopes).max()]]
    return features[:0]


def _standardise(values: Floats) -> Floats:
    varies = np.ptp(values, axis=0) > 0
    return (values - values.mean(0)) * varies / np.where(varies, values.std(0), np.ones_like(values[0]))


def _splitters(x: Floats, y: Floats, features: np.ndarray) -> Iterator[int]:
    """The 0/1 features whose two sides barely share a range of outcomes."""
    ranks = pd.Series(y).rank().to_numpy()
    for feature in features:
        inside = ranks[x[:, feature] == 1]
        ones, zeros = len(inside), len(y) - len(inside)
        if min(ones, zeros) >= max(10, 0.05 * len(y)):
            auc = (inside.mean() - (ones + 1) / 2) / zeros
            if max(auc, 1 - auc) >= SPLIT_AUC:
                yield int(feature)
