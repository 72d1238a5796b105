"""The best linear projection of an effect on a few features (Semenova and Chernozhukov, 2021)."""

import numpy as np

from pssam_lightning.core.types import Floats
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.regression import deleted_residuals
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate


def project(scores: Scores, arms: Floats, design: Floats, terms: Floats) -> list[tuple[Estimate, float]]:
    """Least squares of the scores on `design`, with the jackknife's standard errors.

    Each row of `terms` combines the coefficients into one to report, which comes with its p-value.
    """
    weight, (values, jackknifed) = scores.weight, scores.combination(arms)
    inverse = np.linalg.inv(design.T * weight @ design)
    coefficients = inverse @ (values @ design)
    residuals = jackknifed / np.where(weight > 0, weight, 1) - design @ coefficients
    deleted = deleted_residuals(Basis.of(design), inverse, weight, scores.sampling.cluster, residuals)
    found = []
    for term in terms:
        factors = design @ (inverse @ term) * weight.sum()
        parts = (
            term @ coefficients,
            factors * weight * deleted / weight.mean(),
            scores.extra_variance(np.outer(factors, arms)),
        )
        found.append((scores.sampling.interval(*parts), scores.sampling.p_value(*parts)))
    return found
