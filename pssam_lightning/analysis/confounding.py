"""Sensitivity of the supported effects to a confounder that nobody measured."""

import numpy as np
import pandas as pd

from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.populations import clipped, own_arm
from pssam_lightning.inference.sensitivity import (
    approximate_ratio,
    e_value,
    nearest_to_null,
    robustness_value,
)
from pssam_lightning.inference.support import Support


def sensitivity_table(crossfit: CrossFit, arm: int = 1) -> pd.DataFrame:
    """For each estimate, and for its interval's nearest point to no effect. An E-value needs a risk ratio."""
    sample = crossfit.sample
    seen = sample.observed & np.isin(sample.t, [0, arm])
    noise = float(np.average(crossfit.residuals[seen] ** 2, weights=sample.weight[seen]))
    rows = []
    for effect in filter(crossfit.allows, crossfit.estimands):
        estimate, square = crossfit.effect(effect, arm), _weight_square(crossfit, effect, arm)
        points = estimate.value, nearest_to_null(estimate)
        ratios: list[float] = []
        if not crossfit.outcome.is_risk:
            sd = float(np.sqrt(np.cov(sample.y[seen], aweights=sample.weight[seen])))
            ratios = [approximate_ratio(point, sd) for point in points]
        elif ratio := crossfit.means(effect, arm).get("risk_ratio"):
            ratios = [ratio.value, nearest_to_null(ratio, 1)]
        e_values = [e_value(ratio) for ratio in ratios] or [np.nan, np.nan]
        rows.append((effect, *e_values, *(robustness_value(point, noise, square) for point in points)))
    columns = ["effect", "e_value", "e_value_interval", "robustness_value", "robustness_value_interval"]
    return pd.DataFrame(rows, columns=columns)


def _weight_square(crossfit: CrossFit, effect: str, arm: int) -> float:
    """The mean squared weight, or its debiased estimate if that is larger.

    The plain mean misses large weights that happen not to occur, and so would overstate robustness.
    """
    sample, p = crossfit.sample, clipped(crossfit.propensity, crossfit.floors)
    own = crossfit.weights(effect) / sample.weight * np.isin(sample.t, [0, arm])
    plain = float(np.average(own**2, weights=sample.weight))
    # The weights that a row would have in either arm. Their mean sum estimates the mean square too.
    support = Support(sample, crossfit.propensity, overlap=crossfit.overlap)
    either = support.weights(effect) / sample.weight * own_arm(p, sample.t) * (1 / p[:, [0, arm]]).sum(1)
    return max(plain, 2 * float(np.average(either, weights=support.population_weights(effect)[0])) - plain)
