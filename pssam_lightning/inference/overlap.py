"""How far the arms overlap, judged so that the run's seed plays no part."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from pssam_lightning.core.folds import deal_folds
from pssam_lightning.core.outcome import Outcome
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.basis import Basis, scan_rows
from pssam_lightning.inference.covariates import Covariates
from pssam_lightning.inference.populations import POOR_OVERLAP, own_arm, propensity_floors
from pssam_lightning.inference.regions import Region, find_regions
from pssam_lightning.inference.unseen import Unseen, find_unseen

NO_CHANCE = 1e-6
FOLDS = 5
RIDGES = (30.0, 3.0, 0.3)


@dataclass(frozen=True)
class Overlap:
    alone: float = 0.0  # the share of rows with next to no chance of some arm
    treated_alone: float = 0.0  # and the share of the treated rows
    regions: tuple[Region, ...] = ()
    unseen: tuple[Unseen, ...] = ()

    def chances(self, x: Floats, propensity: Floats) -> Floats:
        """The propensities, with next to none left for an arm in a region that lacks it."""
        if not self.regions:
            return propensity
        chances = propensity.copy()
        for region in self.regions:
            chances[region.holds(x), region.arm] = NO_CHANCE
        return chances / chances.sum(1, keepdims=True)


def shares_alone(sample: Sample, propensity: Floats) -> tuple[float, float]:
    """The shares of all rows, and of the treated, with a propensity too small to divide by."""
    floors, treated = propensity_floors(sample.t, sample.weight), sample.t > 0
    chances = propensity[treated]
    chances[:, 1:] /= chances[:, 1:].sum(1, keepdims=True)
    return (
        float(np.average((propensity < floors).any(1), weights=sample.weight)),
        float(np.average((chances < floors).any(1), weights=sample.weight[treated])),
    )


def judge_support(sample: Sample, bases: Covariates, outcome: Outcome, propensity: Floats) -> Overlap:
    """The one verdict of a run, whatever its model.

    Its shares are those that no seed moves, unless the run's own `propensity` finds far more such rows.
    """
    unseen = find_unseen(sample.take(scan_rows(sample)), outcome) if sample.observed.any() else []
    overlap = replace(judge_overlap(sample, bases), unseen=tuple(unseen))
    if sample.known_propensity is not None:
        return overlap
    own = shares_alone(sample, overlap.chances(sample.x, propensity))
    alone, treated_alone = (share if share > 2 * POOR_OVERLAP else 0.0 for share in own)
    return replace(
        overlap, alone=max(overlap.alone, alone), treated_alone=max(overlap.treated_alone, treated_alone)
    )


def judge_overlap(sample: Sample, bases: Covariates) -> Overlap:
    """By logistic regressions on fixed folds: a smooth one, and one with the treatment's curves."""
    if sample.known_propensity is not None:
        return Overlap()
    rows = scan_rows(sample)
    sample = sample.take(rows)
    trend = _held_out_chances(bases.trend.take(rows), sample)
    chances = (
        trend
        if bases.treatment.width == bases.trend.width
        else _held_out_chances(bases.treatment.take(rows), sample)
    )
    regions = find_regions(sample.x, sample.t, trend, sample.cluster)
    return Overlap(*shares_alone(sample, chances), tuple(regions))


def _held_out_chances(basis: Basis, sample: Sample) -> Floats:
    """[row, arm], under the ridge with the least held-out loss."""
    x = (
        sparse.hstack([sparse.csr_array(basis.dense), basis.sparse], "csr")
        if basis.sparse.nnz
        else basis.dense
    )
    shares = np.bincount(sample.t, sample.weight) / sample.weight.sum()
    chances = np.tile(shares, (len(RIDGES) + 1, len(sample), 1))  # the last is for a model of no features
    fold = deal_folds(sample, FOLDS, np.random.default_rng(0))
    for held in (fold == number for number in range(FOLDS)):
        if not basis.width or not held.any() or len(np.unique(sample.t[~held])) < len(shares):
            continue
        model, train = LogisticRegression(warm_start=True, tol=1e-3), x[~held]
        for own, ridge in zip(chances, RIDGES, strict=False):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(alpha=ridge).fit(train, sample.t[~held], sample.weight[~held])
            own[held] = model.predict_proba(x[held])
    chances = chances.clip(1e-6)
    return max(chances, key=lambda own: sample.weight @ np.log(own_arm(own, sample.t)))
