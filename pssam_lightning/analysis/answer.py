"""The answer in a sentence, and the warnings that go with it."""

import numpy as np

from pssam_lightning.analysis.balance import Balance
from pssam_lightning.analysis.results import Result
from pssam_lightning.analysis.support import verdict
from pssam_lightning.analysis.wording import Units, gap, percent, plural
from pssam_lightning.core.privacy import Private
from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.data.tables.limits import FEW_EVENTS
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.support import Support

DOMINANT_ROW = 0.2  # of an estimate's variance
HARMED = 1.25  # times the held-out squared error without synthetic rows
FEW_ROWS = 30
AFTER = {"matched": "matching", "weighted": "weighting", "augmented": "augmentation"}


def sentence(result: Result, support: Support, finding: str) -> str:
    """The finding, after whatever must be known before reading it."""
    context = ["Simulated data."] * result.study.simulated
    if len(result.scores) > 1:
        context.append(f"Replicate {result.first.replicate.number}, the first of {len(result.scores):,}.")
    return " ".join([*context, *verdict(result.study, support), finding])


def effect_finding(study: Study, crossfit: CrossFit, units: Units, arm: int) -> str:
    scores = crossfit.scores(crossfit.lead)
    estimate = scores.contrast(arm)
    change = f"changes by an estimated {units.named(estimate.value)} (95% interval {units.span(estimate)})"
    if study.kind.is_risk:
        change += f", from {percent(scores.mean(0).value)} to {percent(scores.mean(arm).value)}"
    doubt = " The interval includes zero." if estimate.low <= 0 <= estimate.high else ""
    return f"{_contrast(study, arm)} {change}, {_population(crossfit)}.{doubt}"


def in_sample_finding(study: Study, support: Support, value: float, units: Units, arm: int) -> str:
    return (
        f"{_contrast(study, arm)} changes by {units.named(value)} in the model's own predictions, "
        f"{_population(support)}. There is no interval, because the run had no cross-fitting."
    )


def balance_finding(study: Study, balance: Balance, arm: int) -> str:
    before, after = balance.summary.iloc[0], balance.exported
    change = ""
    if balance.judged(has_outcome=False):
        change = f" before and {gap(after.largest_smd)} after {AFTER[after['sample']]}"
        change += f", with {plural(after.synthetic, 'synthetic row')}" if after.synthetic else ""
    return (
        f"Between {study.treatment} = {study.arms[arm]} ({plural(before.treated, 'row')}) and "
        f"{study.arms[0]} ({before.control:,}), the largest standardised mean difference is "
        f"{gap(before.largest_smd)}{change}."
    )


def _contrast(study: Study, arm: int) -> str:
    outcome = study.kind.phrase(str(study.outcome))
    return f"With {study.treatment} = {study.arms[arm]} rather than {study.arms[0]}, {outcome}"


def _population(support: Support) -> str:
    seen = ""
    if support.unseen.any():
        seen = f", without the {support.unseen.sum():,} in regions whose outcomes are not seen"
    return {
        ATE: f"averaged over all {len(support.sample):,} rows (the ATE)",
        ATT: f"averaged over the {np.count_nonzero(support.sample.t):,} treated rows (the ATT)",
        OVERLAP: f"averaged over rows that could have had either treatment{seen} (the overlap-weighted "
        "effect)",
    }[support.lead]


def balance_warnings(balance: Balance, has_outcome: bool, versus: str = "") -> list[str]:
    summary, warnings = balance.summary, []
    if "matched" not in summary["sample"].tolist():
        warnings.append(
            "No row found a match. Widen matching.caliper, or name fewer columns in matching.exact."
        )
    sample = balance.judged(has_outcome)
    if sample and (judged := summary.set_index("sample").loc[sample]).features_unbalanced:
        warnings.append(
            f"Balance fails after {AFTER[sample]}{versus}: the standardised mean difference is "
            f"above {BALANCED} for {plural(judged.features_unbalanced, 'feature')}, and largest for "
            f"'{judged.worst_feature}' ({gap(judged.largest_smd)})."
            + " The estimate relies on the outcome model to make up for that."
            * has_outcome
        )
    return warnings


def augmentation_warnings(crossfit: CrossFit, plain: CrossFit) -> list[str]:
    """A labeller that knows less than the model teaches it errors, and the estimate can inherit them."""
    errors = [np.average(one.residuals**2, weights=one.sample.weight) for one in (crossfit, plain)]
    if errors[0] <= HARMED * errors[1]:
        return []
    pairs = ([one.effect(one.lead, arm) for one in (crossfit, plain)] for arm in range(1, crossfit.arms))
    if all(abs(taught.value - own.value) <= own.se for taught, own in pairs):
        return []
    return [
        "Augmentation harmed the model: it predicts held-out outcomes worse, and the estimate moved by over "
        "a standard error. Don't quote it. Run again with augment=none."
    ]


def precision_warnings(study: Study, real: Cohort, crossfit: CrossFit) -> list[str]:
    """Reasons to doubt the intervals."""
    warnings: list[str] = []
    carried: dict[int, list[str]] = {}
    for effect in filter(crossfit.overlaps, crossfit.estimands):
        scores = crossfit.scores(effect)
        shares = np.column_stack([scores.influence(arm) ** 2 for arm in range(1, crossfit.arms)])
        shares = (shares / shares.sum(0).clip(1e-300)).max(1)
        if shares.max() > DOMINANT_ROW:
            name = effect.lower() if effect == OVERLAP else effect
            carried.setdefault(int(shares.argmax()), []).append(
                f"{shares.max():.0%} of the variance of the {name}"
            )
    for row, parts in carried.items():
        name = f"The row with {study.id} = {real.ids[row]}" if study.id else f"Row {real.ids[row]}"
        rest = f"carries {' and '.join(parts)}. Check its outcome and covariates."
        warnings.append(Private(f"{name} {rest}", f"One row {rest}"))

    sizes, kind = np.bincount(real.t[real.observed]), study.kind
    for label, size, events in zip(study.arms, sizes, crossfit.events, strict=True):
        where = f"with {study.treatment} = {label}"
        if size < FEW_ROWS:
            warnings.append(f"Few rows: {size} {where}. The intervals may be too narrow.")
        if kind.classes and (count := int(min(events, size - events))) < FEW_EVENTS:
            warnings.append(
                f"Few events: {study.outcome} = {kind.classes[int(count == events)]} in "
                f"{count} of the {size:,} rows {where}. The intervals may be too narrow."
            )
    return warnings
