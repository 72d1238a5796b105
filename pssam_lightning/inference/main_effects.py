"""Linear, logistic and Cox regressions with a term for each column and no penalty.

They read a table in blocks, so a large one is never copied. Each returns coefficients for `linear_predictor`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from pssam_lightning.core.types import Flags, Floats, Ints

BLOCK_ROWS = 2048
TOLERANCE = 1e-10  # a variance, a penalty or a gain in the mean log likelihood that counts as none
MOST_STEPS = 100
MOST_INFLATION = 10  # of a residual by its leverage

type Derivatives = tuple[float, Floats, Floats]  # a loss, its gradient and its Hessian


def blocks_of(rows: int) -> Iterator[slice]:
    return (slice(first, first + BLOCK_ROWS) for first in range(0, rows, BLOCK_ROWS))


def linear_predictor(x: Floats, coefficients: Floats) -> Floats:
    """The first coefficient is the intercept."""
    return np.concatenate([x[block] @ coefficients[1:] for block in blocks_of(len(x))]) + coefficients[0]


@dataclass(frozen=True)
class Design:
    """Some rows of a table as a matrix Z: a constant, then principal components, scaled so that Z'WZ = I.

    Components without variance are dropped. So neither collinear columns nor their order matter.
    """

    x: Floats  # the whole table
    rows: Ints
    weight: Floats  # of those rows; it sums to 1
    transform: Floats  # [1 + column, component]: Z = [1, x] transform

    @classmethod
    def of(cls, x: Floats, rows: Ints, weight: Floats) -> Design:
        """`weight` has an entry for each row of `x`."""
        weight, width = weight[rows] / weight[rows].sum(dtype=float), x.shape[1]
        # Moments about one of the rows are exactly 0 in a constant column.
        origin, mean, moments = x[rows[0]].astype(float), np.zeros(width), np.zeros((width, width))
        for block in blocks_of(len(rows)):
            shifted = x[rows[block]] - origin
            mean += weight[block] @ shifted
            moments += (shifted.T * weight[block]) @ shifted
        covariance = moments - np.outer(mean, mean)
        sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
        kept = variances > TOLERANCE
        slopes = axes[:, kept] / np.sqrt(variances[kept]) / sd[:, None]
        transform = np.zeros((1 + width, 1 + kept.sum()))
        transform[0, 0], transform[0, 1:], transform[1:, 1:] = 1, -(origin + mean) @ slopes, slopes
        return cls(x, rows, weight, transform)

    @property
    def width(self) -> int:
        return self.transform.shape[1]

    def without_covariates(self) -> Design:
        return replace(self, transform=self.transform[:, :1])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for block in blocks_of(len(self.rows)):
            yield block, self.x[self.rows[block]] @ self.transform[1:] + self.transform[0]

    def times(self, coefficients: Floats) -> Floats:
        """Z b"""
        return linear_predictor(self.x, self.transform @ coefficients)[self.rows]

    def totals(self, values: Floats, rows: Ints | None = None) -> Floats:
        """Z'v, over its own rows or over other `rows` of the table."""
        rows = self.rows if rows is None else rows
        sums = np.sum([values[block] @ self.x[rows[block]] for block in blocks_of(len(rows))], axis=0)
        return values.sum() * self.transform[0] + sums @ self.transform[1:]

    @cached_property
    def _leverage(self) -> Floats:
        return self.weight * np.concatenate([np.einsum("ij,ij->i", z, z) for _, z in self.blocks()])

    def leave_out_correction(self, values: Floats, cluster: Ints | None) -> Floats:
        """What each least-squares residual e would gain, had its row or cluster g been left out of the fit.

        That is (I - H_gg)^-1 e - e, where H = Z Z'W is the hat matrix.
        """
        residuals = values - self.times(self.totals(self.weight * values))
        if cluster is None:
            return residuals / (1 - self._leverage).clip(1 / MOST_INFLATION) - residuals
        cluster = np.unique(cluster, return_inverse=True)[1]
        correction, term = np.zeros(len(values)), residuals
        for _ in range(MOST_INFLATION - 1):  # the series He + HHe + ...
            totals = np.zeros((cluster.max() + 1, self.width))
            for block, z in self.blocks():
                present, place = np.unique(cluster[block], return_inverse=True)
                members = sparse.coo_array((self.weight[block] * term[block], (place, np.arange(len(z)))))
                totals[present] += members @ z
            term = np.concatenate([(z * totals[cluster[block]]).sum(1) for block, z in self.blocks()])
            correction += term
            if self.weight @ term**2 <= TOLERANCE * (self.weight @ residuals**2):
                break
        return correction


