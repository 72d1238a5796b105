from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from scipy.special import expit

from benchmarks.mixtures import Mixture
from pssam_lightning import models, pipeline, report
from pssam_lightning.analysis.findings import analyse, warnings_of
from pssam_lightning.core.folds import split
from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Layout, Task
from pssam_lightning.data.datasets.sources import SourcesDataModule
from pssam_lightning.errors import InputError
from pssam_lightning.models.base import held_out_predictions
from pssam_lightning.models.prognostic.metrics import recovered_sources
from pssam_lightning.nn.runner import Runner
from pssam_lightning.report.figures.sources import sources
from pssam_lightning.runs import storage
from pssam_lightning.settings import Augment, Propensity, Settings
from pssam_lightning.settings.models import Prognostic

QUICK = [Prognostic(head=[16, 16], steps=100), Prognostic(regressor="forest", trees=10)]
each_regressor = pytest.mark.parametrize("settings", QUICK, ids=["network", "forest"])


def run(assignment, model, augment="none", folds=1):
    data = SourcesDataModule(assignment=assignment, covariates=12)
    return pipeline.run(data, Settings(model, Augment(augment, labeller="self"), folds=folds))


@pytest.fixture(scope="module")
def confounded():
    return run("confounded", Prognostic(head=[32, 32]), "copy", folds=3)


@pytest.fixture(scope="module")
def paper():
    return run("confounded", Prognostic(regressor="forest", k=2, components=4))


@pytest.fixture
def uniform():
    replicate = Mixture("uniform", 1200, 4, 6).replicate(1, 0)
    return replicate, split(replicate.train, 0, 1, 3)[0].changed(propensity=np.full((1200, 2), 0.5))


def held_out(settings, member, outcome=Continuous()):  # noqa: B008
    task = Task(Layout(tuple(map(str, range(member.sample.x.shape[1])))), outcome)
    fitted = models.learner_for(settings, task).fit([member], Runner())
    return fitted, held_out_predictions(fitted.predict, [member])[0]


def test_the_default_halves_the_papers_error_under_confounding(confounded, paper):
    metrics = confounded.metrics
    assert metrics["source_correlation"] > 0.95 and metrics["components"] == 4
    assert metrics["att_robust_error"] == pytest.approx(abs(metrics["att"] - metrics["true_att"]))
    assert metrics["att_robust_error"] < paper.metrics["att_plugin_error"] / 2


def test_the_papers_estimates_follow_their_formulas(paper):
    fit, real = paper.first, paper.first.replicate.train
    treated, p = real.t == 1, fit.propensity[:, 1].clip(max=0.98)
    untreated = fit.model.predict_outcomes(real.covariates)[treated, 0]
    weighted = np.average(real.y[~treated], weights=(p / (1 - p))[~treated])
    assert paper.metrics["att_plugin"] == pytest.approx(real.y[treated].mean() - untreated.mean())
    assert paper.metrics["att_weighted"] == pytest.approx(real.y[treated].mean() - weighted)


def test_the_tables_name_the_sources_that_matter(confounded):
    table, scores = (confounded.first.tables[name] for name in ("components", "scores"))
    replicate = confounded.first.replicate
    controls = table[table.arm == "control"].set_index("component")
    for source in replicate.truth.sources.T[:2]:
        name = (
            scores.filter(like="component").apply(lambda z, u=source: abs(np.corrcoef(z, u)[0, 1])).idxmax()
        )
        strongest = replicate.train.covariates.corrwith(scores[name]).abs().idxmax()
        assert controls.chosen[name] and controls.folds_choosing[name] == 3
        assert controls.covariates[name].startswith(f"{strongest} (")
    assert set(table.k[table.arm == "treated"]) == {4}
    findings = analyse(confounded)
    assert "scores" not in findings.tables and table.covariates[0] in report.render(findings)


def test_the_figure_draws_each_source_beside_its_own_component(paper):
    replicate = paper.first.replicate
    chart = sources(replicate.truth.sources, *recovered_sources(paper.first.model.outcome.scores, replicate))
    lines = [axes.lines[0].get_ydata() for axes in chart.figure.axes]
    assert len(lines) == 8
    assert min(np.corrcoef(lines[i], lines[i + 1])[0, 1] for i in range(0, 8, 2)) > 0.95


