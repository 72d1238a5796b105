"""Outcomes that are never seen, and which effect then leads, on the path that users get."""

import numpy as np
import pandas as pd
import pytest
from pytorch_lightning import LightningDataModule
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from pssam_lightning import EffectEstimator
from pssam_lightning.data.datasets.catalogue import datamodule
from pssam_lightning.errors import InputError
from pssam_lightning.inference.populations import OVERLAP
from pssam_lightning.settings import Propensity
from pssam_lightning.settings.datasets import DATASETS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def clinics(rows=1200):
    """The drug adds 1, but at Ash it takes away 4."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 90, rows)})
    table["clinic"] = rng.choice(["Ash", "Birch", "Cedar", "Elm", "Fir"], rows)
    table["drug"] = rng.binomial(1, expit((table.age - 55) / 40))
    effect = np.where(table.clinic == "Ash", -4, 1)
    return table.assign(score=table.age / 20 + table.drug * effect + rng.normal(size=rows))


def with_a_silent_clinic():
    table = clinics()
    return table.assign(score=table.score.mask(table.clinic == "Ash"))


def fitted(table, model="auto", **keys):
    options = {"augment": "none", "propensity": Propensity(steps=30, splits=1)} if model == "classic" else {}
    return EffectEstimator(model, accelerator="cpu", **options).fit(table, "score", treatment="drug", **keys)


@pytest.mark.parametrize("model", ["auto", "classic"])
def test_a_silent_clinic_is_named_and_has_no_weight(model, tmp_path):
    table = with_a_silent_clinic()
    est, silent = fitted(table, model, subgroups=["clinic"], projection=["clinic"]), table.score.isna().sum()
    assert est.warnings_[0].startswith(f"No outcomes where clinic is Ash: none of the {silent} rows there")
    assert est.warnings_[0].endswith("an ATE or an ATT. Quote the overlap-weighted effect instead.")
    assert (est.metrics_["ate_supported"], est.metrics_["att_supported"]) == (0, 0)
    rest = table.dropna()
    regression = LinearRegression().fit(rest[["drug", "age"]], rest.score)
    for name in ("overlap_effect", "overlap_effect_classic"):
        assert est.metrics_[name] == pytest.approx(regression.coef_[0], abs=0.03)
    fit, findings = est.result_.first, est._findings(None)
    np.testing.assert_array_equal(fit.crossfit.scores(OVERLAP).weight > 0, fit.replicate.train.observed)
    assert np.isfinite(est.result_.scores).all(axis=None)
    assert findings.tables["projection"].term.tolist()[1:] == ["clinic: Cedar", "clinic: Elm", "clinic: Fir"]
    assert findings.tables["loss_scenarios"].value.nunique() == 1  # no lost row has a say
    est.report(tmp_path / "report.html")
    assert f"The {silent} rows where clinic is Ash lack outcomes." in (tmp_path / "report.html").read_text()


def test_in_a_trial_the_rest_keep_their_own_effect():
    rng, table = np.random.default_rng(0), clinics().query("clinic != 'Ash'")
    drug, old = rng.integers(2, size=len(table)), table.age >= 75
    score = drug * np.where(old, -4, table.age / 30) + rng.normal(size=len(table))
    table = table.assign(drug=drug, score=np.where(old & (drug == 1), np.nan, score))
    est = fitted(table, randomised=True, subgroups=["age"])
    assert est.warnings_[0].startswith(
        f"No outcomes where age is 75 or more: none of the {drug[old].sum()} rows there with drug = 1"
    )
    effect = est.estimate("overlap_effect")
    assert effect.low < table.age[~old].mean() / 30 < effect.high and not est.metrics_["ate_supported"]


def test_short_follow_up_in_a_small_arm_is_named():
    """Treated smokers leave within a year. The rest were treated at random, so Kaplan-Meier is right."""
    rng, rows = np.random.default_rng(0), 2000
    table = pd.DataFrame({"age": rng.integers(40, 80, rows), "smoker": rng.binomial(1, 0.3, rows)})
    drug, event = rng.binomial(1, 0.1, rows), rng.exponential(8, rows)
    end = np.where(drug & table.smoker, rng.uniform(0.2, 1, rows), rng.exponential(15, rows))
    table = table.assign(drug=drug, years=np.minimum(event, end), score=1 * (event <= end))
    est = fitted(table, time="years", horizon=3)
    assert est.warnings_[0].startswith("No follow-up to the horizon where smoker is 1: none of the")
    assert any(text.startswith("Thin follow-up") and "with drug = 1" in text for text in est.warnings_)
    control, treated = (
        stats.ecdf(stats.CensoredData.right_censored(own.years, own.score == 0)).cdf.evaluate(3)
        for _, own in table.query("smoker == 0").groupby("drug")
    )
    assert est.metrics_["overlap_effect"] == pytest.approx(treated - control, abs=0.02)
    assert not est.metrics_["ate_supported"] and np.isfinite(est.curves_.risk).all()


def test_where_every_row_lacks_some_arms_outcomes_no_effect_is_supported():
    table = clinics()
    table = table.assign(score=table.score.mask((table.age >= 55) == table.drug))
    findings = fitted(table, "classic")._findings(None)
    assert findings.sentence.startswith("The data support no effect.")
    assert not findings.tables["estimates"].supported.any() and "Quote" not in findings.warnings[0]


def test_the_classic_estimate_has_every_models_verdict_and_its_own_numbers():
    table = clinics().query("clinic != 'Ash'")
    table = table.assign(drug=table.drug.mask(table.age.between(50, 57), 0))
    classic, other = fitted(table, "classic"), fitted(table)
    assert classic.warnings_[0] == other.warnings_[0] and "where age is 50 to 57" in other.warnings_[0]
    assert (classic.metrics_["ate_supported"], classic.metrics_["att_supported"]) == (0, 1)

    z = pd.get_dummies(table[["age", "clinic"]], dtype=float).to_numpy()
    t, y = table.drug.to_numpy(), table.score.to_numpy()
    p = LogisticRegression(alpha=1e-8, solver="newton-cholesky").fit(z[:, :-1], t).predict_proba(z[:, :-1])
    means = []
    for arm in (0, 1):
        mu = z @ np.linalg.lstsq(z[t == arm], y[t == arm])[0]
        means.append(mu.mean() + np.average(y - mu, weights=(t == arm) / p[:, arm]))
    assert classic.metrics_["ate"] == pytest.approx(means[1] - means[0], abs=1e-5)
    assert classic.att_ == other.estimate("att_classic")


@pytest.mark.parametrize("model", ["auto", "classic"])
def test_a_fixed_estimand_leads_though_the_data_do_not_support_it(model, tmp_path):
    est = fitted(with_a_silent_clinic(), model, estimand="att")
    findings = est._findings(None)
    assert findings.sentence.startswith("The data don't support the ATT, which was fixed in advance")
    assert "treated rows (the ATT)" in findings.sentence and "Quote" not in est.warnings_[0]
    assert findings.tables["estimates"].loc[0, ["effect", "supported"]].tolist() == ["ATT", False]
    assert "fixed in advance, was the average effect on the treated (ATT)" in findings.methods
    assert "adjusted difference (ATT)" in findings.results and "E-value" not in findings.results
    est.save(tmp_path)
    for one in (est, EffectEstimator.load(tmp_path)):
        assert "<tr><th>ATT (fixed in advance)</th>" in one._repr_html_inner().split("</tr>")[1]
        with pytest.warns(UserWarning, match="don't support an ATT"):
            assert one.estimate().value == est.metrics_["att"]


def test_fixing_the_overlap_weighted_effect_adds_it_and_moves_no_other():
    free, fixed = (fitted(clinics(), "classic", estimand=estimand) for estimand in (None, "overlap"))
    assert free.estimate() == free.ate_ == fixed.ate_ and "overlap_effect" not in free.metrics_
    assert fixed.estimate() == fixed.estimate("overlap_effect")
    assert fixed._findings(None).sentence.startswith("With drug = 1") and not fixed.warnings_
    with pytest.raises(InputError, match="Choose from: ate, att, overlap"):
        fitted(clinics(), estimand="atc")


@pytest.mark.parametrize("name", sorted(DATASETS.keys() - {"custom"}))
def test_every_data_set_takes_an_estimand(name):
    assert datamodule(DATASETS[name](estimand="att")).estimand == "att"


def test_so_does_a_datamodule_of_your_own():
    for module in (LightningDataModule(), datamodule(DATASETS["nhefs"]())):
        assert datamodule(DATASETS["custom"](module, estimand="att")).estimand == "att"
