import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from pssam_lightning import Balancer, pipeline
from pssam_lightning.analysis.findings import analyse
from pssam_lightning.augment.synthesis import labelled_for_export
from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.arrays import BuiltInDataModule, SourceRows, make_replicate, numbered
from pssam_lightning.data.datasets.mlst import MLSTDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.runs import export
from pssam_lightning.settings import Augment, Auto, Matching, Propensity, TARNet
from pssam_lightning.settings.models import OwnLearner


@pytest.mark.parametrize("name", ["pssam", "gan", "copy"])
@pytest.mark.parametrize(("treated", "smaller"), [(-1.2, 1), (1.2, 0)])
def test_the_smaller_arm_gets_valid_rows_until_the_arms_weigh_the_same(cohort, quick, name, treated, smaller):
    X, y, t, _ = cohort(treated=treated)
    X.loc[::9, "dose"] = np.nan
    result = pipeline.run(TableDataModule.from_arrays(X, y, t), quick(name))
    table, made = export.balanced_table(result), result.first.balanced.synthetic
    rows, arm = table[table.synthetic == 1], result.study.treatment
    assert len(table) - len(rows) == len(X)
    assert set(rows[arm].astype(int)) == {smaller}
    assert table.groupby(arm).weight.sum().diff().iloc[1] == pytest.approx(0, abs=1e-6)
    assert all(rows[column].isin(X[column]).all() for column in X)
    layout = result.first.replicate.encoding.layout
    ((indicator, value),), (block,) = layout.missing, layout.categories
    assert np.isin(made.x[:, [*layout.binary, *block]], [0, 1]).all()
    assert (made.x[:, block].sum(1) == 1).all()
    assert not (made.x[:, indicator] * made.x[:, value]).any()
    copies = len(rows.dropna().merge(X.dropna())) / len(rows.dropna())
    assert copies == 1 if name == "copy" else copies < 0.2


def test_pssam_balances_the_arms_better_than_a_plain_gan(table, quick):
    gan, pssam = (
        pipeline.run(table(600), quick(Augment(name, labeller="self"))).metrics for name in ("gan", "pssam")
    )
    assert pssam["smd_before"] > 0.5
    assert pssam["smd_augmented"] < 0.05
    assert pssam["ks_augmented"] < min(0.07, gan["ks_augmented"])
    assert pssam["auc_augmented"] < 0.62


@pytest.mark.parametrize(
    "options", [{}, {"labeller": "self"}, {"labeller": "pursuit", "label_from": "matched", "reuse": True}]
)
def test_synthetic_rows_get_the_outcome_of_their_new_arm(table, quick, options):
    result = pipeline.run(table(600), quick(Augment("copy", **options)))
    rows = export.balanced_table(result).query("synthetic == 1")
    truth = 10 + 2 * ((rows.age - 50) / 17 + rows.smoker - 0.5) + rows.treatment * (2 + rows.dose)
    assert (rows[result.study.outcome] - truth).abs().mean() < 0.5
    assert rows.treatment.nunique() == 1 + (options.get("labeller") != "self")
    assert (result.first.outcomes != result.first.unaugmented).any()
    assert abs(result.metrics["ate"] - result.metrics["ate_unaugmented"]) < result.metrics["ate_se"] * 2


def test_auto_keeps_its_fit_to_the_real_rows_unless_it_is_told_to_label_for_itself(table, quick):
    model = Auto(candidates={"net": TARNet(steps=20)})
    plain, default, refitted = (
        pipeline.run(table(), quick(augment, model=model))
        for augment in (Augment("none"), Augment("copy"), Augment("copy", labeller="self"))
    )
    np.testing.assert_array_equal(default.first.outcomes, plain.first.outcomes)
    assert default.metrics["ate"] == default.metrics["ate_unaugmented"] == plain.metrics["ate"]
    np.testing.assert_array_equal(refitted.first.unaugmented, plain.first.outcomes)
    assert (refitted.first.outcomes != plain.first.outcomes).any()
    assert default.first.balanced.synthetic.observed.all()
    assert "only to make the balanced table" in analyse(default).methods


