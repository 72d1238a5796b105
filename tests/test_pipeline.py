from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from pssam_lightning import pipeline, stacks
from pssam_lightning.data.datasets.ihdp import IHDPDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import DivergedError, InputError
from pssam_lightning.models.network import NetworkLearner
from pssam_lightning.nn import module as batching
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import MODELS, Augment, Matching, Propensity, Report, Settings, TARNet, Trainer
from pssam_lightning.settings.models import Auto, model_settings


def small(name, **changes):
    if name == "auto":
        return Auto(candidates={"net": TARNet(steps=40, inputs="steps"), "paths": "pursuit"}, **changes)
    if name == "offset":
        return model_settings({"name": name, "steps": 100, **changes})
    if name in ("pursuit", "additive", "classic"):
        return MODELS[name]()
    return MODELS[name](steps=100 if "dcn" in name else 50, **changes)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", sorted({*MODELS, "offset"} - {"prognostic", "custom", "learner"}))
def test_every_model_removes_the_confounding(cohort, table, quick, name, binary):
    X, y, t, effect = cohort(rows := 2000 if binary else 800, binary=binary)
    result = pipeline.run(table(rows, binary=binary), quick("copy", model=small(name)))
    metrics, predicted = result.metrics, result.models[0].predict_outcomes(X)
    assert abs(y[t == 1].mean() - y[t == 0].mean() - effect.mean()) > 3 * metrics["ate_se"]
    assert abs(metrics["ate"] - effect.mean()) < 2.5 * metrics["ate_se"]
    assert np.sqrt(np.mean((np.diff(predicted)[:, 0] - effect) ** 2)) < (0.12 if binary else 0.5)
    assert not binary or (predicted.min() >= 0 and predicted.max() <= 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tarnet", {}),
        ("tarnet", {"labeller": "auto"}),
        ("auto", {}),
        ("dcn_pd", {"label_from": "matched", "reuse": True, "resume": False}),
    ],
)
def test_without_selection_a_held_out_outcome_has_no_influence_on_its_fold_model(table, quick, name, options):
    settings = quick(Augment(**{"labeller": "self", "steps": 10} | options), model=small(name, select=False))
    data = table()
    replicate = data.replicate(1, 0)
    (before,) = pipeline.fit_stack([replicate], data.study, settings, Runner())
    held = before.folds == 1
    changed = replace(replicate, train=replace(replicate.train, y=replicate.train.y + 50 * held))
    (after,) = pipeline.fit_stack([changed], data.study, settings, Runner())
    for key, tensor in before.model.outcome.state().items():
        assert torch.equal(tensor[1], after.model.outcome.state()[key][1]), key
    np.testing.assert_array_equal(before.outcomes[held], after.outcomes[held])
    assert np.abs(before.outcomes - after.outcomes)[~held].mean() > 1


@pytest.fixture(scope="module")
def default_fit(table):
    """The default settings' fit, and a function that fits again with something added to the outcomes."""
    data = table(600)
    replicate, settings = data.replicate(1, 0), Settings(trainer=Trainer("cpu"))

    def fit(added):
        changed = replace(replicate, train=replace(replicate.train, y=replicate.train.y + added))
        (fitted,) = pipeline.fit_stack([changed], data.study, settings, Runner())
        return fitted

    return fit(0), fit


def test_by_default_a_fold_model_does_not_learn_a_pattern_in_its_held_out_outcomes(default_fit):
    before, fit = default_fit
    held, north = before.folds == 1, (before.replicate.train.covariates.site == "north").to_numpy()
    change = (fit(4 * (held & north)).outcomes - before.outcomes).mean(1)
    own, others = (change[rows & north].mean() - change[rows & ~north].mean() for rows in (held, ~held))
    assert others > 0.5  # a quarter of their training rows have it, so they should learn about 1
    assert abs(own) < others / 2  # a little comes through the choice of stopping steps


def test_what_selection_passes_from_a_folds_outcomes_to_its_effect_cancels_in_its_scores(default_fit):
    before, fit = default_fit
    rows, held = before.replicate.train, before.folds == 1
    added = 2 * (held & (rows.t == 1))
    after = fit(added)
    # The mean effect is set on all five folds' rows, so a fifth of the change reaches each of them.
    assert np.diff(after.outcomes - before.outcomes)[held].mean() < 2 / 5 + 0.15

    t, y, p = rows.t[held], (rows.y + added)[held], before.propensity[held, 1]
    honest, selected = (
        mu1 - mu0 + t * (y - mu1) / p - (1 - t) * (y - mu0) / (1 - p)  # AIPW
        for mu0, mu1 in (before.outcomes[held].T, after.outcomes[held].T)
    )
    assert abs(selected.mean() - honest.mean()) < 0.5 * honest.std() / np.sqrt(held.sum())


def test_one_seed_gives_one_result(table, quick):
    runs = [pipeline.run(table(), quick(seed=seed)) for seed in (3, 3, 4)]
    first, again, other = (run.scores.drop(columns="fit_seconds") for run in runs)
    assert first.equals(again) and not first.equals(other)
    np.testing.assert_array_equal(*(run.first.balanced.synthetic.x for run in runs[:2]))


def test_a_replicate_is_the_same_in_a_stack_in_a_shard_and_when_the_stack_splits(quick, monkeypatch):
    settings = quick("none", replicates=3)
    together = pipeline.run(IHDPDataModule(), settings).scores
    alone = pipeline.run(IHDPDataModule(), replace(settings, replicates=1, first_replicate=3)).scores
    monkeypatch.setattr(stacks, "CPU_STACK_BYTES", 1)
    data = IHDPDataModule()
    data.setup()
    replicates = [data.replicate(number, 0) for number in (1, 2)]
    assert [len(stack) for stack in stacks.stacks(replicates, settings, torch.device("cpu"))] == [1, 1]
    apart = pipeline.run(IHDPDataModule(), settings).scores
    np.testing.assert_allclose(together.loc[[3], ["ate", "pehe"]], alone[["ate", "pehe"]], atol=0.01)
    np.testing.assert_allclose(together[["ate", "pehe"]], apart[["ate", "pehe"]], atol=0.01)


