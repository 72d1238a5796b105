import hashlib
import shlex

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from pssam_lightning.core.study import Exclusion
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.tables import limits
from pssam_lightning.errors import InputError


def with_cells(column, *first):
    return [*first, *column[len(first) :]]


@pytest.mark.parametrize(
    ("zero", "one", "named"),
    [
        (0.0, 1.0, None),
        (False, True, None),
        ("No", "YES", None),
        ("no", "yes", True),
        ("no", "yes", "True"),
        (2, 1, "1.0"),
        ("02", "01", 1),
        ("None", "drug", " Drug"),
        (1, 0, 0),
        ("-", "+", "+"),
    ],
)
def test_pairs_of_labels(zero, one, named, clinic, load):
    event = (clinic["pain"] > 2).astype(int)
    labels = dict(enumerate([zero, one]))
    study, rows = load(
        clinic.assign(drug=clinic["drug"].map(labels), pain=event.map(labels)), treated=named, event=named
    )
    assert rows.t.tolist() == clinic["drug"].tolist() and rows.y.tolist() == event.tolist()
    assert study.arms[::-1] == (study.kind.event, study.kind.no_event) == (str(one), str(zero))


def test_spellings_of_one_label_are_one_arm(clinic, load, assert_clean):
    spellings = np.array([["0", "no", "FALSE", "0.0"], ["1", "Yes", "true", "1.0"]])
    assert_clean(load(clinic.assign(drug=spellings[clinic["drug"], np.arange(200) % 4]))[1])


def test_rows_left_out_are_counted_by_arm(clinic, load):
    clinic["drug"] = with_cells(clinic["drug"], "NA", "", "2", 1, 1, 0)
    clinic["pain"] = with_cells(clinic["pain"], "", 1, "lost", "n/a", ".", "")
    clinic["bmi"] = with_cells(clinic["bmi"], *[""] * 6, "NA", "N/A", ".", " ")
    clinic["site"] = with_cells(clinic["site"], *[""] * 8)
    study, rows = load(clinic, treated=1, control=0, missing_outcome="drop")
    assert study.exclusions == (
        Exclusion("missing treatment", neither=2),
        Exclusion("another treatment", neither=1),
        Exclusion("missing outcome", (1, 2)),
    )
    assert (study.rows_read, study.missing) == (200, {"bmi": 4, "site": 2})
    assert rows.ids.tolist() == list(range(7, 201))
    assert np.isfinite(rows.x).all()


def test_na_in_text_is_a_label_with_the_features_of_a_blank(clinic, load):
    study, rows = load(clinic.replace("north", "NA"))
    assert "NA" in set(rows.covariates["site"]) and "'site: NA'" in study.notes[0]
    np.testing.assert_array_equal(rows.x, load(clinic.replace("north", ""))[1].x)