def test_a_large_tables_synthetic_rows_are_each_labelled_by_one_fold(table, quick, monkeypatch):
    monkeypatch.setattr("pssam_lightning.augment.synthesis.SHARED_FROM_ROWS", 300)
    fit = pipeline.run(table(300), quick(Augment("copy", labeller="self", resume=False, fresh=1))).first
    made = labelled_for_export(fit.balanced, fit.model)
    x, y = torch.from_numpy(made.distinct).expand(3, -1, -1), fit.replicate.train.y
    chances, rows = fit.model.propensity.predict(x), np.arange(x.shape[1])
    fold = np.repeat(range(3), list(map(len, np.array_split(rows, 3))))
    outcomes = fit.model.outcome.predict(x, chances).numpy()[fold, rows].clip(y.min(), y.max())
    own = made.synthetic.take(rows)
    np.testing.assert_allclose(own.propensity, chances.numpy()[fold, rows], atol=1e-5)
    np.testing.assert_allclose(own.y, outcomes[rows, own.t], atol=1e-4)


class Products(BuiltInDataModule):
    """The odd replicates' outcome follows the product of all the columns, and the even ones' that of two."""

    def read(self):
        return Study("Products", "t", "y", simulated=True, independent_replicates=True)

    def replicate(self, number, seed):
        rng = np.random.default_rng(number)
        x = rng.choice([-1.0, 1.0], (400, 9))
        t = rng.binomial(1, np.where(x.prod(1) + x[:, 0] > 0, 0.5, 0.2))
        level = 2 * (x.prod(1) if number % 2 else x[:, 0] * x[:, 1])
        return make_replicate(number, SourceRows(numbered(x), t, rng.normal(level + t, 0.5), np.ones(400)))


def parity(x):
    return np.sign(x - 1e-6).prod(1, keepdims=True)


def test_a_model_that_outdoes_the_default_labeller_takes_none_of_its_labels(quick):
    model = OwnLearner(estimator=make_pipeline(FunctionTransformer(parity), Ridge()))
    plain, default = (
        pipeline.run(Products(), quick(Augment(name), model=model, replicates=2)) for name in ("none", "copy")
    )
    assert default.scores.taught.tolist() == [0, 1]
    assert (default.scores.outcome_loss == plain.scores.outcome_loss).tolist() == [True, False]
    assert default.scores.att[1] == plain.scores.att[1] == pytest.approx(1, abs=0.15)
    findings = analyse(default)
    assert "learned from the real rows alone" in str(findings.notes)
    assert "predicted by the outcome model" in findings.methods


@pytest.mark.parametrize(("select", "label_from"), [(False, "all"), (True, "matched")])
def test_no_contest_overrules_the_users_choice(table, quick, monkeypatch, select, label_from):
    monkeypatch.setattr("pssam_lightning.augment.synthesis.outdoes", lambda *_: True)
    monkeypatch.setattr("pssam_lightning.settings.Settings.labeller", TARNet(steps=5))
    settings = quick(Augment("copy", label_from=label_from), model=TARNet(steps=10, select=select))
    fit = pipeline.run(table(), settings).first
    assert fit.taught is None and (fit.outcomes != fit.unaugmented).any()


def test_fresh_rows_from_a_strong_labeller_halve_a_trees_error_and_beat_copies(cohort, table, quick):
    X, _, _, effect = cohort(1000, seed=1)
    model, errors = OwnLearner(estimator=DecisionTreeRegressor(min_samples_leaf=2)), {}
    for name in ("none", "copy", "pssam"):
        result = pipeline.run(table(400), quick(Augment(name, labeller=TARNet(steps=100)), model=model))
        errors[name] = np.std(np.diff(result.models[0].predict_outcomes(X))[:, 0] - effect)
        assert result.metrics["rows"] == 400
    assert 2 * errors["pssam"] < errors["none"]
    assert 1.1 * errors["pssam"] < errors["copy"]


