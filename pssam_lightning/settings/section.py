"""The base of every group of settings: it checks each value against its field's limits."""

import math
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, get_args, get_origin

from pssam_lightning.errors import InputError


def option(default: Any, low: float = 0, high: float = math.inf, choices: Sequence[str] = ()) -> Any:
    """A field that is one of `choices`, or else a number (or a list of them) from `low` to `high`."""
    limits = {"low": low, "high": high, "choices": choices}
    if isinstance(default, list):
        return field(default_factory=lambda: copy(default), metadata=limits)
    return field(default=default, metadata=limits)


@dataclass
class Section:
    prefix: ClassVar[str] = ""  # of its keys on the command line

    def set_params(self, **changes: Any) -> Self:
        """For scikit-learn's nested keys, such as `model__steps`."""
        if unknown := changes.keys() - {entry.name for entry in fields(self)}:
            raise InputError(f"There is no setting {self.prefix}{min(unknown)}.")
        vars(self).update(vars(replace(self, **changes)))
        return self

    def __post_init__(self) -> None:
        for entry in fields(self):
            key, value = self.prefix + entry.name, getattr(self, entry.name)
            if entry.type == list[str] and isinstance(value, str):
                setattr(self, entry.name, [value])
            if entry.type is bool and not (isinstance(value, Hashable) and value in (True, False)):
                raise InputError(f"{key} is {value!r}. Give true or false.")
            if entry.metadata and not (value is None and type(None) in get_args(entry.type)):
                _check(key, value, entry.type, **entry.metadata)


def _check(key: str, value: Any, kind: Any, low: float, high: float, choices: Sequence[str]) -> None:
    if choices:
        if value not in choices:
            raise InputError(f"{key} is {value!r}. Choose from: {', '.join(choices)}.")
        return
    whole, several = kind in (int, int | None, list[int]), get_origin(kind) is list
    numbers = value if several and isinstance(value, list | tuple) else [value]
    sound = all(
        isinstance(number, Integral if whole else Real)
        and not isinstance(number, bool)
        and low <= float(number) <= high
        for number in numbers
    )
    if not sound or several != (numbers is value):
        span = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        wanted = f"a list of {'whole ' * whole}numbers, each" if several else f"a {'whole ' * whole}number,"
        raise InputError(f"{key} is {value!r}. Give {wanted} {span}.")
