"""Rankings, projections and rules, from a table to the report."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning import EffectEstimator, pipeline
from pssam_lightning.analysis.conditions import _roundest
from pssam_lightning.settings import Policy
from tests.test_designs import fitted, three_arms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def clinic(rows=1200, seed=0):
    """The drug adds 2 for people over 60 outside the south, and takes 1 from the rest."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("lab")
    X = X.assign(age=rng.integers(30, 90, rows), site=rng.choice(["east", "north", "south", "west"], rows))
    t, effect = rng.binomial(1, expit(X.lab0 / 2)), np.where((X.age > 60) & (X.site != "south"), 2, -1)
    y = X.lab0 + t * effect + rng.normal(0, 0.5, rows)
    return X, y, pd.Series(np.array(["placebo", "drug"])[t], name="given"), effect


@pytest.fixture(scope="module")
def default():
    X, y, t, _ = clinic()
    return EffectEstimator().fit(X, y, treatment=t, treated="drug", better="higher")


def page(estimator, tmp_path):
    estimator.report(tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_defaults_find_the_true_rule_in_the_users_words(default, tmp_path):
    X, _, _, effect = clinic(seed=1)
    rule = default.policy()
    assert (rule.predict(X) == np.where(effect > 0, "drug", "placebo")).all()
    assert all(words in str(rule) for words in ("age is over 60", "site is not south", "given = drug"))
    truth = effect.clip(0).mean() - max(0, effect.mean())
    assert 0 < rule.gain.low < truth < rule.gain.high
    assert rule == default.rule_ and rule.gain == default.estimate("policy_gain")
    assert (default.effects_.rule == rule.predict(clinic()[0])).all()
    assert all(words in page(default, tmp_path) for words in ("Who benefits", "This rule does better"))


def test_the_defaults_rank_rows_nearly_as_the_truth_would(default):
    share = np.mean(clinic()[3] > 0)
    autoc, qini = default.estimate("autoc"), default.estimate("qini")
    assert autoc.low < -3 * share * np.log(share) < autoc.high and autoc.low > 0.8
    assert qini.low < 3 * share * (1 - share) / 2 < qini.high
    assert default.metrics_["variation_p"] < 0.001


def test_a_saved_model_keeps_its_rule(default, tmp_path):
    default.save(tmp_path)
    loaded, X = EffectEstimator.load(tmp_path), clinic(seed=1)[0]
    assert loaded.rule_ == default.rule_ and (loaded.rule_.predict(X) == default.rule_.predict(X)).all()
    with pytest.raises(ValueError, match="holds no rows"):
        loaded.policy("higher")


def test_direction_cost_and_budget_change_who_is_treated(default):
    X, _, _, effect = clinic()
    assert ((default.policy("lower").predict(X) == "drug") == (effect < 0)).all()
    assert set(default.policy(cost=2.5).predict(X)) == {"placebo"}
    treated = default.policy(budget=0.2).predict(X) == "drug"
    assert 0.17 < treated.mean() <= 0.2 and (effect[treated] > 0).all()
    assert len(default.policy(depth=1).table()) == 2 and len(default.policy(depth=3).table()) == 3


def test_with_a_constant_effect_the_rule_is_one_arm_and_says_so(tmp_path):
    X, y, t, effect = clinic(600)
    estimator = fitted(X, y + (t == "drug") * (1 - effect), t, treated="drug", better="higher")
    assert set(estimator.rule_.predict(X)) == {"drug"} and "No tree was shown" in str(estimator.rule_)
    assert "so the rule is given = drug for everybody" in page(estimator, tmp_path)
    at_the_margin = estimator.policy(cost=1)
    assert at_the_margin.gain.low < 0 and len(set(at_the_margin.predict(X))) == 1
    lottery = estimator.policy(budget=0.25)
    assert (lottery.predict(X) == "drug").mean() == 0.25 and "by lot" in str(lottery)
    singly = [lottery.predict(X.iloc[[row]])[0] for row in range(120)]
    assert 15 < singly.count("drug") < 45


def test_without_a_direction_nothing_is_a_benefit_and_no_rule_is_learned(cohort, tmp_path):
    estimator = fitted(*cohort()[:3])
    text = page(estimator, tmp_path).replace('id="benefit"', "")
    assert "AUTOC" in text and "benefit" not in text.lower() and "should be treated" not in text
    assert "policy_gain" not in estimator.metrics_ and not hasattr(estimator, "rule_")
    with pytest.raises(ValueError, match="which outcomes are better"):
        estimator.policy()


def test_negating_the_outcome_and_the_direction_changes_nothing(cohort):
    X, y, t, _ = cohort()
    up, down = (
        fitted(X, sign * y, t, better=better, policy=Policy(cost=2))
        for sign, better in ((1, "higher"), (-1, "lower"))
    )
    for name in ("autoc", "qini", "policy_gain"):
        assert vars(up.estimate(name)) == pytest.approx(vars(down.estimate(name)), rel=2e-3)
    assert up.rule_.has_splits and up.rule_.tree == down.rule_.tree


def test_a_rule_says_where_missing_values_go():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"marker": np.where(rng.random(900) < 0.25, np.nan, rng.integers(0, 10, 900))})
    t, helped = rng.integers(0, 2, 900), ~(X.marker < 7)
    y = t * np.where(helped, 2, -2) + rng.normal(0, 0.5, 900)
    rule = fitted(X, y, t, "pursuit").policy("higher", depth=1)
    assert "marker is over 6 (or missing)" in str(rule) and (rule.predict(X) == helped).all()


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [(49, 51, 50), (50, 51, 50), (-0.013, 0.2, 0), (0.1234, 0.1301, 0.13), (1e9 + 1, 3e9, 2e9)],
)
def test_a_cut_is_a_round_number(low, high, cut):
    assert _roundest(low, high) == cut