def test_fresh_rows_stand_under_every_arm_where_the_arms_overlap(cohort):
    X, y, t, _ = cohort(1200)
    t = t * (1 + X.index % 2) * (X.site != "west")
    options = {"propensity": LogisticRegression(alpha=0.01), "folds": 3}
    balancer = Balancer(TARNet(steps=30), Augment(labeller="pursuit", fresh=2, steps=10), **options)
    with pytest.warns(UserWarning):
        table = balancer.fit_resample(X, y.clip(8, 14), treatment=t, control=0, allow_leaks=["site"])
    rows = table.query("synthetic == 1").assign(
        arms=lambda d: d.groupby(list(X)).treatment.transform("nunique")
    )
    fresh = rows.query("arms == 3")
    assert len(fresh) / 3 == pytest.approx(2 * (X.site != "west").sum(), rel=0.05)
    assert (fresh.site == "west").mean() < 0.02
    assert np.ptp(table.groupby("treatment").weight.sum()) < 1e-3
    assert (rows.outcome.min(), rows.outcome.max()) == (8, 14)


def test_lineages_of_correlated_sites_end_balanced(quick):
    data = MLSTDataModule(isolates=800, sites=1200)
    untilted, default = (
        pipeline.run(data, quick(Augment(steps=10, **changes), propensity=Propensity(splits=1)))
        for changes in ({"tolerance": None}, {})
    )
    assert default.metrics["smd_augmented"] < 0.15 < untilted.metrics["smd_augmented"]
    totals = export.balanced_table(default).groupby("resistant").weight.sum()
    assert totals.iloc[0] == pytest.approx(totals.iloc[1])


def test_arms_that_are_balanced_already_are_left_alone(cohort, quick):
    X, y, _, _ = cohort(1500)
    t = np.random.default_rng(5).binomial(1, 0.3, len(y))
    fit = pipeline.run(TableDataModule.from_arrays(X, y, t), quick()).first
    assert fit.balanced.synthetic is None
    assert "differed little" in fit.notes[0]


def test_tied_rows_share_their_matches_so_none_is_left_to_generate_for(cohort, quick):
    X, y, t, _ = cohort(500)
    coarse = pd.DataFrame({"old": X.age > 50, "smoker": X.smoker})
    result = pipeline.run(TableDataModule.from_arrays(coarse, y, t), quick())
    assert "too few" in result.first.notes[0]
    assert result.metrics["smd_matched"] == pytest.approx(0, abs=1e-6)


def test_exact_matching_and_a_classifier_for_the_propensity(table, quick):
    classifier = Propensity(steps=60, splits=1, classifier=LogisticRegression())
    result = pipeline.run(table(400), quick(matching=Matching(2, exact=["Site"]), propensity=classifier))
    fit = result.first
    focal, partner, *_ = fit.balanced.matches[0].pairs()
    site, t = fit.replicate.train.covariates.site.to_numpy(), fit.replicate.train.t
    assert (site[focal] == site[partner]).all()
    x, held = fit.replicate.train.x.astype(float), fit.folds == 0
    expected = LogisticRegression().fit(x[~held], t[~held]).predict_proba(x[held])[:, 1]
    np.testing.assert_allclose(fit.propensity[held, 1], expected, atol=1e-4)
    assert result.metrics["ks_augmented"] < 0.15


def test_a_forest_for_the_propensity_still_finds_matches(table, quick):
    forest = Propensity(steps=20, splits=1, classifier=RandomForestClassifier(20))
    metrics = pipeline.run(table(600), quick("none", propensity=forest)).metrics
    assert metrics["smd_matched"] < metrics["smd_before"] / 2
