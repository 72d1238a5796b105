"""What both commands share: the call to `hydra.main`, and the way from a failure to a message."""

import _thread
import argparse
import io
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pssam_lightning.cli import schemas
from pssam_lightning.cli.overrides import rewrite
from pssam_lightning.errors import EXPECTED, describe
from pssam_lightning.settings.models import CONF

INTERRUPTED = 130
UNTIL_EXIT = ExitStack()  # what a callback takes hold of, for Hydra calls none after a failure


class OurConfigs(SearchPathPlugin):
    """Keeps conf/ in reach behind the folder that `--config-path` names."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("pssam-lightning", f"file://{CONF}")


class Escape(BaseException):
    """Carries its cause past Hydra, which makes a warning of a callback's error and adds to a task's."""


@contextmanager
def escaping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Escape from error


@contextmanager
def interruptible() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in a finaliser, such as an old Trainer's, so it is sent again."""
    report = sys.unraisablehook

    def resend(failure: Any) -> None:
        if failure.exc_type is KeyboardInterrupt:
            threading.Timer(0.1, _thread.interrupt_main).start()
        else:
            report(failure)

    sys.unraisablehook = resend
    try:
        yield
    finally:
        sys.unraisablehook = report


def execute(command: str, task: Callable[[DictConfig], object]) -> int:
    """Run a command on `sys.argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    schemas.register()
    Plugins.instance().register(OurConfigs)
    OmegaConf.register_new_resolver("options", _options, replace=True)
    OmegaConf.register_new_resolver("json", json.loads, replace=True)
    try:
        # Without HYDRA_FULL_ERROR, Hydra prints a failure its own way and exits.
        with UNTIL_EXIT, interruptible(), env_override({"HYDRA_FULL_ERROR": "1"}):
            overrides, flags = _arguments(command)
            if set(flags) - {"--multirun"} in ({"-h"}, {"--help"}):
                return _help(command, overrides)
            sys.argv = [sys.argv[0], *overrides, *flags]  # Hydra takes no flag between two overrides
            try:
                hydra.main(str(CONF), command, version_base="1.3")(task)()
            except Escape as escape:
                cause = escape.__cause__ or escape
                raise cause from cause.__cause__
        return 0
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise
        return stop.code or 0
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", ["What hadn't finished was not saved."])
        print("\nInterrupted.", *advice, file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        return 1
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        message = _config_mistake(error, command)
    except EXPECTED as error:
        message = describe(error)
    print(f"Error: {message}", file=sys.stderr)
    return 1


def _arguments(command: str) -> tuple[list[str], list[str]]:
    """The overrides and the flags."""
    parser = argparse.ArgumentParser(f"pssam-{command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    # Hydra would start a relative path at this package.
    parser.add_argument(
        "-cp", "--config-path", type=lambda path: path if "://" in path else Path(path).resolve()
    )
    parser.add_argument("-c", "--cfg")  # else -c is read as short for -cp
    known, rest = parser.parse_known_args()
    overrides = [word for word in rest if ("=" in word and not word.startswith("-")) or word.startswith("~")]
    multirun = known.multirun and command == "train"
    flags = [word for word in rest if word not in overrides] + ["--multirun"] * multirun
    flags += [f"--config-path={known.config_path}"] if known.config_path else []
    flags += [f"--cfg={known.cfg}"] if known.cfg else []
    return rewrite(overrides, command, multirun), flags


def _help(command: str, overrides: list[str]) -> int:
    """Hydra's own help takes a second more, to walk every config group."""
    with hydra.initialize_config_dir(str(CONF), command, version_base="1.3"):
        config = (
            GlobalHydra.instance().config_loader().load_configuration(command, overrides, RunMode.MULTIRUN)
        )
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        print(config.hydra.help.template.replace("$CONFIG", OmegaConf.to_yaml(own)))
    return 0


def _options(group: str) -> str:
    return _public(GlobalHydra.instance().config_loader().get_group_options(group))


def _public(options: Sequence[str]) -> str:
    return ", ".join(name for name in options if not name.startswith(schemas.BASE))


def _config_mistake(error: Exception, command: str) -> str:
    if isinstance(error, OverrideParseException):
        return (
            f"Can't read the argument {error.override!r}. Each is key=value, with no space around the =. "
            """Quote a value that has parentheses, =, ~ or accents like this: 'key="value"'."""
        )
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        message = f"There is no {group or 'config'} {name!r}."
        if group in ("hydra/launcher", "hydra/sweeper"):
            message += " Most need an extra: pip install '.[joblib]', '.[slurm]' or '.[optuna]'."
        return f"{message} Choose from: {_public(error.options)}." if error.options else message
    if swept := re.match(r"(?:Ambiguous value for argument|Sweep parameters) '(.+?)=", str(error)):
        return (
            f"{swept[1]} has several values. For a list type '{swept[1]}=[a,b]', for text with a comma "
            f"'{swept[1]}=\"a,b\"', and to train on each value in turn add -m."
        )
    if unknown := re.match(r"Could not override '(.+?)'", str(error)):
        known = {key for key, _ in schemas.keys(command)} | {"experiment", "hydra.run.dir", "hydra.sweep.dir"}
        if unknown[1] in known:
            group = unknown[1].partition(".")[0]
            return f"The chosen {group} has no setting {unknown[1]}. Choose another with {group}=NAME."
        near = get_close_matches(unknown[1], known)
        hint = f"Did you mean {' or '.join(near)}?" if near else "--help lists them all."
        return (
            f"There is no setting {unknown[1]}. {hint} A key of your own takes a +, as in +{unknown[1]}=..."
        )
    cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__
    if isinstance(cause, OmegaConfBaseException):
        fault = str(cause).partition("\n")[0].rstrip(".")
        return f"{cause.full_key}: {fault}." if cause.full_key else f"{fault}."
    return " ".join(str(error).partition("\n\n")[0].splitlines())
