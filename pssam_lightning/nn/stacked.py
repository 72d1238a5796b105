"""An ordinary torch module as a stack, with separate weights and buffers for each member."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from pssam_lightning.errors import InputError
from pssam_lightning.nn.isolation import seeded_plugin
from pssam_lightning.settings.plugins import name_of

TRIAL_ROWS = 5


class Stacked(nn.Module):
    """It runs the members through `vmap`, or one by one if vmap can't follow the module or it pools rows."""

    def __init__(self, factory: Callable[..., nn.Module], members: int, features: int, outputs: int) -> None:
        super().__init__()
        self.factory, self.shape = factory, (features, outputs)
        template = self._made(np.random.default_rng(0))
        self.template = (template,)  # in a tuple, or its own weights would count as this module's
        weights, buffers = stack_module_state([template] * members)
        self.names = {name: name.replace(".", ":") for name in (*weights, *buffers)}
        for name, weight in weights.items():
            self.register_parameter(self.names[name], nn.Parameter(weight, weight.requires_grad))
        for name, buffer in buffers.items():
            self.register_buffer(self.names[name], buffer)
        pools_rows = any("BatchNorm" in type(layer).__name__ for layer in template.modules())
        self.vectorised = not pools_rows and self._vectorises(members)

    def _made(self, rng: np.random.Generator) -> nn.Module:
        name, (features, outputs) = name_of(self.factory), self.shape
        with seeded_plugin(rng), torch.no_grad():
            try:
                module = self.factory(features=features, outputs=outputs)
                x = torch.randn(TRIAL_ROWS, features)
                result, again = (module.eval()(x.clone()) for _ in range(2))  # lazy layers get their size too
            except Exception as error:
                raise InputError(
                    f"The network {name} must be an nn.Module class that takes `features` and `outputs`, and "
                    f"maps [row, features] to [row, outputs]. It raised {type(error).__name__}: {error}"
                ) from error
        if not isinstance(result, Tensor) or result.shape != (TRIAL_ROWS, outputs):
            found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"The network {name} gave {found} for {TRIAL_ROWS} rows. It must give one tensor of "
                f"[row, outputs], here [{TRIAL_ROWS}, {outputs}]: an outcome for each arm."
            )
        if not torch.allclose(result, again, equal_nan=True):
            raise InputError(
                f"The network {name} gives other outputs each time, even in evaluation mode. Use nn.Dropout, "
                "or pass training=self.training."
            )
        if not any(weight.requires_grad for weight in module.parameters()):
            raise InputError(f"The network {name} has no parameter to train.")
        return module

    def _vectorises(self, members: int) -> bool:
        trial, x = deepcopy(self), torch.zeros(members, TRIAL_ROWS, self.shape[0])
        trial.vectorised = True
        try:
            # vmap warns where it falls back on a loop of its own.
            with seeded_plugin(np.random.default_rng(0)), warnings.catch_warnings(action="error"):
                trial.train()(x), trial.eval()(x)
        except RuntimeError, UserWarning:
            return False
        return True

    @torch.no_grad()
    def initialise(self, generators: Sequence[np.random.Generator]) -> None:
        """Each member starts as the module does by itself, from that member's own seed."""
        weights, buffers = stack_module_state([self._made(rng) for rng in generators])
        for name, values in (weights | buffers).items():
            getattr(self, self.names[name]).copy_(values)

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        """`present` marks the rows that aren't padding, for layers that take statistics over a batch."""
        template = self.template[0].train(self.training)
        x = x.clone(memory_format=torch.contiguous_format)  # a first layer may work in place, or take a view
        state = {name: getattr(self, stored) for name, stored in self.names.items()}

        def member(own: dict[str, Tensor], rows: Tensor) -> Tensor:
            before = dict(own)
            outputs = functional_call(template, own, (rows,))
            if any(own[name] is not tensor for name, tensor in before.items()):
                raise RuntimeError("vmap would lose a buffer that was assigned to")
            return outputs

        if self.vectorised:
            return vmap(member, randomness="different")(state, x)
        # A layer may change a buffer in place, which autograd forbids of a view that others share.
        copies = [{name: values[i].clone() for name, values in state.items()} for i in range(len(x))]
        present = x.new_ones(x.shape[:2], dtype=torch.bool) if present is None else present
        parts = [functional_call(template, own, (x[i, present[i]],)) for i, own in enumerate(copies)]
        for name, _ in template.named_buffers() if self.training else ():
            state[name].copy_(torch.stack([own[name].detach() for own in copies]))
        return parts[0].new_zeros(*present.shape, self.shape[1]).index_put((present,), torch.cat(parts))

    def __getstate__(self) -> dict[str, Any]:
        # A layer that is used twice keeps vmap's tensors after a call, and those can't be copied.
        return super().__getstate__() | {"template": (self._made(np.random.default_rng(0)),)}
