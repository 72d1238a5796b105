"""Losses of predicted effects that need no truth, for choosing between models. Lower is better.

A model's own outcomes would turn either loss into its outcome error. So each model is judged against one
plain reference model of the outcome, which the propensity makes up for where it is wrong.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.populations import ATE, own_arm
from pssam_lightning.inference.variance import Sampling

MOST_ROWS, MOST_FEATURES = 10_000, 100  # of the reference model
RIDGES = np.logspace(-1, 4, 6)
CLEAR_LEAD = (0.05, 0.25)  # a smaller one doesn't matter, and a larger one needs no test


def reference_outcomes(sample: Sample, arms: int, folds: Ints) -> Floats:
    """[row, arm], out of fold: a ridge regression on the covariates, with a level for each arm."""
    outcomes, rng = np.zeros((len(sample), arms)), np.random.default_rng(0)
    for fold in np.unique(folds):
        rows = at_most(np.flatnonzero((folds != fold) & sample.observed), MOST_ROWS, rng)
        x, y = sample.x[rows], sample.y[rows]
        features = np.argsort(-np.abs((y - y.mean()).astype(x.dtype) @ x))[:MOST_FEATURES]
        ridge = RidgeCV(RIDGES).fit(np.column_stack([np.eye(arms)[sample.t[rows]], x[:, features]]), y)
        levels, slopes = np.split(ridge.coef_, [arms])
        shared = sample.x[np.ix_(folds == fold, features)] @ slopes
        outcomes[folds == fold] = ridge.intercept_ + shared[:, None] + levels
    return outcomes


def r_loss(reference: CrossFit, predicted: Floats) -> float:
    """Nie and Wager (2021). `predicted` is [row, arm], of which only the differences count."""
    sample, chances = reference.sample, reference.propensity
    departure = own_arm(predicted, sample.t) - (chances * predicted).sum(1)
    return _mean((sample.y - (chances * reference.outcomes).sum(1) - departure) ** 2, sample)


def dr_loss(reference: CrossFit, predicted: Floats) -> float:
    """The mean squared gap between the predicted effects and the doubly robust scores (Kennedy, 2023)."""
    scores = reference.scores(ATE)
    gaps = scores.values / scores.weight[:, None] - predicted
    return float(np.average(((gaps[:, 1:] - gaps[:, :1]) ** 2).mean(1), weights=scores.weight))


def outcome_loss(reference: CrossFit, predicted: Floats) -> float:
    """The squared error, or for a binary outcome the log loss, in each row's own arm."""
    sample = reference.sample
    return _mean(reference.outcome.losses(own_arm(predicted, sample.t), sample.y), sample)


def outdoes(sample: Sample, predicted: Floats, rival: Floats) -> bool:
    """Whether its squared error is lower by two standard errors, and by a share within `CLEAR_LEAD`."""
    own, other = (
        sample.weight * np.nan_to_num(sample.y - own_arm(outcomes, sample.t)) ** 2
        for outcomes in (predicted, rival)
    )
    least, most = np.multiply(CLEAR_LEAD, own.mean())
    return bool(np.mean(other - own) > np.clip(2 * Sampling.of(sample).se(other - own), least, most))


def _mean(losses: Floats, sample: Sample) -> float:
    return float(np.average(losses[sample.observed], weights=sample.weight[sample.observed]))
