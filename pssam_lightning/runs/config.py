"""One run's config as plain values: checked before torch is imported, and saved in the run folder."""

import site
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from pssam_lightning.errors import InputError
from pssam_lightning.files import sha256
from pssam_lightning.settings import MODELS, Settings
from pssam_lightning.settings.datasets import DATASETS, Dataset
from pssam_lightning.settings.plugins import PACKAGE, TARGET

Config = dict[str, Any]
CONFIG = "config.yaml"
NOT_SETTINGS = ("experiment", "dataset", "logger", "input_sha256", "code_sha256")
PLUGINS = (
    ("model", "network", "custom"),
    ("model", "estimator", "learner"),
    ("augment", "generator", "custom"),
)
# What changes where a job runs or what it records, but not its result.
INCIDENTAL = (
    "logger",
    "report.manuscript",
    *(
        f"trainer.{key}"
        for key in ("accelerator", "device", "sharing", "graphs", "threads", "checkpoint_seconds")
    ),
)


def checked(config: Config) -> Config:
    """With its files' hashes. Raises InputError for all that shows without reading data or importing code."""
    hashes = input_hashes(dataset_of(config))
    for group, key, choice in _unused_plugins(config):
        raise InputError(f"{group}={config[group]['name']} doesn't use {group}.{key}. Add {group}={choice}.")
    if not any(targets({key: value for key, value in config.items() if key not in NOT_SETTINGS})):
        settings_of(config)
    code = code_hashes(config)
    return {**config, "input_sha256": hashes, **({"code_sha256": code} if code else {})}


def without_unused_plugins(config: Config, groups: Collection[str]) -> Config:
    """So that one sweep can set a network of the user's beside models that take none."""
    for group, key, _ in _unused_plugins(config):
        if group in groups:
            config = {**config, group: {name: value for name, value in config[group].items() if name != key}}
    return config


def _unused_plugins(config: Config) -> Iterator[tuple[str, str, str]]:
    for group, key, choice in PLUGINS:
        name = config[group]["name"]
        # A built-in network that has only a YAML file is a `custom` under another name.
        taken = choice == ("custom" if group == "model" and name not in MODELS else name)
        if config[group].get(key) is not None and not taken:
            yield group, key, choice


def with_absolute_paths(config: Config, start: Path) -> Config:
    dataset = config.get("dataset")
    if not isinstance(dataset, dict) or dataset.get("name") not in DATASETS:
        raise InputError(f"Choose a data set with dataset=NAME, from: {', '.join(DATASETS)}.")
    files = [key for key in DATASETS[dataset["name"]].files() if dataset.get(key) is not None]
    return {
        **config,
        "dataset": dataset | {key: str(start / Path(dataset[key]).expanduser()) for key in files},
    }


def settings_of(config: Config) -> Settings:
    try:
        return Settings.from_dict({key: value for key, value in config.items() if key not in NOT_SETTINGS})
    except (TypeError, KeyError) as error:
        raise InputError(f"The config has a key too many or too few: {error}.") from error


def dataset_of(config: Config) -> Dataset:
    """The class comes from a fixed table, since a saved config must not choose what code runs."""
    try:
        dataset = DATASETS[config["dataset"]["name"]](**config["dataset"])
    except (TypeError, KeyError) as error:
        raise InputError(f"The data set's config has a key too many or too few: {error}.") from error
    for key in dataset.required:
        if getattr(dataset, key) is None:
            needed = f"{key}, the path of a file" if key in dataset.files() else f"{key}.{TARGET}, a class"
            raise InputError(f"dataset={dataset.name} needs dataset.{needed}.")
    return dataset


def targets(value: Any) -> Iterator[Any]:
    """Every name that building `value` would import."""
    if isinstance(value, Mapping) and TARGET in value:
        yield value[TARGET]
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from targets(item)


def input_hashes(dataset: Dataset) -> dict[str, str]:
    paths = {key: path for key in dataset.files() if (path := getattr(dataset, key)) is not None}
    return {key: sha256(existing_file(f"dataset.{key}", path)) for key, path in paths.items()}


def code_hashes(config: Config) -> dict[str, str]:
    """Of each module or package of the user's own that a `_target_` names. None is imported."""
    named = {str(name).partition(".")[0] for name in targets({**config, "logger": None})}
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    hashes = {}
    for name in sorted(filter(str.isidentifier, named - {PACKAGE, "__main__", *sys.stdlib_module_names})):
        if (spec := find_spec(name)) is None:
            continue  # building it will say so
        places = [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]]
        own = [place for place in places if not any(map(place.is_relative_to, libraries))]
        if files := [
            file for place in own for file in (place, *sorted(place.rglob("*.py"))) if file.is_file()
        ]:
            hashes[name] = sha256(*files)
    return hashes


def existing_file(key: str, name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"{key}: {path} is a folder." if path.is_dir() else f"{key}: there is no file {path}."
        )
    return path


def work(config: Config) -> Config:
    """What decides a job's result, under dotted keys. Keys that an older config lacks have their defaults."""
    flat = flatten(config)
    flat |= {key: value for key, value in defaults_of(config).items() if key not in flat}
    return {
        key: value for key, value in flat.items() if key not in INCIDENTAL and not key.startswith("logger.")
    }


def defaults_of(config: Config) -> Config:
    """Under dotted keys, with those of its model and its data set."""
    flat = flatten(config)
    chosen = {
        "model": MODELS.get(flat.get("model.name", "")),
        "dataset": DATASETS.get(flat.get("dataset.name", "")),
    }
    return flatten(_defaults(Settings) | {group: _defaults(kind) for group, kind in chosen.items()})


def _defaults(kind: Any) -> Config:
    values: Config = {}
    for entry in fields(kind) if kind else ():
        if is_dataclass(entry.type):
            values[entry.name] = _defaults(entry.type)
        else:
            values[entry.name] = (
                entry.default if entry.default_factory is MISSING else entry.default_factory()
            )
    return values


def flatten(config: Mapping[str, Any], prefix: str = "") -> Config:
    """Values under the dotted keys of the command line."""
    flat: Config = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML leaves 1e3 bare, which other readers of YAML take for a number.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isidentifier() else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def write_config(folder: Path, config: Config) -> None:
    text = yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
    (folder / CONFIG).write_text(text, encoding="utf-8")


def read_config(folder: Path) -> Config:
    """Plain YAML: OmegaConf would expand whatever looks like an interpolation."""
    try:
        config = yaml.safe_load((folder / CONFIG).read_bytes())
    except FileNotFoundError, yaml.YAMLError:
        config = None
    if not isinstance(config, dict):
        raise InputError(f"{folder / CONFIG} is missing or damaged.")
    return config
