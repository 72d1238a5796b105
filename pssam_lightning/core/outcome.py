"""The kinds of outcome: each has its loss, link, range and wording."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import logit, xlogy
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pssam_lightning.core.outliers import outcome_caps
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints


class Scaling(NamedTuple):
    """How a model's output maps to the scale of the link, and the caps on outcomes in training."""

    centre: Any = 0.0  # each is a number, or a tensor with one for each member of a stack
    scale: Any = 1.0
    low: Any = -math.inf
    high: Any = math.inf


def mean_and_sd(y: Floats, weight: Floats) -> tuple[float, float]:
    """A constant gets an SD of 1, so that it can be divided by."""
    mean = np.average(y, weights=weight)
    return float(mean), math.sqrt(np.average((y - mean) ** 2, weights=weight)) or 1.0


@dataclass(frozen=True)
class Outcome(ABC):
    average: ClassVar[str]  # what an arm's mean is called
    has_noise: ClassVar[bool]  # whether the size of its noise has to be learned
    described: ClassVar[str]

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """Of the values that it can take."""

    @abstractmethod
    def scaling(self, y: Floats, t: Ints, weight: Floats) -> Scaling:
        """From the rows that a model trains on, with their sampling weights."""

    @abstractmethod
    def target(self, y: Any, scaling: Scaling) -> Any:
        """What a model is trained to fit, from an array or a tensor."""

    @abstractmethod
    def errors(self, outputs: Tensor, target: Tensor, centre: Tensor) -> Tensor:
        """Each row's deviance in training."""

    @abstractmethod
    def inverse_link(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def losses(self, expected: Floats, y: Floats) -> Floats:
        """Each row's loss, in the outcome's own units."""

    @abstractmethod
    def realised(self, expected: Floats, rng: np.random.Generator) -> Floats:
        """Outcomes that a row could have had, from expected ones."""

    @abstractmethod
    def phrase(self, name: str) -> str:
        """What a treatment changes, in a sentence."""

    def stated(self, name: str, unit: str) -> str:
        """What the outcome was, in a sentence."""
        return f"{name} ({unit})" if unit else name

    @property
    def classes(self) -> tuple[str, ...]:
        """What a `y` of 0, 1 and so on stands for. Empty if `y` is a quantity."""
        return ()

    def columns(self, name: str) -> dict[str, tuple[str, ...]]:
        """The table's columns that hold it, each with its labels."""
        return {name: self.classes}

    def renamed(self, column: Callable[[str], str], label: Callable[[str], str]) -> Outcome:
        """With other words for its columns and its labels."""
        return self

    @property
    def has_ratio(self) -> bool:
        return self.limits[0] == 0

    @property
    def is_risk(self) -> bool:
        return self.average == "risk"

    def events(self, sample: Sample) -> Floats:
        """What each row adds to a count of events."""
        return np.nan_to_num(sample.y)

    def capped(self, y: Floats, t: Ints) -> Floats:
        scaling = self.scaling(y, t, np.ones(len(y)))  # weights play no part in the caps
        return y.clip(scaling.low, scaling.high)

    def bounded(self, expected: Tensor) -> Tensor:
        return expected.clamp(*self.limits)

    def expected(self, outputs: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        """A model's outputs in the outcome's own units."""
        return self.bounded(self.inverse_link(outputs.double() * scale + centre))

    def to_dict(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}


@dataclass(frozen=True)
class Continuous(Outcome):
    average: ClassVar[str] = "mean"
    has_noise: ClassVar[bool] = True
    described: ClassVar[str] = "continuous"
    never_negative: bool = False  # as counts and costs are

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0 if self.never_negative else -math.inf, math.inf

    def scaling(self, y: Floats, t: Ints, weight: Floats) -> Scaling:
        caps = outcome_caps(y, t)
        return Scaling(*mean_and_sd(y.clip(*caps), weight), *caps)

    def target(self, y: Any, scaling: Scaling) -> Any:
        return (y.clip(scaling.low, scaling.high) - scaling.centre) / scaling.scale

    def errors(self, outputs: Tensor, target: Tensor, centre: Tensor) -> Tensor:
        return (outputs - target).square()

    def inverse_link(self, values: Tensor) -> Tensor:
        return values

    def losses(self, expected: Floats, y: Floats) -> Floats:
        return (y - expected) ** 2

    def realised(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return expected

    def phrase(self, name: str) -> str:
        return name


@dataclass(frozen=True)
class Binary(Outcome):
    average: ClassVar[str] = "risk"
    has_noise: ClassVar[bool] = False
    described: ClassVar[str] = "binary"
    event: str = "1"  # the label that counts as 1
    no_event: str = "0"

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, 1.0

    def scaling(self, y: Floats, t: Ints, weight: Floats) -> Scaling:
        # Half an event keeps the log odds finite. It has the lightest weight, or it could outweigh the cases.
        extra = weight[weight > 0].min()
        return Scaling(float(logit((weight @ y + extra / 2) / (weight.sum() + extra))))

    def target(self, y: Any, scaling: Scaling) -> Any:
        return y

    def errors(self, outputs: Tensor, target: Tensor, centre: Tensor) -> Tensor:
        return 2 * binary_cross_entropy_with_logits(outputs + centre, target, reduction="none")

    def inverse_link(self, values: Tensor) -> Tensor:
        return values.sigmoid()

    def losses(self, expected: Floats, y: Floats) -> Floats:
        risk = expected.clip(1e-6, 1 - 1e-6)
        return -xlogy(y, risk) - xlogy(1 - y, 1 - risk)

    def realised(self, expected: Floats, rng: np.random.Generator) -> Floats:
        # A threshold would turn a 5% risk into no events at all.
        return (rng.random(len(expected)) < expected).astype(float)

    def phrase(self, name: str) -> str:
        return f"the risk of {name} = {self.event}"

    def stated(self, name: str, unit: str) -> str:
        return f"{name} = {self.event}"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.no_event, self.event

    def renamed(self, column: Callable[[str], str], label: Callable[[str], str]) -> Binary:
        return Binary(label(self.event), label(self.no_event))
