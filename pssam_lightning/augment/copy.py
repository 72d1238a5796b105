"""Each unmatched row's own covariates as its partner's."""

from collections.abc import Sequence
from dataclasses import dataclass

from pssam_lightning.augment.base import Augmenter, Unmatched
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment


@dataclass(frozen=True)
class Copy(Augmenter):
    settings: Augment
    task: Task

    def partners(
        self, groups: Sequence[Unmatched], propensity: FittedPropensity, runner: Runner
    ) -> list[Floats]:
        return [group.x for group in groups]
