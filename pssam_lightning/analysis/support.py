"""Why the data don't support an effect, and which effect may be quoted instead."""

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import Features
from pssam_lightning.analysis.wording import listing, percent
from pssam_lightning.core.study import Study
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.regions import Span
from pssam_lightning.inference.support import POOR_OVERLAP, Support

NAMES = {ATE: "the ATE", ATT: "the ATT", OVERLAP: "the overlap-weighted effect"}


def verdict(study: Study, support: Support) -> list[str]:
    """What must be known before any estimate is read."""
    if support.leftover:
        return ["Adjustment failed, so the data support no effect: what follows is still confounded."]
    if support.allows(ATE):
        return []
    if study.outcome is None:
        return ["The arms overlap poorly."]
    return [f"The data don't support an ATE{'' if support.allows(ATT) else ' or an ATT'}."]


def regions_table(study: Study, encoding: Encoding, support: Support) -> pd.DataFrame:
    """A row for each region that lacks an arm, in the user's names and units."""
    sample, rows = support.sample, []
    for region in support.overlap.regions:
        inside = region.holds(sample.x)
        where = " and ".join(
            _condition(encoding, feature, span) for feature, span in sorted(region.box.items())
        )
        found = int(np.sum(sample.t[inside] == region.arm))
        rows.append((where, study.arms[region.arm], int(inside.sum()), float(inside.mean()), found))
    return pd.DataFrame(rows, columns=["region", "lacks", "rows", "share", "rows_of_that_arm"])


def _condition(encoding: Encoding, feature: int, span: Span) -> str:
    features, column = Features.of(encoding), encoding.sources[feature]
    if features.kinds[feature] == "share":
        level = features.names[feature].removeprefix(column).removeprefix(": ") or "1"
        return f"{column} is {'' if span.low > 0 else 'not '}{level}"
    # The features are single precision, so digits past a millionth of the spread are rounding.
    digits = 5 - int(np.ceil(np.log10(features.scale[feature])))
    bounds = (np.array(span) * features.scale[feature] + features.centre[feature]).round(digits)
    low, high = (f"{bound:z,.0f}" if abs(bound) >= 10_000 else f"{bound:z.5g}" for bound in bounds)
    if np.isinf(span.low):
        return f"{column} is {high} or less"
    if np.isinf(span.high):
        return f"{column} is {low} or more"
    return f"{column} is {low}" + f" to {high}" * (low != high)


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
    if support.alone(ATT) > POOR_OVERLAP:
        warnings.append(
            f"Poor overlap: {percent(support.alone(ATT))} of treated rows have next to no controls like them."
        )
    if warnings and study.outcome is not None:
        refused = " or ".join(f"an {name}" for name in (ATE, ATT) if not support.overlaps(name))
        warnings[0] += f" The data don't support {refused}."
        warnings[0] += f" Quote {NAMES[support.lead]} instead." * support.allows(support.lead)
    if leftover := support.leftover:
        columns = listing(list(dict.fromkeys(encoding.sources[feature] for feature in leftover.columns)))
        warnings.append(
            "Adjustment failed: fresh trees found a pattern that still goes with both the treatment and the "
            f"outcome, most likely in {columns}. None of the estimates should be quoted. Add a covariate "
            "that captures the pattern, or name a column of codes in dataset.categorical."
        )
    return warnings
