"""Table 1, and the overlap of the arms, under each weighting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pssam_lightning.analysis.evidence import Support
from pssam_lightning.analysis.features import Features
from pssam_lightning.analysis.samples import Sample, samples
from pssam_lightning.inference.balance import (
    BALANCED,
    arm_means,
    arm_variances,
    effective_sizes,
    ks,
    pooled_sd,
    smd,
)
from pssam_lightning.records import Fit

EDGES = np.linspace(0, 1, 26)


@dataclass(frozen=True)
class Balance:
    features: pd.DataFrame  # a row a feature: each arm's mean and the SMD, under each weighting
    summary: pd.DataFrame  # a row a weighting
    histograms: pd.DataFrame


def balance(fit: Fit, support: Support) -> Balance:
    """The weighted sample has the out-of-fold weights of the leading effect."""
    found = samples(fit)
    histograms = propensity_bins(found)
    found["weighted"] = replace(
        found["before"], weight=support.weights(support.lead), propensity=support.propensity
    )
    real, features = fit.replicate.train, Features.of(fit.replicate.encoding)
    scale = pooled_sd(real.x, real.t)
    table = {"feature": features.names, "kind": features.kinds, "pooled_sd": scale * features.scale}
    table["control_sd"], table["treated_sd"] = np.sqrt(arm_variances(real.x, real.t)) * features.scale
    summary = []
    for name in ("before", "matched", "weighted", "augmented"):
        if (sample := found.get(name)) is None:
            continue
        control, treated = arm_means(sample.x, sample.t, sample.weight) * features.scale + features.centre
        gaps = smd(sample.x, sample.t, sample.weight, scale)
        table |= {f"treated_{name}": treated, f"control_{name}": control, f"smd_{name}": gaps}
        rows = np.bincount(sample.t[sample.weight > 0], minlength=2)
        effective = effective_sizes(sample.t, sample.weight)
        summary.append(
            {
                "sample": name,
                "treated": rows[1],
                "control": rows[0],
                "synthetic": len(sample.t) - len(real.t),
                "effective_treated": effective[1],
                "effective_control": effective[0],
                "largest_smd": np.abs(gaps).max(),
                "worst_feature": features.names[np.abs(gaps).argmax()],
                "features_unbalanced": int((np.abs(gaps) > BALANCED).sum()),
                "ks": ks(sample.propensity, sample.t, sample.weight),
            }
        )
    return Balance(pd.DataFrame(table), pd.DataFrame(summary), histograms)


def propensity_bins(found: dict[str, Sample]) -> pd.DataFrame:
    """Each arm's weighted rows in each bin of the propensity."""
    tables = []
    for name, sample in found.items():
        control, treated = (
            np.histogram(sample.propensity, EDGES, weights=sample.weight * (sample.t == arm))[0]
            for arm in (0, 1)
        )
        bins = {"sample": name, "low": EDGES[:-1], "high": EDGES[1:], "treated": treated, "control": control}
        tables.append(pd.DataFrame(bins))
    return pd.concat(tables, ignore_index=True)
