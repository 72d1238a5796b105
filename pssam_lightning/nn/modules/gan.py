"""The GAN of PSSAM: a discriminator step, then a generator step that also feels the propensity."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Task
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.datamodule import Schedule
from pssam_lightning.nn.generator import make_generator
from pssam_lightning.nn.layers import Layers, initialise
from pssam_lightning.nn.module import StackModule
from pssam_lightning.nn.modules.propensity import default_propensity
from pssam_lightning.nn.propensity import PropensityNetwork
from pssam_lightning.settings import Augment

CORRELATED = 128  # the most features whose correlations are matched; the cost grows with the square


def propensity_loss(real: Tensor, generated: Tensor) -> Tensor:
    """Sorting pairs like with like. Random pairs would pull every generated score toward the mean."""
    return (real[..., 1:].sort(1).values - generated[..., 1:].sort(1).values).square().sum(2).mean(1)


class GANModule(StackModule):
    """It learns the covariates of its rows, whatever their arm, and predicts as many new rows as it is given.

    Its held-out error is the squared gap between real and generated means and correlations.
    """

    settings_class = Augment
    loss_names: ClassVar[tuple[str, ...]] = ("train_loss", "discriminator", "adversarial")
    optimiser_count = 2
    settings: Augment
    means: Tensor
    scales: Tensor
    correlations: Tensor

    def arms_read(self, task: Task) -> int:
        return 1

    def read(self, sample: Sample) -> Sample:
        return replace(sample, t=0 * sample.t)

    def schedule(self, rows: int) -> Schedule:
        return Schedule(self.settings.steps, self.settings.batch, spacing=25)

    def build(self) -> None:
        features, settings = self.width, self.settings
        self.generator = make_generator(self.members, self.task.layout, settings)
        widths = [features, *[settings.discriminator_width] * settings.depth, 1]
        self.discriminator = Layers(self.members, widths, "leaky")
        for name in ("means", "scales"):
            self.register_buffer(name, torch.zeros(self.members, 1, features))
        self.register_buffer("correlations", torch.zeros(self.members, *[min(features, CORRELATED)] * 2))

    def learn(self, folds: Sequence[Fold]) -> None:
        generators = [fold.rng("gan") for fold in folds]
        for network in (self.generator, self.discriminator):
            initialise(network, [rng.spawn(1)[0] for rng in generators], 1.0)
        for member, fold in enumerate(folds):
            rows = torch.from_numpy(fold.covariates())
            self.generator.learn(member, rows)
            self.means[member], self.scales[member] = rows.mean(0), rows.std(0, correction=0).clamp(min=0.2)
            z = ((rows - self.means[member]) / self.scales[member])[:, :CORRELATED]
            self.correlations[member] = z.T @ z / len(z)

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        return [
            self.adam(net.parameters(), self.settings.betas) for net in (self.discriminator, self.generator)
        ]

    def forward(self, x: Tensor) -> Tensor:
        return self.generator(x.shape[1])

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """The first member's: a mean of rows is no row."""
        return self.generator(len(batch if isinstance(batch, Tensor) else batch[0]))[0]

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """How far the rows' means and correlations lie from those of the training rows."""
        z = (x - self.means) / self.scales
        return z.mean(1), z[..., :CORRELATED].mT @ z[..., :CORRELATED] / z.shape[1] - self.correlations

    def error(self, batch: Batch) -> Tensor:
        (means, products), (made_means, made_products) = self.moments(batch.x), self.moments(self(batch.x))
        return (means - made_means).square().mean(1) + (products - made_products).square().mean((1, 2))

    def judge(self, x: Tensor) -> Tensor:
        return self.discriminator(x - self.means, self.settings.dropout or None).squeeze(2)

    def guidance(self, batch: Batch, generated: Tensor) -> tuple[Tensor | float, list[Tensor]]:
        """What a subclass adds to the generator's loss, and the parts of it to log."""
        return 0.0, []

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        generated = self(batch.x)
        on_real, on_fake = self.judge(torch.cat([batch.x, generated.detach()], 1)).chunk(2, 1)
        discriminator = (softplus(-on_real) + softplus(on_fake)).mean(1)
        self.descend(discriminator, 0)
        adversarial = softplus(-self.judge(generated)).mean(1)
        guidance, parts = self.guidance(batch, generated)
        self.descend(loss := adversarial + guidance, 1)
        return [loss, discriminator, adversarial, *parts]


class PSSAMModule(GANModule):
    """`guide` is a trained PropensityModule's `network`. Without one, it fits a default one first."""

    loss_names = (*GANModule.loss_names, "propensity")

    def __init__(self, settings: Any = None, guide: PropensityNetwork | None = None) -> None:
        super().__init__(settings)
        # In a list, so that checkpoints leave it out: prediction doesn't need it.
        self.guides = [] if guide is None else [deepcopy(guide).requires_grad_(False)]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.guides:
            data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
            self.guides = [default_propensity(data.folds, data.task).network.requires_grad_(False)]

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(batch)
        return replace(batch, propensity=self.guides[0].to(batch.x)(batch.x)) if self.training else batch

    def moment_loss(self, generated: Tensor) -> Tensor:
        """A product of two half-batches' gaps. A square would punish sampling noise, and so variety."""
        (means, products), (other_means, other_products) = map(self.moments, generated.chunk(2, 1))
        return (means * other_means).mean(1) + 0.3 * (products * other_products).sum(2).mean(1)

    def guidance(self, batch: Batch, generated: Tensor) -> tuple[Tensor | float, list[Tensor]]:
        assert batch.propensity is not None
        propensity = propensity_loss(batch.propensity, self.guides[0](generated))
        loss = self.settings.beta * propensity
        if self.settings.moments and generated.shape[1] > 1:
            loss = loss + self.settings.moments * self.moment_loss(generated)
        return loss, [propensity]