def linear(design: Design, y: Floats) -> Floats:
    """Weighted least squares: b = Z'Wy."""
    return design.transform @ design.totals(design.weight * y)


def logistic(design: Design, shares: Floats) -> Floats:
    """[1 + column, class]: the multinomial log odds against the first class, by maximum likelihood.

    `shares` is [row, class], and each row of it sums to 1.
    """
    others, width = shares.shape[1] - 1, design.width

    def derivatives(flat: Floats) -> Derivatives:
        coefficients = np.vstack([np.zeros(width), flat.reshape(others, width)])
        loss, gradient, hessian = 0.0, np.zeros((others, width)), np.zeros((others, width, others, width))
        for block, z in design.blocks():
            weight, observed, logs = design.weight[block], shares[block].T, coefficients @ z.T
            logs -= logs.max(0)
            logs -= np.log(np.exp(logs).sum(0))
            p = np.exp(logs[1:])
            loss -= (observed * logs).sum(0) @ weight
            gradient += (weight * (p - observed[1:])) @ z
            for j, k in combinations_with_replacement(range(others), 2):
                hessian[j, :, k] += (z.T * (weight * p[j] * ((j == k) - p[k]))) @ z
                hessian[k, :, j] = hessian[j, :, k]
        return loss, gradient.ravel(), hessian.reshape(len(flat), len(flat))

    # It is the sum of squares about the classes' mean, so it favours no class as the first.
    penalty = np.kron(np.eye(others) - 1 / (others + 1), np.eye(width))
    fitted = _newton(derivatives, penalty).reshape(others, width)
    return design.transform @ np.vstack([np.zeros(width), fitted]).T


def cox(design: Design, time: Floats, event: Flags) -> Floats:
    """The log hazard ratios that maximise Cox's partial likelihood, with Breslow's rule for ties.

    The loss is the sum, over the events i, of w_i (log S_i - z_i b), where S_i sums w exp(z b) over the rows
    that are at risk at i's time.
    """
    order = np.argsort(-time)  # then each risk set is a run of rows from the first
    design = replace(design, rows=design.rows[order], weight=design.weight[order])
    events, time = design.weight * event[order], time[order]
    # Tied events are counted at the last row of their time, where the risk set is whole.
    counts = np.bincount(np.searchsorted(-time, -time, side="right") - 1, events, len(time))
    ends, slopes = counts > 0, design.width - 1

    def derivatives(coefficients: Floats) -> Derivatives:
        logs = design.times(np.r_[0, coefficients])
        logs -= logs.max()
        risk = design.weight * np.exp(logs)
        at_risk = np.where(ends, np.cumsum(risk), 1)
        expected = risk * np.cumsum((counts / at_risk)[::-1])[::-1]
        gradient, hessian, carried = np.zeros(slopes), np.zeros((slopes, slopes)), np.zeros(slopes)
        for block, z in design.blocks():
            z, own = z[:, 1:], ends[block]
            totals = carried + np.cumsum(risk[block, None] * z, 0)
            means, carried = totals[own] / at_risk[block][own, None], totals[-1]
            gradient += (expected[block] - events[block]) @ z
            hessian += (z.T * expected[block]) @ z - (means.T * counts[block][own]) @ means
        return float(counts @ np.log(at_risk) - events @ logs), gradient, hessian

    with np.errstate(all="ignore"):  # a step that overflows is halved
        return design.transform[:, 1:] @ _newton(derivatives, np.eye(slopes))


def _newton(derivatives: Callable[[Floats], Derivatives], penalty: Floats) -> Floats:
    """The minimum of a convex loss, by Newton's method with step halving.

    Under separation there is none, so TOLERANCE b' penalty b / 2 is added. No other fit feels it.
    """
    penalty, least = TOLERANCE * penalty, np.inf
    coefficients, step = np.zeros((2, len(penalty)))
    for _ in range(MOST_STEPS):
        trial = coefficients + step
        loss, gradient, hessian = derivatives(trial)
        loss, gradient = loss + trial @ penalty @ trial / 2, gradient + penalty @ trial
        if not (loss <= least and np.isfinite(hessian).all()):
            step = step / 2
            continue
        coefficients, least, step = trial, loss, -np.linalg.solve(hessian + penalty, gradient)
        if -gradient @ step <= TOLERANCE:
            return coefficients + step
    return coefficients
