"""Each arm's prognostic score: the independent components that its outcome depends on."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeCV

from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.models.prognostic.ica import Axes, unmix
from pssam_lightning.models.prognostic.relevance import Relevance, information, search

MOST_COMPONENTS = 50  # unless more are asked for
ROWS_PER_COMPONENT = 10
UNMIXING_ROWS = 10_000
SEARCH_ROWS = 4000  # of each arm
LEAK = 12  # over the rows: the share of a source's effect that ICA's own error may pass to another
CLEAR_GAIN = 0.03  # the fall in log squared error that justifies more components
REMAINDER_EVIDENCE = 6  # the fall in leave-one-out squared error that it needs, in units of one row's
RIDGES = np.logspace(-3, 1.5, 10)  # times the rows


@dataclass(frozen=True)
class Prognosis:
    """Weights apply to rows less `mean`."""

    mean: Floats
    unmixing: Floats  # [feature, component]
    converged: bool
    chosen: Flags  # [arm, component]
    remainder: Floats  # [feature, arm]: a linear score of what the chosen components leave, or zeros
    optimism: Floats  # by row: how much its own outcome raised its arm's remainder


def find(
    x: Floats,
    t: Ints,
    y: Floats,
    classes: bool,
    rng: np.random.Generator,
    components: int | None = None,
    k: int | None = None,
) -> Prognosis:
    """With `k`, the paper's rule: the top k by mutual information, and no remainder."""
    order = rng.permutation(len(x))
    arms = [order[t[order] == arm][:SEARCH_ROWS] for arm in range(t.max() + 1)]
    sample = x[order[:UNMIXING_ROWS]].astype(float)
    mean = sample.mean(0)
    sample -= mean
    centred = [x[rows] - mean for rows in arms]
    axes = Axes.of(sample, components or min(MOST_COMPONENTS, max(len(sample) // ROWS_PER_COMPONENT, k or 1)))
    *fewer, most = axes.likely_counts()

    def attempt(count: int) -> tuple[Floats, bool, list[Relevance]]:
        unmixing, converged = unmix(sample, axes.whitening[:, :count], rng)
        found = [
            search(own @ unmixing, y[rows], LEAK / len(sample))
            for own, rows in zip(centred, arms, strict=True)
        ]
        return unmixing, converged, found

    counts = [most] if components else [*(count for count in fewer if count >= (k or 1)), most]
    attempts = [attempt(count) for count in counts]
    costs = np.array([sum(arm.cost for arm in found) for *_, found in attempts]) / sum(map(len, arms))
    unmixing, converged, found = attempts[np.argmax(costs <= costs.min() + CLEAR_GAIN)]

    chosen = np.zeros((len(arms), unmixing.shape[1]), bool)
    remainder, optimism = np.zeros((x.shape[1], len(arms))), np.zeros(len(x))
    for arm, (own, rows) in enumerate(zip(centred, arms, strict=True)):
        if k is None:
            chosen[arm] = found[arm].shares > 0
            remainder[:, arm], optimism[rows] = linear_score(
                own, found[arm].residual, own @ unmixing[:, chosen[arm]]
            )
        else:
            chosen[arm, np.argsort(-information(own @ unmixing, y[rows], classes, rng))[:k]] = True
    return Prognosis(mean, unmixing, converged, chosen, remainder, optimism)


def linear_score(x: Floats, y: Floats, known: Floats) -> tuple[Floats, Floats]:
    """Ridge weights for what `known` doesn't hold, and each row's influence on its own score.

    Many weak covariates can matter together though no component stands out. The score has unit
    variance, or is zero if it doesn't lower the leave-one-out error.
    """
    nothing = np.zeros(x.shape[1]), np.zeros(len(y))
    if len(y) < ROWS_PER_COMPONENT or not np.ptp(y):
        return nothing
    design = np.column_stack([np.ones(len(y)), known])
    novel = x - design @ np.linalg.lstsq(design, x)[0]
    if novel.var(0).sum() <= 1e-8 * x.var(0).sum():
        return nothing
    y = y - design @ np.linalg.lstsq(design, y)[0]
    # With a scorer, the stored results are the leave-one-out predictions.
    ridge = RidgeCV(
        RIDGES * len(y), fit_intercept=False, scoring="neg_mean_squared_error", store_cv_results=True
    )
    ridge.fit(novel, y)
    left_out = ridge.cv_results_[:, np.argmin(np.abs(RIDGES * len(y) - ridge.alpha_))]
    if np.sum((y - left_out) ** 2) > (1 - REMAINDER_EVIDENCE / len(y)) * np.sum(y**2):
        return nothing
    spread = np.std(x @ ridge.coef_)
    return ridge.coef_ / spread, (novel @ ridge.coef_ - left_out) / spread
