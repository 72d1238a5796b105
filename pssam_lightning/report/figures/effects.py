"""The forest plots: by method, by pair of arms, by subgroup, and if lost outcomes differed."""

from collections.abc import Iterator, Sequence
from functools import partial

from pssam_lightning.analysis.benefit import Grouping
from pssam_lightning.analysis.estimates import CLASSIC
from pssam_lightning.analysis.findings import Contrast, Findings
from pssam_lightning.analysis.support import lead_name
from pssam_lightning.analysis.wording import gap, p_value
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.report.figures.drawing import Chart
from pssam_lightning.report.figures.forest import Line, LineGroup, draw_forest, effect_limits, pages

MEANINGS = {ATE: "the average effect over all rows", ATT: "the average effect on the treated"}
MOST_GROUPS = 20  # of one covariate


def _forests(
    findings: Findings, groups: Sequence[LineGroup], column: str, arm: int, *about: str, main: bool = True
) -> Iterator[Chart]:
    """`about` is the name, the section, the title and the note."""
    (name, section, title, note), study, report = about, findings.study, findings.settings.report
    pair = (
        f"{study.treatment} = {study.arms[arm]} with {study.arms[0]}"
        if arm
        else "the first arm with the second"
    )
    arms, key = findings.arms, f"Each effect compares {pair}."
    if report.better:
        side = "below" if report.better == "lower" else "above"
        key += f" Values {side} 0 favour {arms[arm] if arm else 'the first'}."
    limits, parts = effect_limits(groups, findings.units.factor), pages(groups)
    for number, part in enumerate(parts, 1):
        draw = partial(draw_forest, findings=findings, groups=part, limits=limits, column=column, key=key)
        numbered = f", part {number} of {len(parts)}" * (len(parts) > 1)
        yield Chart(name + f"_{number}" * (number > 1), section, title + numbered, note, draw, arm, main)


def estimates(findings: Findings, contrast: Contrast) -> Iterator[Chart]:
    if "estimates" not in contrast.tables:
        return
    support, groups, table = findings.support, [], contrast.tables["estimates"]
    for effect, rows in table.groupby("effect", sort=False):
        supported, lines = support.allows(effect), []
        for row in rows.to_dict("records"):
            said = [row["estimand"]] * bool(row["rows_dropped"])
            if row.get("largest_smd", 0) > BALANCED:
                said.append(f"Matching left an SMD of {gap(row['largest_smd'])}")
            main = row["final"] and supported and effect == support.lead
            lines.append(Line.of(row["method"], row, footnote=". ".join(said), main=main))
        heading = f"{effect}: {MEANINGS.get(effect, 'rows count by their chance of either treatment')}"
        groups.append(LineGroup(heading + ". The data don't support it" * (not supported), lines, supported))
    note = "The crude difference adjusts for nothing."
    if "low" in table:
        note += " Weighting relies on the propensity model"
        note += "." if findings.settings.is_classic else " and on balance."
        note += " Matching is corrected by the outcome model for what still differs between partners." * (
            "Matched" in set(table.method)
        )
        note += (
            " Doubly robust estimates need either model to be right. Every estimate counts real rows only."
        )
    if CLASSIC in set(table.method):
        note += " The classic estimate's models have main effects only, so they miss any curve or product."
    yield from _forests(
        findings, groups, "Method", contrast.arm, "estimates", "estimates", "The effect by each method", note
    )


def contrasts(findings: Findings) -> Iterator[Chart]:
    if "contrasts" not in findings.tables:
        return
    table, lead = findings.tables["contrasts"], findings.support.lead
    arms = dict(zip(findings.tables["outcomes"].arm, findings.study.arms, strict=True))
    rows = table[table.effect == lead].to_dict("records")
    groups = [
        LineGroup(
            heading,
            [
                Line(
                    f"{arms[row['arm']]} against {arms[row['against']]}",
                    row["value"],
                    row[f"{ends}low"],
                    row[f"{ends}high"],
                )
                for row in rows
            ],
            findings.support.allows(lead),
        )
        for heading, ends in (("Each interval alone", ""), ("Simultaneous intervals", "simultaneous_"))
    ]
    note = (
        "Every pair is compared over the same population. The simultaneous intervals all hold together 95% "
        "of the time, so use those for a pair that was picked after seeing the results."
    )
    yield from _forests(
        findings, groups, "Arms", 0, "contrasts", "contrasts", f"Every pair of arms ({lead})", note
    )


def lost_outcomes(findings: Findings, contrast: Contrast) -> Iterator[Chart]:
    if "loss_scenarios" not in contrast.tables:
        return
    units, lines = findings.units, []
    for row in contrast.tables["loss_scenarios"].to_dict("records"):
        ways = ("higher", "lower") if row["shift"] > 0 else ("lower", "higher")
        name = f"{units.bare(abs(row['shift']))} {units.name} {ways[0]} if treated"
        lines.append(Line.of(name, row, detail=f"and as much {ways[1]} if not"))
    title = "The effect if rows without an outcome fared differently"
    note = "The shifts are a quarter and a half of the outcome's standard deviation."
    yield from _forests(
        findings,
        [LineGroup("", lines)],
        "Lost outcomes",
        contrast.arm,
        "lost_outcomes",
        "lost",
        title,
        note,
        main=False,
    )


def _group(grouping: Grouping, heading: str, names: Sequence[str]) -> LineGroup:
    few = "There are few events, so the interval may be too narrow"
    lines = [
        Line.of(
            name,
            row,
            detail=f"n = {row['treated']:,} and {row['control']:,}",
            footnote=few * row["few_events"],
        )
        for name, row in zip(names, grouping.table.head(MOST_GROUPS).to_dict("records"), strict=False)
    ]
    return LineGroup(heading, lines)


def subgroups(findings: Findings, contrast: Contrast) -> Iterator[Chart]:
    if (benefit := contrast.benefit) is None:
        return
    lead, arms = lead_name(findings.support), findings.arms
    note = f"Doubly robust estimates ({lead}). The counts are of {arms[contrast.arm]}, then {arms[0]}."
    if benefit.quintiles and len(benefit.quintiles.table):
        ends = {"higher": ("least", "most"), "lower": ("most", "least")}.get(
            findings.settings.report.better or ""
        )
        names = benefit.quintiles.table.group.tolist()
        if ends:
            names = [
                name.replace("lowest", f"{ends[0]} benefit").replace("highest", f"{ends[1]} benefit")
                for name in names
            ]
        about = "quintiles", "quintiles", "The effect in each quintile of predicted effect", note
        yield from _forests(
            findings, [_group(benefit.quintiles, "", names)], "Quintile", contrast.arm, *about, main=False
        )
    groups = []
    for one in (one for one in benefit.subgroups if len(one.table)):
        test = (
            f"no test, since {one.untested}"
            if one.p_value is None
            else f"{p_value(one.p_value)} for equal effects"
        )
        groups.append(_group(one, f"{one.name}: {test}", one.table.group.tolist()))
    if groups:
        note += " The p-values are not adjusted for the number of subgroups." * (len(groups) > 1)
        yield from _forests(
            findings,
            groups,
            "Subgroup",
            contrast.arm,
            "subgroups",
            "subgroups",
            "The effect in subgroups",
            note,
        )
