"""The keys of each data set, and which DataModule takes them.

The DataModules import torch, so their arguments are restated here for `--help` and quick checks.
A test keeps the two in step.
"""

from dataclasses import asdict, dataclass, field, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from pssam_lightning.settings.section import Section, option

if TYPE_CHECKING:
    from pssam_lightning.data.datasets.module import CohortDataModule


@dataclass
class Dataset(Section):
    prefix: ClassVar[str] = "dataset."
    datamodule_class: ClassVar[str]  # in the module of pssam_lightning.data that has the data set's name
    files: ClassVar[tuple[str, ...]] = ()  # the keys that name a file
    required: ClassVar[tuple[str, ...]] = ()
    name: str = ""

    @classmethod
    def arguments(cls) -> list[str]:
        return [entry.name for entry in fields(cls) if entry.name != "name"]

    @classmethod
    def datamodule_type(cls) -> Any:
        package = "data" if cls.name == "nhefs" else "data.datasets"
        return getattr(import_module(f"pssam_lightning.{package}.{cls.name}"), cls.datamodule_class)

    def datamodule(self) -> "CohortDataModule":
        values = asdict(self)
        return self.datamodule_type()(**{key: values[key] for key in self.arguments()})


@dataclass
class IHDP(Dataset):
    datamodule_class: ClassVar[str] = "IHDPDataModule"
    name: str = "ihdp"
    test_share: float = option(0.1, 0, 0.5)
    realisation: int | None = option(None, 1, 1000)


@dataclass
class Jobs(Dataset):
    datamodule_class: ClassVar[str] = "JobsDataModule"
    name: str = "jobs"
    test_share: float = option(0.2, 0, 0.5)


@dataclass
class Npz(Dataset):
    datamodule_class: ClassVar[str] = "NpzDataModule"
    files: ClassVar[tuple[str, ...]] = ("train", "test")
    required: ClassVar[tuple[str, ...]] = ("train",)
    name: str = "npz"
    train: str | None = None
    test: str | None = None


@dataclass
class MLST(Dataset):
    datamodule_class: ClassVar[str] = "MLSTDataModule"
    files: ClassVar[tuple[str, ...]] = ("path",)
    name: str = "mlst"
    path: str | None = None
    treated: str | None = None
    control: str | None = None
    isolates: int = option(2006, 60, 20_000)
    sites: int = option(3198, 10, 10_000)


@dataclass
class Sources(Dataset):
    datamodule_class: ClassVar[str] = "SourcesDataModule"
    name: str = "sources"
    assignment: str = option("paper", choices=("paper", "confounded"))
    rows: int = option(2000, 100, 1_000_000)
    draw: int | None = option(None, 1)
    covariates: int = option(100, 4, 1000)
    noise: float = option(0.0, 0, 100)


@dataclass
class NHEFS(Dataset):
    datamodule_class: ClassVar[str] = "NHEFSDataModule"
    name: str = "nhefs"


@dataclass
class Table(Dataset):
    datamodule_class: ClassVar[str] = "TableDataModule"
    files: ClassVar[tuple[str, ...]] = ("path",)
    required: ClassVar[tuple[str, ...]] = ("path",)
    name: str = "table"
    path: str | None = None
    treatment: str | None = None
    outcome: str | None = None
    covariates: Any = None  # a list of columns, or `all`
    exclude: list[str] = field(default_factory=list)
    treated: str | None = None
    control: str | None = None
    event: str | None = None
    categorical: list[str] = field(default_factory=list)
    id: str | None = None
    allow_leaks: list[str] = field(default_factory=list)
    encoding: str = "utf-8"
    sheet: str | None = None


DATASETS: dict[str, type[Dataset]] = {
    kind.name: kind for kind in (IHDP, Jobs, Npz, MLST, Sources, NHEFS, Table)
}
