"""The S. aureus study: resistance is the treatment and nucleotide sites the covariates, with no outcome."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pssam_lightning.core.study import Exclusion, Study
from pssam_lightning.core.types import Ints
from pssam_lightning.data.datasets import clonal
from pssam_lightning.data.datasets.arrays import BuiltInDataModule, SourceRows, make_replicate
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.data.tables import cells, labels
from pssam_lightning.errors import InputError
from pssam_lightning.files import sha256
from pssam_lightning.settings.datasets import MLST, UserTable

LETTERS, CODES = ("A", "C", "G", "T"), ("1", "2", "3", "4")
FORMAT = "Give a UTF-8, comma-separated file with a label and then a base for each site on every line."


def sequences(bases: Ints, alphabet: tuple[str, ...], names: list[str]) -> pd.DataFrame:
    """A categorical column for each site, from bases numbered 0 to 3."""
    dtype = pd.CategoricalDtype(alphabet)
    sites = zip(names, np.asfortranarray(bases).T, strict=True)
    return pd.DataFrame({name: pd.Categorical.from_codes(site, dtype=dtype) for name, site in sites})


def site_names(count: int) -> list[str]:
    return [f"site{site + 1}" for site in range(count)]


def read_isolates(path: Path) -> tuple[pd.Series, pd.DataFrame]:
    """The labels and the sites. A first line that is mostly not bases is the header."""
    try:
        grid = pd.read_csv(path, header=None, dtype=object, na_filter=False).to_numpy()
    except OSError as error:
        raise InputError(f"Can't open {path}: {error.strerror or error}. Check dataset.path.") from error
    except ValueError as error:
        raise InputError(f"{path} can't be read: {str(error).strip()}. {FORMAT}") from error
    if min(grid.shape) < 2:
        raise InputError(f"{path} has {len(grid)} lines and {grid.shape[1] - 1} sites. {FORMAT}")

    places, distinct = pd.factorize(grid[:, 1:].ravel())
    spellings = [cell.strip().upper().removesuffix(".0") for cell in distinct]
    readings = {a: pd.Index(a).get_indexer(spellings).astype(np.int8)[places] for a in (LETTERS, CODES)}
    alphabet = max(readings, key=lambda a: np.count_nonzero(readings[a] >= 0))
    bases = readings[alphabet].reshape(len(grid), -1)
    names = ["label", *site_names(bases.shape[1])]
    if np.mean(bases[0] >= 0) < 0.5:
        names, grid, bases = [name.strip() for name in grid[0]], grid[1:], bases[1:]
        lookup = cells.Lookup(names)
        for name in names:
            lookup.column(name)  # refuses a duplicate

    for site in np.flatnonzero((bases < 0).any(axis=0))[:1]:
        column = pd.Series(grid[:, site + 1], name=names[site + 1])
        advice = "Correct the cell, or leave out that isolate or site."
        cells.refuse_cells(column, bases[:, site] < 0, f"none of {', '.join(alphabet)}", advice)
    return pd.Series(grid[:, 0], name=names[0]), sequences(bases, alphabet, names[1:])


class MLSTDataModule(BuiltInDataModule, MLST):
    """The isolates of `path`, or one simulated population of `isolates` x `sites`. Replicates are repeats."""

    def read(self) -> Study:
        if self.path is None:
            bases, resistant = clonal.simulate(self.isolates, self.sites, np.random.default_rng(0))
            label = pd.Series(resistant, name="resistant")
            sites = sequences(bases, LETTERS, site_names(self.sites))
            note = "These isolates are simulated. They are not the paper's, and say nothing of S. aureus."
            study = Study("Simulated MLST isolates", "resistant", None, notes=(note,), simulated=True)
        else:
            path = Path(str(self.path)).expanduser()
            label, sites = read_isolates(path)
            study = Study(path.name, str(label.name), None, sha256=sha256(path))

        arms = labels.read_treatment(label, {}, UserTable(treated=self.treated, control=self.control))
        rows = SourceRows(sites, arms.values).take(np.flatnonzero(arms.values >= 0))
        self.first = make_replicate(1, rows)
        left_out = {"missing treatment": labels.MISSING, "another treatment": labels.OTHER}
        counts = {reason: int(np.sum(arms.values == code)) for reason, code in left_out.items()}
        return replace(
            study,
            arms=arms.labels,
            rows_read=len(label),
            exclusions=tuple(Exclusion(reason, neither=count) for reason, count in counts.items() if count),
        )

    def replicate(self, number: int, seed: int) -> Replicate:
        return replace(self.first, number=number)
