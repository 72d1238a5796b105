"""Kernel ridge regression with next to no ridge, in time that is linear in the rows."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from pssam_lightning.core.types import Floats

NUGGET = 0.1  # far below the noise, so that the fit is rough but nearly unbiased
CELL_ROWS = 256


def undersmoothed(points: Floats, values: Floats, queries: Floats) -> Floats:
    """[query, column]: k(q)' (K + NUGGET I)^-1 values, for the Laplace kernel exp(-|u - v|).

    The points are halved along their widest axis until a cell is small, and each cell has its own fit.
    """
    if not len(queries):
        return np.zeros((0, values.shape[1]))
    if len(points) <= CELL_ROWS:
        gram = np.exp(-cdist(points, points)) + NUGGET * np.eye(len(points))
        return np.exp(-cdist(queries, points)) @ cho_solve(cho_factor(gram), values)
    axis = points.var(0).argmax()
    lower, upper = np.array_split(np.argsort(points[:, axis], kind="stable"), 2)
    below = queries[:, axis] < (points[lower[-1], axis] + points[upper[0], axis]) / 2
    fitted = np.empty((len(queries), values.shape[1]))
    fitted[below] = undersmoothed(points[lower], values[lower], queries[below])
    fitted[~below] = undersmoothed(points[upper], values[upper], queries[~below])
    return fitted
