"""Whether a linear formula of the covariates gives the outcome or the treatment."""

from dataclasses import dataclass

import numpy as np

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding

CLOSE_R2 = 0.999
FEWEST_ROWS = 30
MOST_ROWS, MOST_FEATURES = 20_000, 500  # the fit's cost is rows times features squared


@dataclass(frozen=True)
class CloseFit:
    columns: tuple[str, ...]  # those that matter in it
    exact: bool  # what is left is no more than rounding


def close_fit(cohort: Cohort, target: Floats, features: Ints, encoding: Encoding) -> CloseFit | None:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(target)))[:MOST_ROWS]
    x, target = cohort.x[rows], target[rows]
    # Imputed cells would hide a formula, so the rows that have none are tried too.
    gaps = x[:, [indicator for indicator, _ in encoding.layout.missing]] > 0
    subsets = [np.ones(len(x), dtype=bool), ~gaps.any(1), ~gaps[:, gaps.mean(0) < 0.2].any(1)]
    close = None
    for subset in {subset.tobytes(): subset for subset in subsets}.values():
        y = target[subset]
        count = min(MOST_FEATURES, (len(y) - 1) // 2)
        if len(y) < FEWEST_ROWS or np.ptp(y) == 0:
            continue
        y, design = _standardise((y - y.min()) / np.ptp(y)), _standardise(x[subset][:, features])
        # Picking among many features flatters a fit, so a wide table offers fewer.
        count = count if len(features) <= count else count // 4
        best = np.sort(np.argsort(-np.abs(y.astype(np.float32) @ design))[:count])
        design = _standardise(design[:, best].astype(float))
        slopes = np.linalg.lstsq(design, y, rcond=1e-5)[0]
        if (left := np.mean((y - design @ slopes) ** 2)) > 1 - CLOSE_R2:
            continue
        matter = np.abs(slopes) > 0.05 * np.abs(slopes).max()
        rounding = 1e-8 + _rounding(target[subset])
        for feature, slope in zip(features[best[matter]], slopes[matter], strict=True):
            if feature in encoding.layout.numeric:
                column = cohort.covariates[encoding.sources[feature]].take(rows)
                rounding += slope**2 * _rounding(cells.read_numbers(column)[0])
        names = tuple(dict.fromkeys(encoding.sources[feature] for feature in features[best[matter]]))
        close = CloseFit(names, bool(left <= 1.5 * rounding))
        if close.exact:
            break
    return close


def _standardise(values: Floats) -> Floats:
    varies = np.ptp(values, axis=0) > 0
    return (values - values.mean(0)) * varies / np.where(varies, values.std(0), np.ones_like(values[0]))


def _rounding(values: Floats) -> float:
    """The share of the values' variance that rounding to their last decimal place accounts for."""
    values = values[~np.isnan(values)]
    for places in range(7):
        scaled = values * 10**places
        if np.allclose(scaled, scaled.round(), rtol=2e-7, atol=0):  # as exact as a 4-byte float is
            return float(1 / 12 / scaled.var())
    return 0.0
