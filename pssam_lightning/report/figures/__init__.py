"""Every chart of the report. Listing them draws none."""

from dataclasses import replace

from pssam_lightning.analysis.findings import Findings
from pssam_lightning.report.figures import balance, effects
from pssam_lightning.report.figures.curves import curves
from pssam_lightning.report.figures.drawing import Chart
from pssam_lightning.report.figures.flow import flow
from pssam_lightning.report.figures.targeting import targeting


def charts_of(findings: Findings) -> list[Chart]:
    """In a manuscript's order. With several arms, a name ends in the number of its arm."""
    charts = [flow(findings), *effects.contrasts(findings), *curves(findings)]
    for contrast in findings.contrasts:
        own = [
            *effects.estimates(findings, contrast),
            *effects.subgroups(findings, contrast),
            *(balance.love_plots(findings, contrast) if findings.features else ()),
            balance.propensities(findings, contrast),
            *effects.lost_outcomes(findings, contrast),
            *targeting(findings, contrast),
        ]
        if versus := findings.versus(contrast):
            own = [replace(one, name=f"{one.name}_arm{one.arm}", title=one.title + versus) for one in own]
        charts += own
    return [*charts, *balance.synthetic_rows(findings)]
