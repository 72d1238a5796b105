"""What every augmenter offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pssam_lightning.augment.matching import Matched
from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment


@dataclass(frozen=True)
class Group:
    """Real rows of one fold to make others like: an arm's unmatched rows, or those where the arms overlap."""

    source: Matched
    encoding: Encoding
    fold: Fold  # they are its training rows, in random order
    count: int  # of the rows to make
    weight: float  # of each
    arms: Ints  # each stands under all of these
    gap: Floats  # how far their mean must lie from the real rows' to cancel what matching left

    @property
    def fresh(self) -> bool:
        return len(self.arms) == self.source.arms

    @property
    def x(self) -> Floats:
        return self.fold.sample.x[self.fold.train]

    @property
    def targets(self) -> Floats:
        """A real row for each one to make."""
        return self.fold.sample.x[np.resize(self.fold.train, self.count)]


@dataclass(frozen=True)
class Augmenter(ABC):
    settings: Augment
    task: Task

    @abstractmethod
    def rows(self, groups: Sequence[Group], propensity: FittedPropensity, runner: Runner) -> list[Floats]:
        """For each group, `count` rows of encoded covariates."""
