"""Each effect by each method, side by side."""

from dataclasses import asdict, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.outcome import Outcome
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.balance import pooled_sd, smd, treated_sd
from pssam_lightning.inference.baselines import matched_effect, weighted_effect
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.incidence import unadjusted
from pssam_lightning.inference.matching import match
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.inference.simultaneous import simultaneous_level
from pssam_lightning.inference.support import Support
from pssam_lightning.inference.variance import Estimate, normal_interval

CLASSIC = "Classic doubly robust"
MEASURES = {"treated": "{} if treated", "control": "{} if not treated", "ratio": "{} ratio"}


class MethodEstimate(NamedTuple):
    method: str
    estimand: str
    estimate: Estimate
    rows_dropped: int = 0
    largest_smd: float = np.nan  # that is left in a matched sample
    p: float = np.nan


def was_augmented(fit: Fit) -> bool:
    """Whether the final model saw synthetic rows. A fold may have made some where the whole table didn't."""
    if fit.outcomes is None or fit.unaugmented is None:
        return fit.balanced.synthetic is not None
    return not np.array_equal(fit.outcomes, fit.unaugmented)


def has_matched_estimate(support: Support) -> bool:
    """Its standard error is for independent, unweighted rows, and its population is that of two arms."""
    return support.arms == 2 and support.sample.cluster is None and not np.ptp(support.sample.weight)


def _matched(fit: Fit, crossfit: CrossFit) -> dict[str, MethodEstimate]:
    """Among the rows that have an outcome."""
    seen, settings = crossfit.sample.observed, fit.model.settings
    t, y, rng = crossfit.sample.t[seen], crossfit.sample.y[seen], np.random.default_rng(settings.seed)
    strata = None if fit.balanced.strata is None else fit.balanced.strata[seen]
    ways = [
        match(crossfit.propensity[seen], t, arms, settings.matching, rng, strata) for arms in ((1, 0), (0, 1))
    ]
    x, found = crossfit.sample.x if seen.all() else crossfit.sample.x[seen], {}
    for effect, used, wanted, whom in ((ATE, ways, len(t), "rows"), (ATT, ways[:1], t.sum(), "treated rows")):
        kept = sum(len(way.rows) for way in used)
        estimand = effect if kept == wanted else f"Effect in the {kept:,} of {wanted:,} {whom} that matched"
        outcomes = crossfit.adjusted_outcomes(effect)[seen]
        if matched := matched_effect(t, y, outcomes, used, settings.matching.replace, strata):
            if kept == wanted:
                # The correction's own error is not in that variance, and can be the larger part.
                matched = normal_interval(matched.value, max(matched.se, crossfit.effect(effect).se))
            scale = (treated_sd if effect == ATT else pooled_sd)(x, t)
            gaps = smd(x, t, np.sum([way.weight for way in used], axis=0), scale)
            found[effect] = MethodEstimate(
                "Matched", estimand, matched, int(wanted - kept), float(np.abs(gaps).max())
            )
    return found


def crude_effect(real: Sample, outcome: Outcome, arm: int) -> Estimate:
    """For a time to event it is from each arm's own curve."""
    if isinstance(outcome, TimeToEvent):
        real = replace(real, y=unadjusted(real, outcome))
    return weighted_effect(real, real.weight, arm)


def estimates_table(fit: Fit, crossfit: CrossFit, arm: int = 1) -> pd.DataFrame:
    """A row for each effect and method. `estimand` differs from `effect` where matching dropped rows."""
    real, matched = crossfit.sample, _matched(fit, crossfit) if has_matched_estimate(crossfit) else {}
    robust = {"Doubly robust": crossfit}
    if was_augmented(fit):
        robust = {"Doubly robust, with augmentation": crossfit}
        if plain := fit.unaugmented_crossfit:
            robust = {"Doubly robust, no augmentation": plain} | robust
    if fit.model.settings.is_classic:
        robust = {CLASSIC: crossfit}
    elif fit.classic:
        robust = {CLASSIC: fit.classic, **robust}

    rows, (low, high) = [], crossfit.outcome.limits
    crude = MethodEstimate("Crude", "Unadjusted difference", crude_effect(real, crossfit.outcome, arm))
    for effect in crossfit.estimands:
        found = [crude, matched[effect]] if effect in matched else [crude]
        found.append(MethodEstimate("Weighted", effect, weighted_effect(real, crossfit.weights(effect), arm)))
        for method, source in robust.items():
            scores = source.scores(effect)
            found.append(MethodEstimate(method, effect, scores.contrast(arm), p=scores.p_value(arm)))
        rows += [
            {"effect": effect, "method": row.method, "estimand": row.estimand}
            | asdict(row.estimate.within(low - high, high - low))
            | {"rows_dropped": row.rows_dropped, "supported": crossfit.allows(effect)}
            | {"final": row is found[-1], "largest_smd": row.largest_smd, "p": row.p}
            for row in found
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


def in_sample_table(fit: Fit, outcomes: Floats, arm: int = 1) -> pd.DataFrame:
    """Without cross-fitting there are no intervals, and the model gives only its mean prediction."""
    support, outcome = fit.support, fit.model.task.outcome
    real, predicted = support.sample, outcomes[:, arm].astype(float) - outcomes[:, 0]
    crude, rows = crude_effect(real, outcome, arm).value, []
    for effect in support.estimands:
        found = [("Crude", "Unadjusted difference", crude)]
        if fit.classic:
            found.append((CLASSIC, effect, fit.classic.effect(effect, arm).value))
        mean = np.average(predicted, weights=support.population_weights(effect)[0])
        found.append(("Model's mean prediction", effect, mean))
        rows += [
            {"effect": effect, "method": method, "estimand": estimand, "value": value}
            | {"rows_dropped": 0, "supported": support.allows(effect), "final": method == found[-1][0]}
            for method, estimand, value in found
        ]
    return pd.DataFrame(rows)
