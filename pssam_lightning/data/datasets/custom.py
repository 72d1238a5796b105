"""A user's own LightningDataModule, read into arrays with every row once."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.loaders import read_loaders, row_keys
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.datasets.npz import Arrays, ArraysDataModule, check_arrays
from pssam_lightning.errors import InputError
from pssam_lightning.nn.isolation import seeded_globals
from pssam_lightning.settings.datasets import CustomDataset

SAME_ROWS = "Test rows are among the training rows too, so the scores on them are not held out."


def adopt(module: Any, estimand: str | None = None) -> CohortDataModule:
    if isinstance(module, CohortDataModule):
        module.estimand = estimand or module.estimand
        return module
    if not all(hasattr(module, hook) for hook in ("prepare_data", "setup", "train_dataloader")):
        raise InputError(f"dataset.module is a {type(module).__name__}. It must be a LightningDataModule.")
    return CustomDataModule(module=module, estimand=estimand)


class CustomDataModule(ArraysDataModule, CustomDataset):
    """Validation rows join the training rows, since the folds hold rows out. Replicates are repeats."""

    keeps_columns = True  # its owner's network may read meaning into a column's place

    def read(self) -> Study:
        # An unseeded `random_split` in `setup` must give the same rows to every job and to evaluate.py.
        with seeded_globals(0):
            self.module.prepare_data()
            self.module.setup("fit")
            train, validation = self._rows("train"), self._rows("val")
            if self._has("test"):
                self.module.setup("test")
            test = self._rows("test")
        if train is None:
            raise InputError(f"{self._source('train')} gives no rows. It must yield batches of (x, t, y).")
        for stage, rows in (("val", validation), ("test", test)):
            if rows is not None and rows["x"].shape[1] != train["x"].shape[1]:
                raise InputError(
                    f"{self._source(stage)} gives {rows['x'].shape[1]} covariates, and the training rows "
                    f"have {train['x'].shape[1]}."
                )
        if validation is not None:
            new = ~_among(validation, train) & (True if test is None else ~_among(validation, test))
            train = {
                key: np.concatenate([train[key], validation[key][new]]) for key in train if key in validation
            }
        self.parts = [train] if test is None else [train, test]
        digest = hashlib.sha256(b"".join(part[key].tobytes() for part in self.parts for key in sorted(part)))
        study = self.describe(type(self.module).__name__, self._source("train"), digest.hexdigest())
        self.available = None
        return replace(
            study, outcome="y", warnings=(SAME_ROWS,) if test and _among(test, train).any() else ()
        )

    def position(self, number: int) -> int:
        return 0

    def _source(self, stage: str) -> str:
        return f"{type(self.module).__name__}.{stage}_dataloader()"

    def _has(self, stage: str) -> bool:
        # By name, since `lightning.pytorch` and `pytorch_lightning` each have this base class.
        hook = getattr(self.module, f"{stage}_dataloader", None)
        return hook is not None and not getattr(hook, "__qualname__", "").startswith("DataHooks.")

    def _rows(self, stage: str) -> Arrays | None:
        loaders = getattr(self.module, f"{stage}_dataloader")() if self._has(stage) else None
        columns = None if loaders is None else read_loaders(loaders, self._source(stage))
        if not columns:
            return None
        arrays = check_arrays(columns, self._source(stage))
        arrays["yf"] = arrays.pop("y")
        return arrays


def _among(rows: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> np.ndarray:
    """Which rows are rows of `others` over again. Where values are few, two people may be alike by chance."""
    own, other = (row_keys([part[key] for key in ("x", "t", "yf")]) for part in (rows, others))
    values = np.column_stack([others["x"][..., 0], others["yf"]])
    if any(len(np.unique(column)) > max(20, 0.9 * len(column)) for column in values.T):
        return np.isin(own, other)
    return np.full(len(own), np.array_equal(np.sort(own), np.sort(other)))
