"""Prints a table, and writes it between its markers on a page of the manual."""

import re
from pathlib import Path

import pandas as pd

from benchmarks.sets import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:#.3g}" if abs(value) < 99.95 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def publish(name: str, table: pd.DataFrame, write: bool = True, page: Path = PAGE) -> None:
    """A table whose markers aren't on the page yet goes at its end."""
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    markdown = "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)
    print(f"\n{name}\n{markdown}", flush=True)
    if write:
        block = f"<!-- {name} -->\n{markdown}\n<!-- /{name} -->"
        text = page.read_text(encoding="utf-8")
        text, found = re.subn(f"<!-- {name} -->.*<!-- /{name} -->", lambda _: block, text, flags=re.DOTALL)
        page.write_text(text if found else f"{text}\n{block}\n", encoding="utf-8")
