"""The references are from grf 2.6's `rank_average_treatment_effect.fit` and `best_linear_projection`."""

import numpy as np
import pytest

from pssam_lightning.inference.projection import project
from pssam_lightning.inference.ranking import Ranking
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Sampling

EFFECT = np.array([-1, 1])
RNG = np.random.default_rng(0)
X, CLUSTER = RNG.normal(size=(600, 2)), RNG.integers(0, 60, 600)
SCORE = 1 + X[:, 0] + RNG.normal(size=60)[CLUSTER] * (1 + X[:, 1]) / 2 + RNG.normal(0, 2, 600)
WEIGHT = RNG.uniform(0.3, 3, 600)


def scores(design):
    weight, sampling = (WEIGHT, Sampling(CLUSTER)) if design else (np.ones(600), Sampling())
    return Scores(np.outer(weight * SCORE, [0, 1]), weight, np.zeros((600, 2)), sampling=sampling)


@pytest.mark.parametrize(
    ("design", "priority", "values", "errors"),
    [
        (False, X[:, 0], [0.864242141, 0.28353547, 1.14809431], [0.0903, 0.0272, 0.156]),
        (False, X[:, 0].round(), [0.790852608, 0.264566774, 1.14657017], [0.0877, 0.0265, 0.145]),
        (True, X[:, 0], [0.857372367, 0.284160681, 1.18238556], [0.1142, 0.0361, 0.172]),
    ],
    ids=["plain", "ties", "weights and clusters"],
)
def test_autoc_qini_and_the_curve_equal_grfs(design, priority, values, errors):
    ranking = Ranking(scores(design), EFFECT, priority)
    found = ranking.autoc(), ranking.qini(), ranking.toc(0.255)
    assert [one.value for one in found] == pytest.approx(values, rel=1e-7)
    assert [one.se for one in found] == pytest.approx(errors, rel=0.05)  # grf's are a bootstrap's


def test_one_priority_for_all_and_the_whole_of_the_rows_gain_nothing():
    assert Ranking(scores(True), EFFECT, np.zeros(600)).autoc().value == pytest.approx(0, abs=1e-12)
    whole = Ranking(scores(True), EFFECT, X[:, 0]).toc(1.0)
    assert (whole.low, whole.high) == pytest.approx((0, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("design", "values", "errors"),
    [
        (False, [0.8409357373, 1.0507852226, -0.0991371231], [0.0892047, 0.0926039, 0.0923750]),
        (True, [0.839361642, 1.049289383, -0.143904333], [0.1241288, 0.1257747, 0.1258177]),
    ],
)
def test_the_projection_equals_grfs(design, values, errors):
    found = project(scores(design), EFFECT, np.column_stack([np.ones(600), X]), np.eye(3))
    assert [one.value for one, _ in found] == pytest.approx(values, rel=1e-7)
    assert [one.se for one, _ in found] == pytest.approx(errors, rel=0.005)
