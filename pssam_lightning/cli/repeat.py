"""The command that repeats a run, from its resolved config."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pssam_lightning.cli import schemas
from pssam_lightning.cli.overrides import TEXT_TYPES, literal, quote
from pssam_lightning.runs.config import INCIDENTAL, Config, defaults_of, flatten
from pssam_lightning.settings.section import Section

GROUPS = ("dataset", "model", "augment")
PLAIN = re.compile(r"[\w./+-]+", re.ASCII)


def command(config: Config) -> str:
    """Its groups, its seed and each setting that isn't a default. An experiment's are spelt out."""
    kinds = dict(schemas.keys("train"))
    given = defaults_of(config).items()
    defaults = flatten({key: asdict(one) if isinstance(one, Section) else one for key, one in given})
    words = [f"{group}={config[group]['name']}" for group in GROUPS]
    for key, value in _settings(config, kinds):
        if isinstance(value, dict) and kinds[key] not in TEXT_TYPES:
            words += _nested(key, value, defaults)
        elif key == "seed" or value != defaults.get(key, {}):
            words.append(f"{key}={_typed(value, kinds[key] in TEXT_TYPES)}")
    return shlex.join(["pssam-train", *words])


def _settings(config: Config, kinds: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if any(key.startswith(f"{prefix}{name}.") for key in kinds):
            yield from _settings(value, kinds, f"{prefix}{name}.")
        elif prefix + name in kinds and prefix + name not in INCIDENTAL and name != "name":
            yield prefix + name, value


def _nested(key: str, value: Config, defaults: Config) -> list[str]:
    """A plug-in's keys, or a blend's candidates. Each may or may not be in the config already."""
    usual = {
        name.removeprefix(f"{key}.").partition(".")[0] for name in defaults if name.startswith(f"{key}.")
    }
    return [f"~{key}.{name}" for name in sorted(usual - value.keys())] + [
        f"++{name}={_typed(one, False)}"
        for name, one in flatten(value, f"{key}.").items()
        if name not in defaults or one != defaults[name]
    ]


def _typed(value: Any, is_text: bool) -> str:
    if isinstance(value, dict):
        pairs = (f"{_typed(name, True)}:{_typed(one, is_text)}" for name, one in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_typed(one, is_text) for one in value) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if is_text:
        return value if PLAIN.fullmatch(value) and value != "null" else quote(value)
    return literal(value)
