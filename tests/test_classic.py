"""The classic estimate on the path that users get: as a run's own, and beside another model's."""

import zipfile

import numpy as np
import pytest

from pssam_lightning import EffectEstimator, pipeline
from pssam_lightning.errors import InputError
from pssam_lightning.settings import Augment, Propensity, TARNet

pytestmark = pytest.mark.filterwarnings("ignore")
CLASSIC = "Classic doubly robust"


def estimator(model="classic", **options):
    defaults = {"augment": "none", "propensity": Propensity(steps=5, splits=1), "folds": 2}
    return EffectEstimator(model, accelerator="cpu", **defaults | options)


@pytest.fixture(scope="module")
def classic(cohort):
    X, y, t, _ = cohort()
    return estimator(augment="copy").fit(X, y, treatment=t)


def test_no_seed_fold_order_or_synthetic_row_moves_it(cohort, classic):
    X, y, t, _ = cohort()
    other = estimator(random_state=5, folds=3, augment=Augment("copy", labeller="pursuit"))
    other.fit(X.iloc[::-1, ::-1].reset_index(drop=True), y[::-1], treatment=t[::-1])
    for key in ("ate", "ate_low", "att", "att_se", "ate_unaugmented", "ate_classic", "smd_weighted"):
        assert other.metrics_[key] == pytest.approx(classic.metrics_[key], abs=1e-6)
    assert classic.metrics_["att_mean_treated"] == pytest.approx(y[t == 1].mean())


def test_its_report_has_one_doubly_robust_line_and_claims_no_calibration(classic):
    findings = classic._findings(None)
    robust = findings.tables["estimates"].query("method.str.contains('robust')")
    assert robust.method.tolist() == [CLASSIC] * 2 and robust.final.all()
    assert "a linear regression of the outcome in each arm" in findings.methods
    assert "calibrated" not in findings.methods and "cross-fitting" not in findings.methods


def test_the_rows_effects_are_out_of_fold_least_squares_and_are_saved(cohort, classic, tmp_path):
    fit, X = classic.result_.first, cohort()[0]
    real = fit.replicate.train
    z, rows = np.column_stack([np.ones(len(real)), real.x]), (fit.folds == 0) & (real.t == 1)
    expected = z @ np.linalg.lstsq(z[rows], real.y[rows])[0]
    held_out, expected = (fit.folds == 1)[real.given_order], expected[real.given_order]
    np.testing.assert_allclose(classic.effects_.y1[held_out], expected[held_out], atol=1e-5)
    np.testing.assert_array_equal(fit.targeting[1].crossfit.outcomes, fit.outcomes)
    classic.save(tmp_path / "model")
    np.testing.assert_array_equal(EffectEstimator.load(tmp_path / "model").predict(X), classic.predict(X))


def test_it_stands_beside_another_models_estimate(cohort, classic, tmp_path):
    X, y, t, _ = cohort()
    other = estimator(TARNet(steps=5)).fit(X, y, treatment=t)
    assert other.estimate("att_classic") == classic.att_ != other.att_
    lines = other._findings(None).tables["estimates"].query("method == @CLASSIC")
    assert lines.value.tolist() == [classic.ate_.value, classic.att_.value] and not lines.final.any()
    other.report(tmp_path / "report.docx")
    text = zipfile.ZipFile(tmp_path / "report.docx").read("word/document.xml").decode()
    assert "The classic doubly robust estimate of it was" in text and "We also give a classic" in text


def test_curves_and_both_measures_need_no_seed(cohort):
    X, y, t, _ = cohort()
    rng = np.random.default_rng(0)
    event, censoring = rng.exponential(100 / y), rng.exponential(30, len(y))
    follow_up = {"treatment": t, "time": np.ceil(np.minimum(event, censoring)), "horizon": 5}
    one, two = (estimator(random_state=seed).fit(X, 1 * (event < censoring), **follow_up) for seed in (0, 1))
    assert one.curves_.equals(two.curves_)
    assert one.estimate("rmst_difference") == two.estimate("rmst_difference")
    assert one.curves_.risk.iloc[-1] == pytest.approx(one.metrics_["risk_treated"])


def test_with_too_many_columns_it_is_refused_before_training_or_left_out(monkeypatch):
    rng = np.random.default_rng(0)
    X, y, t = rng.normal(size=(80, 21)), rng.normal(size=80), np.arange(80) % 2
    other = estimator(TARNet(steps=5)).fit(X, y, treatment=t)
    findings = other._findings(None)
    assert "ate_classic" not in other.metrics_ and CLASSIC not in set(findings.tables["estimates"].method)
    assert "no classic doubly robust estimate, since 21 encoded columns" in findings.methods
    monkeypatch.delattr(pipeline, "fit_stack")
    with pytest.raises(InputError, match="21 encoded columns need 42 rows"):
        estimator().fit(X, y, treatment=t)
    with pytest.raises(InputError, match="Set folds to 2"):
        estimator(folds=1).fit(X, y, treatment=t)
