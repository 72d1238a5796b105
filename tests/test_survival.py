import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from pssam_lightning import Balancer, EffectEstimator
from pssam_lightning.data.datasets.relapse import relapse_table
from pssam_lightning.errors import InputError
from pssam_lightning.runs.export import balanced_table
from pssam_lightning.settings import Augment, Propensity, TARNet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELAPSE = {"treatment": "therapy", "time": "months", "event": "relapse", "censored": "censored"}


def light(**options):
    defaults = {"model": TARNet(steps=40), "augment": "none", "propensity": Propensity(steps=40, splits=1)}
    return EffectEstimator(**defaults | options, folds=3)


def draw(rows, seed=0, confounding=1.0, censoring=1.0):
    """A table, and each row's rate in each arm. The frail are treated more, and are censored sooner."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    t, rates = (
        rng.binomial(1, expit(confounding * x[:, 0])),
        0.4 * np.exp(0.7 * x[:, [0]] * bool(confounding) + [0, -0.6]),
    )
    event = rng.exponential(1 / rates[np.arange(rows), t])
    lost = rng.exponential(2.5 / np.exp(confounding * x[:, 0] * t)) / censoring
    table = pd.DataFrame(x).add_prefix("x").assign(t=t, time=np.minimum(event, lost), status=event <= lost)
    return table, rates


@pytest.fixture(scope="module")
def relapse():
    """With every default."""
    table = relapse_table()
    table.loc[::40, "status"] = table.status.replace("died", "transplant")
    return EffectEstimator().fit(table, "status", horizon=60, subgroups=["grade"], **RELAPSE), table


def test_confounding_and_informative_censoring_are_both_undone():
    table, rates = draw(6000)
    est = light().fit(table, "status", treatment="t", time="time", horizon=2)
    risks = -np.expm1(-2 * rates)
    truths = {"risk_difference": risks @ [-1, 1], "rmst_difference": risks / rates @ [-1, 1]}
    for name, effects in truths.items():
        for key, rows in ((name, slice(None)), (f"att_{name}", table.t == 1)):
            assert est.estimate(key).value == pytest.approx(
                effects[rows].mean(), abs=2.5 * est.estimate(key).se
            )
    assert est.ate_ == est.estimate("risk_difference")
    assert est.ate_.se < 0.025
    for arm, curve in est.curves_.groupby("arm"):
        truth = -np.expm1(-rates[:, [int(arm)]] * curve.time.to_numpy()).mean(0)
        assert np.abs(curve.risk - truth).max() < 0.04 < np.abs(curve.crude - truth).max()
    predicted = est.predict_curves(table, [1.0])[..., 0]
    assert np.abs(predicted + np.expm1(-rates)).mean() < 0.04


@pytest.mark.parametrize("measure", ["risk", "rmst"])
def test_without_censoring_it_is_the_plain_analysis(measure):
    table = draw(600, censoring=1e-9)[0]
    y, X = table.time <= 2 if measure == "risk" else table.time.clip(upper=2), table.filter(regex="x|^t$")
    timed = light().fit(table, "status", treatment="t", time="time", horizon=2, measure=measure)
    plain = light().fit(X, y.rename("y"), treatment="t")
    rows = timed.result_.first.replicate.train
    assert rows.y[rows.given_order] == pytest.approx(y.to_numpy(float), abs=1e-6)
    assert timed.ate_.value == pytest.approx(plain.ate_.value, abs=0.2 * plain.ate_.se)
    assert timed.ate_.se == pytest.approx(plain.ate_.se, rel=0.06)


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
@pytest.mark.parametrize("whole_years", [False, True])
def test_in_a_trial_with_useless_covariates_the_curves_are_kaplan_meiers(whole_years):
    table = draw(1500, confounding=0)[0]
    table["time"] = np.floor(table.time) if whole_years else table.time  # with many events at time 0
    est = light().fit(table, "status", treatment="t", time="time", horizon=3, randomised=True)
    for arm, curve in est.curves_.groupby("arm"):
        own = table[table.t == int(arm)]
        expected = stats.ecdf(stats.CensoredData.right_censored(own.time, ~own.status)).cdf
        assert curve.crude.to_numpy() == pytest.approx(expected.evaluate(curve.time))
        assert curve.risk.to_numpy() == pytest.approx(curve.crude, abs=0.015)
        bands = expected.confidence_interval()
        assert (curve.high - curve.low).iloc[-1] == pytest.approx(
            bands.high.evaluate(3) - bands.low.evaluate(3), rel=0.15
        )
        assert curve.at_risk.tolist() == [np.sum(own.time >= time) for time in curve.time]
    if whole_years:
        curves = est.predict_curves(table, [0, 1, 1.9])
        assert (curves[..., 1] == curves[..., 2]).all() and (curves[..., 0] > 0.05).all()


def test_every_design_at_once_gives_aalen_johansens_weighted_curves():
    rng, rows = np.random.default_rng(1), 1800
    arm = rng.integers(0, 3, rows // 6).repeat(6)
    weight = rng.choice([1.0, 3.0], rows)
    ends = rng.exponential([np.full(rows, 5), (2 + arm) / weight, np.full(rows, 3)])
    X = pd.DataFrame({"x": rng.normal(size=rows), "arm": np.array(["a", "b", "c"])[arm]})
    design = {"groups": np.arange(rows) // 6, "sample_weight": weight, "randomised": True, "control": "a"}
    time = np.where(rng.random(rows) < 0.02, np.nan, ends.min(0))
    est = light().fit(X, ends.argmin(0), treatment="arm", time=time, event=1, censored=0, horizon=2, **design)
    curves = est.curves_
    assert curves.risk.to_numpy() == pytest.approx(curves.crude, abs=0.012)
    rate = weight / 4 + 1 / 3
    truth = np.average(weight / 4 / rate * -np.expm1(-2 * rate), weights=weight)
    assert est.estimate("risk_treated[c]").low < truth < est.estimate("risk_treated[c]").high
    assert est.estimate("rmst_difference[c]").low > 0 > np.log(est.estimate("hazard_ratio[c]").high)
    assert est.predict_curves(X[:4], [1, 2]).shape == (4, 3, 2)


def test_curves_rise_within_their_bands_to_the_stated_risks(relapse):
    est, table = relapse
    for (_, curve), name in zip(est.curves_.groupby("arm"), ("risk_control", "risk_treated"), strict=True):
        values = curve[["low", "risk", "high"]].to_numpy()
        assert min(values.min(), np.diff(values, axis=0).min(), np.diff(values).min(), 1 - values.max()) >= 0
        stated = est.estimate(name)
        assert values[-1] == pytest.approx([stated.low, stated.value, stated.high])
    curves = est.predict_curves(table, np.linspace(0, 60, 25))
    assert curves.min() >= 0 and curves.max() <= 1 and np.diff(curves).min() > -1e-12
    assert curves[..., -1] == pytest.approx(est.predict_outcomes(table), abs=1e-5)
    for times in ([61], [-1], [np.nan], ["1"]):
        with pytest.raises(InputError, match="horizon"):
            est.predict_curves(table, times)


def test_a_loaded_model_predicts_the_same_curves(relapse, tmp_path):
    est, table = relapse
    est.save(tmp_path)
    loaded = EffectEstimator.load(tmp_path)
    assert loaded.predict_curves(table, [12, 60]) == pytest.approx(est.predict_curves(table, [12, 60]))
    assert loaded.study_ == est.study_.shareable()
    assert loaded.score(table, "status") == pytest.approx(est.score(table, table.status, time=table.months))


def test_the_report_has_curves_and_states_the_assumption(relapse, tmp_path):
    relapse[0].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in (
        "Aalen-Johansen",
        "At risk, therapy = 1",
        "cause-specific hazard ratio",
        "censoring was independent",
    ):
        assert words in page
    (axes,) = relapse[0].figures()["curves"].axes
    ends = [line.get_ydata()[-1] / 100 for line in axes.lines[1::2]]
    assert ends == pytest.approx([relapse[0].metrics_[f"risk_{arm}"] for arm in ("control", "treated")])


def test_synthetic_rows_get_follow_up_that_keeps_the_adjusted_risk(relapse):
    est, table = relapse
    balanced = balanced_table(est.result_)
    real, made = balanced[balanced.synthetic == 0], balanced[balanced.synthetic == 1]
    pd.testing.assert_frame_equal(real[["months", "status"]], table[["months", "status"]], check_dtype=False)
    assert made.months.between(0, 60).all() and {"relapse", "died", "censored"} <= set(made.status) <= set(
        table.status
    )
    lost = (made.status == "censored") & (made.months < 60)
    assert 0.1 < lost.mean() < 0.5
    risk = est.result_.first.balanced.synthetic.y.mean()
    assert (made.status == "relapse").mean() < risk + 0.04 and (
        made.status[~lost] == "relapse"
    ).mean() > risk - 0.04


def test_plug_ins_learn_from_pseudo_outcomes():
    table = relapse_table()[:500]
    options = {"augment": Augment("copy", labeller="self"), "propensity": LogisticRegression(), "folds": 1}
    balanced = Balancer(Ridge(), **options).fit_resample(table, "status", measure="rmst", **RELAPSE)
    assert balanced.synthetic.any() and balanced[["months", "status"]].notna().all(axis=None)
    with pytest.raises(InputError, match="Give a regressor"):
        light(model=LogisticRegression()).fit(table, "status", **RELAPSE)


def test_thin_follow_up_is_warned_of():
    table = draw(800, confounding=0)[0]
    short = (table.x1 > 0.5) & (table.time > 0.5)
    table = table.assign(time=table.time.mask(short, 0.5), status=table.status & ~short)
    est = light().fit(table, "status", treatment="t", time="time", horizon=2)
    assert any("Thin follow-up" in warning for warning in est.warnings_)


@pytest.mark.parametrize("name", ["rotterdam", "melanoma", "colon"])
def test_real_studies_agree_with_r(name, shared):
    study = json.loads((shared / "studies" / "reference.json").read_bytes())[name]
    keys = dict(study["keys"])
    est = EffectEstimator().fit(pd.read_csv(shared / "studies" / study["file"]), keys.pop("outcome"), **keys)
    for key, (low, high, se) in study["expect"].items():
        assert low - se <= est.estimate(key).value <= high + se
        assert 0.75 <= est.estimate(key).se / se <= 1.5
