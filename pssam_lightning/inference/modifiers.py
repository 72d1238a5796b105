"""Whether scores follow smooth functions of the columns, each taken alone. No model plays a part."""

import numpy as np
from scipy.stats import rankdata

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.patterns import one_hot

WAVES = np.arange(1, 5)  # half cosines across a column's ranks: a trend, a bend, and two finer shapes
PRIOR_VARIANCES = 6 / WAVES**2  # of a modifier's z statistics
MODIFIERS = 2  # columns that are expected to matter
FAINT_TRENDS = 12  # as likely, every column has a trend, and their z statistics share this variance
GROUPS = 512  # that the clusters are dealt into, which bounds the time
FLIPS = 1999


class Modifiers:
    """`scores` have each row's weight in them."""

    def __init__(self, x: Floats, scores: Floats, weight: Floats, cluster: Ints | None) -> None:
        residuals = scores - weight * scores.sum() / weight.sum()
        units = np.arange(len(x)) if cluster is None else np.unique(cluster, return_inverse=True)[1]
        groups = one_hot(units % GROUPS).T
        angles = (np.pi * (rankdata(x, axis=0) - 0.5) / len(x)).astype(np.float32)
        distinct = 1 + np.count_nonzero(np.diff(np.sort(angles, axis=0), axis=0), axis=0)
        self.used = distinct[:, None] > WAVES  # [column, wave]
        waves = (np.cos(int(wave) * angles) for wave in WAVES)
        terms = [groups @ (residuals[:, None] * (wave - weight @ wave / weight.sum())) for wave in waves]
        stacked = np.stack(terms, 2) * self.used
        # [group, column, wave]: each sums to a z statistic
        self.terms = (stacked / np.linalg.norm(stacked, axis=0).clip(1e-300)).astype(np.float32)
        self.variance = float(np.sum((groups @ residuals) ** 2) / weight.sum() ** 2)

    def p_value(self) -> float:
        """Of the likelihood ratio under the priors above, against random flips of the groups' signs."""
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (FLIPS + 1, len(self.terms)))
        signs[0] = 1
        shrinkage, chance = PRIOR_VARIANCES / (1 + PRIOR_VARIANCES), min(0.5, MODIFIERS / len(self.used))
        squares, trends = np.tensordot(signs, self.terms, 1) ** 2, max(1, int(self.used[:, 0].sum()))
        each = squares @ shrinkage - self.used @ np.log1p(PRIOR_VARIANCES)
        few = np.logaddexp(np.log(1 - chance), np.log(chance) + each / 2).sum(1)
        faint = FAINT_TRENDS / trends
        many = (squares[..., 0].sum(1) * faint / (1 + faint) - trends * np.log1p(faint)) / 2
        evidence = np.logaddexp(few, many)
        return float(np.mean(evidence >= evidence[0] - 1e-4))

    def explained_variance(self) -> float:
        """Of the effect, by all the waves. It counts as far as it stands out from noise."""
        noise = max(1, int(self.used.sum()))
        excess = max(0.0, float(np.sum(self.terms.sum(0) ** 2)) - noise)
        return self.variance * excess**2 / (excess + noise / 2)
