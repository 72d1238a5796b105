"""The `dataset.*` keys of each data set. Hydra's schemas and the DataModules are both these classes.

A field's type says how the command line reads it: `str`, and lists and mappings of `str`, arrive as typed.
"""

from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pssam_lightning.settings.section import Section, option

File = str | Path | None
Text = Annotated[Any, "a string or a list of strings"]  # OmegaConf has no union with a list


@dataclass
class Dataset(Section):
    prefix: ClassVar[str] = "dataset."
    required: ClassVar[tuple[str, ...]] = ()  # the keys that it can't do without
    name: Any = field(default="", kw_only=True)  # Any, since LightningDataModule has a `name` too
    _: KW_ONLY
    estimand: str | None = option(None, choices=("ate", "att", "overlap"))  # unset, the overlap chooses

    @classmethod
    def files(cls) -> list[str]:
        """The keys that name a file."""
        return [entry.name for entry in fields(cls) if entry.type == File]


@dataclass
class IHDP(Dataset):
    realisations: ClassVar[int] = 1000
    name: Any = field(default="ihdp", kw_only=True)
    test_share: float = option(0.1, 0, 0.5)
    realisation: int | None = option(None, 1, realisations)


@dataclass
class Jobs(Dataset):
    name: Any = field(default="jobs", kw_only=True)
    test_share: float = option(0.2, 0, 0.5)


@dataclass
class Npz(Dataset):
    required: ClassVar[tuple[str, ...]] = ("train",)
    name: Any = field(default="npz", kw_only=True)
    train: File = None
    test: File = None


@dataclass
class MLST(Dataset):
    name: Any = field(default="mlst", kw_only=True)
    path: File = None
    treated: str | None = None
    control: str | None = None
    isolates: int = option(2006, 60, 20_000)
    sites: int = option(3198, 10, 10_000)


@dataclass
class Sources(Dataset):
    name: Any = field(default="sources", kw_only=True)
    assignment: str = option("paper", choices=("paper", "confounded"))
    rows: int = option(2000, 100, 1_000_000)
    draw: int | None = option(None, 1)
    covariates: int = option(100, 4, 1000)
    noise: float = option(0.0, 0, 100)  # the SD added to each covariate; without it they have rank 4


@dataclass
class NHEFS(Dataset):
    name: Any = field(default="nhefs", kw_only=True)


@dataclass
class Relapse(Dataset):
    name: Any = field(default="relapse", kw_only=True)
    horizon: float | None = 60.0
    measure: str = "risk"


@dataclass
class UserTable(Dataset):
    """docs/tables.md describes the keys. From Python, a name or a label may also be a number."""

    required: ClassVar[tuple[str, ...]] = ("path",)
    name: Any = field(default="table", kw_only=True)
    path: File = None
    _: KW_ONLY
    treatment: str | None = None
    outcome: str | None = None
    covariates: Text = None  # a list of columns, or `all`
    exclude: list[str] = field(default_factory=list)
    treated: str | None = None
    control: str | None = None
    event: str | None = None
    time: str | None = None
    censored: str | None = None
    horizon: float | None = option(None, 1e-300, 1e300)
    measure: str = option("risk", choices=("risk", "rmst"))
    categorical: list[str] = field(default_factory=list)
    id: str | None = None
    allow_leaks: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    missing: dict[str, list[str]] = field(default_factory=dict)
    cluster: str | None = None
    weights: str | None = None
    strata: str | None = None
    randomised: bool = False
    propensity: Text = None  # a column, or a list with one for each arm
    missing_outcome: str = option("weight", choices=("weight", "drop"))
    decimal: str | None = option(None, choices=("point", "comma", ".", ","))
    encoding: str | None = None
    sheet: str | None = None


@dataclass
class CustomDataset(Dataset):
    required: ClassVar[tuple[str, ...]] = ("module",)
    name: Any = field(default="custom", kw_only=True)
    module: Any = None  # a LightningDataModule


DATASETS: dict[str, type[Dataset]] = {
    kind.name: kind for kind in (IHDP, Jobs, Npz, MLST, Sources, NHEFS, Relapse, UserTable, CustomDataset)
}
