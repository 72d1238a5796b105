"""A stack that learns from labelled rows, and keeps each member's best step."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn

from pssam_lightning.core.folds import Fold
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.datamodule import MINI_BATCH, FoldsDataModule, Schedule
from pssam_lightning.nn.module import StackModule

REFERENCE_ROWS = 600  # penalties have their stated weight at this many rows
WARM_UP = 0.2  # the share of the steps over which they grow; at once, they can hold a network at a constant


class SupervisedModule(StackModule):
    network: nn.Module
    prior_weight: Tensor
    best: Tensor  # each member's selected weights, end to end
    best_error: Tensor
    best_step: Tensor
    last_error: Tensor
    gentle_start = True

    def selected(self) -> list[Tensor]:
        """The tensors whose best step is kept."""
        raise NotImplementedError

    @property
    def patience(self) -> int | None:
        return None

    @property
    def inputs(self) -> nn.Module:
        return self.network.get_submodule("inputs")

    @property
    def width(self) -> int:
        return self.inputs.width  # type: ignore[return-value]

    def build(self) -> None:
        """A subclass makes `network` first."""
        for name, value in {
            "prior_weight": 1.0,
            "best_error": math.inf,
            "best_step": 0.0,
            "last_error": 0.0,
        }.items():
            self.register_buffer(name, torch.full((self.members,), value))
        self.register_buffer("best", self._flat())

    def learn(self, folds: Sequence[Fold]) -> None:
        self.inputs.learn(fold.covariates() for fold in folds)  # type: ignore[operator]
        self.prior_weight.copy_(torch.tensor([REFERENCE_ROWS / len(fold.train) for fold in folds]))

    def schedule(self, rows: int) -> Schedule:
        schedule = super().schedule(rows)
        return replace(schedule, most_epochs=math.inf) if self.patience else schedule

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(batch)
        if batch.y.shape[1] <= MINI_BATCH:
            return replace(batch, x=self.inputs(batch.x))
        encoded = batch.x.new_empty(*batch.y.shape, self.width)
        for target, chunk in zip(encoded.split(MINI_BATCH, 1), batch.x.split(MINI_BATCH, 1), strict=True):
            target.copy_(self.inputs(chunk))
        return replace(batch, x=encoded)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def restart(self) -> None:
        super().restart()
        self.best_error.fill_(math.inf)
        self.best_step.zero_()

    def on_train_start(self) -> None:
        super().on_train_start()
        ours = isinstance(self.trainer.datamodule, FoldsDataModule)  # type: ignore[attr-defined]
        # A user's Trainer may allow far more steps than its early stopping will take.
        self.warm_up = WARM_UP * (self.planned if ours else min(self.planned, self.settings.steps))

    def prior_strength(self) -> Tensor:
        if not (self.gentle_start and self.settings.anneal):
            return self.prior_weight
        return self.prior_weight * (self.taken / self.warm_up).clamp(max=1)

    def configure_optimizers(self) -> torch.optim.Adam:
        return self.adam(self.network.parameters())

    def _flat(self) -> Tensor:
        return torch.cat(
            [part.detach().reshape(self.members, -1).to(self.dtype) for part in self.selected()], 1
        )

    def validated(self, errors: Tensor) -> None:
        if (
            not self.settings.select
            or self.trainer.state.fn != TrainerFn.FITTING
            or self.trainer.sanity_checking
        ):
            return
        # A member that ran out of patience stays as it was, however long its neighbours go on.
        patience = self.patience or math.inf
        better = (errors < self.best_error) & (self.taken - self.best_step <= patience)
        self.last_error.copy_(errors)
        self.best_error.copy_(torch.where(better, errors, self.best_error))
        self.best_step.copy_(torch.where(better, self.taken, self.best_step))
        torch.where(better[:, None], self._flat(), self.best, out=self.best)
        if self.patience and (self.taken - self.best_step > patience).all():
            self.trainer.should_stop = True

    @torch.no_grad()
    def on_fit_end(self) -> None:
        # A member that diverged gets NaNs, so that it is reported and not passed off as trained.
        best = torch.where(self.best_error.isfinite()[:, None], self.best, self._flat())
        best = torch.where(self.last_error.isfinite()[:, None], best, math.nan)
        parts = self.selected()
        for part, kept in zip(parts, best.split([part[0].numel() for part in parts], 1), strict=True):
            part.copy_(kept.reshape(part.shape))
