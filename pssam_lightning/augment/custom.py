"""Rows from any generator with `fit(X)` and `sample(n)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from pssam_lightning.augment.base import Augmenter, Group
from pssam_lightning.core.types import Floats
from pssam_lightning.errors import InputError
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.isolation import seeded_plugin
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.plugins import short_name


class OwnGenerator(Augmenter):
    """A copy of it learns each group's encoded rows."""

    def rows(self, groups: Sequence[Group], propensity: FittedPropensity, runner: Runner) -> list[Floats]:
        made = []
        for group in groups:
            generator, real = clone(self.settings.generator, safe=False), group.x
            with seeded_plugin(group.fold.rng("generator")):
                generator.fit(real.astype(float))
                made.append(
                    self._valid(
                        self._checked(generator.sample(group.count), (group.count, real.shape[1])), real
                    )
                )
            runner.advance(len(made), len(groups))
        return made

    def _checked(self, drawn: Any, shape: tuple[int, int]) -> Floats:
        x = np.array(drawn[0] if isinstance(drawn, tuple) else drawn, np.float32)  # a mixture adds its labels
        if x.shape != shape or not np.isfinite(x).all():
            raise InputError(
                f"{short_name(self.settings.generator)}.sample({shape[0]}) must give finite numbers of "
                f"shape {shape}, with the columns that fit was given. It gave shape {x.shape}, "
                f"with {np.sum(~np.isfinite(x))} not finite."
            )
        return x

    def _valid(self, x: Floats, real: Floats) -> Floats:
        """The nearest rows that the encoding allows, within the real range."""
        layout, binary = self.task.layout, list(self.task.layout.binary)
        for block in map(list, layout.categories):
            x[:, block] = np.eye(len(block))[np.where(real[:, block].any(0), x[:, block], -np.inf).argmax(1)]
        x = x.clip(real.min(0), real.max(0))
        x[:, binary] = x[:, binary] > 0.5
        for indicator, value in layout.missing:
            x[:, value] *= 1 - x[:, indicator]
        return x
