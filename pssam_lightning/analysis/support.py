"""Why the data don't support an effect, and which effect may be quoted instead."""

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import Features
from pssam_lightning.analysis.wording import listing, percent
from pssam_lightning.core.privacy import inner_range
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP, POOR_OVERLAP
from pssam_lightning.inference.regions import Box, Span
from pssam_lightning.inference.support import Support
from pssam_lightning.inference.unseen import seen_to_the_end

NAMES = {ATE: "the ATE", ATT: "the ATT", OVERLAP: "the overlap-weighted effect"}
MOST_NAMED = 5  # regions in one warning


def verdict(study: Study, support: Support) -> list[str]:
    """What must be known before any estimate is read."""
    if support.leftover:
        return ["Adjustment failed, so the data support no effect: what follows is still confounded."]
    if support.fixed and study.outcome is not None:
        refusal = f"The data don't support {NAMES[support.fixed]}, which was fixed in advance and follows."
        return [] if support.allows(support.fixed) else [refusal]
    if support.allows(ATE):
        return []
    if not any(map(support.allows, support.estimands)):
        return ["The data support no effect."]
    if study.outcome is None:
        return ["The arms overlap poorly."]
    return [f"The data don't support an ATE{'' if support.allows(ATT) else ' or an ATT'}."]


def regions_table(study: Study, encoding: Encoding, support: Support) -> pd.DataFrame:
    """A row for each region that lacks an arm, in the user's names and units."""
    sample, rows = support.sample, []
    for region in support.overlap.regions:
        inside = region.holds(sample.x)
        where = _described(encoding, sample.x, region.box)
        found = int(np.sum(sample.t[inside] == region.arm))
        rows.append((where, study.arms[region.arm], int(inside.sum()), float(inside.mean()), found))
    return pd.DataFrame(rows, columns=["region", "lacks", "rows", "share", "rows_of_that_arm"])


def unseen_table(study: Study, encoding: Encoding, support: Support) -> pd.DataFrame:
    """A row for each region whose outcomes are never seen. A missing `arm` means every arm."""
    sample, rows = support.sample, []
    for region in support.overlap.unseen:
        inside = region.holds(sample.x)
        own = inside if region.arm is None else inside & (sample.t == region.arm)
        where = _described(encoding, sample.x, region.box)
        arm = None if region.arm is None else study.arms[region.arm]
        seen = int(seen_to_the_end(sample, study.kind)[own].sum())
        rows.append((where, arm, int(inside.sum()), float(inside.mean()), int(own.sum()), seen))
    return pd.DataFrame(rows, columns=["region", "arm", "rows", "share", "rows_of_that_arm", "seen"])


def _described(encoding: Encoding, x: Floats, box: Box) -> str:
    return " and ".join(_condition(encoding, x, feature, span) for feature, span in sorted(box.items()))


def _condition(encoding: Encoding, x: Floats, feature: int, span: Span) -> str:
    features, column = Features.of(encoding), encoding.sources[feature]
    if features.kinds[feature] == "share":
        level = features.names[feature].removeprefix(column).removeprefix(": ") or "1"
        return f"{column} is {'' if span.low > 0 else 'not '}{level}"
    # The features are single precision, so digits past a millionth of the spread are rounding.
    digits = 5 - int(np.ceil(np.log10(features.scale[feature])))
    ends = np.clip(span, *inner_range(x[:, feature]))  # a bound is some row's value, so it mustn't be extreme
    bounds = (ends * features.scale[feature] + features.centre[feature]).round(digits)
    low, high = (f"{bound:z,.0f}" if abs(bound) >= 10_000 else f"{bound:z.5g}" for bound in bounds)
    if np.isinf(span.low):
        return f"{column} is {high} or less"
    if np.isinf(span.high):
        return f"{column} is {low} or more"
    return f"{column} is {low}" + f" to {high}" * (low != high)


def _unseen_warnings(study: Study, encoding: Encoding, support: Support) -> list[str]:
    """One for each arm, since there may be dozens of silent sites."""
    table, warnings = unseen_table(study, encoding, support), []
    for arm, regions in table.groupby("arm", sort=False, dropna=False):
        places = [f"where {region}" for region in regions.region]
        whose = "" if pd.isna(arm) else f" with {study.treatment} = {arm}"
        counted = (
            f"{regions.seen.sum() or 'none'} of the {regions.rows_of_that_arm.sum():,} rows there{whose}"
        )
        if isinstance(study.kind, TimeToEvent):
            warnings.append(
                f"No follow-up to the horizon {listing(places, MOST_NAMED)}: {counted} stayed at risk until "
                "then, so nothing shows how such rows fare later. Choose an earlier dataset.horizon, or "
                "leave such rows out of every arm with dataset.where."
            )
        else:
            warnings.append(
                f"No outcomes {listing(places, MOST_NAMED)}: {counted} had a value of {study.outcome}, so "
                "nothing shows how such rows fare. Find their outcomes, or leave such rows out of every arm "
                "with dataset.where."
            )
    return warnings


def _instead(support: Support) -> str:
    best = next(filter(support.allows, support.estimands), None)
    if best is None:
        return ""
    if support.fixed is None:
        return f" Quote {NAMES[best]} instead."
    if best == support.fixed:
        return f" They do support {NAMES[best]}, which was fixed in advance."
    return (
        f" They support {NAMES[best]}, but to quote it in place of {NAMES[support.fixed]} changes the plan."
    )


def lead_name(support: Support) -> str:
    """For the note of a figure that shows the leading effect alone."""
    return support.lead + ", which the data don't support" * (not support.allows(support.lead))


def support_warnings(study: Study, encoding: Encoding, support: Support) -> list[str]:
    warnings = [
        f"No overlap where {region.region}: {region.rows_of_that_arm or 'none'} of these {region.rows:,} "
        f"rows ({percent(region.share)} of all) had {study.treatment} = {region.lacks}, so nothing shows "
        "what it would do there. If they weren't eligible, leave them out with dataset.where."
        for region in regions_table(study, encoding, support).itertuples()
    ]
    if support.alone(ATE) > POOR_OVERLAP and not warnings:
        warnings.append(
            f"Poor overlap: {percent(support.alone(ATE))} of rows have next to no chance of one of the "
            "treatments. Narrow the cohort to those who could have had any, or check for a covariate that "
            "fixes the treatment."
        )
    warnings += _unseen_warnings(study, encoding, support)
    if support.alone(ATT) > POOR_OVERLAP:
        warnings.append(
            f"Poor overlap: {percent(support.alone(ATT))} of treated rows have next to no controls like them."
        )
    if warnings and study.outcome is not None:
        refused = " or ".join(f"an {name}" for name in (ATE, ATT) if not support.overlaps(name))
        warnings[0] += f" The data don't support {refused}."
        warnings[0] += _instead(support)
    if leftover := support.leftover:
        columns = listing(list(dict.fromkeys(encoding.sources[feature] for feature in leftover.columns)))
        warnings.append(
            "Adjustment failed: a check of the residuals found a pattern that still goes with both the "
            f"treatment and the outcome, most likely in {columns}. None of the estimates should be quoted. "
            "Add a covariate that captures the pattern, or name a column of codes in dataset.categorical."
        )
    return warnings
