"""What the stages of a stack learned, taken apart by replicate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pssam_lightning.analysis.results import Learned
from pssam_lightning.augment.matching import Matched
from pssam_lightning.augment.synthesis import Trained, labelled_for_export
from pssam_lightning.core.folds import by_replicate, fold_numbers
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.correction import Coordinates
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
    directions: list[list[Coordinates]] | None = None

    def __iter__(self) -> Iterator[Learned]:
        for_export = (one for one in self.matched if one.whole)
        for place, (own, balanced) in enumerate(
            zip(by_replicate(self.followed.folds), for_export, strict=True)
        ):
            yield self._fit(place, own, balanced)

    def _fit(self, place: int, own: slice, balanced: Matched) -> Learned:
        """`place` is the replicate's in the stack, and `own` that of its folds."""
        replicate, folds = self.followed.replicates[place], self.followed.folds
        trained = self.trained and self.trained.of(place)
        (hazards, curves), extent = self.followed.of(place, own), Extent.of(replicate.train)
        propensity = self.propensities.model.take(own)
        model = Model(self.settings, replicate.encoding, self.task, propensity, None, extent, hazards)
        labeller = replace(model, outcome=trained.labeller.take(own)) if trained else model
        balanced = labelled_for_export(balanced, labeller)
        fit = Learned(replicate, model, fold_numbers(folds[own]), self.propensities.held_out[place], balanced)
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
            directions=self.directions[place] if self.directions else (),
            curves=curves,
            taught=trained.taught[place] if trained.taught else None,
            tables={} if place else final.tables(folds[own]),
        )
