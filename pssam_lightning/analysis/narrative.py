"""A results paragraph, from the tables of the findings."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pssam_lightning.analysis.balance import Balance
from pssam_lightning.analysis.benefit import Benefit
from pssam_lightning.analysis.estimates import CLASSIC
from pssam_lightning.analysis.wording import Units, gap, listing, number, p_value, percent, plural
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.inference.support import Support


def rows_and_outcomes(study: Study, tables: Mapping[str, pd.DataFrame], unit: str) -> list[str]:
    read, used = tables["rows"].total.iloc[[0, -1]]
    parts = [
        f"Of {read:,} rows, {used:,} were analysed." if read > used else f"All {read:,} rows were analysed."
    ]
    if study.outcome is None:
        return parts
    kind, seen = study.kind, tables["outcomes"]
    arms = [
        (seen.iloc[arm], f"with {study.treatment} = {study.arms[arm]}") for arm in (*range(1, len(seen)), 0)
    ]
    if lost := int(seen.rows.sum() - seen.observed.sum()):
        parts.append(f"The outcome was missing in {plural(lost, 'row')}.")
    weighted = "weighted " * bool(study.design.weights)
    if "events" in seen:
        by = f"By the horizon, {study.outcome}" if isinstance(kind, TimeToEvent) else "The outcome"
        by += f" = {kind.event}" if isinstance(kind, TimeToEvent) else ""
        counts = [
            f"{row.events:,} of {row.observed:,} rows ({weighted}{percent(row.share)}) {where}"
            for row, where in arms
        ]
        return [*parts, f"{by} occurred in {listing(counts)}."]
    step = seen.sd.max() / 10
    means = [
        f"{number(row['mean'], step)} {unit}".strip() + f" (SD {number(row.sd, step)}) {where}"
        for row, where in arms
    ]
    return [*parts, f"The {weighted}mean of {study.outcome} was {listing(means)}."]


def comparison(
    study: Study,
    support: Support,
    units: Units,
    arm: int,
    tables: Mapping[str, pd.DataFrame],
    balance: Balance,
    benefit: Benefit | None,
) -> list[str]:
    """Of a cross-fitted arm against the control."""
    largest = balance.summary.set_index("sample").largest_smd
    table = tables["estimates"]
    final, crude = table[table.final].set_index("effect"), table.iloc[0]
    lead, measure = (
        final.loc[support.lead],
        {"rmst": "restricted mean"}.get(study.kind.average, study.kind.average),
    )

    def effect(row: pd.Series, test: str = "") -> str:
        return f"{units.named(row.value)} (95% CI {units.bare(row.low)} to {units.bare(row.high)}{test})"

    name = support.lead if support.lead in (ATE, ATT) else support.lead.lower()
    parts = [f"Between {study.arms[arm]} and {study.arms[0]}, the" if study.arms[2:] else "The"]
    if "table1" in tables:  # a trial may have no covariates
        after = f" before weighting and {gap(largest['weighted'])} after" if balance.judged(True) else ""
        parts.append(f"largest standardised mean difference was {gap(largest['before'])}{after}. The")
    parts.append(
        f"crude difference in the {measure} was {effect(crude)}, and the adjusted difference ({name}) "
        f"was {effect(lead, f'; {p_value(lead.p)}')}."
    )
    classic = table[(table.method == CLASSIC) & (table.effect == support.lead) & ~table.final]
    if len(classic):
        parts.append(f"The classic doubly robust estimate of it was {effect(classic.iloc[0])}.")
    if (ratio := _ratio(study, support.lead, tables)) is not None:
        limits = f"95% CI {number(ratio.low, 0.1)} to {number(ratio.high, 0.1)}"
        parts.append(f"The adjusted {measure} ratio was {number(ratio.value, 0.1)} ({limits}).")
    if support.lead == ATE and support.allows(ATT):
        parts.append(f"Among the treated (ATT), the difference was {effect(final.loc[ATT])}.")
    if benefit and benefit.variation_p is not None:
        found = "evidence" if benefit.variation_p < 0.05 else "no clear evidence"
        parts.append(
            f"There was {found} that the effect varied between rows ({p_value(benefit.variation_p)})."
        )
        parts += _interactions([(one.name, one.p_value) for one in benefit.subgroups])
    if support.allows(support.lead) and pd.notna((hidden := tables["sensitivity"].iloc[0]).e_value):
        parts += [
            f"The E-value was {number(hidden.e_value)} for the estimate and "
            f"{number(hidden.e_value_interval)} for its interval."
        ] * (support.sample.known_propensity is None)
    return parts


def _ratio(study: Study, lead: str, tables: Mapping[str, pd.DataFrame]) -> pd.Series | None:
    average = study.kind.average
    table = tables.get("horizon", tables.get(f"{average}s"))
    assert table is not None
    found = table[(table.effect == lead) & table.measure.str.lower().str.fullmatch(f"{average}.ratio")]
    return found.iloc[0] if len(found) else None


def _interactions(tests: Sequence[tuple[str, float | None]]) -> list[str]:
    said = [f"{p_value(p)} by {name}" for name, p in tests if p is not None]
    return [f"Tests of equal effects in subgroups gave {listing(said)}."] * bool(said)
