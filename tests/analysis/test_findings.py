import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from pssam_lightning.analysis.findings import analyse
from pssam_lightning.analysis.wording import number
from pssam_lightning.core.study import Exclusion
from pssam_lightning.errors import InputError
from pssam_lightning.inference.correction import Coordinates
from pssam_lightning.report import render
from pssam_lightning.settings import Augment, Matching, Propensity, Report
from pssam_lightning.settings.models import OwnLearner
from tests.analysis.fits import finished, table, with_fit, with_outcome


@pytest.fixture(scope="module")
def result():
    return finished(slope=2, report=Report(["SEX", "dose"], "kg"))


@pytest.fixture(scope="module")
def findings(result):
    return analyse(result)


def test_the_sentence_has_the_labels_the_unit_and_the_final_estimate(findings):
    final = findings.tables["estimates"].query("final and effect == 'ATE'").iloc[0]
    assert findings.sentence == (
        f"With drug = new rather than old, result changes by an estimated {final.value:+.3f} kg "
        f"(95% interval {final.low:.3f} to {final.high:.3f}), averaged over all 800 rows (the ATE)."
    )


def test_every_method_but_the_crude_one_finds_the_effect():
    estimates = analyse(finished()).tables["estimates"]
    assert estimates.effect.tolist() == ["ATE"] * 6 + ["ATT"] * 6
    assert ((estimates.value - 2).abs() < 2.5 * estimates.se).tolist() == [False, *[True] * 5] * 2


def test_each_outcome_model_has_its_own_estimate(findings):
    assert findings.tables["estimates"].value[4] != findings.tables["estimates"].value[5]


def test_synthetic_rows_move_no_estimate(result, findings):
    balanced = result.first.balanced
    heavy = replace(balanced.synthetic, x=balanced.synthetic.x + 1, weight=9 * balanced.synthetic.weight)
    other = analyse(with_fit(result, balanced=replace(balanced, synthetic=heavy)))
    for name in ("estimates", "groups", "sensitivity"):
        pd.testing.assert_frame_equal(other.tables[name], findings.tables[name])
    assert (findings.likeness.exact_copies, findings.likeness.auc) == (1, pytest.approx(0.5))
    assert other.likeness.near_copies == 0 and other.likeness.auc > 0.95


@pytest.mark.parametrize("matching", [Matching(caliper=0.002), Matching(replace=False)])
def test_dropping_rows_renames_the_estimand(matching):
    matched = analyse(finished(matching=matching)).tables["estimates"].query("method == 'Matched'").iloc[0]
    assert matched.estimand == f"Effect in the {800 - matched.rows_dropped} of 800 rows that matched"


def test_the_att_matches_every_treated_row_when_they_are_the_larger_arm():
    estimates = analyse(finished(logit=lambda x: 0.7 * x + 1)).tables["estimates"]
    assert estimates.query("method == 'Matched'").estimand.tolist() == ["ATE", "ATT"]


@pytest.mark.parametrize(
    ("logit", "lead", "named"),
    [
        (lambda x: np.minimum(4 * x, 0), "ATT", "(the ATT)"),
        (lambda x: 5 * x, "Overlap-weighted effect", "(the overlap-weighted effect)"),
    ],
)
def test_poor_overlap_leads_with_a_supported_effect(logit, lead, named):
    findings = analyse(finished(logit=logit))
    assert findings.sentence.startswith("The data don't support an ATE") and named in findings.sentence
    assert "don't support an ATE" in findings.warnings[0] and "too poor to support an ATE" in findings.methods
    estimates = findings.tables["estimates"]
    assert estimates.effect[0] == lead and not estimates.query("effect == 'ATE'").supported.any()
    assert "ATE" not in {*findings.tables["sensitivity"].effect, *findings.tables["groups"].effect}


def test_table_one_is_in_the_users_units(result, findings):
    real, features = result.first.replicate.train, findings.tables["table1"].set_index("feature")
    treated = real.covariates[real.t == 1]
    assert features.treated_before["age"] == pytest.approx(treated.age.mean())
    assert features.treated_sd["age"] == pytest.approx(treated.age.std())
    assert features.treated_before["sex: 2"] == pytest.approx((treated.sex == 2).mean())
    assert features.treated_before["dose: missing"] == pytest.approx(treated.dose.isna().mean())


