"""TARNet (Shalit, Johansson and Sontag, 2017), which the other networks with heads extend."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.layers import initialise
from pssam_lightning.nn.modules.outcome import OutcomeModule
from pssam_lightning.nn.outcome import HeadsNetwork
from pssam_lightning.settings.models import Network, TARNet


class TARNetModule(OutcomeModule):
    settings_class: ClassVar[Any] = TARNet
    network_class: ClassVar[Any] = HeadsNetwork
    network: HeadsNetwork
    settings: Network

    def selected(self) -> list[Tensor]:
        return list(self.network.parameters())

    def learn(self, folds: Sequence[Fold]) -> None:
        super().learn(folds)
        initialise(self.network, [fold.rng("outcome") for fold in folds], self.settings.init)
        for head in self.network.heads[1:] if self.settings.twin_heads else ():
            head.load_state_dict(self.network.heads[0].state_dict())

    def error(self, batch: Batch) -> Tensor:
        outputs = self.network.factual(self.network.trunk(batch.x), batch.sizes)
        return batch.mean(self.row_errors(outputs, batch.y))

    def extra_loss(self, batch: Batch, shared: Tensor, outputs: Tensor) -> Tensor | float:
        """What a subclass adds, given the trunk's output and each row's prediction for its own arm."""
        return 0.0

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        shared = self.network.trunk(batch.x)
        outputs = self.network.factual(shared, batch.sizes)
        error = batch.mean(self.row_errors(outputs, batch.y))
        loss = self.objective(error) + self.network.penalty(self.prior_strength())
        self.descend(loss + self.extra_loss(batch, shared, outputs))
        return [error]
