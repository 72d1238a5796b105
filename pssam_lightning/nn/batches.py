"""The rows of a stack as padded tensors, and blocks of mini-batches drawn on the device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.core.sample import Sample
from pssam_lightning.nn.layers import take_rows


@dataclass(frozen=True)
class Batch:
    """Each member's rows, arm after arm. An arm is padded with repeats of its rows, of weight 0."""

    x: Tensor
    y: Tensor
    weight: Tensor
    real: Tensor  # 0 for a synthetic row
    propensity: Tensor | None
    counts: Tensor  # [member, arm], without padding
    sizes: tuple[int, ...]  # of each arm, with it

    @classmethod
    def of(cls, samples: Iterable[Sample], counts: Sequence[np.ndarray]) -> Batch:
        """`samples` are read one at a time, since a large table's folds don't fit in memory twice."""
        sizes, columns = np.maximum(np.max(counts, axis=0), 1), {}
        for member, sample in enumerate(samples):
            arms = [np.flatnonzero(sample.t == arm) for arm in range(len(sizes))]
            rows = np.concatenate([np.resize(own, size) for own, size in zip(arms, sizes, strict=True)])
            present = np.concatenate(
                [np.arange(size) < len(own) for own, size in zip(arms, sizes, strict=True)]
            )
            own = {"x": sample.x, "y": sample.y, "weight": sample.weight, "real": ~sample.synthetic}
            own |= {} if sample.propensity is None else {"propensity": sample.propensity}
            for name, column in own.items():
                if name not in columns:  # outcomes keep double precision until they are scaled
                    shape = len(counts), len(rows), *column.shape[1:]
                    columns[name] = np.zeros(shape, np.float64 if name == "y" else np.float32)
                if len(column):
                    columns[name][member] = column[rows]
            columns["weight"][member] *= present
        tensors = {"propensity": None} | {name: torch.from_numpy(column) for name, column in columns.items()}
        return cls(**tensors, counts=torch.from_numpy(np.array(counts)), sizes=tuple(sizes.tolist()))  # type: ignore[arg-type]

    def by_arm(self, values: Tensor) -> Tensor:
        """[member, row], from [member, arm]."""
        return torch.cat([values[:, arm, None].expand(-1, size) for arm, size in enumerate(self.sizes)], 1)

    @property
    def t(self) -> Tensor:
        return self.by_arm(torch.arange(len(self.sizes), device=self.x.device).expand_as(self.counts))

    def arm(self, arm: int) -> slice:
        start = sum(self.sizes[:arm])
        return slice(start, start + self.sizes[arm])

    @cached_property
    def real_weight(self) -> Tensor:
        return (self.weight * self.real).sum(1).clamp(min=1e-6)

    def mean(self, values: Tensor) -> Tensor:
        """The weighted sum over all rows, divided by the real rows' weight: synthetic rows dilute nothing."""
        return (values * self.weight).sum(1) / self.real_weight

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """With every column changed."""
        x, y, weight, real = map(change, (self.x, self.y, self.weight, self.real))
        propensity = None if self.propensity is None else change(self.propensity)
        return Batch(x, y, weight, real, propensity, self.counts, self.sizes)

    def to(self, device: torch.device) -> Batch:
        return replace(self.map(lambda column: column.to(device)), counts=self.counts.to(device))

    def draw(self, sizes: Sequence[int]) -> Tensor:
        """[member, row]: positions of random rows of each arm in turn."""
        positions = [
            torch.randint(2**31 - 1, (len(self.counts), size), device=self.x.device)
            % self.counts[:, arm, None].clamp(min=1)
            + self.arm(arm).start
            for arm, size in enumerate(sizes)
        ]
        return torch.cat(positions, 1)

    def take(self, positions: Tensor, sizes: tuple[int, ...]) -> Batch:
        """The rows that `draw` chose, weighted to stand for their whole arm."""
        counts = torch.stack([torch.full_like(self.counts[:, 0], size) for size in sizes], 1)
        taken = replace(self.map(lambda column: take_rows(column, positions)), counts=counts, sizes=sizes)
        return replace(taken, weight=taken.weight * taken.by_arm(self.counts / counts))

    def shares(self, size: int) -> tuple[int, ...]:
        """How a mini-batch divides between the arms: as the table does, but with enough of a small one."""
        arms = len(self.sizes)
        shares = (np.array(self.sizes) / sum(self.sizes)).clip(0.4 / arms, 1 - 0.4 / arms * (arms - 1))
        others = [min(max(round(size * share / shares.sum()), 1), size - 1) for share in shares[1:]]
        return (max(size - sum(others), 1), *others)


class Block:
    """The batches of several updates. A pass through Lightning's loop costs as much as a small update.

    It holds the whole table, and for mini-batches their positions in it. So a module prepares its rows once.
    """

    def __init__(self, rows: Batch, updates: int = 1, size: int | None = None) -> None:
        self.rows, self.sizes = rows, rows.sizes if size is None else rows.shares(size)
        self.positions = [None if size is None else rows.draw(self.sizes) for _ in range(updates)]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Batch]:
        return (self.rows if at is None else self.rows.take(at, self.sizes) for at in self.positions)
