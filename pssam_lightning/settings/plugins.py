"""A user's own objects among the settings, and how they are written down."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import partial
from pkgutil import resolve_name
from typing import Any

from pssam_lightning.errors import InputError
from pssam_lightning.settings.section import Section

TARGET = "_target_"
PACKAGE = __name__.partition(".")[0]


def name_of(value: Any) -> str:
    """The dotted name of a class or function, or of an object's class."""
    named = value.func if isinstance(value, partial) else value
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}.{named.__qualname__}"


def short_name(value: Any) -> str:
    return (str(value.get(TARGET)) if isinstance(value, Mapping) else name_of(value)).rpartition(".")[2]


def plain(value: Any) -> Any:
    """Settings as JSON can hold them. An object becomes its name, with a partial's keywords."""
    if isinstance(value, Section):
        return {entry.name: plain(getattr(value, entry.name)) for entry in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value).__module__ == "numpy":
        return value.tolist()
    return {TARGET: name_of(value), **(plain(value.keywords) if isinstance(value, partial) else {})}


def can_be_rebuilt(factory: Any) -> bool:
    """Whether `plain` keeps all that is needed to make it again."""
    arguments, keywords = (factory.args, factory.keywords) if isinstance(factory, partial) else ((), {})
    try:
        json.dumps(keywords, default=lambda value: value.item())
    except AttributeError, TypeError, ValueError:
        return False
    return not arguments and "<lambda>" not in name_of(factory)


def trusted(saved: Mapping[str, Any], trust: Iterable[Any]) -> Any:
    """The network that a file names. Only this package's own, and the names in `trust`, are imported."""
    name, keywords = saved[TARGET], {key: value for key, value in saved.items() if key != TARGET}
    candidates = [_imported(one) if isinstance(one, str) else one for one in trust]
    if name.startswith(f"{PACKAGE}.nn.networks.") and name.count(".") == 4:
        candidates.append(_imported(name))
    for candidate in candidates:
        if name_of(candidate) == name:  # so that what one of our modules imports doesn't pass for ours
            return partial(candidate.func if isinstance(candidate, partial) else candidate, **keywords)
    raise InputError(
        f"This model needs the network {name}, and loading it runs that code. If you trust it, add "
        f"'trust=[{name}]' to the command, or trust=['{name}'] in Python."
    )


def _imported(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name} can't be imported: {error}. Put its module on the Python path.") from error
