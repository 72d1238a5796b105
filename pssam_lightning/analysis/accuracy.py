"""A model's errors on test rows, as far as a benchmark's truth allows."""

from collections.abc import Callable

import numpy as np
import torch
from torchmetrics import Metric

from pssam_lightning.data.replicate import Replicate
from pssam_lightning.models.model import Model
from pssam_lightning.nn.metrics import PEHE, ATEError, ATTError, NoisyMAE, PolicyRisk


def _measure(kind: Callable[[], Metric], *columns: np.ndarray) -> float:
    metric = kind()
    metric.update(*(torch.tensor(column, dtype=torch.float64) for column in columns))
    return float(metric.compute())


def accuracy(model: Model, replicate: Replicate) -> dict[str, float]:
    """The truth is that of the first treated arm."""
    test, truth = replicate.test, replicate.truth
    if test is None or model.outcome is None:
        return {}
    effect, treated = np.diff(model.mean_outcomes(test.x))[:, 0], test.t == 1
    scores = {}
    if truth.effect is not None:
        scores["pehe"] = _measure(PEHE, effect, truth.effect)
        scores["ate_error"] = _measure(ATEError, effect, truth.effect)
        if treated.any():
            scores["att_error"] = _measure(ATEError, effect[treated], truth.effect[treated])
    if truth.noisy_effect is not None:
        scores["noisy_mae"] = _measure(NoisyMAE, effect, truth.noisy_effect)
    if truth.randomised is not None and truth.randomised.any():
        effect, t, y = effect[truth.randomised], test.t[truth.randomised], test.y[truth.randomised]
        for suffix, policy in {"": effect, "_none": np.zeros(len(t))}.items():
            scores[f"att_error{suffix}"] = _measure(ATTError, policy, t, y)
            scores[f"policy_risk{suffix}"] = _measure(PolicyRisk, policy, t, y)
        scores["policy_risk_all"] = _measure(PolicyRisk, np.ones(len(t)), t, y)
    return scores
