"""What every augmenter offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment


@dataclass(frozen=True)
class Unmatched:
    """The rows of one fold and one arm that need a partner."""

    fold: Fold  # they are its training rows, in random order
    gap: Floats  # how far the partners' mean must lie from theirs to cancel what matching left
    guide: int  # whose propensity model steers the generator

    @property
    def x(self) -> Floats:
        return self.fold.sample.x[self.fold.train]


@dataclass(frozen=True)
class Augmenter(ABC):
    settings: Augment
    task: Task

    @abstractmethod
    def partners(
        self, groups: Sequence[Unmatched], propensity: FittedPropensity, runner: Runner
    ) -> list[Floats]:
        """For each group, encoded covariates with a row for each of its rows."""
