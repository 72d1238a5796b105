"""From matched folds to labelled synthetic rows, and the final model that learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pssam_lightning.augment.base import Augmenter, Unmatched
from pssam_lightning.augment.copy import Copy
from pssam_lightning.augment.custom import OwnGenerator
from pssam_lightning.augment.gan import GAN, PSSAM
from pssam_lightning.augment.matching import Matched
from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample, in_proportion
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.base import Fitted, apply
from pssam_lightning.models.held_out import Outcomes, check_finite, fit_outcomes
from pssam_lightning.models.model import Model
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment, Settings

MOST_SYNTHETIC_ROWS = 20_000  # for an arm of a fold; past this, each stands for several unmatched rows
AUGMENTERS: dict[str, type[Augmenter]] = {
    "pssam": PSSAM,
    "gan": GAN,
    "copy": Copy,
    "custom": OwnGenerator,
}


def generate(
    matched: Sequence[Matched], propensity: FittedPropensity, settings: Augment, task: Task, runner: Runner
) -> list[Matched]:
    """Each fold with a partner, in every other arm, for each unmatched row. Labels come later."""
    groups = [_unmatched(one) for one in matched]
    every = [group for own in groups for group in own]
    if not every:
        return list(matched)
    made = AUGMENTERS[settings.name](settings, task).partners(every, propensity, runner)
    check_finite("generator", [group.fold for group in every], made)
    partners = iter(made)
    return [
        replace(one, synthetic=Sample.join([_in_other_arms(group, next(partners), task) for group in own]))
        if own
        else one
        for one, own in zip(matched, groups, strict=True)
    ]


def _unmatched(matched: Matched) -> list[Unmatched]:
    fold, groups = matched.fold, []
    for matches, rows in zip(matched.matches, matched.unmatched, strict=False):
        if not len(rows):
            continue
        weight, own = fold.sample.weight[rows], replace(fold, key=fold.key._replace(arm=matches.other))
        if np.ptp(weight):  # a generator takes no weights, so it learns the population that they stand for
            rng = own.rng("resample")
            rows = rng.permutation(rows[in_proportion(weight, rng)])
        rows = rows if matched.whole else rows[:MOST_SYNTHETIC_ROWS]
        own = replace(own, train=rows, weight=np.full(len(rows), weight.sum() / len(rows)))
        signed = np.zeros(len(fold.sample), np.float32)
        signed[fold.train] = np.where(fold.labels()[1] == matches.focal, -1, 1) * matches.weights(fold.weight)
        groups.append(Unmatched(own, signed @ fold.sample.x / weight.sum(), matched.guide))
    return groups


def _in_other_arms(group: Unmatched, x: Floats, task: Task) -> Sample:
    arms = np.delete(np.arange(task.arms), group.fold.labels()[1][0])
    t, weight = np.repeat(arms, len(x)), np.tile(group.fold.weight, len(arms))
    return Sample(np.tile(x, (len(arms), 1)), t, weight=weight, synthetic=np.ones(len(t), bool))


@dataclass(frozen=True)
class Trained:
    final: Outcomes
    unaugmented: Outcomes | None  # a model that saw no synthetic row, where an estimate needs one
    labeller: Fitted


def label_and_fit(
    folds: Sequence[Fold],
    matched: Sequence[Matched],
    propensity: FittedPropensity,
    settings: Settings,
    task: Task,
    runner: Runner,
) -> Trained:
    parts, options = [one for one in matched if not one.whole], settings.augment
    if not (parts and any(one.synthetic for one in matched)):
        plain = fit_outcomes(settings.model, folds, task, runner.stage("model"))
        return Trained(plain, plain, plain.model)

    taught_by = folds if options.label_from == "all" else [one.matched_only() for one in parts]
    labeller = fit_outcomes(settings.labeller, taught_by, task, runner.stage("labeller"))
    unaugmented = labeller if settings.labeller == settings.model and taught_by is folds else None
    start = unaugmented.model if unaugmented and options.resume else None
    augmented = _labelled(parts, propensity, labeller.model, options.reuse)
    final = fit_outcomes(settings.model, augmented, task, runner.stage("model"), start)
    if unaugmented is None and settings.folds > 1:
        unaugmented = fit_outcomes(settings.model, folds, task, runner.stage("unaugmented"))
    return Trained(final, unaugmented, labeller.model)


def _labelled(
    parts: Sequence[Matched], propensity: FittedPropensity, labeller: Fitted, reuse: bool
) -> list[Fold]:
    """Each fold with its synthetic rows, scored and labelled by its own models."""
    xs = [one.fold.sample.x[:0] if one.synthetic is None else one.synthetic.x for one in parts]
    scores = apply(propensity.predict, xs)
    folds = []
    for one, own, outcomes in zip(parts, scores, apply(labeller.predict, xs, scores), strict=True):
        rows = one.synthetic and replace(one.synthetic, propensity=own, y=own_arm(outcomes, one.synthetic.t))
        folds.append(
            replace(one.fold, weight=one.weight if reuse and rows else one.fold.weight, synthetic=rows)
        )
    return folds


def labelled_for_export(whole: Matched, labeller: Model) -> Matched:
    """The whole replicate's synthetic rows are scored and labelled by all its folds together."""
    if whole.synthetic is None:
        return whole
    rows = replace(whole.synthetic, propensity=labeller.mean_propensity(whole.synthetic.x))
    if labeller.outcome is not None:
        rows = replace(rows, y=own_arm(labeller.mean_outcomes(rows.x), rows.t))
    return replace(whole, synthetic=rows)
