"""Which real rows of a fold are imitated, and by how many synthetic ones."""

from dataclasses import replace

import numpy as np

from pssam_lightning.augment.base import Group
from pssam_lightning.augment.matching import FEWEST_UNMATCHED, Matched
from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import in_proportion
from pssam_lightning.core.types import Ints
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.settings import Settings

MOST_PARTNERS = 20_000  # for an arm of a fold; past this, each stands for several unmatched rows
MOST_FRESH_ROWS = 40_000  # in all the arms together
MOST_FRESH_CELLS = 4_000_000
OVERLAP = 0.05  # the arms overlap where each one's chance is at least this part of its share of the rows


def groups_of(matched: Matched, encoding: Encoding, settings: Settings) -> list[Group]:
    """Each arm's unmatched rows, and last any that fresh rows are modelled on."""
    groups = _unmatched(matched, encoding)
    return groups and groups + _overlapping(matched, encoding, settings.fresh)


def _unmatched(matched: Matched, encoding: Encoding) -> list[Group]:
    fold, groups = matched.fold, []
    for matches, rows in zip(matched.matches, matched.unmatched, strict=False):
        if not len(rows):
            continue
        total, own = fold.sample.weight[rows].sum(), _population(fold, rows, matches.other)
        own = own if matched.whole else replace(own, train=own.train[:MOST_PARTNERS])
        signed = np.zeros(len(fold.sample), np.float32)
        signed[fold.train] = np.where(fold.labels()[1] == matches.focal, -1, 1) * matches.weights(fold.weight)
        count, arms = len(own.train), np.delete(np.arange(matched.arms), matches.other)
        groups.append(
            Group(matched, encoding, own, count, float(total / count), arms, signed @ fold.sample.x / total)
        )
    return groups


def _overlapping(matched: Matched, encoding: Encoding, multiple: float) -> list[Group]:
    """No group if the table is so large or wide that the rows it could take would add little."""
    fold, arms, features = matched.fold, matched.arms, matched.fold.sample.x.shape[1]
    room = min(MOST_FRESH_ROWS, MOST_FRESH_CELLS // features) // arms
    if not multiple or room < len(fold.sample) / 2 or not fold.sample.observed.any():
        return []
    shares = np.bincount(fold.labels()[1], fold.weight) / fold.weight.sum()
    rows = fold.train[(fold.sample.chances[fold.train] >= OVERLAP * shares).all(1)]
    count = min(round(multiple * len(rows)), room)
    if min(len(rows), count) < FEWEST_UNMATCHED:
        return []
    own = _population(fold, fold.rng("overlap").permutation(rows), arms)
    weight = float(fold.sample.weight[rows].mean())
    return [Group(matched, encoding, own, count, weight, np.arange(arms), np.zeros(features))]


def _population(fold: Fold, rows: Ints, number: int) -> Fold:
    """A generator takes no weights, so it learns the population that the rows stand for."""
    own, weight = replace(fold, key=fold.key._replace(arm=number)), fold.sample.weight[rows]
    if np.ptp(weight):
        rng = own.rng("resample")
        rows = rng.permutation(rows[in_proportion(weight, rng)])
    return replace(own, train=rows, weight=np.ones(len(rows)))
