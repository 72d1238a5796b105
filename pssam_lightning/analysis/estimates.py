"""Each effect by each method, side by side."""

from dataclasses import asdict, replace
from itertools import combinations

import numpy as np
import pandas as pd

from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.baselines import matched_effect, weighted_effect
from pssam_lightning.inference.crossfit import CrossFit, Support
from pssam_lightning.inference.matching import match
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.inference.simultaneous import simultaneous_level
from pssam_lightning.inference.variance import Estimate

MEASURES = {"treated": "{} if treated", "control": "{} if not treated", "ratio": "{} ratio"}
Row = tuple[str, str, int, Estimate]  # method, estimand, rows dropped


def was_augmented(fit: Fit) -> bool:
    """Whether the final model saw synthetic rows. A fold may have made some where the whole table didn't."""
    if fit.balanced.synthetic is not None or fit.outcomes is None or fit.unaugmented is None:
        return fit.balanced.synthetic is not None
    return not np.array_equal(fit.outcomes, fit.unaugmented)


def has_matched_estimate(support: Support) -> bool:
    """Its standard error is for independent, unweighted rows, and its population is that of two arms."""
    return support.arms == 2 and support.sample.cluster is None and not np.ptp(support.sample.weight)


def _matched(fit: Fit, crossfit: CrossFit) -> dict[str, Row]:
    """Among the rows that have an outcome."""
    seen, settings = crossfit.sample.observed, fit.model.settings
    t, y, rng = crossfit.sample.t[seen], crossfit.sample.y[seen], np.random.default_rng(settings.seed)
    strata = None if fit.balanced.strata is None else fit.balanced.strata[seen]
    ways = [
        match(crossfit.propensity[seen], t, arms, settings.matching, rng, strata) for arms in ((1, 0), (0, 1))
    ]
    found = {}
    for effect, used, wanted, whom in ((ATE, ways, len(t), "rows"), (ATT, ways[:1], t.sum(), "treated rows")):
        kept = sum(len(way.rows) for way in used)
        estimand = effect if kept == wanted else f"Effect in the {kept:,} of {wanted:,} {whom} that matched"
        if matched := matched_effect(t, y, used, settings.matching.replace, strata):
            found[effect] = "Matched", estimand, int(wanted - kept), matched
    return found


def estimates_table(fit: Fit, crossfit: CrossFit, arm: int = 1) -> pd.DataFrame:
    """A row for each effect and method. `estimand` differs from `effect` where matching dropped rows."""
    real, matched = crossfit.sample, _matched(fit, crossfit) if has_matched_estimate(crossfit) else {}
    robust = {"Doubly robust": crossfit}
    if was_augmented(fit):
        robust = {"Doubly robust, with augmentation": crossfit}
        if fit.unaugmented is not None:
            robust = {"Doubly robust, no augmentation": replace(crossfit, outcomes=fit.unaugmented)} | robust

    rows = []
    for effect in crossfit.estimands:
        found = [("Crude", "Unadjusted difference", 0, weighted_effect(real, real.weight, arm))]
        found += [matched[effect]] if effect in matched else []
        found.append(("Weighted", effect, 0, weighted_effect(real, crossfit.weights(effect), arm)))
        found += [(method, effect, 0, source.effect(effect, arm)) for method, source in robust.items()]
        rows += [
            {"effect": effect, "method": method, "estimand": estimand, **asdict(estimate)}
            | {"rows_dropped": dropped, "supported": crossfit.allows(effect), "final": method == found[-1][0]}
            for method, estimand, dropped, estimate in found
        ]
    return pd.DataFrame(rows)


def means_table(crossfit: CrossFit, arm: int = 1) -> pd.DataFrame:
    """The arm's and the control's adjusted mean or risk, and their ratio."""
    return pd.DataFrame(
        {
            "effect": effect,
            "measure": MEASURES[name.partition("_")[2]].format(crossfit.outcome.average.title()),
        }
        | {**asdict(mean), "supported": crossfit.allows(effect)}
        for effect in crossfit.estimands
        for name, mean in crossfit.means(effect, arm).items()
    )


def contrasts_table(study: Study, crossfit: CrossFit) -> pd.DataFrame:
    """Every pair of arms. The simultaneous intervals of one effect all hold together 95% of the time."""
    pairs, rows = [(arm, against) for against, arm in combinations(range(crossfit.arms), 2)], []
    for effect in crossfit.estimands:
        scores = crossfit.scores(effect)
        level = simultaneous_level(scores, pairs)
        for arm, against in pairs:
            joint = scores.contrast(arm, against, level)
            rows.append(
                {"effect": effect, "arm": study.arms[arm], "against": study.arms[against]}
                | {**asdict(scores.contrast(arm, against)), "p": scores.p_value(arm, against)}
                | {
                    "simultaneous_low": joint.low,
                    "simultaneous_high": joint.high,
                    "supported": crossfit.allows(effect),
                }
            )
    return pd.DataFrame(rows)


def in_sample_table(support: Support, outcomes: Floats, arm: int = 1) -> pd.DataFrame:
    """Without cross-fitting there are only the crude difference and the model's mean prediction."""
    real, predicted = support.sample, outcomes[:, arm].astype(float) - outcomes[:, 0]
    crude = weighted_effect(real, real.weight, arm).value
    return pd.DataFrame(
        {"effect": effect, "method": method, "estimand": estimand, "value": value}
        | {"rows_dropped": 0, "supported": support.allows(effect), "final": estimand == effect}
        for effect in support.estimands
        for method, estimand, value in (
            ("Crude", "Unadjusted difference", crude),
            (
                "Model's mean prediction",
                effect,
                np.average(predicted, weights=support.population_weights(effect)[0]),
            ),
        )
    )
