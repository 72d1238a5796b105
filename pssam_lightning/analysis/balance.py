"""The balance and the overlap of the arms, under each weighting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import Features
from pssam_lightning.analysis.results import Fit
from pssam_lightning.analysis.samples import samples, smd_scale
from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.balance import (
    BALANCED,
    arm_means,
    arm_variances,
    effective_sizes,
    ks,
    pair_propensity,
    smd,
)
from pssam_lightning.inference.populations import ATT

EDGES = np.linspace(0, 1, 26)


@dataclass(frozen=True)
class Balance:
    features: pd.DataFrame  # a row a feature: each arm's mean and the SMD, under each weighting
    summary: pd.DataFrame  # a row a weighting
    histograms: pd.DataFrame

    @property
    def exported(self) -> pd.Series:
        """The summary of the balanced table."""
        return self.summary[self.summary["sample"] != "weighted"].iloc[-1]

    def judged(self, has_outcome: bool) -> str | None:
        """The sample that the run is for: the weights behind the effect, or else the exported table.

        None if it is the rows as they came, as in a trial, so that no adjustment can have failed.
        """
        sample = "weighted" if has_outcome else self.exported["sample"]
        return (
            None
            if np.allclose(self.features[f"smd_{sample}"], self.features.smd_before, atol=1e-5)
            else sample
        )


def balance(fit: Fit, arm: int = 1) -> Balance:
    """An arm against the control. The leading effect gives the weighted sample, and the scale of each SMD."""
    found, support, pair = samples(fit), fit.support, [0, arm]
    histograms = propensity_bins(found, arm)
    found["weighted"] = replace(
        found["before"], weight=support.weights(support.lead), propensity=support.propensity
    )
    real, features = fit.replicate.train, Features.of(fit.replicate.encoding)
    missing = fit.replicate.encoding.layout.missing
    scale, variances = smd_scale(fit, support.lead), arm_variances(real.x, real.t, real.weight, missing)
    table = {
        "feature": features.names,
        "kind": features.kinds,
        "pooled_sd": fit.pooled_sd * features.scale,
    }
    table["control_sd"], table["treated_sd"] = np.sqrt(variances[pair]) * features.scale
    gaps_by_arm = np.zeros((2, len(scale)), int)
    for indicator, value in missing:
        gaps_by_arm[:, value] = np.bincount(real.t, real.x[:, indicator])[pair]
    table["control_missing"], table["treated_missing"] = gaps_by_arm
    summary = []
    for name in ("before", "matched", "weighted", "augmented"):
        if (sample := found.get(name)) is None:
            continue
        control, treated = (
            arm_means(sample.x, sample.t, sample.weight, missing)[pair] * features.scale + features.centre
        )
        gaps = smd(sample.x, sample.t, sample.weight, scale, missing)[arm - 1]
        table |= {f"treated_{name}": treated, f"control_{name}": control, f"smd_{name}": gaps}
        rows = np.bincount(sample.t[sample.weight > 0], minlength=support.arms)[pair]
        effective = effective_sizes(sample.t, sample.weight)[pair]
        summary.append(
            {
                "sample": name,
                "treated": rows[1],
                "control": rows[0],
                "synthetic": int(np.isin(sample.t[sample.synthetic], pair).sum()),
                "effective_treated": effective[1],
                "effective_control": effective[0],
                "largest_smd": np.abs(gaps).max(),
                "worst_feature": features.names[np.abs(gaps).argmax()],
                "features_unbalanced": int((np.abs(gaps) > BALANCED).sum()),
                "ks": ks(pair_propensity(sample.chances, arm), sample.t, sample.weight, arm),
            }
        )
    if fit.outcomes is not None:
        for name, weight in (("att_smd_before", real.weight), ("att_smd_weighted", support.weights(ATT))):
            table[name] = smd(real.x, real.t, weight, fit.treated_sd, missing)[arm - 1]
    return Balance(pd.DataFrame(table), pd.DataFrame(summary), histograms)


def worst_first(gaps: pd.DataFrame) -> pd.Index:
    """The rows by their absolute SMDs. Each column has its turn, so that one's large gaps hide no other's."""
    return gaps.abs().rank(method="first", ascending=False).min(axis=1).sort_values(kind="stable").index


def propensity_bins(found: dict[str, Sample], arm: int = 1) -> pd.DataFrame:
    """Each arm's weighted rows in each bin of the propensity."""
    tables = []
    for name, sample in found.items():
        control, treated = (
            np.histogram(
                pair_propensity(sample.chances, arm), EDGES, weights=sample.weight * (sample.t == own)
            )[0]
            for own in (0, arm)
        )
        bins = {"sample": name, "low": EDGES[:-1], "high": EDGES[1:], "treated": treated, "control": control}
        tables.append(pd.DataFrame(bins))
    return pd.concat(tables, ignore_index=True)
