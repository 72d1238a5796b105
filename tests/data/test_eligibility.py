import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pssam_lightning.errors import InputError

CONDITIONS = {
    "age>=40": lambda f: f.age >= 40,
    " AGE < 70.5 ": lambda f: f.age < 70.5,
    "sex=1.0": lambda f: f.sex == 1,
    "sex==no": lambda f: f.sex == 0,
    "site!='North'": lambda f: f.site != "north",
    "bmi>20": lambda f: f.bmi > 20,
    "bmi!=NA": lambda f: f.bmi.notna(),
    "size=<=20": lambda f: f["size"] == "<=20",
    "age>65=0": lambda f: f.age <= 65,
    "seen<=1970-03-01": lambda f: f.age <= 59,
}


@pytest.fixture
def frame(clinic):
    frame = clinic.assign(size=np.resize(["<=20", ">20"], 200), seen=pd.to_datetime(clinic.age, unit="D"))
    return frame.assign(**{"age>65": (clinic.age > 65) * 1, "bmi": clinic.bmi.mask(clinic.index < 9)})


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_condition_keeps_the_rows_that_meet_it(condition, frame, load):
    assert (load(frame, where=[condition])[1].ids - 1).tolist() == frame.index[
        CONDITIONS[condition](frame)
    ].tolist()


def test_each_condition_is_a_step_counted_by_arm(frame, load):
    frame["drug"] = frame["drug"].mask(frame.age < 25, 2)
    study, _ = load(frame, where=["age>=30", "site!=north"])
    young, northern = frame[frame.age < 30], frame[(frame.age >= 30) & (frame.site == "north")]
    assert [(gone.reason, [*gone.by_arm, gone.neither]) for gone in study.exclusions] == [
        ("not age >= 30", np.bincount(young.drug).tolist()),
        ("not site != north", np.bincount(northern.drug, minlength=3).tolist()),
    ]


def test_conditions_know_missing_codes_and_value_labels(clinic, load, tmp_path):
    clinic["age"] = [999, *clinic.age[1:].clip(upper=70)]
    labels = {"age": {70: "70 or older"}, "sex": {0: "Yes", 1: "No"}}
    pyreadstat.write_dta(clinic, str(path := tmp_path / "t.dta"), variable_value_labels=labels)
    for sex in ("no", "1"):
        rows = load(path, where=["age>30", f"sex={sex}"], missing={"age": [999]})[1]
        assert (rows.ids - 1).tolist() == clinic.query("30 < age < 999 and sex == 1").index.tolist()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("age>200", "none of the 200 rows left meets 'age > 200'"),
        ("age", "no condition"),
        ("agee>1", "no column 'agee'"),
        ("site>1", "'site' has .* not a number"),
        ("site!=nort", "not a label"),
        ("age>20 and sex=1", "needs a number"),
        ("age>len('abc')", "needs a number"),
    ],
)
def test_a_bad_condition_is_refused(condition, message, frame, load):
    with pytest.raises(InputError, match=message):
        load(frame, where=condition)
