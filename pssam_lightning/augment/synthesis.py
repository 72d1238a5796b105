"""From matched folds to labelled synthetic rows, and the final model that learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pssam_lightning.augment.base import Augmenter, Group
from pssam_lightning.augment.copy import Copy
from pssam_lightning.augment.custom import OwnGenerator
from pssam_lightning.augment.gan import GAN, PSSAM
from pssam_lightning.augment.groups import groups_of
from pssam_lightning.augment.matching import Matched
from pssam_lightning.augment.tilting import tilted
from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.inference.losses import outdoes
from pssam_lightning.models.base import Fitted, apply
from pssam_lightning.models.held_out import Outcomes, check_finite, fit_outcomes
from pssam_lightning.models.model import Model
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Auto, Settings

SHARED_FROM_ROWS = 100_000
AUGMENTERS: dict[str, type[Augmenter]] = {
    "pssam": PSSAM,
    "gan": GAN,
    "copy": Copy,
    "custom": OwnGenerator,
}


def generate(
    replicates: Sequence[Replicate],
    matched: Sequence[Matched],
    propensity: FittedPropensity,
    settings: Settings,
    task: Task,
    runner: Runner,
) -> list[Matched]:
    """Each fold with a partner in every other arm for each unmatched row, then fresh rows under every arm."""
    encodings, options = {replicate.number: replicate.encoding for replicate in replicates}, settings.augment
    groups = [groups_of(one, encodings[one.fold.key.replicate], settings) for one in matched]
    every = [group for own in groups for group in own]
    if not every:
        return list(matched)
    made = AUGMENTERS[options.name](options, task).rows(every, propensity, runner)
    check_finite("generator", [group.fold for group in every], made)
    rows = iter(made)
    return [
        _with_rows(one, own, [next(rows) for _ in own], options.tolerance) if own else one
        for one, own in zip(matched, groups, strict=True)
    ]


def _under_arms(group: Group, x: Floats) -> Sample:
    t = np.repeat(group.arms, len(x))
    weight, synthetic = np.full(len(t), group.weight), np.ones(len(t), bool)
    return Sample(np.tile(x, (len(group.arms), 1)), t, weight=weight, synthetic=synthetic)


def _with_rows(matched: Matched, groups: list[Group], xs: list[Floats], tolerance: float | None) -> Matched:
    """The exported table is balanced before the fresh rows are added, since they would only dilute a gap."""
    made, missing = list(map(_under_arms, groups, xs, strict=True)), groups[0].encoding.layout.missing
    fresh = [made.pop()] if groups[-1].fresh else []
    partners, weight = Sample.join(made), matched.weight
    if matched.whole and tolerance is not None:
        weight, own = tilted(matched.fold.sample, weight, partners, missing, tolerance)
        partners = replace(partners, weight=own)
    synthetic = Sample.join([partners, *fresh]) if fresh else partners
    return replace(matched, weight=weight, synthetic=synthetic, fresh=len(synthetic) - len(partners))


@dataclass(frozen=True)
class Trained:
    final: Outcomes
    unaugmented: Outcomes | None  # a model that saw no synthetic row, where an estimate needs one
    labeller: Fitted
    taught: list[bool] | None = None  # by replicate, where the default labeller had to earn its place

    def of(self, place: int) -> Trained:
        """For one replicate, whose model may have outdone the labeller."""
        if self.unaugmented is None or self.taught is None or self.taught[place]:
            return self
        return replace(self, final=self.unaugmented, labeller=self.unaugmented.model)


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
    if unaugmented is None and settings.folds > 1:
        unaugmented = fit_outcomes(settings.model, folds, task, runner.stage("unaugmented"))
    taught = None
    by_default = options.labeller == Auto.name and settings.labeller != settings.model and taught_by is folds
    if unaugmented and by_default and getattr(settings.model, "select", True):
        samples = [folds[place.start].sample for place in by_replicate(folds)]
        taught = [
            not outdoes(*each) for each in zip(samples, unaugmented.held_out, labeller.held_out, strict=True)
        ]
        if not any(taught):
            return Trained(unaugmented, unaugmented, unaugmented.model, taught)
    augmented = _labelled(parts, propensity, labeller.model, options.reuse)
    final = fit_outcomes(settings.model, augmented, task, runner.stage("model"), start)
    return Trained(final, unaugmented, labeller.model, taught)


def _labelled(
    parts: Sequence[Matched], propensity: FittedPropensity, labeller: Fitted, reuse: bool
) -> list[Fold]:
    """Each fold with its synthetic rows, scored and labelled by its own models."""
    xs = [one.distinct for one in parts]
    scores = apply(propensity.predict, xs)
    folds = []
    for one, own, outcomes in zip(parts, scores, apply(labeller.predict, xs, scores), strict=True):
        rows = one.synthetic and one.labelled(own, outcomes.clip(*_floor_and_ceiling(one.fold.labels()[0])))
        weight = one.weight if reuse and rows else one.fold.weight
        folds.append(replace(one.fold, weight=weight, synthetic=rows, fresh=one.fresh))
    return folds


def _floor_and_ceiling(y: Floats) -> tuple[float, float]:
    """The ends of a scale, where real outcomes pile up. Cutting an open tail would teach a false bend."""
    low, high = float(np.nanmin(y)), float(np.nanmax(y))
    return low if np.sum(y == low) > 1 else -np.inf, high if np.sum(y == high) > 1 else np.inf


def labelled_for_export(whole: Matched, labeller: Model) -> Matched:
    """Scored and labelled by the replicate's folds, within the range of its real outcomes."""
    if whole.synthetic is None:
        return whole
    x, y = whole.distinct, whole.fold.sample.y
    # On a large table the folds all but agree, so each takes a share of the rows.
    shared = len(y) >= SHARED_FROM_ROWS
    xs = np.array_split(x, len(labeller.propensity)) if shared else [x] * len(labeller.propensity)

    def joined(results: list[Floats]) -> Floats:
        return np.concatenate(results) if shared else np.mean(results, axis=0)

    scores = apply(labeller.propensity.predict, xs)
    outcomes = np.full((len(x), whole.arms), np.nan)
    if labeller.outcome is not None:
        outcomes = joined(apply(labeller.outcome.predict, xs, scores)).clip(np.nanmin(y), np.nanmax(y))
    return replace(whole, synthetic=whole.labelled(joined(scores), outcomes))
