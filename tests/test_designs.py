"""Clusters, weights, trials, lost outcomes and several arms, from a table to the report."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KernelDensity

from pssam_lightning import Balancer, EffectEstimator, pipeline
from pssam_lightning.analysis.findings import analyse
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.runs import export
from pssam_lightning.settings import Augment, Propensity, Settings
from pssam_lightning.settings.models import CFR, Auto, DCNPropensityDropout, Prognostic, TARNet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"augment": "none", "propensity": Propensity(steps=40, splits=1), "folds": 3}
ARMS = np.array(["usual", "<low>", "high"])


def fitted(X, y, t, model=None, settings=(), **design):
    return EffectEstimator(model or LinearRegression(), **QUICK | dict(settings)).fit(
        X, y, treatment=t, **design
    )


def three_arms(rows=900, seed=0):
    """`a` confounds. The effects are 1 + b and 3 - b."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    chances = softmax(np.outer(X.a, [0, 0.7, -0.7]) + np.array([0.6, 0, -0.3]), axis=1)
    t = (rng.random((rows, 1)) > chances.cumsum(1)[:, :2]).sum(1)
    outcomes = np.column_stack([0 * X.b, 1 + X.b, 3 - X.b]) + 2 * X[["a"]].to_numpy()
    return X, outcomes[np.arange(rows), t] + rng.normal(0, 0.5, rows), ARMS[t], outcomes


def test_weights_of_one_and_clusters_of_one_change_nothing(cohort):
    X, y, t, _ = cohort()
    options = {"model": TARNet(steps=20), "settings": {"augment": Augment(labeller="self", steps=5)}}
    plain = fitted(X, y, t, **options)
    other = fitted(X, y, t, **options, groups=np.arange(300), sample_weight=np.full(300, 7.0))
    assert vars(other.ate_) == pytest.approx(vars(plain.ate_), rel=1e-9)
    np.testing.assert_allclose(other.predict(X), plain.predict(X), rtol=1e-9)


def test_a_cluster_stays_in_one_fold_and_repeating_its_rows_adds_no_evidence(cohort):
    X, y, t, _ = cohort(400)
    again = np.repeat(np.arange(400), 4)
    jittered = y[again] + np.random.default_rng(0).normal(0, 0.01, 1600)
    once, four = (
        fitted(X, y, t),
        fitted(X.iloc[again].reset_index(drop=True), jittered, t[again], groups=again),
    )
    fit = four.result_.first
    assert pd.Series(fit.folds[fit.replicate.train.given_order]).groupby(again).nunique().max() == 1
    assert four.ate_.se == pytest.approx(once.ate_.se, rel=0.15)
    assert four.metrics_["clusters"] == 400


def test_sampling_weights_give_the_populations_effect_and_table_one(cohort):
    X, y, t, effect = cohort(8000)
    chance = np.where(X.dose > 0, 0.5, 0.1)
    kept = np.random.default_rng(1).random(8000) < chance
    estimator = fitted(
        X[kept], y[kept], t[kept], TARNet(steps=60), sample_weight=1 / chance[kept], subgroups=["smoker"]
    )
    assert estimator.ate_.low < effect.mean() < estimator.ate_.high < effect[kept].mean()
    tables, treated = analyse(estimator.result_).tables, kept & (t == 1)
    assert tables["groups"].query("by == 'smoker'").value.tolist() == pytest.approx([2, 2], abs=0.2)
    shown = tables["table1"].set_index("feature").treated_before["dose"]
    assert shown == pytest.approx(np.average(X.dose[treated], weights=1 / chance[treated]), abs=1e-5)


@pytest.mark.parametrize("augment", ["pssam", "copy", KernelDensity(bandwidth=0.2)])
def test_synthetic_rows_follow_the_sampling_weights(augment):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    weight = np.where(X.b > 0, 5.0, 1.0)
    table = Balancer(**QUICK | {"augment": augment}).fit_resample(
        X, treatment=rng.binomial(1, expit(X.a - 1.5)), sample_weight=weight
    )
    control, treated = (np.average(arm.b, weights=arm.weight) for _, arm in table.groupby("treatment"))
    assert abs(treated - control) < (0.03 if augment == "pssam" else 0.2)


