"""Clusters, surveys, trials, lost outcomes and several arms, as they are read."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning.core.study import Design, Exclusion
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import InputError
from pssam_lightning.inference.variance import Sampling

KEYS = {"cluster": "psu", "strata": "layer", "weights": "w", "propensity": "chance"}


@pytest.fixture
def survey(clinic):
    """Ten strata, each with clusters 1 and 2."""
    row = clinic.index
    return clinic.assign(layer=row // 20, psu=row % 2 + 1, w=1 + row % 7, chance=0.4 + row % 3 / 10)


def from_arrays(*arguments, **options):
    module = TableDataModule.from_arrays(*arguments, **options)
    rows = module.replicate(1, 0).train
    return module.study, rows


def same_groups(one, other):
    return pd.factorize(one)[0].tolist() == pd.factorize(other)[0].tolist()


def test_keys_names_and_arrays_give_one_design(survey, load, assert_clean):
    X, y, t = survey.drop(columns=["pain", "drug"]), survey["pain"], survey["drug"]
    names = {"groups": "psu", "strata": "layer", "sample_weight": "w", "known_propensity": "chance"}
    for study, rows in (
        load(survey, covariates="all", **KEYS),
        from_arrays(X, y, t, **names),
        from_arrays(survey, "pain", "drug", **names),
        from_arrays(X.iloc[:, :4], y, t, **{argument: X[name] for argument, name in names.items()}),
    ):
        assert_clean(rows)
        assert study.design == Design(**KEYS) and study.warnings == ()
        assert same_groups(rows.cluster, survey.layer * 2 + survey.psu)
        assert same_groups(rows.strata[rows.cluster], survey.layer)
        np.testing.assert_allclose(rows.weight, survey.w / survey.w.mean())
        np.testing.assert_allclose(rows.known_propensity, np.c_[1 - survey.chance, survey.chance])


def test_a_confounder_may_also_be_the_cluster(clinic, load):
    frame = clinic.assign(site=(clinic.index % 12).map("site {}".format))
    for _, rows in (
        load(frame, cluster="site"),
        from_arrays(frame.iloc[:, :4], frame.pain, frame.drug, groups=frame.site),
    ):
        assert rows.x.shape[1] == 15 and same_groups(rows.cluster, frame.site)


def test_weights_of_one_size_and_clusters_of_one_row_are_no_design(clinic, load):
    rows = load(clinic.assign(w=0.1, patient=clinic.index), weights="w", cluster="patient")[1]
    assert rows.cluster is None and (rows.weight == 1).all()


def test_a_part_of_a_survey_has_the_variance_of_a_domain(survey, load):
    survey.loc[(survey.layer < 4) & (survey.psu == 1), "age"] = 1
    rows = load(survey, where=["age>=20"], cluster="psu", strata="layer", weights="w")[1]
    influence = rows.weight * (rows.y - np.average(rows.y, weights=rows.weight))
    w = survey.w * (survey.age >= 20)
    totals = (
        (w * (survey.pain - np.average(survey.pain, weights=w)) / w.sum())
        .groupby([survey.layer, survey.psu])
        .sum()
    )
    assert Sampling.of(rows).se(influence) == pytest.approx(
        np.sqrt((2 * totals.groupby("layer").var()).sum())
    )


def test_strata_alone_make_each_row_a_cluster(survey, load):
    study, rows = load(survey, strata="layer")
    assert study.design.cluster is None and len(set(rows.cluster)) == 200
    assert same_groups(rows.strata[rows.cluster], survey.layer)


def test_a_repeated_id_is_the_cluster_unless_another_is_named(survey, load):
    survey["patient"] = ["", "", *(f"{'pP'[i % 2]}{i // 4}" for i in range(198))]
    study, rows = load(survey, id="patient")
    assert study.design.cluster == "patient"
    assert same_groups(rows.cluster, np.array(["a", "b", *survey.patient[2:]]))
    assert same_groups(load(survey, id="patient", cluster="layer")[1].cluster, survey.layer)


def test_rows_without_an_outcome_stay_and_rows_without_weight_go(survey, load):
    frame = survey.assign(pain=survey.pain.mask(survey.index < 30), w=survey.w.mask(survey.index >= 190, 0))
    study, rows = load(frame, weights="w")
    np.testing.assert_array_equal(rows.y, frame.pain[:190])
    assert f"{frame.drug[:30].sum()} treated, {30 - frame.drug[:30].sum()} control" in study.warnings[0]
    assert study.exclusions == (Exclusion("a weight of 0", tuple(np.bincount(frame.drug[190:]))),)
    assert load(frame, missing_outcome="drop")[1].y.tolist() == frame.pain[30:].tolist()


def test_an_outcome_is_marked_if_it_is_never_negative(clinic, load):
    assert load(clinic.assign(pain=clinic.pain.clip(0)))[0].kind.never_negative
    assert not load(clinic.assign(pain=clinic.pain - 1))[0].kind.never_negative


def test_a_control_alone_makes_an_arm_of_every_label(clinic, load):
    drug = np.resize(["low", "placebo", "high", "placebo", "NA"], 200)
    frame = clinic.assign(drug=drug, p_low=0.25, p_placebo=0.5, p_high=0.25)
    for trial in ({"randomised": True}, {"propensity": ["p_low", "p_high", "p_placebo"]}):
        study, rows = load(frame, control="Placebo", **trial)
        assert study.arms == ("placebo", "high", "low")
        assert np.array(study.arms)[rows.t].tolist() == drug[drug != "NA"].tolist()
        np.testing.assert_allclose(rows.known_propensity, [[0.5, 0.25, 0.25]] * 160)
    known = np.tile([0.5, 0.25, 0.25], (200, 1))
    rows = from_arrays(clinic.iloc[:, :4], clinic.pain, drug, control="placebo", known_propensity=known)[1]
    np.testing.assert_allclose(rows.known_propensity, known[:160])
    assert len(load(clinic.assign(drug=clinic.index % 12), control=0)[0].arms) == 12


def test_chances_of_the_wrong_arm_are_warned_of(clinic, load):
    frame = clinic.assign(drug=clinic.index % 5 == 0, right=0.2, wrong=0.8)
    assert load(frame, propensity="right")[0].warnings == ()
    assert "don't fit the arms" in load(frame, propensity="wrong")[0].warnings[0]


def first(column, value):
    return [value, *column[1:]]


REFUSALS = {
    "'w' has '-1' in row 1, which is a negative weight": lambda f: (
        f.assign(w=first(f.w, -1)),
        {"weights": "w"},
    ),
    "row 1, which is a missing weight": lambda f: (f.assign(w=first(f.w, None)), {"weights": "w"}),
    "row 1, which is infinite": lambda f: (f.assign(w=first(f.w, np.inf)), {"weights": "w"}),
    "Every weight": lambda f: (f.assign(w=0), {"weights": "w"}),
    "a missing cluster": lambda f: (f.assign(layer=first(f.layer, "NA")), {"cluster": "layer"}),
    "a missing stratum": lambda f: (f.assign(layer=first(f.layer, "")), {"strata": "layer"}),
    "Too few clusters: 'psu' gives 2": lambda f: (f, {"cluster": "psu"}),
    "Too few clusters: .*'True' in 3": lambda f: (f.assign(drug=f.layer < 3), {"cluster": "layer"}),
    "'layer' has '9' .* a stratum with one cluster": lambda f: (
        f.assign(psu=f.psu.mask(f.layer == 9, 1)),
        {"cluster": "psu", "strata": "layer"},
    ),
    "'chance' has '0.0' in row 1": lambda f: (f.assign(chance=first(f.chance, 0)), {"propensity": "chance"}),
    "'chance' has '1.0' in row 1": lambda f: (f.assign(chance=first(f.chance, 1)), {"propensity": "chance"}),
    "sum to 0.9 in row 1": lambda f: (f.assign(other=0.5), {"propensity": ["chance", "other"]}),
    "a column for each of the arms": lambda f: (
        f.assign(drug=f.index % 3),
        {"control": 0, "propensity": "chance"},
    ),
    "9 in arm '2'": lambda f: (f.assign(drug=f.drug.mask(f.index < 9, 2)), {"control": 0}),
    "'drug' has '9', which looks like a code": lambda f: (
        f.assign(drug=f.drug.mask(f.index < 20, 9)),
        {"control": 0},
    ),
    "'drug' has 'unknown'": lambda f: (
        f.assign(drug=np.resize(["a", "b", "unknown"], 200)),
        {"control": "a"},
    ),
    "13 labels.* up to 12 arms": lambda f: (f.assign(drug=f.index % 13), {"control": 0}),
    "0 treated.* with an outcome": lambda f: (f.assign(pain=f.pain.mask(f.drug == 1)), {}),
    "'drug' is used twice": lambda f: (f, {"cluster": "drug"}),
    "dataset.randomised is 'no'": lambda f: (f, {"randomised": "no"}),
    "dataset.missing_outcome is 'impute'": lambda f: (f, {"missing_outcome": "impute"}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_design_that_cannot_work_is_refused(message, survey, load):
    frame, options = REFUSALS[message](survey)
    with pytest.raises(InputError, match=message):
        load(frame, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": [1]}, "no option 'group'"),
        ({"groups": "ward"}, "X has no column 'ward'"),
        ({"sample_weight": np.ones(199)}, "sample_weight has 199"),
        ({"groups": pd.Series(range(200))[::-1]}, "different indexes"),
    ],
)
def test_a_mistaken_argument_is_named(options, message, clinic):
    with pytest.raises(InputError, match=message):
        from_arrays(clinic.iloc[:, :4], clinic.pain, clinic.drug, **options)


def draw(rng, rows, covariates, outcome):
    x = rng.normal(size=(rows, 4))
    if covariates == "flags":
        x = (x > 0).astype(float)
    if covariates == "of groups":
        x = x[rng.integers(0, rows // 4, rows)]
    score = x[:, 0] - x[:, 1]
    y = score + rng.normal(size=rows)
    y = {
        "fine": y,
        "rounded": (3 * y).round(),
        "event": y > 0.5,
        "rare": y > 2.3,
        "costs": np.exp(y) * (y > 0),
    }[outcome]
    return x, y, rng.random(rows) < expit(score)


@pytest.mark.parametrize("outcome", ["fine", "rounded", "event", "rare", "costs"])
@pytest.mark.parametrize("covariates", ["fine", "flags", "of groups"])
def test_copies_are_one_cluster_and_chance_ties_are_not(covariates, outcome):
    rng = np.random.default_rng(0)
    x, y, t = draw(rng, 800, covariates, outcome)
    assert from_arrays(x, y, t)[1].cluster is None
    repeats = [2, 5]
    if covariates == "fine" or outcome == "fine":
        repeats.append(1 + (rng.random(800) < 0.2))
    for times in repeats:
        source = rng.permutation(np.repeat(np.arange(800), times))
        study, rows = from_arrays(x[source], y[source], t[source])
        assert len(set(rows.cluster)) == 800 and "exact copies" in " ".join(study.warnings)
        assert (pd.DataFrame(np.c_[x, y, t][source]).groupby(rows.cluster).nunique() == 1).all(axis=None)


def test_a_clusters_own_covariate_is_no_leak_but_its_name_is():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(24), 40)
    X = pd.DataFrame(
        {
            "wealth": rng.normal(size=24)[school],
            "region": np.array(list("abcdef") * 4)[rng.permutation(24)][school],
        }
    )
    y, t = rng.normal(size=960), school % 2
    assert "leak" not in " ".join(from_arrays(X, y, t, groups=school)[0].warnings)
    with pytest.raises(InputError, match="'name': its value fixes the treatment"):
        from_arrays(X.assign(name=[f"S{i}" for i in school]), y, t, groups=school)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "stata"])
@pytest.mark.parametrize(
    ("column", "key"),
    [("by_arm", "cluster"), ("g", "cluster"), ("HouseholdID", "cluster"), ("wt", "weights")],
)
def test_an_unused_column_that_holds_a_design_names_its_key(column, key, suffix, load, tmp_path):
    rng = np.random.default_rng(0)
    group, x = rng.integers(0, 60, 1200), rng.normal(size=1200)
    t = group % 2 if column == "by_arm" else 1 * (rng.random(1200) < expit(2 * rng.normal(size=60)[group]))
    y = x + rng.normal(size=60)[group] + rng.normal(size=1200)
    frame = pd.DataFrame(
        {"x": x, "drug": t, "pain": y, "patient_weight": rng.normal(75, 15, 1200), "later": (5 * y).round()}
    )
    frame[column] = {"wt": rng.lognormal(size=1200), "HouseholdID": frame.index // 2}.get(column, group)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix.replace('stata', 'dta')}")
    (warning,) = load(path, covariates=["x"])[0].warnings
    assert (
        warning.startswith(f"Column '{column}' seems")
        and f"dataset.{key}" in warning
        and " so do " not in warning
    )
    assert load(path, covariates=["x"], **{key: column})[0].warnings == ()


def test_a_time_beside_a_status_is_warned_of(clinic, load):
    frame = clinic.assign(futime=clinic.index * 3 % 190, died=clinic.index % 3 == 0)
    for outcome in ("futime", "died"):
        assert "censored time" in load(frame, outcome=outcome)[0].warnings[0]
    assert load(frame)[0].warnings == ()


@pytest.mark.parametrize("name", ["nhefs", "rhc", "lalonde", "lindner"])
def test_real_tables_of_independent_rows_raise_no_alarm(name, shared):
    entry = json.loads((shared / "tables" / "reference.json").read_text())[name]
    roles = {key: entry.get(key) for key in ("treatment", "treated", "outcome", "event", "covariates")}
    module = TableDataModule(shared / "tables" / entry["file"], **roles)
    assert module.replicate(1, 0).train.cluster is None
    assert not [
        warning for warning in module.study.warnings if "dataset." in warning or "censored" in warning
    ]


@pytest.mark.parametrize(("name", "clusters"), [("hsb", 160), ("ohio", 537), ("nhanes", 62)])
def test_real_studies_ask_for_their_keys_and_then_have_their_clusters(name, clusters, shared):
    entry = json.loads((shared / "studies" / "reference.json").read_text())[name]
    path, keys = shared / "studies" / entry["file"], entry["keys"]
    declared = TableDataModule(path, **keys)
    assert len(set(declared.replicate(1, 0).train.cluster)) == clusters and declared.study.warnings == ()
    bare = TableDataModule(path, **{key: value for key, value in keys.items() if key not in KEYS})
    bare.setup()
    for key in keys.keys() & KEYS:
        assert any(f"'{keys[key]}'" in said and f"dataset.{key}" in said for said in bare.study.warnings)
