"""The rows and features that a model searches, where a table has too many."""

import numpy as np

from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.inference.patterns import Scan


def subset(rows: Sample, limit: int, rng: np.random.Generator) -> Sample:
    return rows if len(rows) <= limit else rows.take(at_most(np.arange(len(rows)), limit, rng))


def promising(rows: Sample, limit: int) -> list[int]:
    """The features, or on a wide table those that go most with the outcome: as a line, curve or product."""
    if rows.x.shape[1] <= limit:
        return list(range(rows.x.shape[1]))
    within = rows.y - (np.bincount(rows.t, rows.y) / np.bincount(rows.t).clip(1))[rows.t]
    # A column that modifies the effect may go with the outcome in opposite ways in the arms.
    targets = [within * (rows.t == arm) for arm in np.unique(rows.t)]
    scan = Scan(rows.x, np.column_stack([within, *targets]))
    strength = scan.strengths(within) + sum(map(scan.strengths, targets))
    return np.sort(np.argsort(-strength)[:limit]).tolist()
