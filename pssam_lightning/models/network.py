"""The outcome models that are one network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.study import Task
from pssam_lightning.errors import InputError, UnsavableError
from pssam_lightning.models.base import Fitted, Learner, State, learner_for, loaded, select, size
from pssam_lightning.nn import modules
from pssam_lightning.nn.layers import fixed_masks
from pssam_lightning.nn.modules.outcome import OutcomeModule
from pssam_lightning.nn.outcome import HeadsNetwork, OutcomeNetwork
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Custom, DroppingDCN, Network, Training
from pssam_lightning.settings.plugins import can_be_rebuilt

RESUMED = 8  # going on from a fit takes this many times fewer steps, at a rate as many times lower


@dataclass(frozen=True)
class NetworkLearner(Learner):
    module_class: type[OutcomeModule]
    settings: Training
    task: Task

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> FittedNetwork:
        settings, folds = self.settings, [fold.observed() for fold in folds]
        if start is not None:
            settings = replace(
                settings, steps=max(2, settings.steps // RESUMED), rate=settings.rate / RESUMED
            )
        module = self.module_class(settings)
        module.start(folds, self.task)
        if isinstance(start, FittedNetwork):
            module.network.load_state_dict(start.network.state_dict())
            module.gentle_start = False
        runner.fit(module, folds, self.task)
        return self.restore(module.network.state_dict())

    def restore(self, state: State) -> FittedNetwork:
        network = self.module_class.network_class(size(state), self.task, self.settings)
        return FittedNetwork(self, loaded(network, state))


@dataclass(frozen=True)
class FittedNetwork(Fitted):
    learner: NetworkLearner
    network: OutcomeNetwork

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        network, settings = self.network, self.learner.settings
        if not (isinstance(settings, DroppingDCN) and settings.passes and isinstance(network, HeadsNetwork)):
            return network(x)
        inputs, rate = network.inputs(x), self.learner.module_class.drop_rates(settings, x, propensity)
        assert rate is not None
        masks = (fixed_masks(rate, number, settings.passes) for number in range(settings.passes))
        return torch.stack([network.expected(network.outputs(inputs, own)) for own in masks]).mean(0)

    def draw(self, x: Tensor, propensity: Tensor) -> Tensor:
        """One pass of Monte Carlo dropout."""
        network, settings = self.network, self.learner.settings
        drop = self.learner.module_class.drop_rates(settings, x, propensity)
        if drop is None or not isinstance(network, HeadsNetwork):
            raise no_dropout(settings.name)
        return network.expected(network.outputs(network.inputs(x), drop))

    def take(self, folds: slice) -> FittedNetwork:
        return self.learner.restore(select(self.network.state_dict(), folds))

    def state(self) -> State:
        settings = self.learner.settings
        if isinstance(settings, Custom) and not can_be_rebuilt(settings.network):
            raise UnsavableError(
                "This network can't be saved: only a pickle could keep its arguments. Give a class, or a "
                "partial of one whose keywords are numbers, text or lists."
            )
        return dict(self.network.state_dict())


def no_dropout(name: str) -> InputError:
    return InputError(f"A spread needs dropout, which dcn_pd and dcn_dropout have and {name} hasn't.")


learner_for.register(Network, partial(NetworkLearner, modules.TARNetModule))
for _module in vars(modules).values():
    if isinstance(_module, type) and issubclass(_module, OutcomeModule):
        learner_for.register(_module.settings_class, partial(NetworkLearner, _module))