def test_other_units_change_the_effect_by_their_factor_alone(cohort, quick):
    X, y, t, _ = cohort()
    rescaled = X.assign(age=X.age / 7 + 1e6, dose=X.dose * 1e-4), y * 1e5 + 1e12, t
    plain, other = (
        pipeline.run(TableDataModule.from_arrays(*data), quick(model=small("auto"))).metrics
        for data in ((X, y, t), rescaled)
    )
    assert other["ate"] / 1e5 == pytest.approx(plain["ate"], abs=plain["ate_se"] / 3)
    assert other["ate_se"] / 1e5 == pytest.approx(plain["ate_se"], rel=0.05)


def test_a_large_table_trains_on_mini_batches(cohort, table, quick, monkeypatch):
    monkeypatch.setattr(batching, "PREPARED_CELLS", 100)
    X, _, _, effect = cohort(5000)
    result = pipeline.run(table(5000), quick(model=TARNet(steps=60, inputs="ranks")))
    assert np.abs(np.diff(result.models[0].predict_outcomes(X))[:, 0] - effect).mean() < 0.2


def test_one_wild_outcome_does_not_steer_the_model(cohort, quick):
    X, y, t, effect = cohort(500)
    y = np.append([1e5], y[1:])
    result = pipeline.run(TableDataModule.from_arrays(X, y, t), quick("none", model=small("auto")))
    assert np.abs(np.diff(result.models[0].predict_outcomes(X))[:, 0] - effect).mean() < 0.7


def test_more_covariates_than_rows_leave_the_propensities_inside(quick):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(100, 300)), rng.integers(0, 2, 100)
    data = TableDataModule.from_arrays(x, rng.normal(size=100), t)
    fit = pipeline.run(data, quick(propensity=Propensity(), model=small("auto"))).first
    assert fit.propensity.min() > 0.1 and fit.propensity.max() < 0.9


def test_two_percent_treated_with_a_rare_outcome_gives_risks(quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1001, 4))
    t, y = rng.binomial(1, 0.01 + 0.03 * (x[:, 0] > 0)), rng.binomial(1, 0.05, 1001)
    result = pipeline.run(TableDataModule.from_arrays(x, y, t), quick(model=small("auto")))
    assert np.isfinite(list(result.metrics.values())).all()
    assert result.first.outcomes.min() >= 0 and result.first.outcomes.max() <= 1
    assert result.metrics["ate_low"] < 0 < result.metrics["ate_high"]


def test_a_diverged_replicate_is_reported_and_left_out(quick, monkeypatch):
    fit = NetworkLearner.fit

    def poisoned(learner, folds, *arguments):
        fitted = fit(learner, folds, *arguments)
        fitted.network.heads[0][0].weight[[i for i, f in enumerate(folds) if f.key[1:3] == (2, 1)]] = np.nan
        return fitted

    monkeypatch.setattr(NetworkLearner, "fit", poisoned)
    result = pipeline.run(IHDPDataModule(), quick("none", replicates=3))
    assert list(result.scores.index) == [1, 3]
    assert "diverged in replicate 2" in result.warnings[0]


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_a_run_that_blows_up_gives_no_result(table, quick, rate):
    with pytest.raises(DivergedError, match="lower rate"):
        pipeline.run(table(), quick("none", model=TARNet(steps=20, rate=rate)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"folds": 20}, "needs 40 in each arm"),
        ({"matching": Matching(exact=["dose"])}, "no treated row agrees"),
        ({"matching": Matching(exact=["sight"])}, "site"),
        ({"report": Report(["agee"])}, "age"),
        ({"trainer": Trainer("gpu", device=99)}, "trainer"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_refused_before_training(
    table, quick, monkeypatch, changes, message
):
    monkeypatch.setattr(pipeline, "fit_stack", None)
    with pytest.raises(InputError, match=message):
        pipeline.run(table(100), quick(**changes))


def test_a_few_wild_cells_do_not_hide_a_confounder(cohort, quick):
    X, y, t, effect = cohort(800)
    X.loc[:4, "age"] = 99999
    result = pipeline.run(TableDataModule.from_arrays(X, y, t), quick("none"))
    assert result.metrics["ate_low"] < effect.mean() < result.metrics["ate_high"]
    assert result.metrics["smd_before"] > 0.4
    assert "age: 5 such as 99999" in result.study.warnings[0]


def test_a_large_stack_gets_the_same_scores_from_several_processes(quick, monkeypatch):
    settings = quick(model=model_settings("additive"), replicates=2, trainer=Trainer("cpu", threads=2))
    here = pipeline.run(IHDPDataModule(), settings)
    monkeypatch.setattr("pssam_lightning.analysis.scoring.FITS_PER_PROCESS", 1)
    monkeypatch.setattr("pssam_lightning.analysis.scoring.fit_metrics", None)  # only in this process
    apart = pipeline.run(IHDPDataModule(), settings)
    pd.testing.assert_frame_equal(*(one.scores.drop(columns="fit_seconds") for one in (here, apart)))
    assert apart.models[1].uncertainty.shared == pytest.approx(here.models[1].uncertainty.shared)


def test_auto_checks_its_own_settings():
    for wrong in ({"trees": -1}, {"select": "no"}):
        with pytest.raises(InputError, match=f"model.{min(wrong)} is"):
            Auto(**wrong)
