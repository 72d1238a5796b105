"""One self-contained HTML page."""

from numbers import Integral, Real
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from pssam_lightning.analysis import wording
from pssam_lightning.analysis.benefit import FEWEST_ROWS
from pssam_lightning.analysis.findings import Findings
from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.report import targeting
from pssam_lightning.report.axis import Axis
from pssam_lightning.report.curves import trace

SAMPLES = {"before": "Before", "matched": "Matched", "weighted": "Weighted", "augmented": "Augmented"}


def render(findings: Findings) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (
        wording.number,
        wording.percent,
        wording.p_value,
        wording.plural,
        records,
        largest,
        cell,
        level,
    )
    pages.filters |= {helper.__name__: helper for helper in helpers}
    pages.globals |= vars(findings) | {
        "Axis": Axis,
        "trace": trace,
        "targeting": targeting,
        "SAMPLES": SAMPLES,
        "BALANCED": BALANCED,
        "FEWEST_ROWS": FEWEST_ROWS,
    }
    return pages.get_template("page.html").render()


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows, with None for an empty cell."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def largest(table: pd.DataFrame, prefix: str, count: int) -> pd.DataFrame:
    """The rows with the largest absolute values, largest first.

    Each column of that prefix has its turn, so that large gaps before adjustment hide none after it.
    """
    sizes = table.filter(regex=f"^{prefix}").abs()
    chosen = sizes.rank(method="first", ascending=False).min(axis=1).nsmallest(count).index
    return table.loc[sizes.loc[chosen].max(axis=1).sort_values(ascending=False).index]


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
    return wording.percent(value) if kind == "share" else wording.number(value, spread and spread / 4)
