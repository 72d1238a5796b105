"""One run's config as plain values: checked before torch is imported, and saved in the run folder."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from pssam_lightning.cli.command import resolve
from pssam_lightning.errors import InputError
from pssam_lightning.settings import Settings
from pssam_lightning.settings.datasets import DATASETS, Dataset

Config = dict[str, Any]
CONFIG = "config.yaml"
NOT_SETTINGS = ("experiment", "dataset", "input_sha256")


@dataclass(frozen=True)
class Job:
    config: Config
    dataset: Dataset
    settings: Settings

    @classmethod
    def check(cls, config: Config) -> "Job":
        """Raises InputError for all that can be seen without reading the data."""
        dataset = dataset_of(config)
        try:
            settings = Settings.from_dict({k: v for k, v in config.items() if k not in NOT_SETTINGS})
        except (TypeError, KeyError) as error:
            raise InputError(f"The config has a key too many or too few: {error}.") from error
        return cls({**config, "input_sha256": input_hashes(dataset)}, dataset, settings)


def plain_config(composed: DictConfig) -> Config:
    """The resolved config, with the experiment's name and with paths that hold from any folder."""
    values = resolve(composed)
    dataset = values.get("dataset")
    if not isinstance(dataset, dict) or dataset.get("name") not in DATASETS:
        raise InputError(f"Choose a data set with dataset=NAME, from: {', '.join(DATASETS)}.")
    for key in DATASETS[dataset["name"]].files():
        if dataset.get(key) is not None:
            dataset[key] = str(Path(dataset[key]).expanduser().absolute())
    return {"experiment": composed.hydra.runtime.choices.get("experiment"), "dataset": dataset, **values}


def dataset_of(config: Config) -> Dataset:
    """The class comes from a fixed table, since a saved config must not choose what code runs."""
    try:
        dataset = DATASETS[config["dataset"]["name"]](**config["dataset"])
    except (TypeError, KeyError) as error:
        raise InputError(f"The data set's config has a key too many or too few: {error}.") from error
    for key in dataset.required:
        if getattr(dataset, key) is None:
            raise InputError(f"dataset={dataset.name} needs dataset.{key}, the path of a file.")
    return dataset


def input_hashes(dataset: Dataset) -> dict[str, str]:
    hashes = {}
    for key in dataset.files():
        if (path := getattr(dataset, key)) is not None:
            with existing_file(f"dataset.{key}", path).open("rb") as file:
                hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def existing_file(key: str, name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"{key}: {path} is a folder." if path.is_dir() else f"{key}: there is no file {path}."
        )
    return path


def same_work(first: Config, second: Config) -> bool:
    """Whether two configs ask for the same result, on whatever hardware."""
    return {**first, "trainer": None} == {**second, "trainer": None}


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
    except (FileNotFoundError, yaml.YAMLError):
        config = None
    if not isinstance(config, dict):
        raise InputError(f"{folder / CONFIG} is missing or damaged.")
    return config
