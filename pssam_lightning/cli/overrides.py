"""Keeping the user's text as typed on its way through Hydra's grammar and OmegaConf.

Left alone, they read the column 1e3 as 1000.0, expand ${oc.env:HOME}, and reject accents and parentheses.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from pssam_lightning.cli import schemas
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import File, Text

TEXT_TYPES = (str, str | None, File, list[str], dict[str, str], dict[str, list[str]], Text)
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")  # text too, but ${now:...} is at home in them
QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
SPECIAL = r"[()\[\]{}:=, \t]"  # what a backslash escapes in Hydra's grammar
# A quote opens a string only at the start of a value, so that "mother's age" needs none.
TOKEN = re.compile(rf"(?:^|(?<=[\[{{,:]))\s*(?:{QUOTED.pattern})|\\{SPECIAL}|.", re.DOTALL)
SWEEP = re.compile(r"\w+\(")  # such as range(1,5)
TEXT_SWEEP = re.compile(r"choice\(|range\(\d+,[\d,]+\)$")  # others may be a column, such as log(age)
DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def rewrite(overrides: Sequence[str], command: str, multirun: bool) -> list[str]:
    """The overrides in the words that Hydra needs to do as they say."""
    kinds = {key: kind for key, kind in schemas.keys(command) if kind in TEXT_TYPES}
    typed = {key: value for key, _, value in (override.partition("=") for override in overrides)}
    unsettled = tuple(
        f"{group}." for group in ("model", "dataset") if not typed.get(group, "").isidentifier()
    )

    def rewritten(override: str) -> str:
        prefixed, equals, value = override.partition("=")
        key = prefixed.lstrip("+")
        if key in FOLDER_KEYS:
            return f"{prefixed}={quote(_unquote(value))}"
        if not equals:
            return override
        function = (TEXT_SWEEP if key in kinds else SWEEP).match(value)
        if key in kinds and not function:
            value = ",".join(_protected(choice, key, kinds[key]) for choice in _split(value))
        if prefixed.endswith("._target_") and prefixed == key:  # its mapping needn't exist yet
            return f"++{key}={value}"
        if multirun and prefixed.startswith(unsettled) and value and not function and len(_split(value)) == 1:
            # Hydra first composes a sweep with the default model, which may lack this key. It leaves a swept
            # key to the jobs, so this becomes a sweep over one value.
            value = f"choice({value})"
        return f"{prefixed}={value}"

    return [rewritten(override) for override in overrides]


def quote(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def escape(text: str) -> str:
    """What OmegaConf resolves to `text`."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def literal(text: str) -> str:
    """A value for an override that reaches the resolved config as `text`."""
    return quote(escape(text))


def _protected(value: str, key: str, kind: Any) -> str:
    if value == "null":
        return value
    if kind in (dict[str, str], dict[str, list[str]]):
        # Hydra's grammar can't quote a mapping's keys, so the mapping passes through the `json` resolver.
        text = json.dumps(_mapping(value, key, kind != dict[str, str]), ensure_ascii=False)
        return quote("${json:'" + text.replace("'", r"\u0027").replace("$", r"\u0024") + "'}")
    if kind == list[str] or (kind == Text and value.startswith("[") and value.endswith("]")):
        return f"[{','.join(map(literal, _items(value)))}]"
    return literal(_unquote(value))


def _mapping(value: str, key: str, of_lists: bool) -> dict[str, Any]:
    entries = [_split(entry, ":") for entry in _split(value[1:-1]) if entry]
    if value[:1] + value[-1:] != "{}" or any(len(entry) < 2 for entry in entries):
        wanted, example = ("list", "a:[1,2],b:[3]") if of_lists else ("text", 'a:Sex,b:"Age, years"')
        raise InputError(f"{key} is {value!r}. Give a {wanted} for each name, as in '{key}={{{example}}}'.")
    if not of_lists:
        return {_unquote(name): _unquote(": ".join(text)) for name, *text in entries}
    return {_unquote(":".join(name)): _items(items) for *name, items in entries}


def _items(value: str) -> list[str]:
    """A list's items. One alone needs no brackets."""
    listed = value.startswith("[") and value.endswith("]")
    return [_unquote(item) for item in (_split(value[1:-1]) if listed else [value]) if item]


def _split(value: str, separator: str = ",") -> list[str]:
    """The parts between separators that no quote or bracket encloses."""
    parts, depth = [""], 0
    for token in TOKEN.findall(value):
        depth += DEPTH.get(token, 0)
        if token == separator and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _unquote(value: str) -> str:
    """Hydra's reading of quotes and escapes. Backslashes that can't all be escapes are a Windows path's."""
    if QUOTED.fullmatch(value):
        return str(OverridesParser.create().parse_override(f"key={value}").value())
    return value if re.search(rf"\\(?!{SPECIAL})", value) else value.replace("\\", "")
