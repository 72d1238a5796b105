import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from pssam_lightning import pipeline
from pssam_lightning.analysis.findings import analyse
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.runs import export
from pssam_lightning.settings import Augment, Auto, Matching, Propensity, TARNet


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
    treated = 10 + 2 * ((rows.age - 50) / 17 + rows.smoker - 0.5) + 2 + rows.dose
    assert (rows[result.study.outcome] - treated).abs().mean() < 0.5
    assert 0 < abs(result.metrics["ate"] - result.metrics["ate_unaugmented"]) < result.metrics["ate_se"] * 2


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


def test_arms_that_are_balanced_already_are_left_alone(cohort, quick):
    X, y, _, _ = cohort(1500)
    t = np.random.default_rng(5).binomial(1, 0.3, len(y))
    fit = pipeline.run(TableDataModule.from_arrays(X, y, t), quick()).first
    assert fit.balanced.synthetic is None
    assert "already balanced" in fit.notes[0]


def test_tied_rows_share_their_matches_so_none_is_left_to_generate_for(cohort, quick):
    X, y, t, _ = cohort(500)
    coarse = pd.DataFrame({"old": X.age > 50, "smoker": X.smoker})
    result = pipeline.run(TableDataModule.from_arrays(coarse, y, t), quick())
    assert "too few" in result.first.notes[0]
    assert result.metrics["smd_matched"] == pytest.approx(0, abs=1e-6)


def test_exact_matching_and_a_classifier_for_the_propensity(cohort, table, quick):
    X, _, t, _ = cohort(400)
    classifier = Propensity(steps=60, splits=1, classifier=LogisticRegression())
    result = pipeline.run(table(400), quick(matching=Matching(2, exact=["Site"]), propensity=classifier))
    fit = result.first
    focal, partner, *_ = fit.balanced.matches[0].pairs()
    assert (X.site.to_numpy()[focal] == X.site.to_numpy()[partner]).all()
    x, held = fit.replicate.train.x.astype(float), fit.folds == 0
    expected = LogisticRegression().fit(x[~held], t[~held]).predict_proba(x[held])[:, 1]
    np.testing.assert_allclose(fit.propensity[held, 1], expected, atol=1e-4)
    assert result.metrics["ks_augmented"] < 0.15


def test_a_forest_for_the_propensity_still_finds_matches(table, quick):
    forest = Propensity(steps=20, splits=1, classifier=RandomForestClassifier(20))
    metrics = pipeline.run(table(600), quick("none", propensity=forest)).metrics
    assert metrics["smd_matched"] < metrics["smd_before"] / 2
