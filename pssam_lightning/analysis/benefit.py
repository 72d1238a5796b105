"""How effects vary between rows, and whether that is more than noise."""

from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import covariate_groups, named_covariates
from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference import heterogeneity
from pssam_lightning.inference.crossfit import CrossFit

FEWEST_ROWS = 10  # in each arm of a group; a smaller group's interval can't be trusted
FEWEST_CLUSTERS = 5  # likewise
FEWEST_EVENTS = 5  # and as many non-events, in each arm of a group
MOST_ROWS = 20_000  # sampled to find the drivers
PERCENTILES = [5, 25, 50, 75, 95]
QUINTILES = ["1 (lowest)", "2", "3", "4", "5 (highest)"]


@dataclass(frozen=True)
class Grouping:
    """Doubly robust effects in the groups of one split."""

    name: str
    table: pd.DataFrame  # a row for each group that is large enough
    too_small: int
    p_value: float | None

    @property
    def untested(self) -> str:
        """Why there is no p-value."""
        return "only one group is large enough" if len(self.table) < 2 else "a group has too few events"


@dataclass(frozen=True)
class Benefit:
    percentiles: pd.DataFrame
    histogram: pd.DataFrame | None  # None if the model predicts one effect for everybody
    drivers: pd.DataFrame
    quintiles: Grouping | None
    subgroups: list[Grouping]
    variation_p: float | None = None  # None without cross-fitting
    areas: pd.DataFrame = field(default_factory=pd.DataFrame)  # under the curves
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)  # TOC and Qini


def benefit(fit: Fit, outcomes: Floats, arm: int = 1) -> Benefit:
    encoding, real, crossfit = fit.replicate.encoding, fit.replicate.train, fit.crossfit
    outcomes = outcomes[:, [0, arm]]
    predicted = outcomes[:, 1].astype(float) - outcomes[:, 0]
    folds = np.zeros(len(predicted), int) if fit.folds is None else fit.folds
    ranks = fit.targeting[arm].ranks if crossfit else heterogeneity.fold_ranks(outcomes, folds)
    percentiles = pd.DataFrame({"percentile": PERCENTILES, "effect": np.percentile(predicted, PERCENTILES)})

    report, subgroups, p = fit.model.settings.report, [], None
    if crossfit:
        targeting = fit.targeting[arm]
        p = targeting.variation_p_value
        for name in named_covariates("report.subgroups", report.subgroups, encoding.columns):
            groups = covariate_groups(encoding, real.covariates, encoding.columns.index(name))
            subgroups.append(_grouping(name, *groups, crossfit, arm, predicted))
    if not ranks.any():
        return Benefit(percentiles, None, pd.DataFrame(), None, subgroups, p)
    quintiles, areas, curves = None, pd.DataFrame(), pd.DataFrame()
    if crossfit:
        areas = pd.DataFrame([{"area": name} | asdict(one) for name, one in targeting.areas.items()])
        curves = targeting.curves()
        fifths = ((ranks + 0.5) * 5).astype(int)
        quintiles = _grouping("Quintile of predicted effect", fifths, QUINTILES, crossfit, arm, predicted, p)

    centred = predicted - pd.Series(predicted).groupby(folds).transform("mean").to_numpy() + predicted.mean()
    counts, edges = np.histogram(predicted, 30, range=tuple(np.percentile(predicted, [1, 99])))
    histogram = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "rows": counts})
    return Benefit(percentiles, histogram, _drivers(fit, centred), quintiles, subgroups, p, areas, curves)


def _grouping(
    name: str,
    groups: Ints,
    labels: list[str],
    crossfit: CrossFit,
    arm: int,
    predicted: Floats,
    p: float | None = None,
) -> Grouping:
    """Unless `p` is given, the groups are tested for equal effects, if each has enough events."""
    scores, sample, arms = crossfit.scores(crossfit.lead), crossfit.sample, crossfit.arms
    counted = sample.observed & ~(crossfit.unseen & (scores.weight == 0))
    cells = (arms * groups + sample.t)[counted]
    seen = crossfit.outcome.events(sample)[counted]
    sizes, events = (
        np.bincount(cells, y, arms * len(labels)).reshape(-1, arms)[:, [0, arm]] for y in (None, seen)
    )
    clusters = sizes
    if sample.cluster is not None:
        drawn = np.unique(np.column_stack([cells, sample.cluster[counted]]), axis=0)[:, 0]
        clusters = np.bincount(drawn, minlength=arms * len(labels)).reshape(-1, arms)[:, [0, arm]]
    rows, parts = [], []
    for group in np.flatnonzero(
        (sizes.min(axis=1) >= FEWEST_ROWS) & (clusters.min(axis=1) >= FEWEST_CLUSTERS)
    ):
        rarer = min(*events[group], *(sizes[group] - events[group]))
        own = scores.within(groups == group)
        parts.append(
            (estimate := own.contrast(arm), own.sampling.deviations(own.influence(arm)).astype(np.float32))
        )
        rows.append(
            {"by": name, "group": labels[group], "effect": crossfit.lead}
            | {"treated": sizes[group, 1], "control": sizes[group, 0]}
            | {"predicted": np.average(predicted, weights=own.weight)}
            | asdict(estimate)
            | {"few_events": bool(crossfit.outcome.is_risk and rarer < FEWEST_EVENTS)}
        )
    too_small = int(sizes.any(axis=1).sum()) - len(rows)
    if p is None and len(rows) > 1 and not any(row["few_events"] for row in rows):
        deviations = np.array([part for _, part in parts])
        p = heterogeneity.equality_p_value(
            [e.value for e, _ in parts], deviations @ deviations.T, scores.sampling.freedom
        )
    return Grouping(name, pd.DataFrame(rows), too_small, p)


def _drivers(fit: Fit, predicted: Floats) -> pd.DataFrame:
    """For each covariate alone, how much of the predicted effect's variance its groups explain."""
    encoding = fit.replicate.encoding
    sampled = np.random.default_rng(fit.model.settings.seed).permutation(len(predicted))[:MOST_ROWS]
    covariates, predicted = fit.replicate.train.covariates.iloc[sampled], predicted[sampled]
    rows = []
    for position, name in enumerate(encoding.columns):
        groups, labels = covariate_groups(encoding, covariates, position)
        sizes = np.bincount(groups)
        large = np.flatnonzero(sizes >= FEWEST_ROWS)
        if len(large) > 1:
            means = np.bincount(groups, predicted)[large] / sizes[large]
            low, high = labels[large[means.argmin()]], labels[large[means.argmax()]]
            share = heterogeneity.explained_share(predicted, groups)
            rows.append((name, share, low, means.min(), high, means.max()))
    columns = ["covariate", "share", "lowest_group", "lowest_effect", "highest_group", "highest_effect"]
    return pd.DataFrame(rows, columns=columns).sort_values("share", ascending=False, ignore_index=True)
