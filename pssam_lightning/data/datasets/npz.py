"""Benchmarks in the format of the published IHDP and Jobs files."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.arrays import BuiltInDataModule, SourceRows, make_replicate, numbered
from pssam_lightning.data.ordering import canonical
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import InputError
from pssam_lightning.files import sha256
from pssam_lightning.settings.datasets import Npz

REQUIRED = ("x", "t", "yf")
OPTIONAL = ("ycf", "mu0", "mu1", "e")

Arrays = dict[str, np.ndarray]


def read_arrays(path: Path) -> Arrays:
    """Other keys are never opened."""
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            arrays = {key: np.asarray(file[key]) for key in REQUIRED + OPTIONAL if key in file}
            found = ", ".join(file.files) or "nothing"
    except OSError as error:
        raise InputError(f"Can't open {path}: {error.strerror}. Check the path.") from error
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} isn't an .npz file of numeric arrays, or is damaged: {error}") from error
    if absent := [key for key in REQUIRED if key not in arrays]:
        raise InputError(f"{path} has no {' or '.join(absent)}. It needs x, t and yf, and holds {found}.")
    return check_arrays(arrays, str(path))


def check_arrays(arrays: Arrays, source: str) -> Arrays:
    """`x` as [row, covariate, replicate] and the rest as [row, replicate]."""
    x = arrays["x"]
    if x.ndim not in (2, 3) or x.size == 0:
        raise InputError(f"x in {source} has shape {x.shape}. It must be [row, covariate, replicate].")
    arrays["x"] = x = np.atleast_3d(x)
    for key, values in arrays.items():
        if key != "x":
            arrays[key] = values[:, None] if values.ndim == 1 else values
            if arrays[key].shape != x.shape[::2]:
                raise InputError(
                    f"{key} in {source} has shape {values.shape}. To agree with x it must be {x.shape[::2]}."
                )
        _check_values(key, arrays[key], source)
    return arrays


def _check_values(key: str, values: np.ndarray, source: str) -> None:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{key} in {source} holds {values.dtype.name} values. Save it as numbers.")
    if key in ("t", "e"):
        bad, wanted = ~np.isin(values, (0, 1)), "0 or 1"
    else:  # a missing covariate is imputed
        bad, wanted = np.isinf(values) if key == "x" else ~np.isfinite(values), "finite"
    if bad.any():
        cell = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(
            f"{key} in {source} is {values[cell]:g} in row {cell[0] + 1} of replicate {cell[-1] + 1}. "
            f"It must be {wanted}."
        )


def replicate_rows(arrays: Arrays, position: int) -> SourceRows:
    one = {key: values[..., position].astype(float) for key, values in arrays.items()}
    t = one["t"].astype(int)
    return SourceRows(
        numbered(one["x"]),
        t,
        one["yf"],
        effect=one["mu1"] - one["mu0"] if {"mu0", "mu1"} <= one.keys() else None,
        noisy_effect=(2 * t - 1) * (one["yf"] - one["ycf"]) if "ycf" in one else None,
        randomised=one["e"] == 1 if "e" in one else None,
    )


class ArraysDataModule(BuiltInDataModule):
    """Checked arrays of training rows, and of test rows if there are any."""

    parts: list[Arrays]
    keeps_columns = False

    def describe(self, name: str, source: str, digest: str) -> Study:
        x, t, y = (self.parts[0][key] for key in REQUIRED)
        for values, fault in ((t, "only one arm"), (y, "a constant outcome")):
            if (constant := (values == values[0]).all(axis=0)).any():
                raise InputError(
                    f"Replicate {constant.argmax() + 1} of {source} has {fault} in its {len(t)} rows, "
                    "so no effect can be estimated."
                )
        self.available = self.default_replicates = x.shape[2]
        binary = np.isin(y, (0, 1)).all()
        return Study(
            name=name,
            treatment="t",
            outcome="yf",
            kind=Binary() if binary else Continuous(),
            rows_read=sum(len(part["t"]) for part in self.parts),
            missing={name: int(n) for name, n in numbered(x[..., 0]).isna().sum().items() if n},
            sha256=digest,
            simulated=any(key in self.parts[0] for key in ("ycf", "mu0")),
            independent_replicates=not self._resplit(),
        )

    def _resplit(self) -> bool:
        """Whether all the replicates hold the same treatments and outcomes, as splits of one sample do."""
        pooled = np.concatenate([part["yf"] + 1j * part["t"] for part in self.parts])
        pooled.sort(axis=0)
        return bool((pooled == pooled[:, :1]).all())

    def position(self, number: int) -> int:
        return number - 1

    def replicate(self, number: int, seed: int) -> Replicate:
        train, *test = (replicate_rows(part, self.position(number)) for part in self.parts)
        return canonical(make_replicate(number, train, test[0] if test else None), self.keeps_columns)


class NpzDataModule(ArraysDataModule, Npz):
    """Every replicate of a training file, scored on the test file if there is one."""

    def read(self) -> Study:
        if self.train is None:
            raise InputError("dataset=npz needs dataset.train, the path of an .npz file with x, t and yf.")
        paths = [Path(str(path)).expanduser() for path in (self.train, self.test) if path is not None]
        self.parts = [read_arrays(path) for path in paths]
        x = self.parts[0]["x"]
        test_shape = self.parts[-1]["x"].shape
        if test_shape[1:] != x.shape[1:]:
            raise InputError(
                f"dataset.train has {x.shape[1]} covariates and {x.shape[2]} replicates, but dataset.test "
                f"has {test_shape[1]} and {test_shape[2]}. Give the two files of one benchmark."
            )
        name = paths[0].name.removesuffix(".npz").removesuffix(".train")
        return self.describe(name, str(paths[0]), sha256(*paths))
