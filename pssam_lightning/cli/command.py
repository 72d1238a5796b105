"""What both commands share: from the command line to a composed config, and from a failure to a message.

`hydra.main` makes the run folder before the program can refuse it, and ends a sweep at its first failed
job. So it serves only Hydra's flags that print something, and runs go through the loader directly.
"""

import argparse
import io
import json
import re
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pssam_lightning.cli import schemas
from pssam_lightning.cli.overrides import literal, protect_text
from pssam_lightning.errors import DivergedError, InputError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package. A checkout, installed or not, has it at the top.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
VERSION_BASE = "1.3"
PRINTING_FLAGS = {"--hydra-help", "--version", "-c", "--cfg", "-i", "--info"}
PRINTING_FLAGS |= {"-sc", "--shell-completion"}
EXPECTED = (InputError, DivergedError, OSError, MemoryError)
INTERRUPTED = 130


@dataclass(frozen=True)
class Invocation:
    """A command line, and the loader that turns overrides into configs."""

    loader: ConfigLoader
    config: DictConfig  # with Hydra's own node; keys that are swept have their defaults
    multirun: bool


def execute(command: str, act: Callable[[Invocation], int]) -> int:
    """Run a command on `sys.argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    schemas.register()
    OmegaConf.register_new_resolver("options", _options, replace=True)
    OmegaConf.register_new_resolver("json", json.loads, replace=True)
    try:
        if PRINTING_FLAGS & {argument.partition("=")[0] for argument in sys.argv[1:]}:
            hydra.main(str(CONF), command, VERSION_BASE)(print)()
            return 0
        return _act(command, act)
    except KeyboardInterrupt:
        print("\nInterrupted. What hadn't finished was not saved.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        return 1
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        message = _config_mistake(error, command)
    except EXPECTED as error:
        message = describe(error)
    print(f"Error: {message}", file=sys.stderr)
    return 1


def describe(error: BaseException) -> str:
    """A failure in a line or two."""
    if isinstance(error, MemoryError):
        return "There isn't enough memory. Try fewer replicates, rows or columns."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    return str(error) if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}"


def resolve(config: DictConfig) -> dict[str, Any]:
    """A composed config as plain values, without Hydra's own node."""
    HydraConfig.instance().set_config(config)
    values: Any = OmegaConf.to_container(_own(config), resolve=True, throw_on_missing=True)
    return values


def _own(config: DictConfig) -> DictConfig:
    own = deepcopy(config)
    with open_dict(own):
        del own["hydra"]
    return own


def _act(command: str, act: Callable[[Invocation], int]) -> int:
    usage = "%(prog)s [-m] key=value ... (see --help)"
    parser = argparse.ArgumentParser(f"pssam-{command}", usage=usage, add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    arguments = parser.parse_intermixed_args()
    overrides = protect_text(arguments.overrides, command)
    if arguments.config_dir is not None:
        if not arguments.config_dir.is_dir():
            raise InputError(f"--config-dir: there is no folder {arguments.config_dir}.")
        overrides.append(f"hydra.searchpath=[{literal(f'file://{arguments.config_dir.resolve()}')}]")
    with hydra.initialize_config_dir(str(CONF), command, VERSION_BASE):
        loader = GlobalHydra.instance().config_loader()
        config = loader.load_configuration(command, overrides, RunMode.MULTIRUN)
        if arguments.help:  # Hydra's own help takes a second more, to walk every config group
            print(config.hydra.help.template.replace("$CONFIG", OmegaConf.to_yaml(_own(config))))
            return 0
        multirun = command == "train" and (arguments.multirun or config.hydra.mode == RunMode.MULTIRUN)
        if not multirun:
            _refuse_sweeps(loader, overrides)
        return act(Invocation(loader, config, multirun))


def _refuse_sweeps(loader: ConfigLoader, overrides: Sequence[str]) -> None:
    for override in OverridesParser.create(loader).parse_overrides(list(overrides)):
        if override.is_sweep_override():
            key = override.key_or_group
            raise InputError(
                f"{key} has several values. For a list type '{key}=[a,b]', for text with a comma "
                f"'{key}=\"a,b\"', and to train on each value in turn add -m."
            )


def _options(group: str) -> str:
    return ", ".join(_public(GlobalHydra.instance().config_loader().get_group_options(group)))


def _public(options: Sequence[str]) -> list[str]:
    return [name for name in options if not name.startswith(schemas.BASE)]


def _config_mistake(error: Exception, command: str) -> str:
    if isinstance(error, OverrideParseException):
        return (
            f"Can't read the argument {error.override!r}. Each is key=value, with no space around the =. "
            """Quote a value that has parentheses, =, ~ or accents like this: 'key="value"'."""
        )
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        message = f"There is no {group or 'config'} {name!r}."
        if group == "hydra/launcher":
            message += " Parallel launchers need an extra: pip install '.[joblib]' or '.[slurm]'."
        return f"{message} Choose from: {', '.join(_public(error.options))}." if error.options else message
    if unknown := re.match(r"Could not override '(.+?)'", str(error)):
        known = {key for key, _ in schemas.keys(command)} | {"experiment", "hydra.run.dir", "hydra.sweep.dir"}
        if unknown[1] in known:
            group = unknown[1].partition(".")[0]
            return f"The chosen {group} has no setting {unknown[1]}. Choose another with {group}=NAME."
        near = get_close_matches(unknown[1], known)
        hint = f"Did you mean {' or '.join(near)}?" if near else "--help lists them all."
        return f"There is no setting {unknown[1]}. {hint}"
    cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__
    if isinstance(cause, OmegaConfBaseException):
        fault = str(cause).partition("\n")[0].rstrip(".")
        return f"{cause.full_key}: {fault}." if cause.full_key else f"{fault}."
    return str(error)