def test_saved_models_predict_the_same(confounded, paper, tmp_path):
    for result in (confounded, paper):
        storage.save_models(tmp_path, result.study, result.models, result.metrics)
        rows = result.first.replicate.test.covariates
        loaded = storage.load_models(tmp_path).models[0]
        np.testing.assert_array_equal(loaded.predict_outcomes(rows), result.models[0].predict_outcomes(rows))


@each_regressor
def test_held_out_rows_play_no_part(settings, uniform):
    _, member = uniform
    x, y = member.sample.x.copy(), member.sample.y.copy()
    x[member.held_out], y[member.held_out] = 9, 9
    settings = replace(settings, select=False)
    first, second = (held_out(settings, own)[0].state() for own in (member, member.changed(x=x, y=y)))
    assert all(torch.equal(first[name], second[name]) for name in first)


@each_regressor
def test_synthetic_rows_train_the_regression_but_choose_no_component(settings, uniform):
    _, member = uniform
    x = member.sample.x[member.train]
    ones = np.ones(len(x))
    synthetic = Sample(
        x, ones.astype(int), 3 * ones, 50 * ones, ones > 0, propensity=np.full((len(x), 2), 0.5)
    )
    settings = replace(settings, select=False)
    plain, before = held_out(settings, member)
    augmented, after = held_out(settings, replace(member, synthetic=synthetic))
    assert all(
        torch.equal(plain.scores[name], augmented.scores[name])
        for name in ("unmixing", "chosen", "remainder")
    )
    np.testing.assert_allclose((after - before).mean(0), [0, 3], atol=0.3)


@each_regressor
def test_a_binary_outcome_gets_risks(settings, uniform):
    replicate, member = uniform
    u = replicate.truth.sources
    risks = expit(np.column_stack([2 * u[:, 0], -2 * u[:, 2]]))
    y = np.random.default_rng(0).binomial(1, np.choose(member.sample.t, risks.T)).astype(float)
    _, predicted = held_out(settings, member.changed(y=y), Binary())
    assert predicted.min() >= 0 and predicted.max() <= 1
    assert np.abs(predicted - risks[member.held_out]).mean() < 0.11


@each_regressor
def test_the_outcomes_units_change_only_the_units(settings, uniform):
    _, member = uniform
    _, plain = held_out(settings, member)
    _, scaled = held_out(settings, member.changed(y=1e6 + 1000 * member.sample.y))
    assert np.abs((scaled - 1e6) / 1000 - plain).mean() < 0.02


@each_regressor
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize(("rows", "width"), [(12, 40), (200, 1), (200, 0)])
def test_tiny_wide_narrow_and_constant_tables_give_finite_outcomes(settings, k, rows, width, uniform):
    _, member = uniform
    x = np.random.default_rng(0).normal(size=(1200, width or 2)).astype(np.float32) * bool(width)
    member = replace(member.changed(x=x), train=member.train[:rows], weight=member.weight[:rows])
    fitted, predicted = held_out(replace(settings, k=k, steps=10), member)
    tables = fitted.tables([member])
    assert np.isfinite(predicted).all() and len(tables["scores"]) == 1200


def test_k_beyond_the_components_is_refused():
    with pytest.raises(InputError, match=r"model\.k is 5"):
        Prognostic(k=5, components=4)


def test_the_papers_experiment_leaves_no_setting_to_a_default():
    pinned = yaml.safe_load((Path(__file__).parents[2] / "conf/experiment/paper_prognostic.yaml").read_text())
    assert {entry.name for entry in fields(Prognostic)} - pinned["model"].keys() == {"name"}
    unused = {"classifier", "splits"}  # splits needs cross-fitting, which the experiment has none of
    assert {entry.name for entry in fields(Propensity)} - pinned["propensity"].keys() <= unused


def test_with_the_default_augmentation_the_att_stays_right_where_auto_misses_the_structure():
    settings = Settings(Prognostic(head=[32, 32]), propensity=Propensity(splits=1), folds=3)
    result = pipeline.run(data := Mixture("uniform", 1000, 6, 6), settings)
    metrics = result.metrics
    assert metrics["att_low"] < metrics["true_att"] < metrics["att_high"]
    assert metrics["att_plugin_error"] < 0.12 and "harmed" not in str(warnings_of(result))
    mistaught = pipeline.run(data, replace(settings, augment=Augment(labeller="additive")))
    assert "Augmentation harmed the model" in str(warnings_of(mistaught))
