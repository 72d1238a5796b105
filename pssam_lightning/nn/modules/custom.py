"""Any ordinary torch module as the outcome network."""

from collections.abc import Sequence

from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.errors import InputError
from pssam_lightning.nn.batches import Batch
from pssam_lightning.nn.modules.outcome import OutcomeModule
from pssam_lightning.nn.outcome import OutcomeNetwork
from pssam_lightning.nn.stacked import Stacked
from pssam_lightning.settings.models import Custom


class CustomNetwork(OutcomeNetwork):
    def __init__(self, members: int, task: Task, settings: Custom) -> None:
        super().__init__(members, task, settings)
        if not callable(settings.network):
            raise InputError("model=custom needs model.network: an nn.Module class, or a partial of one.")
        self.stack = Stacked(settings.network, members, self.inputs.width, task.arms)

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.stack(inputs)


class CustomModule(OutcomeModule):
    settings_class = Custom
    network_class = CustomNetwork
    replayable = False  # it may read a value on the host
    network: CustomNetwork
    settings: Custom

    def selected(self) -> list[Tensor]:
        stack = self.network.stack
        return [*stack.parameters(), *(buffer for buffer in stack.buffers() if buffer.is_floating_point())]

    def learn(self, folds: Sequence[Fold]) -> None:
        super().learn(folds)
        self.network.stack.initialise([fold.rng("outcome") for fold in folds])

    def error(self, batch: Batch) -> Tensor:
        outputs = (
            self.network.stack(batch.x, batch.weight > 0).take_along_dim(batch.t[..., None], 2).squeeze(2)
        )
        return batch.mean(self.row_errors(outputs, batch.y))

    def update(self, batch: Batch, phase: int) -> list[Tensor]:
        error = self.error(batch)
        matrices = [weight for weight in self.network.parameters() if weight.dim() > 2]  # not biases or gains
        prior = sum((weight.square().flatten(1).sum(1) for weight in matrices), 0 * self.prior_weight)
        self.descend(self.objective(error) + self.settings.decay * self.prior_strength() * prior)
        return [error]
