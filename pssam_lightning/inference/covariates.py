"""The features Z that the estimate balances: every column, and a spline of each that needs one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.basis import Basis, scan_rows
from pssam_lightning.inference.patterns import FALSE_FINDS, Curve, Pattern, Scan, one_hot

MOST_FEATURES = 1500  # and never more than half the rows
MOST_TERMS, TERM_CELLS = 16, 4_000_000  # of any one kind; the second is of rows times terms
OUTCOME_FALSE_FINDS = 0.5  # a false spline costs next to no precision, and a faint true one leaves bias


class Covariates(NamedTuple):
    balanced: Basis  # Z
    # Overlap is judged by these two, in which the outcome has no say.
    trend: Basis  # the columns, and the squares and products that the treatment follows
    treatment: Basis  # with its splines too


def covariate_bases(sample: Sample, pooled: Sequence[Ints] = ()) -> Covariates:
    """A column gets a spline if either the treatment or the outcome bends along it.

    That is double selection (Belloni, Chernozhukov and Hansen, 2014): a curve is left out only if it is
    faint in both. `pooled` has, for each category, the codes of the labels that share one column of `x`.
    """
    if not sample.may_be_confounded:
        return Covariates(*[Basis.of(sample.x[:, :0])] * 3)
    rows, arms = scan_rows(sample), int(sample.t.max()) + 1
    scanned = sample.take(rows)
    room = min(MOST_FEATURES, int(sample.observed.sum() or len(sample)) // 2)
    columns = Basis.of(sample.x if sample.x.shape[1] <= room else sample.x[:, _related(scanned, room // 2)])
    for levels in map(one_hot, pooled):
        if columns.width + levels.shape[1] <= room:
            columns = columns.beside(levels)

    def extended(basis: Basis, terms: list[Pattern]) -> Basis:
        for term in list(dict.fromkeys(terms))[: min(MOST_TERMS, TERM_CELLS // len(sample))]:
            features = term.features(sample.x[:, list(term.columns)])
            if basis.width + features.shape[1] <= room:
                basis = basis.beside(features)
        return basis

    scan = Scan(scanned.x, _targets(scanned), scanned.t, scanned.cluster)
    terms: list[Pattern] = []
    for arm in range(1 if arms == 2 else 0, arms):
        residuals = _residuals(columns.take(rows), 1.0 * (scanned.t == arm), np.zeros_like(scanned.t))
        terms += scan.patterns(residuals, FALSE_FINDS)
    splines: list[Pattern] = [term for term in terms if isinstance(term, Curve)]
    trend = extended(columns, [term for term in terms if term not in splines])
    balanced = extended(columns, splines)
    if scanned.observed.any():
        found = scan.patterns(_residuals(balanced.take(rows), scanned.y, scanned.t), OUTCOME_FALSE_FINDS)
        balanced = extended(balanced, [one for one in found if isinstance(one, Curve) and one not in splines])
    return Covariates(balanced, trend, extended(trend, splines))


def _residuals(basis: Basis, target: Floats, groups: Ints) -> Floats:
    """What the basis, and a mean for each group, leave of the target. 0 where it is missing."""
    known = ~np.isnan(target)
    design = basis.beside(one_hot(groups))
    values = np.nan_to_num(target - target[known].mean())
    residuals = known * (values - design.times(design.regress(values, 1.0 * known)))
    return residuals if residuals.std() > 1e-4 * values.std() else np.zeros(len(target))  # not rounding


def _targets(sample: Sample) -> Floats:
    """Each arm's indicator and any outcome, centred."""
    targets = np.eye(sample.t.max() + 1)[sample.t]
    targets = np.column_stack([targets, sample.y]) if sample.observed.any() else targets
    return np.nan_to_num(targets - np.nanmean(targets, axis=0))


def _related(sample: Sample, most: int) -> Ints:
    """On a wide table, the columns that go with the arms or the outcome more than most of noise would."""
    x, targets = sample.x - sample.x.mean(0), _targets(sample)
    noise = np.outer((x**2).sum(0), (targets**2).mean(0)) + 1e-12
    evidence = ((x.T @ targets.astype(np.float32)) ** 2 / noise).max(1)
    strongest = np.argsort(-evidence)[:most]
    return np.sort(strongest[evidence[strongest] > 2 * np.log(2 * x.shape[1] / max(most, 1))])
