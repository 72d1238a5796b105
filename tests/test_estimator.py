import pickle
import random
import re
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import docx
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC

from pssam_lightning import Balancer, EffectEstimator
from pssam_lightning.core.sample import Sample
from pssam_lightning.models.scikit import fitted_clone
from pssam_lightning.settings import Augment, Matching, Propensity, TARNet
from pssam_lightning.settings.models import Auto, DCNPropensityDropout, Prognostic

pytestmark = pytest.mark.filterwarnings("ignore:Row .* carries", "ignore:Balance fails")
QUICK = {
    "augment": Augment(labeller="self", steps=10),
    "propensity": Propensity(steps=20, splits=1),
    "folds": 3,
}


def fitted(data, model, **changes):
    X, y, t, _ = data
    return EffectEstimator(model, **QUICK | changes).fit(X, y, treatment=t)


@pytest.fixture(scope="module")
def estimator(cohort):
    return fitted(cohort(), Auto(candidates={"net": TARNet(steps=30), "paths": "pursuit"}))


def test_a_fit_gives_intervals_effects_and_a_report(estimator, cohort, tmp_path):
    X, _, t, effect = cohort()
    assert estimator.ate_.low < effect.mean() < estimator.ate_.high
    assert estimator.att_.low < effect[t == 1].mean() < estimator.att_.high
    np.testing.assert_array_equal(
        estimator.predict(X[X.columns[::-1]]), np.diff(estimator.predict_outcomes(X))[:, 0]
    )
    assert len(estimator.effects_) == len(X)
    estimator.report(tmp_path / "new/report.html")
    assert "constant effect" in (tmp_path / "new/report.html").read_text(encoding="utf-8")


def test_a_fit_gives_a_notebook_its_summary_figures_table_and_word_file(estimator, tmp_path):
    summary = estimator._repr_mimebundle_()["text/html"]
    assert (
        f"{estimator.ate_.value:.1f}"[:-1] in summary
        and "ATT" in summary
        and summary == estimator._repr_html_()
    )
    assert "95% CI" not in clone(estimator)._repr_mimebundle_()["text/html"]
    assert ">Age at entry<" in estimator.figures(labels={"age": "Age at entry"})["balance"]._repr_svg_()
    assert estimator.table_one().Characteristic[0] == "age, mean (SD)"
    estimator.report(tmp_path / "report.docx")
    paragraphs = [paragraph.text for paragraph in docx.Document(tmp_path / "report.docx").paragraphs]
    assert any(
        re.match(r"Command: EffectEstimator\(.*random_state=0.*fit\(X, y, treatment=treatment", text)
        for text in paragraphs
    )


