"""The DataModule that each data set's keys stand for."""

from collections.abc import Callable

from pssam_lightning.data.datasets.custom import adopt
from pssam_lightning.data.datasets.ihdp import IHDPDataModule
from pssam_lightning.data.datasets.jobs import JobsDataModule
from pssam_lightning.data.datasets.mlst import MLSTDataModule
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.datasets.npz import NpzDataModule
from pssam_lightning.data.datasets.relapse import RelapseDataModule
from pssam_lightning.data.datasets.sources import SourcesDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.nhefs import NHEFSDataModule
from pssam_lightning.settings.datasets import Dataset

DATAMODULES: dict[str, Callable[..., CohortDataModule]] = {
    "ihdp": IHDPDataModule,
    "jobs": JobsDataModule,
    "npz": NpzDataModule,
    "mlst": MLSTDataModule,
    "sources": SourcesDataModule,
    "nhefs": NHEFSDataModule,
    "relapse": RelapseDataModule,
    "table": TableDataModule,
    "custom": adopt,
}


def datamodule(dataset: Dataset) -> CohortDataModule:
    return DATAMODULES[dataset.name](**{key: value for key, value in vars(dataset).items() if key != "name"})
