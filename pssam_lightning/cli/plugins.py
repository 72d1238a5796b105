"""The user's own objects, from the `_target_` mappings of a config."""

import inspect
import re
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from pssam_lightning.errors import InputError, describe
from pssam_lightning.runs.config import Config
from pssam_lightning.runs.folder import LOGS, refuse_held
from pssam_lightning.settings.plugins import TARGET

MODEL_KEY = re.compile(r"augment\.labeller|model\.candidates\.[^.]+")
LONGEST_NAME = 60
# Where these loggers write within the run folder. Any other that takes a `save_dir` gets logs/.
LOGGER_PLACES: dict[str, Config] = {
    "TensorBoardLogger": {"name": "tensorboard", "version": "", "default_hp_metric": False},
    "CSVLogger": {"name": LOGS, "version": ""},
}


def build(value: Any, key: str = "") -> Any:
    """`value` with an object in place of each mapping that has a `_target_`.

    Hydra finds the target but never sees its arguments, whose text it would interpolate a second time.
    """
    if isinstance(value, list):
        return [build(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {name: build(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if TARGET not in arguments:
        return arguments
    target = _find(arguments.pop(TARGET), key)
    # A network is made later, once for each fold.
    network = key.endswith(".network") or (
        MODEL_KEY.fullmatch(key) and hasattr(target, "forward") and not hasattr(target, "fit")
    )
    deferred = arguments.pop("_partial_", network)
    make = partial(target, *arguments.pop("_args_", ()), **arguments)
    try:
        if deferred:
            inspect.signature(target).bind_partial(*make.args, **make.keywords)
        return make if deferred else make()
    except Exception as error:
        raise InputError(f"{key}: {value[TARGET]} can't be made. {describe(error)}") from error


def build_logger(config: Config | None, staging: Path, job: str = "") -> Any:
    """It writes among the run's unfinished files, and moves up with them."""
    if not config or config.get(TARGET) is None:
        return None
    target = _find(config[TARGET], "logger")
    place = LOGGER_PLACES.get(target.__name__, {})
    if target.__name__ == "TensorBoardLogger":  # which names a run by its folder
        place = place | {"version": re.sub(r"[^\w=.+-]+", ",", job).strip(",.")[:LONGEST_NAME]}
    if "save_dir" in inspect.signature(target).parameters:
        place = {"save_dir": str(staging if place else staging / LOGS), **place}
        if place.get("name", LOGS) == LOGS and "save_dir" not in config:
            refuse_held(staging.parent, [LOGS])
    return build(place | config, "logger")


def _find(name: Any, key: str) -> Any:
    if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
        raise InputError(f"{key}.{TARGET} is {name!r}. Give the dotted name of a class, such as mine.Net.")
    try:
        return instantiate({TARGET: name}, _partial_=True).func
    except InstantiationException as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise InputError(
            f"{key}.{TARGET}: can't import {name}. {describe(cause).splitlines()[0].rstrip('.')}. "
            "Its module must be installed, in the working folder or on PYTHONPATH."
        ) from error
