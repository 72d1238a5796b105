"""The variance that an arm's own rows happen not to show.

An arm with no events, or with none of the large costs, looks more certain than it is.
"""

from dataclasses import dataclass

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints

STRATA = 5  # of the expected outcome, within which the arms are pooled
PRIOR_FREEDOM = 5
FEWEST_EVENTS = 3  # so that no events in n rows give about the rule of three's limit, 3/n


@dataclass(frozen=True)
class PooledNoise:
    """Each row's squared residual, beside its mean and variance among like rows of every arm.

    Sampling weights may depend on the outcome, so it is the weighted residuals that are pooled.
    """

    t: Ints
    squares: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, sample: Sample, residuals: Floats, expected: Floats) -> PooledNoise:
        edges = np.quantile(expected, np.arange(1, STRATA) / STRATA)
        stratum = np.searchsorted(edges, expected)
        sizes = np.bincount(stratum, sample.observed).clip(1)
        squares = sample.observed * (sample.weight * residuals) ** 2
        means, fourth = ((np.bincount(stratum, power) / sizes)[stratum] for power in (squares, squares**2))
        unit = sample.weight**2
        return cls(sample.t, squares / unit, means / unit, (fourth - means**2).clip(0) / unit**2)

    def variance_correction(self, weights: Floats, is_risk: bool) -> float:
        """For sum(weights e). Each arm's variance is raised to its moderated one (Smyth, 2004):

            (d own + PRIOR_FREEDOM pooled) / (d + PRIOR_FREEDOM),

        where d is Satterthwaite's degrees of freedom for its own, were its residuals like the pooled ones.
        A risk's variance is also at least that of FEWEST_EVENTS events, each of which adds doubt / pooled.
        """
        squared = weights**2
        own, pooled, doubt = (
            np.bincount(self.t, terms)
            for terms in (squared * self.squares, squared * self.means, squared**2 * self.variances)
        )
        share = PRIOR_FREEDOM * doubt / (2 * pooled**2 + PRIOR_FREEDOM * doubt).clip(1e-300)
        correction = share * (pooled - own).clip(0)
        if is_risk:
            correction = np.maximum(correction, FEWEST_EVENTS * doubt / pooled.clip(1e-300) - own)
        return float(correction.sum())
