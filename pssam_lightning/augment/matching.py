"""Which rows find a partner, and which need one made.

Each row of the smallest arm takes its nearest row of every other arm. A row that none took is unmatched. With
a synthetic partner for it in each other arm, all the arms weigh the same and hold the same kinds of row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from pssam_lightning.core.folds import Fold, by_replicate, held_out_propensity
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.data.tables.cells import find_column
from pssam_lightning.errors import InputError
from pssam_lightning.inference.balance import largest_ks, pooled_sd, smd
from pssam_lightning.inference.matching import Matches, match
from pssam_lightning.settings import Settings

FEWEST_UNMATCHED = 15


@dataclass(frozen=True)
class Matched:
    """A fold after matching. Matches and weights are of its training rows."""

    fold: Fold
    guide: int  # the place in the stack of the propensity model that steers its generator
    strata: Ints | None  # the groups of exact matching
    matches: tuple[Matches, ...]  # the smallest arm's, with each other arm
    matched_weight: Floats  # in the matched sample; 0 for a row that is left out
    weight: Floats  # beside the synthetic rows
    unmatched: tuple[Ints, ...] = ()  # for each of `matches`, in random order; empty if there are too few
    skipped: str = ""  # why there will be no synthetic rows, although they were asked for
    synthetic: Sample | None = None
    fresh: int = 0  # how many of them, the last, are no row's partner and stand under every arm

    @property
    def whole(self) -> bool:
        """Whether it has all of a replicate's rows. It is then for export, and feeds no interval."""
        return not len(self.fold.held_out)

    @property
    def arms(self) -> int:
        return len(self.matches) + 1

    @property
    def distinct(self) -> Floats:
        """The synthetic rows' covariates, with each fresh row's once."""
        if self.synthetic is None:
            return self.fold.sample.x[:0]
        return self.synthetic.x[: len(self.synthetic) - self.fresh + self.fresh // self.arms]

    def labelled(self, propensity: Floats, outcomes: Floats) -> Sample:
        """The synthetic rows, from each arm's chance and outcome for the `distinct` ones."""
        assert self.synthetic is not None
        partners, fresh = np.split(np.arange(len(propensity)), [len(self.synthetic) - self.fresh])
        rows = np.append(partners, np.tile(fresh, self.arms))
        return replace(self.synthetic, propensity=propensity[rows], y=outcomes[rows, self.synthetic.t])

    def matched_only(self) -> Fold:
        fold, kept = self.fold, self.matched_weight > 0
        return replace(fold, train=fold.train[kept], weight=fold.weight[kept]) if kept.any() else fold


def match_stack(replicates: Sequence[Replicate], folds: Sequence[Fold], settings: Settings) -> list[Matched]:
    """The folds, if a model will learn from their synthetic rows, and then each whole replicate."""
    in_folds, for_export = [], []
    for replicate, place in zip(replicates, by_replicate(folds), strict=True):
        own, strata = folds[place], exact_groups(replicate, settings)
        balanced = settings.augment.active and (not replicate.encoding.columns or already_balanced(own))
        taught = settings.learns_from_synthetic and replicate.train.observed.any()
        for guide, fold in enumerate(own if taught else (), place.start):
            in_folds.append(match_fold(fold, guide, strata, settings, balanced))
        for_export.append(match_fold(whole_fold(own), place.start, strata, settings, balanced))
    return in_folds + for_export


def exact_groups(replicate: Replicate, settings: Settings) -> Ints | None:
    if not settings.matching.exact:
        return None
    names, t = (
        [find_column(name, replicate.encoding.columns) for name in settings.matching.exact],
        replicate.train.t,
    )
    groups = replicate.train.covariates.groupby(names, dropna=False, observed=True).ngroup().to_numpy()
    if not np.intersect1d(groups[t == 0], groups[t > 0]).size:
        raise InputError(f"matching.exact: no treated row agrees with a control on {', '.join(names)}.")
    return groups


def whole_fold(folds: Sequence[Fold]) -> Fold:
    """Every row of a replicate, with the mean of its folds' propensities."""
    first = folds[0].changed(propensity=np.mean([fold.sample.chances for fold in folds], axis=0))
    rows, weight = np.arange(len(first.sample)), first.sample.weight.astype(np.float32)
    return Fold(first.key._replace(fold=len(folds)), first.sample, rows, weight, rows[:0])


def already_balanced(folds: Sequence[Fold]) -> bool:
    """Whether the arms differ little, or no more than they would in a randomised trial."""
    x, t, weight = folds[0].sample.x, folds[0].sample.t, folds[0].sample.weight
    noise = float(np.sqrt(np.sum(1 / np.sort(np.bincount(t))[:2])))
    by_chance = np.clip(ndtri(1 - 0.005 / x.shape[1] / t.max()) * noise, 0.1, 0.25)
    if np.abs(smd(x, t, weight, pooled_sd(x, t))).max() > by_chance:
        return False
    return largest_ks(held_out_propensity(folds), t, weight) < max(
        0.1, 1.63 * noise
    )  # the KS test's 1% point


def match_fold(fold: Fold, guide: int, strata: Ints | None, settings: Settings, balanced: bool) -> Matched:
    rows, sizes = fold.train, np.bincount(fold.sample.t)
    focal = len(sizes) - 1 - int(sizes[::-1].argmin())  # in a tie, not the control
    t, chances, groups = (
        fold.sample.t[rows],
        fold.sample.chances[rows],
        None if strata is None else strata[rows],
    )
    rng, others = fold.rng("match"), [arm for arm in range(len(sizes)) if arm != focal]
    matches = tuple(match(chances, t, (focal, arm), settings.matching, rng, groups) for arm in others)
    each = np.array([own.weights(fold.weight) for own in matches])
    used = np.where(t == focal, each.mean(0), each.sum(0))
    result = Matched(fold, guide, strata, matches, used, fold.weight)
    if not settings.augment.active:
        return result
    if balanced:
        return replace(result, skipped="the arms differed little, or no more than chance would make them")
    result, rng = replace(result, weight=np.where(used > 0, used, fold.weight)), fold.rng("order")
    unmatched = [rng.permutation(rows[(used == 0) & (t == arm)]) for arm in others]
    if (most := max(map(len, unmatched))) < FEWEST_UNMATCHED:
        return replace(result, skipped=f"matching left {most} rows without a partner, too few to learn from")
    return replace(
        result, unmatched=tuple(own if len(own) >= FEWEST_UNMATCHED else own[:0] for own in unmatched)
    )
