"""Each effect by each method, side by side."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from pssam_lightning.analysis.evidence import ATE, ATT, OVERLAP, Evidence, Support
from pssam_lightning.inference.baselines import matched_effect, weighted_effect
from pssam_lightning.inference.matching import match
from pssam_lightning.records import Fit, Floats

RISKS = {"risk_treated": "Risk if treated", "risk_control": "Risk if not treated", "risk_ratio": "Risk ratio"}


def was_augmented(fit: Fit) -> bool:
    """Whether the final model saw synthetic rows. A fold may have made some where the whole table didn't."""
    if fit.balanced.synthetic is not None or fit.outcomes is None or fit.unaugmented is None:
        return fit.balanced.synthetic is not None
    return fit.model.settings.augment.name != "none" and not np.array_equal(fit.outcomes, fit.unaugmented)


def estimates_table(fit: Fit, evidence: Evidence) -> pd.DataFrame:
    """A row for each effect and method. `estimand` differs from `effect` where matching dropped rows."""
    t, y, settings, strata = evidence.t, evidence.y, fit.model.settings, fit.balanced.strata
    rng = np.random.default_rng(settings.seed)
    ways = [match(evidence.propensity, t, focal, settings.matching, rng, strata) for focal in (1, 0)]
    robust = {"Doubly robust": evidence}
    if was_augmented(fit):
        robust = {"Doubly robust, with augmentation": evidence}
        if fit.unaugmented is not None:
            robust = {"Doubly robust, no augmentation": replace(evidence, outcomes=fit.unaugmented)} | robust

    rows = []
    for effect in evidence.estimands:
        found = [("Crude", "Unadjusted difference", 0, weighted_effect(t, y, np.ones(len(t))))]
        if effect != OVERLAP:
            used, wanted, whom = (
                (ways, len(t), "rows") if effect == ATE else (ways[:1], t.sum(), "treated rows")
            )
            kept = sum(len(way.rows) for way in used)
            estimand = (
                effect if kept == wanted else f"Effect in the {kept:,} of {wanted:,} {whom} that matched"
            )
            if matched := matched_effect(t, y, used, settings.matching.replace, strata):
                found.append(("Matched", estimand, int(wanted - kept), matched))
        found.append(("Weighted", effect, 0, weighted_effect(t, y, evidence.weights(effect))))
        found += [(method, effect, 0, source.effect(effect)) for method, source in robust.items()]
        rows += [
            {"effect": effect, "method": method, "estimand": estimand, **asdict(estimate)}
            | {"rows_dropped": dropped, "supported": evidence.allows(effect), "final": method == found[-1][0]}
            for method, estimand, dropped, estimate in found
        ]
    return pd.DataFrame(rows)


def risks_table(evidence: Evidence) -> pd.DataFrame:
    return pd.DataFrame(
        {"effect": effect, "measure": RISKS[name], **asdict(risk), "supported": evidence.allows(effect)}
        for effect in evidence.estimands
        for name, risk in evidence.risks(effect).items()
    )


def in_sample_table(support: Support, y: Floats, outcomes: Floats) -> pd.DataFrame:
    """Without cross-fitting there are only the crude difference and the model's mean prediction."""
    t, predicted = support.t, outcomes[:, 1].astype(float) - outcomes[:, 0]
    crude = weighted_effect(t, y, np.ones(len(t))).value
    weights = {ATE: None, ATT: t, OVERLAP: (t - support.propensity) ** 2}
    return pd.DataFrame(
        {"effect": effect, "method": method, "estimand": estimand, "value": value}
        | {"rows_dropped": 0, "supported": support.allows(effect), "final": estimand == effect}
        for effect in support.estimands
        for method, estimand, value in (
            ("Crude", "Unadjusted difference", crude),
            ("Model's mean prediction", effect, np.average(predicted, weights=weights[effect])),
        )
    )
