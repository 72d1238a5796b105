"""Trains the small sparse network whose gradients show where confounding lives."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.datamodule import Schedule
from pssam_lightning.nn.layers import Layers, Linear, initialise, input_norms, squares, take_rows
from pssam_lightning.nn.module import StackModule
from pssam_lightning.nn.modules.supervised import WARM_UP

ROWS_PER_STEP = 3  # a small table has too little to teach for more steps


@dataclass(frozen=True)
class DirectionsSettings:
    hidden: tuple[int, ...] = (32, 24, 16)
    steps: int = 400
    batch: int = 256
    rate: float = 0.02
    sparsity: float = 60.0  # this and the decay are divided by the number of rows
    concavity: float = 0.5
    decay: float = 1.8
    anneal: bool = True


class DirectionsModule(StackModule):
    """It fits the residuals of the outcome and of the treatment together.

    Its rows come shuffled and as one arm, with the treatment's residuals in place of propensities. The loss
    is MSE + (sparsity sum_j log(1 + |w_j| / concavity) + decay |W|^2) / n, for input j's weights w_j.
    """

    settings_class = DirectionsSettings
    settings: DirectionsSettings

    def build(self) -> None:
        self.network = Layers(self.members, [self.width, *self.settings.hidden, self.task.arms], "relu")
        self.linear = Linear(self.members, self.width, self.task.arms)  # so that no unit is spent on a line

    def learn(self, folds: Sequence[Fold]) -> None:
        initialise(self.network, [fold.rng("directions") for fold in folds], 1.0)

    def arms_read(self, task: Task) -> int:
        return 1

    def schedule(self, rows: int) -> Schedule:
        updates = Schedule.for_table(self.settings.steps, None, rows).updates
        self.batch = self.settings.batch * updates // self.settings.steps  # both grow with the table
        return Schedule(min(updates, rows // ROWS_PER_STEP), None, most_epochs=4)

    def configure_optimizers(self) -> torch.optim.Adam:
        return self.adam(self.parameters())

    def _errors_of(self, x: Tensor, y: Tensor, treatment: Tensor) -> Tensor:
        fitted = self.network.across(x.mT) + self.linear.across(x.mT)
        return (fitted[:, 0] - y).square() + (fitted[:, 1:] - treatment.mT).square().mean(1)

    def error(self, batch: Batch) -> Tensor:
        assert batch.propensity is not None
        return batch.mean(self._errors_of(batch.x, batch.y, batch.propensity))

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        assert batch.propensity is not None
        # Each member goes round its own rows. Random batches would make it depend on its stack.
        rows = (self.taken.long() * self.batch + torch.arange(self.batch, device=self.device)) % batch.counts
        columns = [take_rows(column, rows) for column in (batch.x, batch.y, batch.propensity)]
        error = self._errors_of(*columns).mean(1)
        settings, weights = self.settings, self.network.weights
        penalty = settings.sparsity * torch.log1p(input_norms(weights[0]) / settings.concavity).sum(1)
        penalty = penalty + settings.decay * squares(weights)
        self.descend(error + (self.progress / WARM_UP).clamp(max=1) * penalty / batch.counts[:, 0])
        return [error]

    def gradient_outer_products(self, x: Tensor) -> Tensor:
        """[member, input, input]: the mean over rows, and the sum over outputs, of the gradient's square."""
        x = x.to(self.dtype).requires_grad_()
        outputs = self.network(x).unbind(2)
        gradients = [torch.autograd.grad(output.sum(), x, retain_graph=True)[0] for output in outputs]
        return torch.stack([gradient.mT @ gradient for gradient in gradients]).sum(0) / x.shape[1]
