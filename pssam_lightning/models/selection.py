"""Forward selection: least squares that grows by one column at a time."""

from abc import ABC, abstractmethod

import numpy as np

from pssam_lightning.core.types import Floats


class ForwardSelection(ABC):
    """It keeps an orthonormal basis of the columns so far. A subclass says what is on offer."""

    def __init__(self, design: Floats, y: Floats) -> None:
        self.basis = np.linalg.qr(design)[0].T.astype(y.dtype)
        self.residual = self.unexplained(y)

    @abstractmethod
    def choose(self) -> Floats | None:
        """The next column, or None if none earns its place."""

    @abstractmethod
    def added(self, unit: Floats, coefficient: float) -> None:
        """Hear what the chosen column added to the basis, and how much of the residual that took."""

    def grow(self, most: int) -> None:
        for _ in range(most):
            if (column := self.choose()) is None:
                break
            unit = self.unexplained(column)
            unit /= np.linalg.norm(unit)
            coefficient = float(unit @ self.residual)
            self.basis, self.residual = np.vstack([self.basis, unit]), self.residual - coefficient * unit
            self.added(unit, coefficient)

    def unexplained(self, column: Floats) -> Floats:
        for _ in range(2):  # the second pass removes the first one's rounding
            column = column - (self.basis @ column) @ self.basis
        return column