def test_a_saved_moved_or_pickled_model_predicts_the_same(estimator, cohort, tmp_path):
    X = cohort(seed=1)[0]
    estimator.save(tmp_path / "model")
    loaded = EffectEstimator.load(shutil.move(tmp_path / "model", tmp_path / "moved"))
    for copy in (loaded, pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(copy.predict(X), estimator.predict(X))
        assert copy.ate_ == estimator.ate_
    with pytest.raises(ValueError, match="holds no rows"):
        loaded.report(tmp_path / "report.html")


def test_a_score_refuses_rows_that_may_not_line_up_and_weights_that_are_none(estimator, cohort):
    X, y, t, _ = cohort()
    with pytest.raises(ValueError, match="X and y have different indexes"):
        estimator.score(X[::-1], X.assign(y=y).y, treatment=t)
    with pytest.raises(ValueError, match="in row 1, which is no weight"):
        estimator.score(X, y, treatment=t, sample_weight=np.arange(-1, len(X) - 1))


def test_a_clone_is_unfitted_and_fits_the_same(estimator, cohort):
    X, y, t, _ = cohort()
    copy = clone(estimator)
    with pytest.raises(NotFittedError):
        copy.predict(X)
    assert not hasattr(copy, "ate_")
    assert copy.fit(X, y, treatment=t).ate_ == estimator.ate_
    assert copy.set_params(random_state=1).fit(X, y, treatment=t).ate_ != estimator.ate_


@pytest.mark.parametrize("model", [TARNet(steps=10), Prognostic(k=1, regressor="forest", trees=3)])
def test_a_fit_leaves_global_state_and_the_folder_alone(cohort, model, tmp_path, monkeypatch, capfd):
    def state():
        numpy = pickle.dumps(np.random.get_state())  # noqa: NPY002
        seeds = random.getstate(), numpy, torch.get_rng_state().numpy().tobytes()
        return *seeds, torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()

    monkeypatch.chdir(tmp_path)
    before = state()
    with torch.no_grad():
        fitted(cohort(), model).predict(cohort()[0])
    assert state() == before
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_a_linear_learner_equals_least_squares_on_each_fold_and_arm(cohort):
    fit = fitted(cohort(), LinearRegression(), augment="none").result_.first
    y, t = fit.replicate.train.y, fit.replicate.train.t
    x, held = fit.replicate.train.x.astype(float), fit.folds == 2
    expected = [
        LinearRegression().fit(x[~held & (t == a)], y[~held & (t == a)]).predict(x[held]) for a in (0, 1)
    ]
    np.testing.assert_allclose(fit.outcomes[held], np.transpose(expected), atol=1e-6)


def test_a_classifier_gives_risks_is_seeded_and_is_not_saved(cohort, tmp_path):
    data = cohort(binary=True)
    first, again = (fitted(data, RandomForestClassifier(10, min_samples_leaf=10)) for _ in range(2))
    assert first.ate_ == again.ate_
    assert len(np.unique(first.predict_outcomes(data[0]))) > 50
    assert first.estimate("risk_ratio").value > 1
    with pytest.raises(ValueError, match="can't be saved"):
        first.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_learner_without_weights_gets_rows_in_proportion():
    x, weight = np.arange(100.0)[:, None], np.repeat([3.0, 1.0], 50)
    learner = fitted_clone(
        KNeighborsRegressor(100),
        Sample(x, np.zeros(100, int), (x[:, 0] < 50) * 1.0, weight),
        np.random.default_rng(0),
    )
    assert learner.predict(x[:1])[0] == pytest.approx(0.75)


def test_dropout_gives_a_spread_and_other_models_say_they_have_none(estimator, cohort):
    X = cohort()[0]
    dropping = fitted(cohort(), DCNPropensityDropout(steps=40), augment="none")
    spread, p = dropping.predict_spread(X, 30), dropping.effects_.propensity
    assert spread[p < 0.15].mean() > 1.5 * spread[p.between(0.4, 0.6)].mean()
    with pytest.raises(ValueError, match="needs dropout"):
        estimator.predict_spread(X)


def test_prediction_warns_of_a_new_label_and_names_a_missing_column(estimator, cohort):
    X = cohort()[0]
    with pytest.warns(UserWarning, match="site"):
        assert np.isfinite(estimator.predict(X.assign(site="east"))).all()
    with pytest.raises(ValueError, match="dose"):
        estimator.predict(X.drop(columns="dose"))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": "tarnut"}, "tarnet"),
        ({"augment": "smote"}, "pssam"),
        ({"folds": 0}, "folds"),
        ({"matching": {"caliper": 0.2}}, "Matching"),
        ({"random_state": -1}, "seed"),
        ({"model": LogisticRegression()}, "continuous"),
        ({"propensity": LinearSVC()}, "probabilities"),
    ],
)
def test_a_mistake_is_a_value_error(cohort, parameters, message):
    X, y, t, _ = cohort()
    with pytest.raises(ValueError, match=message):
        EffectEstimator(**parameters).fit(X, y, treatment=t)


def test_the_balancer_needs_no_outcome(cohort):
    X, _, t, _ = cohort()
    balancer = Balancer(**QUICK)
    table = balancer.fit_resample(X, treatment=t)
    assert table[table.synthetic == 0][X.columns].astype(str).equals(X.astype(str))
    assert table.synthetic.sum() > 50
    assert set(balancer.metrics_).isdisjoint({"ate", "att"})


def test_an_effect_that_the_overlap_does_not_support_comes_with_a_warning(cohort):
    X, y, _, _ = cohort(600)
    t = np.random.default_rng(0).random(600) < np.where(X.age < 50, 0.002, 0.4)
    with pytest.warns(UserWarning, match="Poor overlap"):
        estimator = fitted((X, y, t, None), TARNet(steps=10), propensity=Propensity(splits=1), augment="none")
    with pytest.warns(UserWarning, match="don't support an ATE"):
        estimator.estimate("ate")
    assert "overlap" in estimator.warnings_[0]
    with warnings.catch_warnings(action="error"):
        estimator.estimate("att"), estimator.estimate("autoc")  # rows are ranked where the arms overlap


def test_lost_outcomes_raise_a_warning(cohort):
    X, y, t, _ = cohort()
    with pytest.warns(UserWarning, match=f"{t[:30].sum()} treated, {30 - t[:30].sum()} control"):
        fitted((X, np.append(np.full(30, np.nan), y[30:]), t, None), TARNet(steps=5), augment="none")


def test_threads_and_the_callers_torch_flags_change_nothing(cohort):
    def effects(_=None):
        return fitted(cohort(), TARNet(steps=10)).predict(cohort()[0]).tolist()

    expected = effects()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(effects, range(2))) == [expected] * 2
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert effects() == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_nested_keys_set_and_check_a_setting():
    estimator = EffectEstimator(TARNet(), matching=Matching()).set_params(
        model__steps=3, matching__exact="sex"
    )
    assert (estimator.model.steps, estimator.matching.exact) == (3, ["sex"])
    with pytest.raises(ValueError, match=r"model\.steps"):
        estimator.set_params(model__steps=0)
