"""Table 1: each covariate's observed values in each arm. And the outcome's, likewise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import FEW_VALUES
from pssam_lightning.analysis.names import Names
from pssam_lightning.analysis.wording import measured, percent
from pssam_lightning.core.privacy import RARE, RARE_LEVEL
from pssam_lightning.core.sample import Cohort, Sample
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import COMPETING, TimeToEvent
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.features import Labels, Numbers
from pssam_lightning.inference import differences
from pssam_lightning.inference.balance import arm_means, arm_variances
from pssam_lightning.inference.variance import Sampling

SKEWED = 1.0  # the skewness past which a number is described by its median
MOST_LEVELS = 20


@dataclass(frozen=True)
class Characteristic:
    label: str
    arms: list[str]  # the control first; none on the line above a variable's levels
    feature: int | None = None  # the encoded feature whose SMD belongs here
    p: float = np.nan
    beneath: bool = False


def _has_design(sample: Sample) -> bool:
    return sample.cluster is not None or bool(np.ptp(sample.weight))


def characteristics(
    real: Cohort, encoding: Encoding, names: Names, columns: Sequence[str]
) -> list[Characteristic]:
    lines: list[Characteristic] = []
    for position, (part, span) in enumerate(zip(encoding.parts, encoding.spans, strict=True)):
        if part.name in columns and part.levels:
            lines += _levels(real, part, span, names)
        elif part.name in columns:
            values = cells.read_numbers(real.covariates.iloc[:, position])[0]
            seen = values[~np.isnan(values)]
            few = len(np.unique(seen)) <= min(FEW_VALUES, len(seen) / FEW_VALUES)  # and not for want of rows
            lines += (_steps if few else _numbers)(real, values, span, names.variable(part.name))
    return lines


def _numbers(real: Cohort, values: Floats, span: slice, name: str) -> Iterator[Characteristic]:
    seen = ~np.isnan(values)
    spread = float(values[seen].std())
    standard = np.where(seen, values - values[seen].mean(), 0) / (spread or 1)
    skewed = abs(float(np.mean(standard[seen] ** 3))) > SKEWED
    if skewed:
        spread = float(np.ptp(np.percentile(values[seen], [25, 75]))) or spread
        standard[seen] = differences.weighted_ranks(values[seen], real.weight[seen])
    whole = skewed and not (values[seen] % 1).any()
    arms = [
        _described(values[own], real.weight[own], skewed, 10 if whole else spread / 4)
        if own.sum() >= RARE
        else ""
        for own in (seen & (real.t == arm) for arm in range(real.t.max() + 1))
    ]
    if _has_design(real):
        p = differences.design_p_value(standard[:, None], real.t, real.weight * seen, Sampling.of(real))
    else:
        p = (differences.ranks_p_value if skewed else differences.means_p_value)(standard[seen], real.t[seen])
    yield Characteristic(f"{name}, {'median (IQR)' if skewed else 'mean (SD)'}", arms, span.start, p)
    yield from _missing(real, seen, span)


def _steps(real: Cohort, values: Floats, span: slice, name: str) -> Iterator[Characteristic]:
    """A number with few values, such as a grade, of which a median would say little."""
    seen = ~np.isnan(values)
    steps, counts = np.unique(values[seen], return_counts=True)
    codes = np.searchsorted(steps, values)
    yield Characteristic(f"{name}, n (%)", [], span.start, _levels_p_value(real, codes, seen))
    for step in steps[counts >= RARE]:
        yield Characteristic(cells.spell(step), _counts(real, values == step, seen), beneath=True)
    if (rare := np.isin(values, steps[counts < RARE])).any():
        yield Characteristic(RARE_LEVEL, _counts(real, rare, seen), beneath=True)
    yield from _missing(real, seen, span)


def _levels_p_value(real: Sample, codes: Ints, seen: Flags) -> float:
    if not _has_design(real):
        return differences.levels_p_value(codes[seen], real.t[seen])
    return differences.design_p_value(
        np.eye(codes.max() + 1)[codes], real.t, real.weight * seen, Sampling.of(real)
    )


def _described(values: Floats, weight: Floats, skewed: bool, resolution: float) -> str:
    if not skewed:
        column, one_arm = values[:, None], np.zeros(len(values), int)
        mean, variance = (part(column, one_arm, weight)[0, 0] for part in (arm_means, arm_variances))
        return f"{measured(mean, resolution)} ({measured(np.sqrt(variance), resolution)})"
    shares = [0.5, 0.25, 0.75]
    weighted = np.quantile(values, shares, weights=weight, method="inverted_cdf") if np.ptp(weight) else None
    quartiles = np.quantile(values, shares) if weighted is None else weighted
    resolution = min(resolution, 1) if (quartiles % 1).any() and quartiles.max() < 100 else resolution
    median, low, high = (measured(value, resolution) for value in quartiles)
    return f"{median} ({low} to {high})"


def _levels(real: Cohort, part: Numbers | Labels, span: slice, names: Names) -> Iterator[Characteristic]:
    x, levels, name = real.x[:, span], part.levels, names.variable(part.name)
    codes = x.argmax(1) if len(levels) > 2 else (x > 0.5).sum(1)
    seen = np.ones(len(real), bool)
    if isinstance(part, Labels) and part.blank:
        seen, levels = codes < len(levels) - 1, levels[:-1]
    common = np.sort(
        np.argsort(-np.bincount(codes[seen], minlength=len(levels)), kind="stable")[:MOST_LEVELS]
    )
    merged = np.where(np.isin(codes, common), np.searchsorted(common, codes), len(common))
    p = _levels_p_value(real, merged, seen)

    flags = [cells.as_flag(level) for level in levels]
    alone = span.start if x.shape[1] == 1 and seen.all() else None  # two levels share one feature
    if flags in ([0, 1], [1, 0]) and not any((part.name, level) in names.levels for level in levels):
        yes = flags.index(1)
        label = f"{name} = 1" if levels[yes] == "1" else name
        feature = span.start + yes if alone is None else alone
        yield Characteristic(f"{label}, n (%)", _counts(real, codes == yes, seen), feature, p)
    else:
        yield Characteristic(f"{name}, n (%)", [], alone, p)
        for code in common.tolist():
            own = span.start + code if x.shape[1] > 1 else None
            label = names.level(part.name, levels[code])
            yield Characteristic(label, _counts(real, codes == code, seen), own, beneath=True)
        if others := len(levels) - len(common):
            yield Characteristic(
                f"The other {others:,}", _counts(real, merged == len(common), seen), beneath=True
            )
    yield from _missing(real, seen, span)


def _counts(real: Sample, rows: Flags, seen: Flags) -> list[str]:
    """Counts are of rows, and shares follow the sampling weights."""
    counts, weights, totals = (
        np.bincount(real.t, part * seen) for part in (rows, rows * real.weight, real.weight)
    )
    return [
        f"{count:,.0f} ({percent(weight / total).removesuffix('%').replace('under ', '<')})" if total else ""
        for count, weight, total in zip(counts, weights, totals, strict=True)
    ]


def _missing(real: Sample, seen: Flags, span: slice) -> Iterator[Characteristic]:
    if not seen.all():
        counts = [f"{count:,.0f}" for count in np.bincount(real.t, ~seen)]
        yield Characteristic("Missing, n", counts, span.stop - 1, beneath=True)


def outcomes_table(study: Study, real: Sample) -> pd.DataFrame:
    """What was seen in each arm, before any adjustment. Means and shares follow the sampling weights."""
    t: Ints = real.t
    seen, kind = real.observed, study.kind
    table = pd.DataFrame({"arm": study.arms, "rows": np.bincount(t), "observed": np.bincount(t[seen])})
    counted: dict[str, np.ndarray] = {"events": kind.events(real)}
    if isinstance(kind, TimeToEvent):
        time, status = real.follow_up
        counted |= {"competing": (status >= COMPETING) & (time <= kind.horizon), "censored": kind.lost(real)}
    elif not kind.is_risk:
        seen_rows = real.y[seen, None], t[seen], real.weight[seen]
        return table.assign(mean=arm_means(*seen_rows)[:, 0], sd=np.sqrt(arm_variances(*seen_rows)[:, 0]))
    table = table.assign(**{name: np.bincount(t, rows * seen).astype(int) for name, rows in counted.items()})
    return table.assign(share=arm_means(counted["events"][:, None], t, real.weight * seen)[:, 0])
