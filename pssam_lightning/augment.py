"""Match, generate, label: the balanced data of each member, and of each whole replicate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from pssam_lightning.inference.balance import ks, pooled_sd, smd
from pssam_lightning.inference.matching import Matches, match
from pssam_lightning.members import Member, by_replicate, out_of_fold
from pssam_lightning.models import gan
from pssam_lightning.models.task import Predictor, Task, apply
from pssam_lightning.records import Floats, Ints, State, Synthetic
from pssam_lightning.settings import Settings

FEWEST_UNMATCHED = 15
MOST_SYNTHETIC_ROWS = 20_000  # for a fold; past this, each stands for several unmatched rows


@dataclass(frozen=True)
class Matched:
    """A member after matching. Weights are of its training rows."""

    member: Member
    matches: Matches
    weight: Floats  # reuse for a partner, and 1 for every other row
    unmatched: Ints  # the rows to make partners for; none if augmentation is skipped
    skipped: str = ""  # why


def whole_member(folds: Sequence[Member]) -> Member:
    """One further member with all of a replicate's rows. It is for export, and feeds no interval."""
    first, count = folds[0], len(folds[0].t)
    return replace(
        first,
        key=(*first.key[:2], len(folds)),
        propensity=np.mean([member.propensity for member in folds], axis=0),
        train=np.arange(count),
        weight=np.ones(count, np.float32),
        held_out=np.arange(0),
    )


def already_balanced(folds: Sequence[Member]) -> bool:
    """Whether the arms differ little, or no more than they would in a randomised trial."""
    x, t = folds[0].x, folds[0].t
    ones, noise = np.ones(len(t)), float(np.sqrt(np.sum(1 / np.bincount(t))))
    by_chance = np.clip(ndtri(1 - 0.005 / x.shape[1]) * noise, 0.1, 0.25)
    if np.abs(smd(x, t, ones, pooled_sd(x, t))).max() > by_chance:
        return False
    propensity = out_of_fold(folds, [m.propensity[m.held_out] for m in folds], folds[0].propensity)
    return bool(ks(propensity, t, ones) < max(0.1, 1.63 * noise))  # the KS test's 1% point


def match_member(member: Member, strata: Ints | None, settings: Settings, balanced: bool) -> Matched:
    rows, smaller = member.train, int(member.t.mean() <= 0.5)
    own_strata = None if strata is None else strata[rows]
    matches = match(
        member.propensity[rows], member.t[rows], smaller, settings.matching, member.rng("match"), own_strata
    )
    if settings.augment.name == "none":
        return Matched(member, matches, member.weight, rows[:0])
    if balanced:
        return Matched(member, matches, member.weight, rows[:0], "the arms were already balanced")
    weight = np.where(matches.weight > 0, matches.weight, 1)
    unmatched = rows[(matches.weight == 0) & (member.t[rows] != smaller)]
    if len(unmatched) < FEWEST_UNMATCHED:
        reason = f"matching left {len(unmatched)} rows without a partner, too few to learn from"
        return Matched(member, matches, weight, rows[:0], reason)
    return Matched(member, matches, weight, member.rng("order").permutation(unmatched))


def match_stack(
    members: Sequence[Member], strata: Sequence[Ints | None], settings: Settings
) -> tuple[list[Matched], list[Matched]]:
    """The folds, and the whole replicates."""
    folds: list[Matched] = []
    wholes = []
    for own, groups in zip((members[place] for place in by_replicate(members)), strata, strict=True):
        balanced = settings.augment.name != "none" and already_balanced(own)
        folds += [match_member(member, groups, settings, balanced) for member in own]
        wholes.append(match_member(whole_member(own), groups, settings, balanced))
    return folds, wholes


def synthesise(
    matched: Sequence[Matched], guide_of: Sequence[int], guides: State, settings: Settings, task: Task
) -> list[Synthetic | None]:
    """A partner of the other treatment for each unmatched row. Propensities and labels come later."""
    orders = {
        i: _order(m, guide)
        for i, (m, guide) in enumerate(zip(matched, guide_of, strict=True))
        if len(m.unmatched)
    }
    if settings.augment.name == "copy" or not orders:
        rows = [order.member.x[order.rows] for order in orders.values()]
    else:
        rows = gan.generate(list(orders.values()), guides, settings, task)
    synthetic: list[Synthetic | None] = [None] * len(matched)
    for index, x in zip(orders, rows, strict=True):
        own, count = matched[index], len(x)
        t, weight = np.full(count, own.matches.focal), np.full(count, len(own.unmatched) / count)
        synthetic[index] = Synthetic(x, t, np.zeros(count), weight)
    return synthetic


def _order(matched: Matched, guide: int) -> gan.Order:
    member, matches = matched.member, matched.matches
    signed = np.zeros(len(member.t), np.float32)
    signed[member.train] = np.where(member.t[member.train] == matches.focal, -1, 1) * matches.weight
    rows = matched.unmatched[:MOST_SYNTHETIC_ROWS] if len(member.held_out) else matched.unmatched
    return gan.Order(member, rows, signed @ member.x / len(matched.unmatched), guide)


def matched_only(matched: Matched) -> Member:
    member, kept = matched.member, matched.matches.weight > 0
    return replace(member, train=member.train[kept], weight=member.weight[kept]) if kept.any() else member


def labelled(synthetic: Synthetic, outcomes: Floats) -> Synthetic:
    return replace(synthetic, y=outcomes[np.arange(len(outcomes)), synthetic.t])


def label(
    folds: Sequence[Matched],
    generated: Sequence[Synthetic | None],
    score: Predictor,
    labeller: Predictor,
    settings: Settings,
) -> list[Member]:
    """Each member with its synthetic rows, scored and labelled by its own models."""
    xs = [m.member.x[:0] if s is None else s.x for m, s in zip(folds, generated, strict=False)]
    scores = apply(score, xs)
    members = []
    for matched, synthetic, p, outcomes in zip(
        folds, generated, scores, apply(labeller, xs, scores), strict=False
    ):
        synthetic = synthetic and labelled(replace(synthetic, propensity=p), outcomes)
        weight = matched.weight if settings.augment.reuse and synthetic else matched.member.weight
        members.append(replace(matched.member, weight=weight, synthetic=synthetic))
    return members
