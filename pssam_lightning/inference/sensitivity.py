"""How strong a hidden confounder would have to be to explain an effect away."""

import numpy as np

from pssam_lightning.inference.variance import Estimate

LOG_RATIO_PER_SD = 0.91  # VanderWeele and Ding's rough risk ratio for a continuous outcome


def nearest_to_null(estimate: Estimate, null: float = 0) -> float:
    """The point of the interval that is closest to no effect."""
    return float(np.clip(null, estimate.low, estimate.high))


def e_value(ratio: float) -> float:
    """VanderWeele and Ding (2017): the risk ratio that a confounder needs with arm and outcome alike."""
    ratio = max(ratio, 1 / ratio)
    return float(ratio + np.sqrt(ratio) * np.sqrt(ratio - 1))


def approximate_ratio(effect: float, outcome_sd: float) -> float:
    return float(np.exp(min(LOG_RATIO_PER_SD * abs(effect) / outcome_sd, 700)))


def robustness_value(effect: float, noise: float, weight_square: float) -> float:
    """The share of unexplained variation, in outcome and treatment alike, that a confounder needs.

    It solves the bias bound of Chernozhukov and others (2022), share / sqrt(1 - share) times the root of
    the mean squares of the outcome's residuals, `noise`, and of their weights in the estimate's mean.
    """
    if not effect:
        return 0.0
    spread = noise * weight_square
    return float(2 / (1 + np.sqrt(1 + 4 * spread / effect**2)))
