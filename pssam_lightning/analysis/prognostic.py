"""What the prognostic paper measures: its plug-in ATT, its baseline, and the recovery of known sources."""

import numpy as np

from pssam_lightning.inference.baselines import weighted_effect
from pssam_lightning.inference.effects import clip_bounds
from pssam_lightning.models.components import components
from pssam_lightning.models.task import size
from pssam_lightning.records import Fit, Floats
from pssam_lightning.settings.models import Prognostic
from pssam_lightning.stats.ica import pair_up


def prognostic_metrics(fit: Fit, robust_att: float | None) -> dict[str, float]:
    """Nothing for other models."""
    real, truth, state = fit.replicate.train, fit.replicate.truth, fit.model.outcome
    if not (isinstance(fit.model.settings.model, Prognostic) and state):
        return {}
    assert real.y is not None and fit.outcomes is not None
    p = np.minimum(fit.propensity, clip_bounds(real.t)[1])
    metrics = {
        "att_plugin": float(np.mean((real.y - fit.outcomes[:, 0])[real.t == 1])),
        "att_weighted": weighted_effect(real.t, real.y, np.where(real.t == 1, 1, p / (1 - p))).value,
    }
    if truth.train_att is not None:
        estimates = metrics | ({} if robust_att is None else {"att_robust": robust_att})
        metrics |= {f"{name}_error": abs(value - truth.train_att) for name, value in estimates.items()}
    if truth.sources is not None:
        metrics["source_correlation"] = min(
            float(recovered_sources(fit, member)[1].min()) for member in range(size(state))
        )
    metrics["components"] = float(state["unmixing"].any(1).sum(1).double().mean())
    metrics["k_control"], metrics["k_treated"] = state["chosen"].sum(2).double().mean(0).tolist()
    return metrics


def recovered_sources(fit: Fit, member: int = 0) -> tuple[Floats, Floats]:
    """The component that matches each true source, in its sign, and their correlation; 0 if none is left."""
    sources, state = fit.replicate.truth.sources, fit.model.outcome
    assert sources is not None and state is not None
    found = components(state, member, fit.replicate.train.x)
    ours, theirs, matched = pair_up(sources, found)
    recovered, correlations = np.zeros(sources.shape), np.zeros(sources.shape[1])
    recovered[:, ours], correlations[ours] = found[:, theirs] * np.sign(matched), np.abs(matched)
    return recovered, correlations
