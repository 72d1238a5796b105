"""Partners from a GAN for each group of unmatched rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pssam_lightning.augment.base import Augmenter, Unmatched
from pssam_lightning.augment.partners import partners
from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.models.base import loaded, padded, select
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.generator import Generator
from pssam_lightning.nn.isolation import seeded
from pssam_lightning.nn.modules import GANModule, PSSAMModule
from pssam_lightning.nn.runner import Runner

MOST_REAL_ROWS = 20_000  # a GAN sees no more than this in its few hundred steps
WATCHED_ROWS = 128  # that its progress is measured on


class GAN(Augmenter):
    """The adversarial loss alone, and every generated row is kept."""

    @property
    def surplus(self) -> int:
        return 1

    def module(self, guides: FittedPropensity) -> GANModule:
        return GANModule(self.settings)

    def partners(
        self, groups: Sequence[Unmatched], propensity: FittedPropensity, runner: Runner
    ) -> list[Floats]:
        guides, folds = propensity.take([group.guide for group in groups]), list(map(_imitated, groups))
        module = self.module(guides)
        runner.fit(module, folds, self.task)

        state, device = module.generator.state_dict(), runner.device
        results: dict[int, Floats] = {}
        with seeded(int(folds[0].rng("partners").integers(2**31)), device):
            # The fold with all of a large table's rows goes alone, or the others would be padded to its size.
            large = [len(group.fold.train) > MOST_REAL_ROWS for group in groups]
            for places in (np.flatnonzero(np.equal(large, size)).tolist() for size in set(large)):
                longest = max(len(folds[i].train) for i in places)
                tensors = [
                    padded([folds[i].sample.x[np.resize(folds[i].train, longest)] for i in places]),
                    padded([groups[i].x for i in places]),
                    padded([_spread(groups[i].fold) for i in places]),
                    padded([groups[i].gap for i in places]),
                ]
                generator = Generator(len(places), self.task.layout, self.settings)
                generator = loaded(generator, select(state, places)).to(device)
                real, targets, scale, gap = (tensor.to(device) for tensor in tensors)
                guide = guides.take(places).network.to(device)
                rows = partners(generator, guide, real, targets, scale, gap, self.surplus)
                results |= {
                    i: x[: len(groups[i].fold.train)] for i, x in zip(places, rows.cpu().numpy(), strict=True)
                }
        return [results[i] for i in range(len(groups))]


class PSSAM(GAN):
    """The generator also feels the propensity, and each partner is the nearest of several candidates."""

    @property
    def surplus(self) -> int:
        return self.settings.surplus

    def module(self, guides: FittedPropensity) -> GANModule:
        return PSSAMModule(self.settings, guides.network)


def _imitated(group: Unmatched) -> Fold:
    """The rows that a GAN learns, as one arm."""
    x = group.fold.sample.x[group.fold.train[:MOST_REAL_ROWS]]
    rows = np.arange(len(x))
    return Fold(group.fold.key, Sample(x, 0 * rows), rows, np.ones(len(x)), np.resize(rows, WATCHED_ROWS))


def _spread(fold: Fold) -> Floats:
    """Of each feature, over the rows of every arm that aren't held out."""
    seen = np.setdiff1d(np.arange(len(fold.sample)), fold.held_out, assume_unique=True)
    return replace(fold, train=seen).covariates().std(0).clip(0.1)
