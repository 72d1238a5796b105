"""The outcome as numbers, from whatever labels or codes it has."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.core.outcome import Binary, Continuous, Outcome
from pssam_lightning.core.privacy import RARE, Private, worded
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells, limits, missing_codes
from pssam_lightning.data.tables.labels import MISSING, Classes
from pssam_lightning.data.tables.recoding import as_codes
from pssam_lightning.data.tables.roles import Name
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError

FEW_CODES = 7  # no more whole numbers than this may be the codes of categories


@dataclass(frozen=True)
class Coded:
    values: Floats  # NaN where missing
    kind: Outcome
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def read_outcome(source: Source, name: str, rows: Ints, event: Name | None) -> Coded:
    """Two values, or an `event` among a few, make the outcome binary."""
    column = source.numbers(name, rows)
    scores = as_codes(column, source.codes(name))
    values, stray = cells.read_numbers(scores)
    cells.require_numbers(column, values, np.zeros_like(stray))
    distinct = pd.unique(values[~np.isnan(values)])
    if event is None and not stray.any() and len(distinct) > 2:
        scale = _scale(values, source.codes(name)) if scores is not column else ""
        refuse_codes(source, column, values, scale)
        kind = Continuous(never_negative=bool(distinct.min() >= 0))
        if scale:
            return Coded(values, kind, notes=(_scoring(name, values, source.codes(name)),))
        return Coded(values, kind, warnings=_averaging(name, values, distinct))
    if cells.count_distinct(column) > limits.MAX_LEVELS:
        if event is None:
            cells.require_numbers(column, values, stray)
        raise InputError(f"The outcome '{name}' has over {limits.MAX_LEVELS:,} values, so it has no event.")
    classes = Classes.read(column, source.codes(name), [event])
    count = len(classes.labels)
    if count < 2:
        raise InputError(f"The outcome '{name}' doesn't vary: it has only {classes.counted()}.")
    if count == 2 or (event is not None and count <= limits.FEW_LEVELS):
        if count > 2:
            refuse_codes(source, column, values, "")
        return _as_event(classes, event)
    if event is None and any(character.isdigit() for label in classes.labels for character in label):
        cells.require_numbers(column, values, stray)
    raise InputError(
        f"The outcome '{name}' has {count:,} labels: {classes.counted()}. Recode it as numbers, or name "
        f"one of at most {limits.FEW_LEVELS} labels with dataset.event. List those that mean an unknown "
        "outcome in dataset.missing."
    )


def _as_event(classes: Classes, event: Name | None) -> Coded:
    one = classes.true_one("event", "the event") if event is None else classes.find("event", event)
    values = np.where(classes.places == MISSING, np.nan, classes.places == one)
    label, others = classes.labels[one], classes.labels[:one] + classes.labels[one + 1 :]
    if len(others) == 1:
        return Coded(values, Binary(label, others[0]))
    advice = f"All but '{label}' count as no event; list any that mean an unknown outcome in dataset.missing."
    warning = f"The outcome '{classes.name}' has {classes.counted()}. {advice}"
    if np.bincount(classes.places[classes.places != MISSING]).min() < RARE:
        warning = Private(warning, f"The outcome '{classes.name}' has {len(classes.labels)} labels. {advice}")
    return Coded(values, Binary(label, f"not {label}"), warnings=(warning,))


def _steps(values: Floats, codes: dict[str, float]) -> dict[str, float]:
    """Every value label that occurs, written beside its code, in the order of the scores."""
    labelled = sorted((code, label) for label, code in codes.items() if code in values)
    return {f"{cells.spell(code)} = {label}": code for code, label in labelled}


def _scale(values: Floats, codes: dict[str, float]) -> str:
    return cells.quote(_steps(values, codes), limits.MAX_LEVELS)


def _scoring(name: str, values: Floats, codes: dict[str, float]) -> str:
    steps = _steps(values, codes)
    return worded(
        lambda shown: (
            f"The outcome '{name}' is scored by its stored codes: {cells.quote(shown, limits.MAX_LEVELS)}."
        ),
        list(steps),
        [step for step, code in steps.items() if np.sum(values == code) < RARE],
    )


def refuse_codes(source: Source, column: pd.Series, values: Floats, scale: str) -> None:
    name = str(column.name)
    if source.is_real(name):
        return
    codes, declared = source.codes(name), source.missing.get(name, ())
    suspects = missing_codes.suspect_labels(column, codes, scale=name in source.table.partly_labelled)
    if scale and not suspects and name not in source.table.partly_labelled:
        suspects = _past_a_gap(codes, values)
    missing_codes.refuse(name, suspects, declared, f" Its scale is {scale}." if scale else "")
    numbers = missing_codes.suspect_numbers(values, inside=True)
    counted = f" It is in {np.isin(values, numbers).sum():,} of {len(values):,} rows."
    missing_codes.refuse(name, numbers, declared, counted)


def _past_a_gap(codes: dict[str, float], values: Floats) -> list[str]:
    """A rating scale has consecutive codes. These labels lie outside its most used run."""
    seen = values[~np.isnan(values)]
    steps = np.unique([*codes.values(), *np.unique(seen)])
    runs = np.split(steps, np.flatnonzero(np.diff(steps) != 1) + 1)
    main = max(runs, key=lambda run: np.isin(seen, run).sum())
    return [label for label, code in codes.items() if code in seen and code not in main]


def _averaging(name: str, values: Floats, distinct: Floats) -> tuple[str, ...]:
    if len(distinct) > FEW_CODES or (distinct != distinct.round()).any():
        return ()
    warning = worded(
        lambda shown: (
            f"The outcome '{name}' has only the values {', '.join(shown)}, which "
            "are averaged as numbers. If they are codes of categories, name one in dataset.event."
        ),
        [cells.spell(value) for value in np.sort(distinct)],
        [cells.spell(value) for value in distinct if np.sum(values == value) < RARE],
    )
    return (warning,)
