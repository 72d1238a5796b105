"""The answer in a sentence, and the warnings that go with it."""

import numpy as np
import pandas as pd

from pssam_lightning.analysis.evidence import ATE, ATT, OVERLAP, Evidence, Support
from pssam_lightning.analysis.wording import Units, percent, plural
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.records import Cohort, Result, Study

DOMINANT_ROW = 0.2  # of an estimate's variance
FEW_EVENTS = 10
FEW_ROWS = 30
AFTER = {"matched": "matching", "weighted": "weighting", "augmented": "augmentation"}


def sentence(result: Result, support: Support, finding: str) -> str:
    """The finding, after whatever must be known before reading it."""
    context = ["Simulated data."] * result.study.simulated
    if len(result.models) > 1:
        context.append(f"Replicate {result.first.replicate.number}, the first of {len(result.models):,}.")
    if not support.allows(ATE):
        context.append(f"The data don't support an ATE{'' if support.allows(ATT) else ' or an ATT'}.")
    return " ".join([*context, finding])


def effect_finding(study: Study, evidence: Evidence, units: Units) -> str:
    estimate = evidence.effect(evidence.lead)
    change = f"changes by an estimated {units.named(estimate.value)} (95% interval {units.span(estimate)})"
    if study.binary:
        risks = evidence.risks(evidence.lead)
        change += f", from {percent(risks['risk_control'].value)} to {percent(risks['risk_treated'].value)}"
    doubt = " The interval includes zero." if estimate.low <= 0 <= estimate.high else ""
    return f"{_contrast(study)} {change}, {_population(evidence)}.{doubt}"


def in_sample_finding(study: Study, support: Support, value: float, units: Units) -> str:
    return (
        f"{_contrast(study)} changes by {units.named(value)} in the model's own predictions, "
        f"{_population(support)}. There is no interval, because the run had no cross-fitting."
    )


def balance_finding(study: Study, summary: pd.DataFrame) -> str:
    before, after = summary.iloc[0], exported_sample(summary)
    change = ""
    if after["sample"] != "before":
        change = f" before and {after.largest_smd:.2f} after {AFTER[after['sample']]}"
        change += f", with {plural(after.synthetic, 'synthetic row')}" if after.synthetic else ""
    return (
        f"Between {study.treatment} = {study.treated} ({plural(before.treated, 'row')}) and "
        f"{study.control} ({before.control:,}), the largest standardised mean difference is "
        f"{before.largest_smd:.2f}{change}. There is no outcome, so no effect is estimated."
    )


def exported_sample(summary: pd.DataFrame) -> pd.Series:
    return summary[summary["sample"] != "weighted"].iloc[-1]


def _contrast(study: Study) -> str:
    outcome = f"the risk of {study.outcome} = {study.event}" if study.binary else study.outcome
    return f"With {study.treatment} = {study.treated} rather than {study.control}, {outcome}"


def _population(support: Support) -> str:
    return {
        ATE: f"averaged over all {len(support.t):,} rows (the ATE)",
        ATT: f"averaged over the {support.t.sum():,} treated rows (the ATT)",
        OVERLAP: "averaged over rows that could have had either treatment (the overlap-weighted effect)",
    }[support.lead]


def overlap_warnings(support: Support) -> list[str]:
    warnings = []
    if not support.allows(ATE):
        warnings.append(
            f"Poor overlap: {percent(support.clipped)} of rows have a propensity so near 0 or 1 that it was "
            "clipped, so the data don't support an ATE. Narrow the cohort to those who could have had "
            "either treatment, or check for a covariate that fixes it."
        )
    if not support.allows(ATT):
        warnings.append(
            f"Poor overlap: {percent(support.treated_clipped)} of treated rows have next to no controls "
            "like them, so the data don't support an ATT."
        )
    return warnings


def balance_warnings(summary: pd.DataFrame, has_outcome: bool) -> list[str]:
    """Judged on what the run is for: the weights behind the effect, or else the exported table."""
    warnings = []
    if "matched" not in summary["sample"].tolist():
        warnings.append(
            "No row found a match. Widen matching.caliper, or name fewer columns in matching.exact."
        )
    judged = summary[summary["sample"] == "weighted"].iloc[0] if has_outcome else exported_sample(summary)
    if judged.features_unbalanced and judged["sample"] != "before":
        warnings.append(
            f"Balance fails after {AFTER[judged['sample']]}: the standardised mean difference is above "
            f"{BALANCED} for {plural(judged.features_unbalanced, 'feature')}, and largest for "
            f"'{judged.worst_feature}' ({judged.largest_smd:.3f})."
            + " The estimate relies on the outcome model to make up for that."
            * has_outcome
        )
    return warnings


def precision_warnings(study: Study, real: Cohort, evidence: Evidence) -> list[str]:
    """Reasons to doubt the intervals."""
    warnings = []
    carried: dict[int, list[str]] = {}
    for effect in filter(evidence.allows, evidence.estimands):
        scores = evidence.scores(effect)
        squares = scores.mean(scores.contrast)[1] ** 2
        if squares.max() > DOMINANT_ROW * squares.sum():
            name = effect.lower() if effect == OVERLAP else effect
            share = f"{squares.max() / squares.sum():.0%} of the variance of the {name}"
            carried.setdefault(int(squares.argmax()), []).append(share)
    for row, shares in carried.items():
        name = f"The row with {study.id} = {real.ids[row]}" if study.id else f"Row {real.ids[row]}"
        warnings.append(f"{name} carries {' and '.join(shares)}. Check its outcome and covariates.")

    sizes = np.bincount(evidence.t)
    for arm, label in enumerate((study.control, study.treated)):
        where = f"with {study.treatment} = {label}"
        if sizes[arm] < FEW_ROWS:
            warnings.append(f"Few rows: {sizes[arm]} {where}. The intervals may be too narrow.")
        events = int(evidence.events[arm])
        count, level = (
            (events, study.event) if 2 * events <= sizes[arm] else (sizes[arm] - events, study.no_event)
        )
        if study.binary and count < FEW_EVENTS:
            warnings.append(
                f"Few events: {study.outcome} = {level} in {count} of the {sizes[arm]:,} rows {where}. "
                "The intervals may be too narrow."
            )
    return warnings
