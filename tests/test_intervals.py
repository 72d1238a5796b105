"""An interval for each row's effect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from pssam_lightning import EffectEstimator
from pssam_lightning.analysis import intervals
from tests.test_designs import fitted, three_arms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def covered(bounds, truth):
    low, high = np.asarray(bounds).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.fixture(scope="module")
def default(cohort):
    X, y, t, _ = cohort(500)
    return EffectEstimator().fit(X, y, treatment=t)


def test_the_defaults_cover_new_rows_and_their_own_without_being_wide(default, cohort):
    X, _, _, effect = cohort(1000, seed=1)
    bounds = default.predict_interval(X)
    assert covered(bounds, effect) > 0.9
    assert np.diff(bounds).mean() < 1  # the effects' own middle 95% spans 3.9
    np.testing.assert_allclose(bounds.mean(1), default.predict(X), atol=1e-6)
    assert covered(default.effects_[["effect_low", "effect_high"]], cohort(500)[3]) > 0.9


def test_a_rows_interval_is_its_own_and_is_saved(default, cohort, tmp_path):
    X = cohort(50, seed=1)[0]
    default.save(tmp_path)
    alone = EffectEstimator.load(tmp_path).predict_interval(X[7:8])
    np.testing.assert_allclose(alone, default.predict_interval(X)[7:8], atol=1e-4)


def test_the_level_scales_the_width_as_a_normal_quantile(default, cohort):
    X = cohort(5)[0]
    ratio = np.diff(default.predict_interval(X, 0.5)) / np.diff(default.predict_interval(X))
    np.testing.assert_allclose(ratio, 0.67449 / 1.95996, rtol=1e-4)
    for level in (95, 0, "high"):
        with pytest.raises(ValueError, match="between 0 and 1"):
            default.predict_interval(X, level)


def test_intervals_widen_far_from_the_rows_and_where_an_arm_is_rare(default):
    rows = pd.DataFrame({"age": [60, 60, 20], "dose": [0, 5, 0], "smoker": [1, 1, 0], "site": "west"})
    usual, far, seldom_treated = np.diff(default.predict_interval(rows))[:, 0]
    assert far > 2 * usual and seldom_treated > 1.2 * usual


def test_a_model_that_cannot_fit_the_effect_says_so_by_its_width():
    rng = np.random.default_rng(0)
    X, t = rng.uniform(-2, 2, (1500, 3)), rng.integers(0, 2, 1500)
    y = X[:, 0] + t * X[:, 1] ** 2 + rng.normal(size=1500)
    assert covered(fitted(X, y, t, LinearRegression()).predict_interval(X), X[:, 1] ** 2) > 0.85


def test_a_difference_of_risks_stays_within_one(cohort):
    X, y, t, _ = cohort(binary=True)
    bounds = fitted(X, y, t).predict_interval(X.assign(dose=300))
    assert (np.abs(bounds) == 1).any() and np.abs(bounds).max() == 1


def test_each_of_several_arms_has_its_own():
    X, y, t, outcomes = three_arms()
    estimator = fitted(X, y, t, control="usual")
    bounds = estimator.predict_interval(X)
    for place, arm in enumerate(["<low>", "high"], 1):
        assert list(bounds[arm]) == ["low", "high"]
        assert covered(bounds[arm], outcomes[:, place] - outcomes[:, 0]) > 0.9
        assert covered(bounds[arm], estimator.effects_[f"effect[{arm}]"]) == 1


def test_without_cross_fitting_there_is_none(cohort):
    X, y, t, _ = cohort()
    estimator = fitted(X, y, t, settings={"folds": 1})
    assert "effect_low" not in estimator.effects_
    with pytest.raises(ValueError, match="folds=1"):
        estimator.predict_interval(X)


def test_a_large_tables_widths_follow_the_exact_ones(default, monkeypatch):
    exact = default.effects_.eval("effect_high - effect_low")
    monkeypatch.setattr(intervals, "MOST_EXACT_ROWS", 100)
    assert np.median(np.abs(default.effects_.eval("effect_high - effect_low") / exact - 1)) < 0.1
