"""Numbers and names as they read in a sentence."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pssam_lightning.inference.balance import BALANCED
from pssam_lightning.inference.variance import Estimate


def number(value: float, resolution: float | None = None, sign: str = "") -> str:
    """Rounded to two digits of `resolution`, such as a standard error; by default, to three of its own."""
    step = resolution or abs(value) / 10 or 10
    decimals = max(0, 1 - math.floor(math.log10(step)))
    if decimals > 7 or abs(value) >= 1e12:
        return f"{value:{sign}.4g}"
    return f"{value:{sign}z,.{decimals}f}"


def measured(value: float, resolution: float | None = None) -> str:
    """A covariate's value. It may be a year, so four digits have no comma."""
    return ungrouped(number(value, resolution))


def ungrouped(text: str) -> str:
    return re.sub(r"(?<![\d,])(\d),(\d{3})(?![\d,])", r"\1\2", text)


def gap(smd: float) -> str:
    """With two decimals, or as many more as show that it is past the limit."""
    enough = (places for places in range(2, 17) if abs(smd) <= BALANCED or round(abs(smd), places) > BALANCED)
    return f"{smd:z.{next(enough, 17)}f}"


def percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:z.1%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int = 30) -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@dataclass(frozen=True)
class Units:
    """How an effect is written. A difference of risks is in percentage points."""

    name: str
    factor: float
    resolution: float

    def bare(self, value: float, sign: str = "") -> str:
        return number(value * self.factor, self.resolution * self.factor, sign)

    def named(self, value: float) -> str:
        return f"{self.bare(value, '+')} {self.name}".strip()

    def span(self, estimate: Estimate) -> str:
        return f"{self.bare(estimate.low)} to {self.bare(estimate.high)}"
