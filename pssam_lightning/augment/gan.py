"""Rows from a GAN for each group of real ones."""

from collections.abc import Sequence

import numpy as np
import torch

from pssam_lightning.augment.base import Augmenter, Group
from pssam_lightning.augment.partners import Calibrated, Profile, partners
from pssam_lightning.augment.rules import Rules
from pssam_lightning.augment.screening import Screen
from pssam_lightning.core.folds import Fold, Key
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.models.base import loaded, padded, select
from pssam_lightning.models.propensity import FittedPropensity
from pssam_lightning.nn.generator import make_generator
from pssam_lightning.nn.isolation import seeded
from pssam_lightning.nn.modules import GANModule, PSSAMModule
from pssam_lightning.nn.runner import Runner

MOST_REAL_ROWS = 20_000  # a GAN sees no more than this in its few hundred steps
MOST_COMPARISONS = 10**10  # synthetic rows times real cells, in the search for near copies
WATCHED_ROWS = 128  # that its progress is measured on


class GAN(Augmenter):
    """The adversarial loss alone, and every generated row is kept."""

    def surplus(self, group: Group) -> int:
        return 1

    def module(self, guides: FittedPropensity) -> GANModule:
        return GANModule(self.settings)

    def rows(self, groups: Sequence[Group], propensity: FittedPropensity, runner: Runner) -> list[Floats]:
        guides, folds = (
            propensity.take([group.source.guide for group in groups]),
            list(map(_imitated, groups)),
        )
        module = self.module(guides)
        runner.fit(module, folds, self.task)

        state, device, screens = module.generator.state_dict(), runner.device, self._screens(groups, folds)
        # Groups of very different sizes go apart, or all would be padded to the largest.
        kinds = [(self.surplus(group), group.fresh, group.count > MOST_REAL_ROWS) for group in groups]
        results: dict[int, Floats] = {}
        with seeded(int(folds[0].rng("partners").integers(2**31)), device), torch.no_grad():
            for kind in dict.fromkeys(kinds):
                places = [place for place, own in enumerate(kinds) if own == kind]
                longest = max(len(folds[i].train) for i in places)
                tensors = [
                    padded([folds[i].sample.x[np.resize(folds[i].train, longest)] for i in places]),
                    padded([groups[i].targets for i in places]),
                    padded([groups[i].source.fold.covariates().std(0).clip(0.1) for i in places]),
                    padded([groups[i].gap for i in places]),
                ]
                real, targets, scale, gap = (tensor.to(device) for tensor in tensors)
                generator = make_generator(len(places), self.task.layout, self.settings)
                draw = Calibrated(loaded(generator, select(state, places)).to(device), real)
                profile = Profile(real, scale, guides.take(places).network.to(device), draw.numeric)
                rows = partners(draw, [screens[i] for i in places], profile, targets, gap, kind[0])
                results |= {i: x[: groups[i].count] for i, x in zip(places, rows.cpu().numpy(), strict=True)}
        return [results[i] for i in range(len(groups))]

    def _screens(self, groups: Sequence[Group], imitated: Sequence[Fold]) -> list[Screen]:
        """A fold's groups share the rules of all its training rows. Only exported rows can expose anybody."""
        rules: dict[Key, Rules] = {}
        screens = []
        for group, own in zip(groups, imitated, strict=True):
            fold = group.source.fold
            if self.settings.rules and fold.key not in rules:
                rules[fold.key] = Rules.of(fold.covariates(), group.encoding)
            work = group.count * len(fold.train) * max(fold.sample.x.shape[1], 32)
            guarded = group.source.whole and self.surplus(group) > 1 and work <= MOST_COMPARISONS
            protected = fold.sample.x if guarded else None
            screens.append(Screen(rules.get(fold.key), own.sample.x, protected, own.rng("donors")))
        return screens


class PSSAM(GAN):
    """The generator also feels the propensity, and each partner is the nearest of several candidates."""

    def surplus(self, group: Group) -> int:
        """Fresh rows are balanced whichever are taken, so they need a choice only to avoid near copies."""
        if group.fresh:
            return min(self.settings.surplus, 3 if group.source.whole else 1)
        return self.settings.surplus

    def module(self, guides: FittedPropensity) -> GANModule:
        return PSSAMModule(self.settings, guides.network)


def _imitated(group: Group) -> Fold:
    """The rows that a GAN learns, as one arm."""
    x = group.fold.sample.x[group.fold.train[:MOST_REAL_ROWS]]
    rows = np.arange(len(x))
    return Fold(group.fold.key, Sample(x, 0 * rows), rows, np.ones(len(x)), np.resize(rows, WATCHED_ROWS))
