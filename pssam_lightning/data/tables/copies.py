"""Rows that are exact copies of others, as after a bad join, told from rows that are alike by chance."""

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.types import Ints

FEWEST_PATTERNS = 20  # of distinct rows; fewer say nothing about chance
FEWEST_PAIRS = 10


def find_copies(cohort: Cohort) -> Ints | None:
    """A number for each row, which its copies share. None if chance explains the ties."""
    if cohort.covariates.columns.empty:  # equal outcomes alone are no sign of a copy
        return None
    # Without an outcome, it is the treatment in which rows with the same covariates might differ.
    last, others = (cohort.y, cohort.t) if cohort.observed.any() else (cohort.t, np.zeros_like(cohort.t))
    alike = others
    for _, column in cohort.covariates.items():
        alike = _refine(alike, column)
        if alike.max() == len(alike) - 1:
            return None
    value = _refine(np.zeros_like(alike), last)
    same = _refine(alike, value)
    sizes = np.bincount(same)
    if not FEWEST_PATTERNS <= len(sizes) < len(same):
        return None
    if (copies := np.gcd.reduce(sizes)) > 1:
        # The whole table was repeated. That shows even among few patterns, whose chance ties stay apart.
        return _refine(same, pd.Series(same).groupby(same).cumcount().to_numpy() // copies)

    pairs_alike, pairs_same = _pairs(alike), _pairs(same)
    # How often two rows that differ elsewhere have the same last value.
    chance = (_pairs(value) - pairs_same + 1) / (len(same) * (len(same) - 1) / 2 - pairs_alike + 1)
    far_more_agree = pairs_same >= max(FEWEST_PAIRS, 30 * chance * pairs_alike)
    expected_to_differ = pairs_alike * (1 - chance)
    hardly_any_differ = (
        expected_to_differ >= FEWEST_PAIRS and pairs_alike - pairs_same <= expected_to_differ / 20
    )
    # In a few large cells, agreement only says that the covariates predict well.
    return same if (far_more_agree or hardly_any_differ) and len(sizes) >= len(same) / 10 else None


def _refine(groups: Ints, values: pd.Series | np.ndarray) -> Ints:
    codes = pd.factorize(values)[0] + 1
    return pd.factorize(groups * (codes.max() + 1) + codes)[0]


def _pairs(groups: Ints) -> float:
    sizes = np.bincount(groups)
    return float(sizes @ (sizes - 1) / 2)
