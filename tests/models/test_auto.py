from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import expit

from pssam_lightning.core.folds import out_of_fold, split
from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Layout, Task
from pssam_lightning.models.auto import BlendLearner
from pssam_lightning.models.base import held_out_predictions
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Auto


def cross_fitted(learner, settings, outcome, x, t, y, propensity, weight=None):
    """The folds, the blend and its out-of-fold predictions, given the true propensities."""
    places = tuple(range(x.shape[1]))
    task = Task(layout=Layout(tuple(map(str, places)), places), outcome=outcome, arms=2)
    chances = np.column_stack([1 - propensity, propensity]).astype(np.float32)
    folds = split(Sample(x.astype(np.float32), t, y.astype(float), weight, propensity=chances), 0, 1, 3)
    blend, predicted = learner(settings, task).cross_fit(folds, Runner())
    return folds, blend, out_of_fold(folds, predicted)


@dataclass(frozen=True)
class Line:
    """A candidate that learns nothing: in each arm, its slope times the first feature."""

    slopes: tuple[float, float]

    def fit(self, folds, runner, start):
        return self

    def predict(self, x, propensity):
        return x[..., :1].double() * torch.tensor(self.slopes)


@pytest.mark.parametrize("rare", [0, 1])
def test_rows_without_counterparts_take_their_effect_from_the_best_model_of_the_rare_arm(rare):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 1))
    chance = expit(4 * x[:, 0] - 8)
    in_rare = rng.random(8000) < chance
    y = np.where(in_rare, 0, 2 * x[:, 0]) + rng.normal(size=8000)
    order = slice(None, None, 1 if rare else -1)

    class Lines(BlendLearner):
        def candidates(self, features):
            # The first is exact in the common arm, and the second in the rare one.
            return {"common": Line((2, 0.4)[order]), "rare": Line((1.5, 0)[order])}

    t, propensity = (in_rare, chance) if rare else (~in_rare, 1 - chance)
    _, blend, outcomes = cross_fitted(Lines, Auto(trees=0), Continuous(), x, t.astype(int), y, propensity)
    far = x[:, 0] < -1
    np.testing.assert_allclose(np.diff(outcomes[far, order]), -1.5 * x[far], rtol=0.02)
    assert blend.mixes.weights[0, 0] > 0.8


def test_every_candidate_and_the_blend_give_the_weighted_risks_when_all_the_cases_were_sampled():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 3))
    propensity = expit(0.7 * x[:, 0] - 1)
    t = rng.binomial(1, propensity)
    y = rng.binomial(1, expit(0.6 * x[:, 0] + 0.4 * x[:, 1] + 1.2 * t - 6.2))
    rows = np.r_[np.flatnonzero(y), rng.choice(np.flatnonzero(y == 0), 500, replace=False)]
    weight = np.where(y[rows], 1, np.sum(y == 0) / 500)
    x, t, y, propensity, weight = x[rows], t[rows], y[rows], propensity[rows], weight / weight.mean()

    folds, blend, blended = cross_fitted(BlendLearner, Auto(), Binary(), x, t, y, propensity, weight)
    predicted = {
        label: out_of_fold(folds, held_out_predictions(model.predict, folds))
        for label, model in blend.candidates.items()
    }
    for label, risks in (predicted | {"blend": blended}).items():
        for arm in (0, 1):
            own = weight * (t == arm)
            assert own @ risks[:, arm] == pytest.approx(own @ y, rel=0.25), (label, arm)


def test_a_models_centre_and_scale_are_those_of_rows_repeated_as_often_as_their_weights():
    y, t, weight = np.array([0.0, 1, 1, 0, 1]), np.array([0, 0, 1, 1, 1]), np.array([7, 1, 1, 4, 2])
    repeated = np.repeat(y, weight)
    assert Continuous().scaling(y, t, weight / 3)[:2] == pytest.approx((repeated.mean(), repeated.std()))
    assert expit(Binary().scaling(y, t, weight / 3).centre) == pytest.approx(4.5 / 16)
