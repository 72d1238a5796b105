"""Encoded features and covariates, in their owner's names and units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.analysis.wording import measured
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.features import Numbers
from pssam_lightning.errors import InputError

FEW_VALUES = 5  # a numeric covariate with no more values than this is grouped by value


@dataclass(frozen=True)
class Features:
    """A feature's mean times `scale` plus `centre` is a mean in the user's units, or else a share of rows."""

    names: list[str]
    kinds: list[str]  # "mean" or "share"
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, encoding: Encoding) -> Features:
        names, centre, scale = list(encoding.layout.names), encoding.centre, encoding.scale
        numeric = np.isin(np.arange(len(names)), encoding.layout.numeric)
        parts = dict(zip(encoding.columns, encoding.parts, strict=True))
        for feature in np.flatnonzero(~numeric & ((centre != 0) | (scale != 1))):
            higher = parts[encoding.sources[feature]].levels[1]  # of two values, such as 1 and 2
            names[feature] += f": {higher}"
        kinds = np.where(numeric, "mean", "share").tolist()
        return cls(names, kinds, np.where(numeric, centre, 0), np.where(numeric, scale, 1))


def named_covariates(key: str, names: Sequence[str], covariates: Sequence[str]) -> list[str]:
    """The covariates that a setting names."""
    try:
        return list(dict.fromkeys(cells.find_column(name, covariates) for name in names))
    except InputError as error:
        raise InputError(f"{key} must name covariates. {error}") from None


def covariate_groups(encoding: Encoding, covariates: pd.DataFrame, position: int) -> tuple[Ints, list[str]]:
    """Each row's group and the groups' names: a covariate's labels or quartiles, then its gaps."""
    column = covariates.iloc[:, position]
    if isinstance(encoding.parts[position], Numbers):
        codes, names = _number_groups(cells.read_numbers(column)[0])
    else:
        codes, names = cells.read_labels(column)
    return np.where(codes < 0, len(names), codes), [*names, "missing"]


def _number_groups(values: Floats) -> tuple[Ints, list[str]]:
    seen = values[~np.isnan(values)]
    cuts = np.unique(seen)
    if len(cuts) <= FEW_VALUES:
        names = list(map(cells.briefly, cuts.tolist()))
    else:
        cuts = np.unique(np.minimum(np.quantile(seen, [0.25, 0.5, 0.75], method="lower"), cuts[-2]))
        edges = [measured(cut, 10) if 1000 <= abs(cut) < 1e12 else f"{cut:.4g}" for cut in cuts.tolist()]
        middle = [f"over {edges[i - 1]} to {edges[i]}" for i in range(1, len(edges))]
        names = [f"up to {edges[0]}", *middle, f"over {edges[-1]}"]
    return np.where(np.isnan(values), -1, np.searchsorted(cuts, values)), names
