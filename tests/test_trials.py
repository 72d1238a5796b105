"""A trial without covariates gives the plain difference between its arms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pssam_lightning import Balancer, EffectEstimator
from pssam_lightning.errors import InputError


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    t = rng.binomial(1, 0.4, 300)
    event, censoring = rng.exponential(20 * (1 + t)), rng.exponential(40, 300)
    return pd.DataFrame(
        {
            "t": t,
            "y": 10 + t + rng.normal(size=300) * (1 + t),
            "ill": rng.binomial(1, 0.3 + 0.2 * t),
            "months": np.minimum(event, censoring),
            "died": (event < censoring).astype(int),
        }
    )


def fitted(table, outcome, treatment="t", **keys):
    estimator = EffectEstimator(accelerator="cpu")
    return estimator.fit(table, outcome, treatment=treatment, covariates=[], randomised=True, **keys)


@pytest.mark.parametrize("outcome", ["y", "ill"])
def test_the_effect_and_its_interval_are_welchs(trial, outcome):
    treated, control = (trial[outcome][trial.t == arm] for arm in (1, 0))
    estimator = EffectEstimator(accelerator="cpu")
    effect = estimator.fit(trial[[]], trial[outcome], treatment=trial.t, randomised=True).ate_
    assert effect.value == pytest.approx(treated.mean() - control.mean())
    welch = stats.ttest_ind(treated, control, equal_var=False).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(tuple(welch), abs=0.05 * effect.se)


def test_a_time_to_event_gives_the_difference_of_kaplan_meier_curves(trial, tmp_path):
    estimator = fitted(trial, "died", time="months", horizon=15)
    control, treated = (
        stats.ecdf(stats.CensoredData.right_censored(own.months, own.died == 0)).sf
        for _, own in trial.groupby("t")
    )
    assert estimator.ate_.value == pytest.approx(control.evaluate(15) - treated.evaluate(15))
    curve = estimator.curves_.query("arm == '1'")
    np.testing.assert_allclose(curve.risk, 1 - treated.evaluate(curve.time), atol=1e-6)
    times = np.linspace(0, 15, 100_000)
    gained = 15 * np.mean(treated.evaluate(times) - control.evaluate(times))
    assert estimator.metrics_["rmst_difference"] == pytest.approx(gained, abs=1e-3)
    estimator.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "adjusted for no covariate" in page and "(no covariates)" not in page


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_three_weighted_arms_in_clusters_with_lost_outcomes_give_their_weighted_means(trial, tmp_path):
    rng = np.random.default_rng(1)
    table = trial.assign(
        ward=trial.index % 45, w=rng.lognormal(0, 0.4, 300), y=trial.y.mask(trial.index < 20)
    )
    table["arm"] = np.take(["none", "low", "high"], table.ward % 3)
    estimator = fitted(table, "y", "arm", control="none", weights="w", cluster="ward")
    means = {arm: np.average(own.y, weights=own.w) for arm, own in table.dropna().groupby("arm")}
    effect = estimator.estimate("ate[low]")  # under weights, each residual leaves its own cluster out
    assert effect.value == pytest.approx(means["low"] - means["none"], abs=0.05 * effect.se)
    estimator.report(tmp_path / "report.docx")
    estimator.save(tmp_path / "model")
    effects = EffectEstimator.load(tmp_path / "model").predict(np.ones((2, 3)))
    np.testing.assert_allclose(effects.high, means["high"] - means["none"], rtol=1e-5)


def test_no_covariates_are_refused_unless_there_is_a_trial_with_an_outcome(trial):
    with pytest.raises(InputError, match="Name the confounders"):
        EffectEstimator().fit(trial[[]], trial.y, treatment=trial.t)
    with pytest.raises(InputError, match="Name the confounders"):
        Balancer().fit_resample(trial[[]], treatment=trial.t, randomised=True)
