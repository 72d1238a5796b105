"""The numbers of metrics.json that need no truth."""

from dataclasses import asdict, replace

import numpy as np

from pssam_lightning.analysis.evidence import ATE, ATT, OVERLAP, Evidence, Support, evidence_of
from pssam_lightning.analysis.samples import samples
from pssam_lightning.inference.balance import ks, pooled_sd, smd
from pssam_lightning.inference.separation import classifier_auc
from pssam_lightning.records import Estimate, Fit

KEYS = {ATE: ("ate", ""), ATT: ("att", "att_"), OVERLAP: ("overlap_effect", "overlap_")}  # effect, risks


def fit_metrics(fit: Fit) -> dict[str, float]:
    """Keys that don't apply are absent."""
    real = fit.replicate.train
    metrics = {"rows": float(len(real.t))}
    if evidence := evidence_of(fit):
        metrics |= _effects(evidence)
        if fit.unaugmented is not None and fit.model.settings.augment.name != "none":
            plain = replace(evidence, outcomes=fit.unaugmented)
            metrics |= _flat({f"{KEYS[name][0]}_unaugmented": plain.effect(name) for name in (ATE, ATT)})
    metrics["clipped_share"] = Support.of(fit).clipped

    scale = pooled_sd(real.x, real.t)
    for name, sample in samples(fit).items():
        metrics[f"smd_{name}"] = float(np.abs(smd(sample.x, sample.t, sample.weight, scale)).max())
        metrics[f"ks_{name}"] = ks(sample.propensity, sample.t, sample.weight)
        if name != "matched":
            auc = classifier_auc(sample.x, sample.t, sample.weight, fit.model.settings.seed)
            if auc is not None:
                metrics[f"auc_{name}"] = auc
    return metrics


def _flat(estimates: dict[str, Estimate]) -> dict[str, float]:
    return {
        name if part == "value" else f"{name}_{part}": number
        for name, estimate in estimates.items()
        for part, number in asdict(estimate).items()
    }


def _effects(evidence: Evidence) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for estimand in evidence.estimands:
        key, prefix = KEYS[estimand]
        risks = evidence.risks(estimand) if evidence.binary else {}
        estimates = {key: evidence.effect(estimand)} | {prefix + name: risk for name, risk in risks.items()}
        metrics |= _flat(estimates)
    return metrics | {f"{KEYS[name][0]}_supported": float(evidence.allows(name)) for name in (ATE, ATT)}
