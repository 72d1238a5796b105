"""The methods paragraph of a trial without covariates, in which nothing is modelled or balanced."""

from importlib.metadata import version

import numpy as np

from pssam_lightning.analysis.methods import fixed_in_advance
from pssam_lightning.analysis.results import Result
from pssam_lightning.analysis.wording import listing
from pssam_lightning.core.survival import TimeToEvent


def paragraph(result: Result) -> str:
    study, real = result.names.shown(result.study), result.first.replicate.train
    kind, design = study.kind, study.design
    sizes = [
        f"{size:,} rows with {study.treatment} = {arm}"
        for size, arm in zip(np.bincount(real.t), study.arms, strict=True)
    ]
    parts = [
        f"We compared {listing([*sizes[1:], sizes[0]])}. Treatment was given at random, and we adjusted for "
        f"no covariate, so each effect is a difference between arms in {kind.phrase(str(study.outcome))}."
    ]
    if isinstance(kind, TimeToEvent):
        curve = "Aalen-Johansen" if kind.competing else "Kaplan-Meier"
        parts.append(
            f"Risks came from each arm's {curve} curve, with censoring taken as independent of the event. "
            "The hazard ratio, a secondary figure, is from a Cox model."
        )
    if any(study.lost):
        parts.append("Missing outcomes were taken as missing at random within each arm.")
    if design.propensity:
        parts.append(f"Rows were weighted by the inverse of their known chances ({design.propensity}).")
    if design.weights:
        parts.append(f"Rows were weighted by {design.weights} throughout.")
    parts += fixed_in_advance(result.first.support)
    if result.first.crossfit:
        parts.append("The 95% intervals came from the influence function, with a t quantile.")
        if design.cluster:
            parts.append(f"Standard errors came from the totals of clusters ({design.cluster}).")
        if design.strata:
            parts.append(f"Variances were taken within the strata of {design.strata}.")
    return " ".join([*parts, f"The analysis used pssam-lightning {version('pssam-lightning')}."])
