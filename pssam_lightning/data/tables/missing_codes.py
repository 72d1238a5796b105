"""Values that probably stand for "missing", such as 999 or "Do not know". Only the user can say."""

import re
import shlex
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.roles import for_hydra
from pssam_lightning.errors import InputError

_NINES = [10**digits - 1 for digits in range(1, 10)]
# Surveys count down from a row of nines, or repeat one digit.
POSITIVE = {
    *(nines - less for nines in _NINES for less in range(3)),
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
    *(nines + fraction for nines in _NINES[1:] for fraction in (0.9, 0.99)),
}
CODES = np.array(sorted({*POSITIVE, *(-code for code in POSITIVE), *range(-6, 0)}))

_NON_ANSWER = re.compile(
    r"\b(do(n.?t| not|es not|esn.?t) (know|remember|recall)|refus|declin(ed|e) to|prefer not|unknown|missing|"
    r"not (applicable|available|answered|asked|ascertained|assessed|known|recorded|reported|stated|sure)|"
    r"no (answer|response|data|opinion)|inapplicable|can.?n?o?t (say|choose)|skipped|lost to follow|"
    r"(dk|iap|niu)\b|weiss nicht|keine angabe|ne sait pas|no sabe|no contesta)"
)


def is_non_answer(label: str) -> bool:
    return bool(_NON_ANSWER.search(cells.fold(label)))


def suspect_numbers(values: Floats, inside: bool = False) -> list[float]:
    """Usual codes that stand apart from the column's other values. With `inside`, also one among them."""
    values = values[~np.isnan(values)]
    if not len(values) or not (inside or np.isin([values.min(), values.max()], CODES).any()):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    usual = np.isin(distinct, CODES)
    high = _apart(distinct, counts, usual & (distinct > 0))
    kept = slice(len(distinct) - high)
    distinct_left, counts_left, negative = distinct[kept], counts[kept], (usual & (distinct < 0))[kept]
    low = _apart(-distinct_left[::-1], counts_left[::-1], negative[::-1])
    low = max(low, _below_a_floor(distinct_left, counts_left, negative))
    found = [*distinct[:low], *distinct[kept.stop :]]
    if inside:
        found += _spike(distinct[low : kept.stop], counts[low : kept.stop])
    return sorted(map(float, found))


def _apart(distinct: Floats, counts: np.ndarray, usual: np.ndarray) -> int:
    """How many of the highest values are codes past a gap that no thinning tail would leave."""
    run = int(np.argmin(usual[::-1])) if not usual.all() else len(usual)
    for codes in range(min(run, len(distinct) - 2), 0, -1):
        rest, rows = distinct[:-codes], int(counts[-codes:].sum())
        gap, span = distinct[-codes] - rest[-1], rest[-1] - rest[0]
        empty = gap / np.diff(rest[-6:]).mean() - 1  # places that the tail would have filled first
        if empty < 1 or gap < span / 10:
            continue
        # A tail spreads its rows over the gap, and fades out before it. A scale ends with many rows.
        piled = (rows - 1) * np.log1p(empty) >= np.log(50)
        cliff = empty >= 2 and counts[-codes - 1] >= 15
        if piled or cliff or (gap > span and abs(distinct[-codes]) >= 77):
            return codes
    return 0


def _below_a_floor(distinct: Floats, counts: np.ndarray, usual: np.ndarray) -> int:
    """How many negative codes, such as -1, lie under a count or a cost that otherwise starts at 0."""
    codes = int((distinct < 0).sum())
    rest, rows = counts[codes:], counts[:codes].sum()
    if not codes or not usual[:codes].all() or len(rest) < max(6, 3 * codes) or rows < 3:
        return 0
    # A true lower tail passes through 0, and thins step by step.
    if (first := distinct[codes]) > 0:
        return codes if first % 1 or first >= 5 or rest[0] >= 15 else 0
    piled_at_zero = rest[0] >= 30 and rest[0] >= 0.8 * rest[1:].max() and rest[0] > 2 * rows
    return codes if piled_at_zero or counts[:codes].max() >= max(15, 3 * rest[0]) else 0


def _spike(distinct: Floats, counts: np.ndarray) -> list[float]:
    """A row of nines that is far more common than any other value but the ends, where values may pile up."""
    inner = np.flatnonzero(distinct[1:-1]) + 1
    if len(inner) < 20:
        return []
    second, first = inner[counts[inner].argsort()[-2:]]
    nines = abs(distinct[first]) in _NINES[1:] or distinct[first] == -9
    return [distinct[first]] if nines and counts[first] >= max(10, 5 * counts[second]) else []


def suspect_labels(column: pd.Series, codes: Mapping[str, float], scale: bool) -> list[str]:
    """The column's value labels that answer nothing. In a `scale`, a code off its end is one too."""
    values, stray = cells.read_numbers(column)
    by_label = {cells.fold(label): code for label, code in codes.items()}
    labels = cells.read_labels(column[stray])[1]
    plain = values[~np.isnan(values)]

    def off_the_end(label: str) -> bool:
        code = by_label.get(cells.fold(label), np.nan)
        if code not in CODES or cells.spell(abs(code)) in label or not len(plain):  # as in "99 or older"
            return False
        low, high = float(plain.min()), float(plain.max())
        return code > high + 2 or code < low - 2 or (code < 0 <= low and high > 2)

    return [label for label in labels if is_non_answer(label) or (scale and off_the_end(label))]


def settling(name: str, suspects: list[str] | list[float], declared: tuple[str, ...] = ()) -> str:
    """The two overrides that settle a suspect."""
    codes = ",".join(for_hydra(cells.spell(code), numbers=True) for code in [*declared, *suspects])
    missing, real = (shlex.quote(f"dataset.missing={{{for_hydra(name)}:[{text}]}}") for text in (codes, ""))
    return f"If that means missing, add {missing}. If it is a real value, add {real}."


def refuse(name: str, suspects: list[str] | list[float], declared: tuple[str, ...], detail: str = "") -> None:
    if suspects:
        shown = cells.quote(map(cells.spell, suspects))
        raise InputError(
            f"Column '{name}' has {shown}, which looks like a code for a missing value.{detail} "
            + settling(name, suspects, declared)
        )