def test_the_weights_balance_even_with_a_useless_propensity(result):
    findings = analyse(with_fit(result, propensity=np.tile([0.7, 0.3], (800, 1))))
    table = findings.tables["table1"]
    assert table.smd_before.abs().max() > 0.5 and table.smd_weighted.abs().max() < 0.01


def test_balance_that_cannot_be_had_is_reported():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(70, 60))).add_prefix("x")
    assert any(text.startswith("Balance fails after weighting") for text in analyse(finished(wide)).warnings)


def test_a_matched_sample_that_stays_unbalanced_is_corrected_and_marked():
    findings = analyse(finished(table(300), logit=lambda x: x + 1.5, matching=Matching(100)))
    crude, matched = findings.tables["estimates"].query("effect == 'ATT'").iloc[:2].itertuples()
    assert crude.low > 2 and matched.low < 2 < matched.high and matched.largest_smd > 0.5
    assert f"Matching left an SMD of {matched.largest_smd:.2f}" in render(findings)


@pytest.mark.parametrize(
    ("sign", "lacks", "lead"), [(-1, "new", "the ATT"), (1, "old", "the overlap-weighted effect")]
)
def test_a_region_without_an_arm_is_named_and_counted(sign, lacks, lead):
    frame = table().assign(age=lambda rows: rows.age.round())
    frail = (frame.age >= 65).to_numpy()
    result = finished(frame, logit=lambda x: np.where(frail, 30 * sign, -sign))
    findings = analyse(with_fit(result, propensity=np.full((800, 2), 0.5)))
    assert findings.warnings[0].startswith(
        f"No overlap where age is 65 or more: none of these {frail.sum()} rows "
        f"({frail.mean():.1%} of all) had drug = {lacks},"
    )
    assert findings.warnings[0].endswith(f"Quote {lead} instead.") and lead in findings.sentence
    assert f"The {frail.sum()} rows where age is 65 or more lack drug = {lacks}" in render(findings)


def test_confounding_that_is_left_supports_no_effect():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 6)), columns=list("abcdef"))
    hidden = (frame.a * frame.b * frame.c).to_numpy()
    result = finished(frame, logit=lambda x: hidden)
    folds = [
        (np.flatnonzero(result.first.folds != k), np.flatnonzero(result.first.folds == k)) for k in range(5)
    ]
    along = frame[["f"]].to_numpy()  # a direction that misses the confounder
    directions = [Coordinates(train, along[train], rest, along[rest], np.arange(6)) for train, rest in folds]
    result = with_fit(result, propensity=np.full((2000, 2), 0.5), directions=directions)
    findings = analyse(with_outcome(result, result.first.replicate.train.y + hidden))
    assert (
        findings.sentence.startswith("Adjustment failed") and not findings.tables["estimates"].supported.any()
    )
    assert re.search(r"Adjustment failed.*most likely in [abc], [abc] and [abc]\.", findings.warnings[0])
    assert "The data don't support it" in render(findings) and "still confounded" in findings.methods


def test_a_varying_effect_is_found_with_its_driver(findings):
    groups = findings.tables["groups"].set_index(["by", "group"])
    assert groups.value["sex"].tolist() == pytest.approx([2, 4], abs=0.3)
    assert groups.p_value["sex"].max() < 0.001 < groups.p_value["dose"].min()
    assert groups.loc["dose"].index[-1] == "missing" and len(groups.loc["dose"]) == 5
    assert findings.contrasts[0].benefit.quintiles.p_value < 0.001
    assert findings.tables["drivers"].loc[0, ["covariate", "highest_group"]].tolist() == ["sex", "2"]


def test_a_small_subgroup_is_counted_and_not_shown():
    frame = table().assign(site=np.repeat(["big", "tiny"], [788, 12]))
    (site,) = analyse(finished(frame, report=Report(["site"]))).contrasts[0].benefit.subgroups
    assert (site.table.group.tolist(), site.too_small, site.p_value) == (["big"], 1, None)


def test_long_codes_keep_their_digits():
    frame = table().assign(sex=lambda rows: rows.sex + 1_000_000)
    findings = analyse(finished(frame, report=Report(["sex"], labels={"sex=1000002": "Female"})))
    assert findings.tables["groups"].query("by == 'sex'").group.tolist() == ["1000001", "1000002"]
    assert (findings.tables["table1"].feature[1], findings.features[1]) == ("sex: 1000002", "sex: Female")


