"""What any estimate must obey, on the path that users get: whole fits under the default settings."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning import EffectEstimator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def study():
    """Overlap is poor, and the size of a difference confounds."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 4)), columns=list("abcd"))
    confounder = (X.a - X.b).abs().to_numpy() - 1
    t = rng.binomial(1, expit(confounder + 1.2 * X.c - 1))
    return X, confounder + X.c.to_numpy() + t * (1 + X.d.to_numpy()) + rng.normal(size=500), t


@pytest.fixture(scope="module")
def plain(study):
    X, y, t = study
    return EffectEstimator().fit(X, y, treatment=t)


def test_the_treated_keep_their_own_mean_in_the_att(study, plain):
    _, y, t = study
    assert plain.metrics_["att_mean_treated"] == pytest.approx(y[t == 1].mean(), abs=1e-6)


def test_the_treated_keep_their_own_weighted_risk(study):
    X, y, t = study
    weight, event = np.random.default_rng(1).lognormal(size=len(y)), 1 * (y > 1)
    metrics = EffectEstimator().fit(X, event, treatment=t, sample_weight=weight).metrics_
    assert metrics["att_risk_treated"] == pytest.approx(np.average(event, weights=weight * t), abs=1e-6)


def test_results_are_continuous_in_the_weights(study, plain):
    X, y, t = study
    nudged = EffectEstimator().fit(X, y, treatment=t, sample_weight=1 + 1e-9 * (np.arange(len(y)) == 7))
    for key in ("ate", "ate_low", "ate_high", "att", "att_low", "att_high"):
        assert nudged.metrics_[key] == pytest.approx(plain.metrics_[key], abs=0.02 * plain.ate_.se)


def test_swapping_the_arms_flips_the_sign(study, plain):
    """The networks' first weights don't swap with the arms, so it holds to within their noise."""
    X, y, t = study
    swapped = EffectEstimator().fit(X, y, treatment=1 - t).ate_
    assert swapped.value == pytest.approx(-plain.ate_.value, abs=0.5 * plain.ate_.se)
    assert swapped.se == pytest.approx(plain.ate_.se, rel=0.15)


def test_a_rare_outcome_under_weights_gives_the_cohorts_risks():
    """Every case of a cohort, and a sample of the others."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 3))
    t = rng.binomial(1, expit(0.6 * x[:, 0] - 1))
    logit = -6 + 0.8 * x[:, 0] + 0.5 * x[:, 1]
    y = rng.binomial(1, expit(logit + t))
    kept = np.r_[np.flatnonzero(y), rng.choice(np.flatnonzero(y == 0), 500, replace=False)]
    weight = np.where(y[kept], 1, np.sum(y == 0) / 500)
    metrics = EffectEstimator().fit(x[kept], y[kept], treatment=t[kept], sample_weight=weight).metrics_
    control, treated = expit(logit).mean(), expit(logit + 1).mean()
    assert (metrics["risk_control"], metrics["risk_treated"]) == pytest.approx((control, treated), rel=0.3)
    assert metrics["risk_ratio_low"] < treated / control < metrics["risk_ratio_high"]
    assert metrics["risk_ratio_high"] < 3 * metrics["risk_ratio_low"]


def test_the_weights_balance_a_flag_that_few_treated_rows_have(study):
    X, y, t = study
    flag = np.where(t == 1, np.cumsum(t) <= 2, np.arange(len(t)) % 8 == 0)
    others = pd.DataFrame(np.random.default_rng(1).normal(size=(len(t), 15))).add_prefix("x")
    metrics = EffectEstimator().fit(X.assign(c=1 * flag).join(others), y, treatment=t).metrics_
    assert metrics["smd_before"] > 0.3 and metrics["smd_weighted"] < 0.1