REFUSALS = {
    "'placebo' .*'verum' .*dataset.treated": lambda f: (
        f.assign(drug=f.drug.map({0: "placebo", 1: "verum"})),
        {},
    ),
    "'1' .*'2' .*dataset.event": lambda f: (f.assign(pain=f.sex[::-1].to_numpy() + 1), {}),
    "dataset.treated='yes' is not a label": lambda f: (f.assign(drug=f.drug + 1), {"treated": "yes"}),
    "3 labels.*dataset.control": lambda f: (f.assign(drug=f.index % 3), {"treated": 1}),
    "are both '1'": lambda f: (f, {"treated": 1, "control": "1.0"}),
    r"two arms.*'1' \(200 rows\)": lambda f: (f.assign(drug=1), {}),
    r"doesn't vary.*'3' \(200 rows\)": lambda f: (f.assign(pain=3), {}),
    "59 can be used": lambda f: (f[:59], {}),
    "9 treated": lambda f: (f.assign(drug=f.index < 9), {}),
    "'True' in 3 rows": lambda f: (f.assign(pain=f.index < 3), {}),
    "'pain' has 3 labels": lambda f: (f.assign(pain=f.site), {}),
    "'bmi' is missing in every row": lambda f: (f.assign(bmi=np.nan), {}),
    "needs dataset.outcome": lambda f: (f, {"outcome": None, "event": 1}),
    "Set dataset.treatment": lambda f: (f, {"treatment": None}),
    "no column 'bmj'. Did you mean 'bmi'": lambda f: (f, {"covariates": ["age", "bmj"]}),
    "'pain' is used twice": lambda f: (f, {"covariates": ["age", "Pain"]}),
    "'age' is used twice": lambda f: (f, {"covariates": ["age", "age"]}),
    "'age' is in both": lambda f: (f, {"exclude": ["age"]}),
    "'drug', which is not a covariate": lambda f: (f, {"categorical": ["drug"]}),
    "No covariate varies": lambda f: (f.assign(site="k"), {"covariates": "site"}),
    "'bmi' has '<5' in row 2": lambda f: (f.assign(bmi=with_cells(f.bmi, 1, "<5")), {}),
    "'sex' has 'x' in row 1": lambda f: (f.assign(sex=with_cells(f.sex, "x")), {}),
    "'bmi' has '<5' in row 1": lambda f: (f.assign(bmi=with_cells(f.bmi, *["<5"] * 120)), {}),
    "'age' has '.* kg' in row 1": lambda f: (f.assign(age=f.age.map("{} kg".format)), {}),
    "'pain' has '>10' in row 1": lambda f: (f.assign(pain=with_cells(f.pain, ">10")), {}),
    "'pain' has '.*,.*' in row 1": lambda f: (f.assign(pain=(f.bmi * 1000).map("{:,.0f}".format)), {}),
    "'bmi' has 'inf' in row 1": lambda f: (f.assign(bmi=with_cells(f.bmi, np.inf)), {}),
    "'pain' has '-inf' in row 1": lambda f: (f.assign(pain=with_cells(f.pain, -np.inf)), {}),
    "'age' holds dates": lambda f: (f.assign(age=pd.to_datetime(f.age, unit="D")), {}),
    "'site' holds dates": lambda f: (f.assign(site=f.age.map("3/1/19{}".format)), {}),
    "'site' looks like an identifier or free text": lambda f: (
        f.assign(site=f.bmi.map("felt {} today".format)),
        {},
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_files_and_arrays_are_refused_alike(message, clinic, load):
    frame, options = REFUSALS[message](clinic)
    with pytest.raises(InputError, match=message):
        load(frame, **options)
    if not options.keys() & {"outcome", "treatment", "exclude"}:
        with pytest.raises(InputError, match=message):
            TableDataModule.from_arrays(frame.iloc[:, :4], frame["pain"], frame["drug"], **options).setup()


def test_without_covariates_the_refusal_gives_a_list_to_paste(clinic, load, assert_clean):
    names = ["âge (years)", "2020", 'owner\'s "x", y', "null"]
    frame = clinic.set_axis([*names, "drug", "pain"], axis=1)
    with pytest.raises(InputError) as refusal:
        load(frame, covariates=None)
    (argument,) = shlex.split(str(refusal.value).splitlines()[-1])
    assert OverridesParser.create().parse_override(argument).value() == names
    assert_clean(load(frame, covariates=names)[1])


def test_names_that_hydra_has_turned_into_other_types(clinic, load, assert_clean):
    frame = clinic.set_axis(["2020", "1.50", "no", "007", "1e3", "true"], axis=1)
    assert_clean(load(frame, covariates=[2020, 1.5, False, 7], treatment="1000.0", outcome=True)[1])


def test_all_leaves_out_other_roles_and_a_nameless_index(clinic, load, assert_clean):
    frame = clinic.assign(later=clinic["pain"], patient=[f"{i:04}" for i in range(200)])
    study, rows = load(frame.to_csv(), covariates="all", exclude=["later"], id="patient")
    assert_clean(rows)
    assert (study.id, rows.ids[7], study.warnings) == ("patient", "0007", ())


def test_a_few_numbers_and_words_are_a_category(clinic, load):
    rows = load(clinic.assign(site=np.resize(["0", "1", "2", "3+"], 200)))[1]
    assert rows.x[:4, 3:].tolist() == np.eye(4).tolist()


def test_codes_keep_their_spelling(clinic, load):
    clinic["site"] = np.resize(["01", "02", "10"], 200)
    assert load(clinic, categorical=["site"])[1].covariates["site"].tolist() == clinic["site"].tolist()
    assert "leading zeros" in load(clinic)[0].notes[0]


def test_what_a_reader_should_know_is_said(clinic, load):
    clinic["site"] = with_cells(clinic["site"], "east", "east", "NORTH")
    clinic["drug"] = with_cells(clinic["drug"], 1, 1)
    frame = clinic.assign(flat=3, months=clinic["age"] * 12, patient=clinic.index // 2)
    study, rows = load(frame, covariates="all", id="patient")
    said = " ".join(study.notes + study.warnings)
    for part in [
        "'flat'",
        "'months = age'",
        "'site: east' (2 treated)",
        "NORTH / north",
        "'patient' are one cluster",
    ]:
        assert part in said
    assert np.isfinite(rows.x).all()


def test_an_arm_without_events_is_warned_of(clinic, load):
    study, _ = load(clinic.assign(pain=(clinic["drug"] == 1) & (clinic.index < 60)))
    assert "Every row of arm '0'" in study.warnings[0]


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_LEVELS", 2), ("MAX_FEATURES", 5), ("MAX_ENCODED_CELLS", 1000)]
)
def test_an_encoding_past_a_limit_is_refused(limit, value, clinic, load, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,}"):
        load(clinic)


def test_every_replicate_has_the_same_rows_and_the_hash_is_the_files(clinic, tmp_path):
    clinic.to_csv(path := tmp_path / "t.csv")
    module = TableDataModule(path, treatment="drug", covariates="all")
    first, third = module.replicate(1, 0), module.replicate(3, 7)
    assert (third.number, third.test, third.train.observed.any()) == (
        3,
        None,
        False,
    ) and third.train is first.train
    assert module.study.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
