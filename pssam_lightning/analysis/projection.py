"""The best linear summary of the effect, in the covariates that the user names."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.linalg import qr

from pssam_lightning.analysis.features import Features, named_covariates
from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import InputError
from pssam_lightning.inference.projection import project

INTERCEPT = "(intercept)"
ROWS_PER_TERM = 10


def projection_design(
    replicate: Replicate, names: Sequence[str], population: Flags | None = None
) -> tuple[list[int], Floats]:
    """The features, and their columns after one of ones. A category's first label is its reference.

    A label that no row of the `population` has is left out.
    """
    encoding, real, features = replicate.encoding, replicate.train, list[int]()
    x = real.x if population is None or population.all() else real.x[population]
    constant = set() if x is real.x else set(np.flatnonzero(np.ptp(x, axis=0) == 0).tolist())
    references = {min(set(block) - constant, default=block[0]) for block in encoding.layout.categories}
    left_out = constant | references
    for name in named_covariates("report.projection", names, encoding.columns):
        span = encoding.spans[encoding.columns.index(name)]
        if not np.ptp(real.x[:, span], axis=0).any():
            raise InputError(f"report.projection names '{name}', which never varies. Leave it out.")
        features += [feature for feature in range(span.start, span.stop) if feature not in left_out]
    clusters = len(real) if real.cluster is None else len(np.unique(real.cluster))
    if len(features) >= min(len(real) / ROWS_PER_TERM, clusters - 1):
        raise InputError(
            f"report.projection has {len(features):,} terms, too many for {len(real):,} rows"
            f"{f' in {clusters:,} clusters' * (clusters < len(real))}. Name fewer covariates."
        )
    design = np.column_stack([np.ones(len(real)), real.x[:, features]])
    (triangle,) = qr(design, mode="r")
    if len(redundant := np.flatnonzero(np.abs(np.diag(triangle)) < 1e-5 * np.linalg.norm(design, axis=0))):
        name = encoding.layout.names[features[redundant[0] - 1]]
        raise InputError(f"In report.projection, '{name}' follows from the terms before it. Leave one out.")
    return features, design


def projection_table(fit: Fit, names: Sequence[str], arm: int) -> pd.DataFrame:
    """A slope is per unit of its covariate, and the intercept is the effect where every term is 0."""
    if (crossfit := fit.crossfit) is None:
        raise InputError("A projection needs cross-fitting, and this fit had folds=1. Fit with 2 or more.")
    scores, units = crossfit.scores(crossfit.widest), Features.of(fit.replicate.encoding)
    features, design = projection_design(fit.replicate, names, scores.weight > 0)
    terms = np.diag(np.append([1], 1 / units.scale[features]))
    terms[0, 1:] = -units.centre[features] / units.scale[features]
    found = project(scores, scores.against_control(arm), design, terms)
    table = pd.DataFrame([asdict(estimate) | {"p_value": p} for estimate, p in found])
    table.insert(0, "term", [INTERCEPT, *(units.names[feature] for feature in features)])
    return table
