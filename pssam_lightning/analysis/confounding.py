"""Sensitivity of the supported effects to a confounder that nobody measured."""

import numpy as np
import pandas as pd

from pssam_lightning.analysis.evidence import SCORES, Evidence
from pssam_lightning.inference.effects import clip_bounds
from pssam_lightning.inference.sensitivity import (
    approximate_ratio,
    e_value,
    nearest_to_null,
    robustness_value,
)


def sensitivity_table(evidence: Evidence) -> pd.DataFrame:
    """For each estimate, and for its interval's nearest point to no effect. An E-value needs a risk ratio."""
    residuals = evidence.y - evidence.outcomes[np.arange(len(evidence.t)), evidence.t]
    rows = []
    for effect in filter(evidence.allows, evidence.estimands):
        estimate, square = evidence.effect(effect), _weight_square(evidence, effect)
        points = estimate.value, nearest_to_null(estimate)
        ratios: list[float] = []
        if not evidence.binary:
            ratios = [approximate_ratio(point, evidence.y.std(ddof=1)) for point in points]
        elif ratio := evidence.risks(effect).get("risk_ratio"):
            ratios = [ratio.value, nearest_to_null(ratio, 1)]
        e_values = [e_value(ratio) for ratio in ratios] or [np.nan, np.nan]
        rows.append((effect, *e_values, *(robustness_value(point, residuals, square) for point in points)))
    columns = ["effect", "e_value", "e_value_interval", "robustness_value", "robustness_value_interval"]
    return pd.DataFrame(rows, columns=columns)


def _weight_square(evidence: Evidence, effect: str) -> float:
    """The mean squared weight, or its debiased estimate if that is larger.

    The plain mean misses large weights that happen not to occur, and so would overstate robustness.
    """
    t, p = evidence.t, np.clip(evidence.propensity, *clip_bounds(evidence.t))
    own = evidence.weights(effect) * (2 * t - 1)
    # The signed weight that each row would have in either arm. Its "effect" estimates the mean square too.
    either = np.abs(own * np.where(t, p, 1 - p))[:, None] / np.column_stack([p - 1, p])
    plain = float(np.mean(own**2))
    return max(plain, 2 * SCORES[effect](t, own, either, evidence.propensity).effect().value - plain)
