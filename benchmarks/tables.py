"""Prints a table, and writes it between its markers in docs/benchmarks/."""

import re

import pandas as pd

from benchmarks.sets import ROOT

PAGES = ROOT / "docs" / "benchmarks"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:#.3g}" if abs(value) < 99.95 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def publish(name: str, table: pd.DataFrame, write: bool = True) -> None:
    """A table that no page has markers for is only printed."""
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    markdown = "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)
    print(f"\n{name}\n{markdown}", flush=True)
    block = f"<!-- {name} -->\n{markdown}\n<!-- /{name} -->"
    for page in PAGES.glob("*.md") if write else ():
        text = page.read_text(encoding="utf-8")
        text, found = re.subn(f"<!-- {name} -->.*<!-- /{name} -->", lambda _: block, text, flags=re.DOTALL)
        if found:
            page.write_text(text, encoding="utf-8")
