"""What the stages of a stack learned, taken apart into a Fit for each replicate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pssam_lightning.analysis.results import Fit
from pssam_lightning.augment.matching import Matched
from pssam_lightning.augment.synthesis import Trained, labelled_for_export
from pssam_lightning.core.folds import by_replicate, fold_numbers
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.models.extent import Extent
from pssam_lightning.models.follow_up import FollowUp
from pssam_lightning.models.held_out import Propensities, predict_each_fold
from pssam_lightning.models.model import Model
from pssam_lightning.settings import Settings


@dataclass(frozen=True)
class FittedStack:
    settings: Settings
    task: Task
    propensities: Propensities
    followed: FollowUp
    matched: list[Matched]
    trained: Trained | None = None  # None without an outcome
    observation: list[Floats | None] | None = None

    def __iter__(self) -> Iterator[Fit]:
        for_export = (one for one in self.matched if one.whole)
        for place, (own, balanced) in enumerate(
            zip(by_replicate(self.followed.folds), for_export, strict=True)
        ):
            yield self._fit(place, own, balanced)

    def _fit(self, place: int, own: slice, balanced: Matched) -> Fit:
        """`place` is the replicate's in the stack, and `own` that of its folds."""
        replicate, folds = self.followed.replicates[place], self.followed.folds
        trained = self.trained and self.trained.of(place)
        (hazards, curves), extent = self.followed.of(place, own), Extent.of(replicate.train)
        propensity = self.propensities.model.take(own)
        model = Model(self.settings, replicate.encoding, self.task, propensity, None, extent, hazards)
        labeller = replace(model, outcome=trained.labeller.take(own)) if trained else model
        balanced = labelled_for_export(balanced, labeller)
        fit = Fit(replicate, model, fold_numbers(folds[own]), self.propensities.held_out[place], balanced)
        if trained is None:
            return fit
        final, each_fold = trained.final.model.take(own), predict_each_fold(trained.final, folds, own)
        return replace(
            fit,
            model=replace(model, outcome=final),
            outcomes=trained.final.held_out[place],
            unaugmented=trained.unaugmented.held_out[place] if trained.unaugmented else None,
            observation=self.observation[place] if self.observation else None,
            each_fold=each_fold,
            each_fold_unaugmented=each_fold
            if trained.unaugmented is trained.final
            else predict_each_fold(trained.unaugmented, folds, own),
            curves=curves,
            taught=trained.taught[place] if trained.taught else None,
            tables={} if place else final.tables(folds[own]),
        )