def test_lost_outcomes_are_corrected_for_and_shown(cohort, tmp_path):
    X, y, t, effect = cohort(2500)
    lost = np.random.default_rng(2).random(2500) < expit(1.2 * X.dose - 1.5 + 0.7 * t)
    y = np.where(lost, np.nan, y)
    kept, dropped = (fitted(X, y, t, missing_outcome=way) for way in ("weight", "drop"))
    assert dropped.ate_.high < kept.ate_.low < effect.mean() < kept.ate_.high
    assert (kept.metrics_["rows"], kept.metrics_["rows_observed"]) == (2500, (~lost).sum())

    tables = analyse(kept.result_).tables
    assert tables["loss"].lost.tolist() == [lost[t == 0].sum(), lost[t == 1].sum()]
    would_be_lost = sum(expit(1.2 * X.dose - 1.5 + 0.7 * arm).mean() for arm in (0, 1))
    scenarios = tables["loss_scenarios"]
    np.testing.assert_allclose(
        scenarios.value - kept.ate_.value, scenarios["shift"] * would_be_lost, rtol=0.1
    )
    kept.report(tmp_path / "report.html")
    assert "Lost outcomes" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert export.balanced_table(kept.result_).outcome.isna().tolist() == list(lost)


def test_the_chance_of_loss_makes_up_for_a_wrong_outcome_model():
    """Loss and the effect both follow a product, which neither the model nor the balanced features hold."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(4000, 2)), rng.binomial(1, 0.5, 4000)
    effect = np.sign(x[:, 0] * x[:, 1])
    y = np.where(rng.random(4000) < 0.4 + 0.25 * effect, np.nan, rng.normal((t - 0.5) * effect, 0.5))
    assert abs(fitted(x, y, t).ate_.value - effect.mean()) < 0.15
    assert fitted(x, y, t, missing_outcome="drop").ate_.value < effect.mean() - 0.3


def test_in_a_trial_adjustment_narrows_the_interval():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(400, 3)), rng.binomial(1, 0.3, 400)
    estimator = fitted(x, x[:, 0] + t + rng.normal(size=400), t, randomised=True)
    estimates = analyse(estimator.result_).tables["estimates"].query("effect == 'ATE'")
    widths = (estimates.high - estimates.low).tolist()
    assert widths[-1] < 0.85 * widths[0]
    assert not [warning for warning in estimator.warnings_ if "Balance" in warning]
    assert set(estimator.effects_.propensity.round(9)) == {round(t.mean(), 9)}


def test_a_known_propensity_removes_confounding_that_no_covariate_shows():
    rng = np.random.default_rng(0)
    chance = rng.choice([0.2, 0.8], 3000)
    t = rng.binomial(1, chance)
    estimate = fitted(
        rng.normal(size=(3000, 2)), 3 * chance + t + rng.normal(size=3000), t, known_propensity=chance
    ).ate_
    assert estimate.low < 1 < estimate.high < 1.3


MODELS = {
    "auto": Auto(candidates={"net": TARNet(steps=60), "paths": "pursuit"}),
    "cfr": CFR(steps=60),
    "dcn_pd": DCNPropensityDropout(steps=150),
    "offset": {"name": "offset", "steps": 80},
    "forest": Prognostic(regressor="forest", trees=10),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_of_three_arms_gets_its_effects(name, tmp_path):
    X, y, t, outcomes = three_arms()
    estimator = fitted(X, y, t, MODELS[name], {"augment": "copy"}, control="usual")
    effects = pd.DataFrame(outcomes[:, 1:] - outcomes[:, :1], columns=ARMS[1:])
    for arm in ARMS[1:]:
        estimate = estimator.estimate(f"ate[{arm}]")
        assert abs(estimate.value - effects[arm].mean()) < 2.5 * estimate.se < 0.4
    assert (estimator.predict(X) - effects).abs().mean().max() < (0.8 if name == "forest" else 0.35)
    estimator.save(tmp_path)
    pd.testing.assert_frame_equal(EffectEstimator.load(tmp_path).predict(X), estimator.predict(X))


def test_three_arms_have_every_contrast_and_a_report(tmp_path):
    X, y, t, _ = three_arms()
    estimator = fitted(
        X, y, t, settings={"propensity": LogisticRegression(), "augment": "copy"}, control="usual"
    )
    tables = analyse(estimator.result_).tables
    pairs = tables["contrasts"].query("effect == 'ATE'").set_index(["arm", "against"])
    assert pairs.value["high", "<low>"] == pytest.approx(
        pairs.value["high", "usual"] - pairs.value["<low>", "usual"]
    )
    assert pairs.value["high", "usual"] == estimator.metrics_["ate[high]"]
    widening = (pairs.simultaneous_high - pairs.value) / (pairs.high - pairs.value)
    assert widening.between(1.15, 1.26).all()  # under Bonferroni's
    assert set(tables["table1"].arm) == set(tables["sensitivity"].arm) == set(ARMS[1:])
    assert list(estimator.effects_)[-4:-1] == ["effect[<low>]_high", "effect[high]", "effect[high]_low"]
    estimator.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Balance: &lt;low&gt; against usual" in page and "<low>" not in page


def test_pssam_fills_up_each_arm():
    X, _, t, _ = three_arms()
    balancer = Balancer(**QUICK | {"augment": "pssam"})
    table = balancer.fit_resample(X, treatment=t, control="usual")
    totals = table.groupby("treatment").weight.sum()
    means = table.groupby("treatment")[["a", "weight"]].apply(
        lambda arm: np.average(arm.a, weights=arm.weight)
    )
    assert np.ptp(totals) < 1e-3 and np.ptp(means) < 0.1 < 0.8 < np.ptp(X.a.groupby(t).mean())
    assert set(balancer.pairs_[["treated_arm", "control_arm"]].stack()) == set(ARMS)


def test_a_model_for_two_arms_says_so_before_training(monkeypatch):
    monkeypatch.setattr("pssam_lightning.pipeline.fit_stack", None)
    with pytest.raises(ValueError, match="dragonnet is defined for two arms"):
        fitted(*three_arms()[:3], Auto(candidates={"net": "dragonnet"}), control="usual")


def test_a_count_has_a_ratio_and_no_negative_or_absurd_prediction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    t = rng.binomial(1, expit(x[:, 0] - 1))
    y = rng.poisson(np.exp(x[:, 0] - 0.5) * (1 + t))
    estimator = fitted(x, y, t, settings={"augment": "copy"})
    ratio = estimator.estimate("mean_ratio")
    assert 1.3 < ratio.low < 2 < ratio.high < 2.6
    assert estimator.predict_outcomes(x).min() == export.balanced_table(estimator.result_).outcome.min() == 0
    with pytest.warns(UserWarning, match="2 of these rows lie far outside .* row 2"):
        outcomes = estimator.predict_outcomes(np.array([[0, 0], [90, 0], [-90, 0]]))
    assert (outcomes.min(), outcomes.max()) == (0, np.sort(y)[-5])  # a model keeps no outlying value


def test_table_one_describes_observed_values_with_counts(cohort):
    X, y, t, _ = cohort()
    X.loc[(X.index % 4 > 0) & ((t == 1) | (X.age > 40)), "dose"] = np.nan
    row = analyse(fitted(X, y, t).result_).tables["table1"].set_index("feature").loc["dose"]
    control, treated = X.dose[t == 0], X.dose[t == 1]
    gap = (treated.mean() - control.mean()) / np.sqrt((treated.var() + control.var()) / 2)
    shown = [row.treated_before, row.treated_sd, row.treated_missing, row.smd_before]
    assert shown == pytest.approx([treated.mean(), treated.std(), treated.isna().sum(), gap], abs=1e-4)


@pytest.mark.parametrize("name", ["ohio", "indomethacin"])
def test_a_real_study_agrees_with_r(shared, name):
    study = json.loads((shared / "studies/reference.json").read_text())[name]
    metrics = pipeline.run(
        TableDataModule(shared / "studies" / study["file"], **study["keys"]), Settings()
    ).metrics
    for key, (low, high, se) in study["expect"].items():
        assert low - se < metrics[key] < high + se and 0.75 < metrics[f"{key}_se"] / se < 1.5
