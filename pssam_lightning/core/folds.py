"""Cross-fitting. Every stage of a fold learns from that fold's training rows alone.

The folds of one or more replicates train together as a stack, and each is then a member of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from torch import Tensor

from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.types import Floats, Ints

VALIDATION_FOLDS = 10  # without cross-fitting, one of these is held out
SUMMARY_ROWS = 20_000  # enough for means and quantiles
VALIDATION_ROWS = 4096  # enough to choose a step by


class Key(NamedTuple):
    seed: int
    replicate: int
    fold: int
    arm: int = 0  # for a stage that trains a network on each arm


@dataclass(frozen=True)
class Fold:
    key: Key
    sample: Sample  # all the replicate's real rows, with this fold's own propensities once it has them
    train: Ints
    weight: Floats  # of the training rows
    held_out: Ints
    synthetic: Sample | None = None
    fresh: int = 0  # how many of those stand under every arm; a stage's schedule allows for them
    hazards: dict[str, Tensor] | None = None  # for a time to event, the state of its fitted hazards

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.key[:3], crc32(purpose.encode()) + self.key.arm])

    def covariates(self) -> Floats:
        """Of the training rows, or of enough of them for means and quantiles."""
        return self.sample.x[at_most(self.train, SUMMARY_ROWS, self.rng("sample"))]

    def labels(self) -> tuple[Floats, Ints]:
        """The outcomes and arms of the real training rows."""
        return self.sample.y[self.train], self.sample.t[self.train]

    def training(self) -> Sample:
        """The real training rows, then the synthetic ones."""
        real = replace(self.sample.take(self.train), weight=self.weight)
        if self.synthetic is None:
            return real
        alone = None if real.cluster is None else real.cluster.max() + 1 + np.arange(len(self.synthetic))
        return Sample.join([real, replace(self.synthetic, cluster=alone)])

    def validation(self) -> Sample:
        return self.sample.take(at_most(self.held_out, VALIDATION_ROWS, self.rng("held out")))

    def observed(self) -> Fold:
        """Without the rows whose outcome is lost."""
        known = self.sample.observed
        train, held_out = known[self.train], self.held_out[known[self.held_out]]
        return replace(self, train=self.train[train], weight=self.weight[train], held_out=held_out)

    def changed(self, **columns: np.ndarray | None) -> Fold:
        """With other columns for its real rows."""
        return replace(self, sample=replace(self.sample, **columns))  # type: ignore[arg-type]


def split(sample: Sample, seed: int, replicate: int, folds: int, repeat: int = 0) -> list[Fold]:
    numbers, rows, made = fold_of(sample, seed, replicate, folds, repeat), sample.take(slice(None)), []
    for fold in range(folds):
        train, held_out = np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)
        key = Key(seed, replicate, fold + repeat * folds)
        made.append(Fold(key, rows, train, sample.weight[train].astype(np.float32), held_out))
    return made


def fold_of(sample: Sample, seed: int, replicate: int, folds: int, repeat: int = 0) -> Ints:
    rng = np.random.default_rng([seed, replicate, crc32(b"folds") + repeat])
    return deal_folds(sample, folds if folds > 1 else VALIDATION_FOLDS, rng)


def deal_folds(sample: Sample, folds: int, rng: np.random.Generator) -> Ints:
    """Each row's fold. Each arm is spread evenly, a cluster stays together, and outcomes play no part."""
    unit = np.arange(len(sample))
    if sample.cluster is not None:
        unit = np.unique(sample.cluster, return_inverse=True)[1]
    t = pd.factorize(sample.t)[0]  # numbered as they first appear, so that their labels play no part
    arm = np.bincount(unit, t) / np.bincount(unit)  # a cluster of mixed arms lies between them
    shuffled = rng.permutation(len(arm))
    fold = np.empty(len(arm), dtype=int)
    fold[shuffled[np.argsort(arm[shuffled], kind="stable")]] = np.arange(len(arm)) % folds
    return fold[unit]


def by_replicate(folds: Sequence[Fold]) -> list[slice]:
    """Where each replicate's folds lie in a stack."""
    count = sum(fold.key.replicate == folds[0].key.replicate for fold in folds)
    return [slice(start, start + count) for start in range(0, len(folds), count)]


def fold_numbers(folds: Sequence[Fold]) -> Ints | None:
    """The fold that holds each row out. None without cross-fitting."""
    numbers = [np.full(len(fold.held_out), number) for number, fold in enumerate(folds)]
    return out_of_fold(folds, numbers).astype(int) if len(folds) > 1 else None


def out_of_fold(folds: Sequence[Fold], held_out: Sequence[Floats], rest: Floats | None = None) -> Floats:
    """One replicate's held-out predictions, in row order. `rest` fills any rows that none holds out."""
    values = np.zeros((len(folds[0].sample), *held_out[0].shape[1:])) if rest is None else rest.astype(float)
    for fold, own in zip(folds, held_out, strict=True):
        values[fold.held_out] = own
    return values


def held_out_propensity(folds: Sequence[Fold]) -> Floats:
    """[row, arm] for one replicate."""
    return out_of_fold(folds, [f.sample.chances[f.held_out] for f in folds], folds[0].sample.chances)
