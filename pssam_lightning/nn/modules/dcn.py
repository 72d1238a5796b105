"""Deep counterfactual networks (Alaa, Weisz and van der Schaar, 2017)."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from pssam_lightning.nn.batches import Batch, Block
from pssam_lightning.nn.datamodule import Schedule
from pssam_lightning.nn.modules.propensity import default_propensity
from pssam_lightning.nn.modules.tarnet import TARNetModule
from pssam_lightning.nn.propensity import PropensityNetwork
from pssam_lightning.settings.models import DCN, DCNDropout, DCNPropensityDropout


class DCNModule(TARNetModule):
    """Each step trains the trunk and one arm's head, the control's first."""

    settings_class: ClassVar[Any] = DCN
    arm_errors: Tensor  # [arm, member], at each arm's last step

    @property
    def phases(self) -> int:
        return self.task.arms

    def build(self) -> None:
        super().build()
        self.register_buffer(
            "arm_errors", torch.full((self.task.arms, self.members), torch.nan), persistent=False
        )

    def schedule(self, rows: int) -> Schedule:
        schedule = super().schedule(rows)
        return replace(schedule, spacing=1) if self.patience else schedule

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        rows = batch.map(lambda column: column[:, batch.arm(phase)])
        drop = self.drop_rates(self.settings, rows.x, rows.propensity)
        outputs = self.network.arm(phase, self.network.trunk(rows.x, drop), drop).squeeze(2)
        error = (self.row_errors(outputs, rows.y) * rows.weight).sum(1) / rows.weight.sum(1).clamp(min=1e-6)
        self.descend(self.objective(error) + self.network.penalty(self.prior_strength(), active=phase))
        self.arm_errors[phase].copy_(error.detach())
        return [self.arm_errors.nanmean(0)]  # one arm's alone would zigzag between the arms

    def training_step(self, block: Block, batch_idx: int) -> None:
        super().training_step(block, batch_idx)
        for arm, error in enumerate(self.arm_errors.mean(1)[: self.global_step]):
            self.log(f"train_loss_arm{arm}", error, batch_size=1)


class DCNDropoutModule(DCNModule):
    settings_class = DCNDropout

    @staticmethod
    def drop_rates(settings: DCNDropout, x: Tensor, propensity: Tensor | None) -> Tensor:
        return torch.full_like(x[..., :1], settings.dropout)


class DCNPDModule(DCNModule):
    """`guide` is a trained PropensityModule's `network`. Without one, it fits a default one first."""

    settings_class = DCNPropensityDropout

    def __init__(self, settings: Any = None, guide: PropensityNetwork | None = None) -> None:
        super().__init__(settings)
        # In a list, so that checkpoints leave it out: prediction doesn't need it.
        self.guides = [] if guide is None else [deepcopy(guide)]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit" and not self.guides and data.folds[0].sample.propensity is None:
            self.guides = [default_propensity(data.folds, data.task).network]

    def prepare(self, batch: Batch) -> Batch:
        if self.training and batch.propensity is None:
            batch = replace(batch, propensity=self.guides[0].to(batch.x)(batch.x))
        return super().prepare(batch)

    @staticmethod
    def drop_rates(settings: DCNPropensityDropout, x: Tensor, propensity: Tensor | None) -> Tensor:
        assert propensity is not None
        entropy = torch.special.entr(propensity).sum(2, keepdim=True) / math.log(propensity.shape[2])
        return (1 - settings.gamma / 2 - entropy / 2).clamp(min=0)
