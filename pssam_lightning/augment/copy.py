"""Each unmatched row's own covariates as its partner's."""

from collections.abc import Sequence

from pssam_lightning.augment.base import Augmenter, Unmatched
from pssam_lightning.core.types import Floats
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.runner import Runner


class Copy(Augmenter):
    def partners(
        self, groups: Sequence[Unmatched], propensity: FittedPropensity, runner: Runner
    ) -> list[Floats]:
        return [group.x for group in groups]
