"""The rows and features that a model searches, where a table has too many."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.outcome import Outcome
from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.study import Layout, Task
from pssam_lightning.inference.patterns import Scan

WIDE, KEPT = 400, 200  # a table with more features than the first is screened to the second
SCREENING_ROWS = 10_000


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


def screen(folds: Sequence[Fold], outcome: Outcome) -> Tensor | None:
    """[fold, feature]: those that each fold's real training rows favour. None unless the table is wide."""
    if folds[0].sample.x.shape[1] <= WIDE:
        return None
    samples = (f.sample.take(at_most(f.observed().train, SCREENING_ROWS, f.rng("screen"))) for f in folds)
    return torch.tensor([promising(replace(s, y=outcome.capped(s.y, s.t)), KEPT) for s in samples])


def narrowed(fold: Fold, features: Tensor) -> Fold:
    kept = features.numpy()
    synthetic = fold.synthetic and replace(fold.synthetic, x=fold.synthetic.x[:, kept])
    return replace(fold.changed(x=fold.sample.x[:, kept]), synthetic=synthetic)


def narrowed_task(task: Task, features: Tensor) -> Task:
    """Folds keep different features, so every one is read as a number."""
    places = tuple(range(features.shape[1]))
    return replace(task, layout=Layout(tuple(map(str, places)), places))
