"""What the prognostic paper measures: its plug-in ATT, its baseline, and the recovery of known sources."""

import numpy as np

from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.inference.baselines import weighted_effect
from pssam_lightning.inference.populations import ATT
from pssam_lightning.inference.support import Support
from pssam_lightning.models.base import State, size
from pssam_lightning.models.prognostic.components import components
from pssam_lightning.models.prognostic.ica import pair_up


def paper_metrics(
    scores: State, replicate: Replicate, propensity: Floats, outcomes: Floats, robust_att: float | None
) -> dict[str, float]:
    metrics = {"components": float(scores["unmixing"].any(1).sum(1).double().mean())}
    if propensity.shape[1] > 2:  # the paper has one treatment
        return metrics
    real, truth = replicate.train, replicate.truth
    treated = (real.t == 1) & real.observed
    estimates = {
        "att_plugin": float(np.average((real.y - outcomes[:, 0])[treated], weights=real.weight[treated])),
        "att_weighted": weighted_effect(real, Support(real, propensity).weights(ATT)).value,
    }
    metrics |= estimates
    if truth.train_att is not None:
        estimates |= {} if robust_att is None else {"att_robust": robust_att}
        metrics |= {f"{name}_error": abs(value - truth.train_att) for name, value in estimates.items()}
    if truth.sources is not None:
        metrics["source_correlation"] = min(
            float(recovered_sources(scores, replicate, fold)[1].min()) for fold in range(size(scores))
        )
    metrics["k_control"], metrics["k_treated"] = scores["chosen"].sum(2).double().mean(0).tolist()
    return metrics


def recovered_sources(scores: State, replicate: Replicate, fold: int = 0) -> tuple[Floats, Floats]:
    """The component that matches each true source, in its sign, and their correlation; 0 if none is left."""
    sources = replicate.truth.sources
    assert sources is not None
    found = components(scores, fold, replicate.train.x)
    ours, theirs, matched = pair_up(sources, found)
    recovered, correlations = np.zeros(sources.shape), np.zeros(sources.shape[1])
    recovered[:, ours], correlations[ours] = found[:, theirs] * np.sign(matched), np.abs(matched)
    return recovered, correlations
