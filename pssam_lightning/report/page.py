"""One self-contained HTML page, and a short summary for a notebook."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pssam_lightning.analysis import wording
from pssam_lightning.analysis.balance import worst_first
from pssam_lightning.analysis.benefit import FEWEST_ROWS
from pssam_lightning.analysis.findings import Findings
from pssam_lightning.analysis.metrics import unsupported
from pssam_lightning.core.privacy import shareable
from pssam_lightning.core.study import Study
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.report import tables
from pssam_lightning.report.figures import charts_of
from pssam_lightning.report.figures.balance import shown_samples
from pssam_lightning.report.figures.drawing import Chart
from pssam_lightning.report.figures.effects import MOST_GROUPS


def render(findings: Findings, charts: Sequence[Chart] | None = None) -> str:
    """Give the `charts` if they serve other files too, so that each is drawn once."""
    pages = _pages()
    pages.globals |= vars(findings) | {
        "findings": findings,
        "figures": charts_of(findings) if charts is None else charts,
        "printed": tables,
        "zip": zip,
        "shown_samples": shown_samples,
        "BALANCED": BALANCED,
        "FEWEST_ROWS": FEWEST_ROWS,
        "MOST_GROUPS": MOST_GROUPS,
    }
    return pages.get_template("page.html").render()


def render_summary(study: Study, metrics: Mapping[str, float], warnings: Sequence[str]) -> str:
    """From the metrics alone, so it is quick, and a loaded model has one too."""
    return (
        _pages()
        .get_template("summary.html")
        .render(study=study, metrics=metrics, warnings=shareable(warnings))
    )


def _pages() -> Environment:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = wording.number, wording.percent, wording.p_value, wording.plural, wording.gap
    helpers = (*words, records, largest, cell, level, inline, download, unsupported)
    pages.filters |= {helper.__name__: helper for helper in helpers}
    return pages


def inline(chart: Chart) -> Markup:
    """As an element of the page, so that its text can be searched, copied and read aloud."""
    drawn = re.sub(
        r"(?<=\.\d\d)\d+(?=[^<>]*>)", "", chart.svg[chart.svg.index("<svg") :]
    )  # two decimals in a tag
    # In HTML the namespaces are implied, and the style sheet would reach the whole page.
    unwanted = r' xmlns\S*="[^"]*"(?=[^<>]*>)|<style.*?</style>|(?<=<g) id="[^"]*"'
    # Ids are of the whole page, and two charts may have the same.
    return Markup(
        re.sub(r'( id="|href="#|url\(#)(?=[^<>]*>)', rf"\1{chart.name}-", re.sub(unwanted, "", drawn))
    )


def download(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{b64encode(chart.svg.encode()).decode()}"


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows, with None for an empty cell."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def largest(table: pd.DataFrame, column: str, count: int) -> pd.DataFrame:
    return table.loc[worst_first(table[[column]])[:count]].reset_index(names="place")


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return wording.number(float(value), max(abs(float(value)) / 10, 0.01))
    return "" if value is None else str(value)


def level(value: float, kind: str, spread: float | None = None) -> str:
    """A feature's mean, or its share of rows."""
    return wording.percent(value) if kind == "share" else wording.measured(value, spread and spread / 4)
