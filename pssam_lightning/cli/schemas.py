"""The settings' dataclasses as Hydra's schemas, so that each default stands once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from pssam_lightning.errors import InputError
from pssam_lightning.settings import MODELS, Augment, Settings
from pssam_lightning.settings.datasets import DATASETS
from pssam_lightning.settings.section import Section, option

BASE = "base"  # starts the name of every schema


@dataclass
class Train(Settings):
    model: Any = MISSING
    dataset: Any = MISSING
    logger: Any = None
    objective: str | None = None  # the key of metrics.json that a job returns, and that a search tunes
    baseline: str | None = None  # what a sweep's rows are tested against


@dataclass
class Evaluate(Section):
    run: str | None = None
    data: str | None = None
    out: str | None = None
    draws: int | None = option(None, 2)
    encoding: str | None = None
    sheet: str | None = None
    baseline: str | None = None
    trust: list[str] = field(default_factory=list)  # the classes that loading may import

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.run is None:
            raise InputError("Give run=FOLDER: the folder of a run or of a sweep.")
        if self.data is not None and self.out is None:
            raise InputError("Give out=FILE.csv, where the effects for the new rows go.")
        if self.data is None and self.draws is not None:
            raise InputError("draws applies to new rows. Give data=FILE and out=FILE.csv too.")


def register() -> None:
    store = ConfigStore.instance()
    store.store(f"{BASE}_train", Train)
    store.store(f"{BASE}_evaluate", Evaluate)
    store.store(BASE, Augment, group="augment")
    for group, kinds in (("model", MODELS), ("dataset", DATASETS)):
        for name, kind in kinds.items():
            store.store(f"{BASE}_{name}", kind, group=group)


def keys(command: str) -> Iterator[tuple[str, Any]]:
    """Each key that a command may take, with its type. A key repeats where several choices have it."""
    if command == "evaluate":
        yield from _keys(Evaluate)
        return
    yield from _keys(Train)
    for kind in (*MODELS.values(), *DATASETS.values()):
        yield from _keys(kind, kind.prefix)


def _keys(kind: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for entry in fields(kind):
        yield prefix + entry.name, entry.type
        if is_dataclass(entry.type):
            yield from _keys(entry.type, f"{prefix}{entry.name}.")
