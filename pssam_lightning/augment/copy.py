"""Real rows' own covariates in place of generated ones."""

from collections.abc import Sequence

from pssam_lightning.augment.base import Augmenter, Group
from pssam_lightning.core.types import Floats
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner


class Copy(Augmenter):
    def rows(self, groups: Sequence[Group], propensity: FittedPropensity, runner: Runner) -> list[Floats]:
        return [group.targets for group in groups]
