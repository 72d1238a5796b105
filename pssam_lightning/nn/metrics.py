"""Scores of predicted effects on test rows (Shalit, Johansson and Sontag, 2017), as torchmetrics."""

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric


class PEHE(MeanSquaredError):
    """The root mean squared error against the true effect."""

    def __init__(self) -> None:
        super().__init__(squared=False)


class NoisyMAE(MeanAbsoluteError):
    """The mean absolute error against the noisy y1 - y0."""


class _CellMeans(Metric):
    """A score made of the means of a few groups of rows. An empty group's mean counts as 0."""

    full_state_update = False
    higher_is_better = False
    cells = 1
    sums: Tensor
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("sums", "counts"):
            self.add_state(name, torch.zeros(self.cells, dtype=torch.float64), dist_reduce_fx="sum")

    def add(self, cell: int, values: Tensor) -> None:
        self.sums[cell] += values.sum()
        self.counts[cell] += len(values)

    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1)


class ATEError(_CellMeans):
    """The gap between the mean predicted effect and the mean true effect."""

    def update(self, effect: Tensor, truth: Tensor) -> None:
        self.add(0, effect - truth)

    def compute(self) -> Tensor:
        return self.means()[0].abs()


class ATTError(_CellMeans):
    """On randomised rows: the gap between the treated rows' predicted effect and the trial's own."""

    cells = 2

    def update(self, effect: Tensor, t: Tensor, y: Tensor) -> None:
        self.add(0, y[t == 0])
        self.add(1, (effect - y)[t == 1])

    def compute(self) -> Tensor:
        return self.means().sum().abs()


class PolicyRisk(_CellMeans):
    """On randomised rows: one less the mean outcome of treating where the predicted effect is positive."""

    cells = 3

    def update(self, effect: Tensor, t: Tensor, y: Tensor) -> None:
        treat = effect > 0
        self.add(0, y[~treat & (t == 0)])
        self.add(1, y[treat & (t == 1)])
        self.add(2, treat)

    def compute(self) -> Tensor:
        untreated, treated, share = self.means()
        return 1 - share * treated - (1 - share) * untreated