def test_a_subgroup_with_few_events_is_marked_and_not_tested():
    result = finished(outcome="binary", report=Report(["sex"]))
    real = result.first.replicate.train
    (sex,) = analyse(with_outcome(result, real.y * real.x[:, 1])).contrasts[0].benefit.subgroups
    assert (sex.table.few_events.tolist(), sex.p_value) == ([True, False], None)


def test_an_unknown_subgroup_is_refused():
    with pytest.raises(InputError, match=r"report\.subgroups.*Did you mean 'age'"):
        analyse(finished(report=Report(["agee"])))


def test_a_binary_outcome_has_risks_and_an_e_value_from_its_ratio():
    findings = analyse(finished(outcome="binary"))
    treated, control, ratio = findings.tables["risks"].query("effect == 'ATE'").value
    assert "risk of result = dead" in findings.sentence
    assert f"from {control:.1%} to {treated:.1%}" in findings.sentence
    assert findings.tables["sensitivity"].e_value[0] == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))


def test_warnings(result, findings):
    real = result.first.replicate.train
    assert not [warning for warning in findings.warnings if "carries" in warning or "Few" in warning]
    wild = with_outcome(result, np.where(real.ids == 70_123, 500, real.y))
    wild = replace(
        wild, study=replace(wild.study, warnings=("From the table.",)), warnings=("From the run.",)
    )
    found = analyse(wild)
    *_, carried, from_table, from_run = found.warnings
    assert carried.startswith("One row carries")
    assert found.withheld[0].startswith("The row with patient = 70123 carries")
    assert (from_table, from_run) == ("From the table.", "From the run.")

    rare = with_outcome(finished(outcome="binary"), (real.t * real.t.cumsum() <= 3) * (real.ids % 2 | real.t))
    assert any("result = dead in 3 of" in w and "drug = new" in w for w in analyse(rare).warnings)


def test_rows_add_up(result):
    study = replace(
        result.study, exclusions=(Exclusion("no outcome", (4, 3)), Exclusion("no treatment", neither=5))
    )
    findings = analyse(replace(result, study=study))
    rows = findings.tables["rows"]
    assert "left out 12 rows: 7 with no outcome and 5 with no treatment." in findings.methods
    assert rows.total.tolist() == [812, 7, 5, 800]
    assert rows.treated.iloc[-1] == result.first.replicate.train.t.sum()


def test_the_methods_follow_the_settings(findings):
    other = analyse(
        finished(
            model=OwnLearner(estimator=Ridge()),
            propensity=Propensity(classifier=LogisticRegression()),
            matching=Matching(3, 0.2, False, ["sex"]),
            augment=Augment("none"),
            folds=4,
            seed=7,
        )
    ).methods
    for phrase in (
        "Ridge",
        "LogisticRegression",
        "3 nearest",
        "caliper of 0.2",
        "without replacement",
        "4-fold",
    ):
        assert phrase in other and phrase not in findings.methods
    assert "exactly on sex" in other and "seed 7" in other
    assert "synthetic" not in other and "copied from" in findings.methods


def test_without_cross_fitting_there_is_no_interval():
    findings = analyse(finished(folds=1, report=Report(["sex"])))
    assert (
        "no interval" in findings.sentence
        and "subgroups is left unused" in findings.warnings[0]
        and "low" not in findings.tables["estimates"]
    )
    assert not {"sensitivity", "groups"} & findings.tables.keys()


def test_simulated_data_without_an_outcome():
    result = finished(outcome=None)
    findings = analyse(replace(result, study=replace(result.study, simulated=True)))
    assert findings.sentence.startswith("Simulated data.") and "no effect is estimated" in findings.sentence
    assert list(findings.tables) == ["table1", "overlap", "rows", "missing", "synthetic"]


@pytest.mark.parametrize(
    ("value", "resolution", "text"),
    [
        (3.4412, 0.5, "3.44"),
        (1794.3, 900, "1,794"),
        (-0.001, 0.5, "0.00"),
        (2.5e-12, 1e-12, "2.5e-12"),
        (0, 0, "0"),
    ],
)
def test_numbers_are_rounded_to_their_precision(value, resolution, text):
    assert number(value, resolution) == text