def test_several_arms_in_weighted_clusters_have_a_rule_rankings_and_projections():
    X, y, t, outcomes = three_arms()
    design = {"groups": np.arange(900) // 6, "sample_weight": 1 + np.arange(900) % 3, "control": "usual"}
    estimator = fitted(X, np.where(np.arange(900) % 10, y, np.nan), t, **design)
    rule = estimator.policy("higher", cost={"<low>": 1, "high": 3.5})
    best = np.array(["usual", "<low>", "high"])[(outcomes - [0, 1, 3.5]).argmax(1)]
    assert np.mean(rule.predict(X) == best) > 0.9 and set(rule.predict(X)) == set(best)
    assert estimator.estimate("autoc[high]").low > 0.5
    table = estimator.projection("b")
    assert ((table.low < [1, 1, 3, -1]) & (table.high > [1, 1, 3, -1])).all() and table.se.max() < 0.1


def test_the_projection_is_in_the_users_units(cohort):
    X, y, t, _ = cohort(1500)
    y = y + t * (0.02 * X.age + 1.5 * (X.site == "west"))
    table = fitted(X.assign(dose=100 + 10 * X.dose), y, t).projection(["AGE", "dose", "site"])
    assert list(table.index) == ["(intercept)", "age", "dose", "site: south", "site: west"]
    assert (np.abs(table.value - [-8, 0.02, 0.1, 0, 1.5]) < 3 * table.se).all()
    assert table.p_value.lt(0.001).tolist() == [True, True, True, False, True]


def test_a_time_to_event_is_treated_where_its_risk_falls():
    rng = np.random.default_rng(0)
    X, t = (
        pd.DataFrame({"marker": rng.integers(0, 2, 800), "age": rng.normal(size=800)}),
        rng.integers(0, 2, 800),
    )
    time, end = rng.exponential(np.exp(t * (2 * X.marker - 1))), rng.exponential(3, 800)
    estimator = fitted(X, 1 * (time < end), t, time=np.minimum(time, end), horizon=1, better="lower")
    assert np.mean(estimator.rule_.predict(X) == X.marker) > 0.95
    low, high = estimator.predict_interval(X).T
    truth = np.exp(-1) - np.exp(-np.exp(1 - 2 * X.marker))
    assert np.mean((low < truth) & (truth < high)) > 0.9


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"better": "more"}, "Choose from: higher, lower"),
        ({"policy": Policy(depth=1)}, "Set report.better"),
        ({"better": "higher", "policy": Policy(cost={"pill": 1})}, "names 'pill', but the arms are"),
        ({"projection": ["height"]}, "report.projection must name covariates"),
        ({"projection": ["age", "months"]}, "'months' follows from the terms before it"),
        ({"projection": ["age"], "settings": {"folds": 1}}, "needs cross-fitting"),
    ],
)
def test_a_mistake_is_refused_before_training(cohort, options, says, monkeypatch):
    monkeypatch.delattr(pipeline, "fit_stack")
    X, y, t, _ = cohort()
    with pytest.raises(ValueError, match=says):
        fitted(X.assign(months=12 * X.age), y, t, **options)


@pytest.mark.parametrize("options", [{"depth": 4}, {"budget": 30}, {"cost": "low"}, {"cost": np.nan}])
def test_a_rules_settings_have_limits(default, options):
    with pytest.raises(ValueError, match=f"policy.{next(iter(options))} is"):
        default.policy(**options)
