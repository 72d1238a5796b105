"""A cell keeps its meaning: marks in numbers, value labels, and codes for missing values."""

import json
import shlex

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.missing_codes import suspect_numbers
from pssam_lightning.data.tables.reading import read_table
from pssam_lightning.errors import InputError

PAY = np.random.default_rng(0).lognormal(7, 1, 200).round(1)


def marked(values, thousands, decimal, places=1):
    swap = str.maketrans({",": thousands, ".": decimal})
    return [f"{value:,.{places}f}".translate(swap) for value in values]


def fitted(source, **options):
    """The encoding as a saved model gives it back, and the training features."""
    if isinstance(source, pd.DataFrame):
        module = TableDataModule.from_arrays(source.iloc[:, :4], source["pain"], source["drug"], **options)
    else:
        module = TableDataModule(source, treatment="drug", outcome="pain", covariates="all", **options)
    replicate = module.replicate(1, 0)
    return Encoding.from_dict(json.loads(json.dumps(replicate.encoding.to_dict()))), replicate.train.x


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\u202f,", "'.", " ."])
def test_clear_marks_are_read_in_training_and_row_by_row(marks, clinic, load):
    frame = clinic.assign(bmi=marked(PAY, *marks), pain=marked(PAY[::-1] - 3000, *marks))
    rows = load(frame)[1]
    assert rows.covariates["bmi"].tolist() == PAY.tolist()
    np.testing.assert_allclose(rows.y, PAY[::-1] - 3000, atol=1e-9)
    encoding, x = fitted(frame)
    np.testing.assert_array_equal(np.vstack([encoding.transform(frame[i : i + 1]) for i in range(9)]), x[:9])


@pytest.mark.parametrize(("marks", "key"), [(",.", "point"), (".,", "comma"), (",.", ".")])
def test_unclear_marks_need_the_key_whatever_other_columns_hold(marks, key, clinic, load):
    frame = clinic.assign(site=np.resize(["1", "2", "1,2"], 200), bmi=marked(PAY, *marks, 0))
    with pytest.raises(InputError, match=r"'bmi' has .* unclear.*dataset\.decimal"):
        load(frame)
    assert load(frame, decimal=key)[1].covariates["bmi"].tolist() == [float(f"{pay:.0f}") for pay in PAY]
    encoding, x = fitted(frame, decimal=key)
    np.testing.assert_array_equal(encoding.transform(frame[PAY > 1000]), x[PAY > 1000])


def test_a_list_of_answers_is_a_label_and_halves_are_numbers(clinic, load):
    for cells, expected in [(["1", "2", "1,2"], ["1", "2", "1,2"]), (["1", "1,5", "5"], [1, 1.5, 5])]:
        assert load(clinic.assign(site=np.resize(cells, 200)))[1].covariates["site"][:3].tolist() == expected


def test_three_decimals_are_decimals_in_text_and_in_a_workbook(clinic, load, tmp_path):
    frame = clinic.assign(bmi=np.resize([1.125, 2.375, 4.625], 200))
    frame.to_excel(path := tmp_path / "t.xlsx", index=False)
    for rows in (load(frame)[1], load(path, decimal="comma")[1]):
        assert rows.covariates["bmi"].tolist() == frame["bmi"].tolist()


def test_the_cell_that_spoils_a_column_of_decimal_commas_is_named(clinic, load):
    with pytest.raises(InputError, match="'bmi' has '<5' in row 200"):
        load(clinic.assign(bmi=[*marked(PAY[1:], "", ","), "<5"]))


@pytest.fixture
def labelled(tmp_path):
    def write(frame, suffix="dta", **labels):
        path = tmp_path / f"t.{suffix}"
        getattr(pyreadstat, f"write_{suffix}")(frame, str(path), variable_value_labels=labels)
        return path

    return write


@pytest.mark.parametrize("suffix", ["dta", "sav"])
@pytest.mark.parametrize(
    "labels",
    [
        {0: "never", 6: "always"},
        {6: "6 or more"},
        {0: "never", **dict.fromkeys(range(1, 6), ".."), 6: "always"},
        {0: "never", **dict.fromkeys(range(1, 6), "sometimes"), 6: "always"},
        {**dict(enumerate("abcdefg")), 3: " "},
    ],
)
def test_a_partly_labelled_number_is_the_unlabelled_one(labels, suffix, clinic, load, labelled):
    frame = clinic.assign(age=clinic["age"] % 7, pain=np.arange(200) % 7)
    plain, path = load(frame)[1], labelled(frame, suffix, age=labels, pain=labels)
    encoding, x = fitted(path)
    np.testing.assert_array_equal(x, plain.x)
    np.testing.assert_array_equal(load(path)[1].y, plain.y)
    new = read_table(path, encoding.columns)
    np.testing.assert_array_equal(encoding.transform(new[frame.age == 6]), x[frame.age == 6])
    np.testing.assert_array_equal(encoding.transform(frame), x)


@pytest.mark.parametrize(
    ("code", "label"), [(11, "Do not know"), (11, "Don't know"), (0, "Refused"), (98, "Weet niet")]
)
def test_a_non_answer_in_a_scale_is_refused_until_it_is_settled(code, label, clinic, load, labelled):
    pain = np.resize([*range(1, 11), code], 200)
    path = labelled(clinic.assign(pain=pain), "sav", pain={**dict(enumerate("abcdefghij", 1)), code: label})
    with pytest.raises(InputError, match=f"'pain' has '{label}'.*'1 = a'.*'10 = j'.*dataset.missing"):
        load(path)
    for settled in (label.upper(), code):
        y = load(path, missing={"pain": [settled]})[1].y
        assert y[~np.isnan(y)].tolist() == pain[pain != code].tolist()
    assert load(path, missing={"pain": []})[1].y.tolist() == pain.tolist()


@pytest.mark.parametrize("code", [999, 9999, 99, -9, -99, -1, 999.9, 888])
def test_a_code_in_a_continuous_outcome_is_refused_until_it_is_settled(code, clinic, load):
    pain = clinic["bmi"].mask(clinic.index < 6, code)
    with pytest.raises(InputError, match=f"'pain' has '{code}'.* 6 of 200 rows") as refusal:
        load(clinic.assign(pain=pain, bmi=PAY))
    assert f"dataset.missing={{pain:[{code}]}}." in shlex.split(str(refusal.value))
    y = load(clinic.assign(pain=pain, bmi=PAY), missing={"pain": code})[1].y
    assert y[~np.isnan(y)].tolist() == pain[6:].tolist()
    assert load(clinic.assign(pain=pain, bmi=PAY), missing={"pain": []})[1].y.tolist() == pain.tolist()


@pytest.mark.parametrize("event", [None, 1])
@pytest.mark.parametrize("code", [9, -9, 99, 8])
def test_a_code_in_a_binary_outcome_is_refused(code, event, clinic, load):
    frame = clinic.assign(pain=[code, *(clinic["pain"][1:] > 2).astype(int)])
    with pytest.raises(InputError, match=f"'pain' has '{code}'"):
        load(frame, event=event)
    assert set(load(frame, event=event, missing={"pain": [code]})[1].y[1:]) == {0, 1}


HONEST = {
    "costs": lambda rng, n: rng.lognormal(rng.uniform(2, 8), 1.5, n).round() * (rng.random(n) < 0.7),
    "counts": lambda rng, n: rng.poisson(rng.uniform(0.5, 8), n),
    "skewed counts": lambda rng, n: rng.negative_binomial(0.6, rng.uniform(0.03, 0.5), n),
    "changes": lambda rng, n: rng.normal(rng.uniform(-3, 12), rng.uniform(1, 5), n).round(),
    "capped scores": lambda rng, n: rng.normal(70, 20, n).round().clip(1, 99),
    "scales": lambda rng, n: rng.integers(0, rng.integers(6, 12), n),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_outcomes_are_almost_never_suspected(kind):
    rng = np.random.default_rng(0)
    outcomes = [HONEST[kind](rng, rng.choice([100, 500, 3000])).astype(float) for _ in range(300)]
    assert sum(bool(suspect_numbers(y, inside=True)) for y in outcomes) <= 1


def test_codes_are_found_among_costs_under_counts_and_in_pairs():
    rng = np.random.default_rng(0)
    for honest, codes in [
        (rng.lognormal(7, 1, 1000).round(), [999]),
        (rng.negative_binomial(1, 0.2, 1000), [-1]),
        (rng.integers(1, 6, 1000), [8, 9]),
        (rng.normal(50, 9, 1000).round(), [-9, 998, 999]),
    ]:
        assert suspect_numbers(np.append(honest, np.repeat(codes, 30)).astype(float), inside=True) == codes


def test_missing_codes_are_blanks_in_any_column_and_in_new_rows(clinic, load):
    gap = clinic.index % 10 == 0
    coded = clinic.assign(age=clinic["age"].mask(gap, 999), site=clinic["site"].mask(gap, "Not told"))
    coded["bmi"] = coded["bmi"].astype(object).mask(gap, "<5")
    missing = {"AGE": ["999.0"], "site": ["not told"], "bmi": "<5"}
    encoding, x = fitted(coded, missing=missing)
    blank = clinic.copy()
    blank.loc[gap, ["age", "bmi", "site"]] = np.nan
    np.testing.assert_array_equal(x, fitted(blank)[1])
    np.testing.assert_array_equal(load(coded, missing=missing)[1].x, x)
    for new in (coded, coded.astype(str)):
        np.testing.assert_array_equal(encoding.transform(new), x)
    assert load(clinic.assign(drug=clinic["drug"].mask(gap, 9)), missing={"drug": [9]})[1].t.size == 180
    with pytest.raises(InputError, match=r"dataset\.missing: There is no column 'agee'"):
        load(clinic, missing={"agee": [1]})


def test_a_covariates_code_is_warned_of_unless_it_is_called_real(clinic, load):
    for code in (99, 99999):
        frame = clinic.assign(bmi=clinic["bmi"].mask(clinic.index < 5, code))
        assert "dataset.missing" in load(frame)[0].warnings[0]
        study, rows = load(frame, missing={"bmi": []})
        assert study.warnings == ()
        np.testing.assert_allclose(rows.x[:, 1], (frame.bmi - frame.bmi.mean()) / frame.bmi.std(ddof=0), 1e-4)


def test_an_event_is_one_of_several_statuses_and_codes_are_said_to_be_averaged(clinic, load):
    status = np.resize([1, 2, 2, 3], 200)
    assert "1, 2, 3, which are averaged" in load(clinic.assign(pain=status))[0].warnings[0]
    study, rows = load(clinic.assign(pain=status), event=1)
    assert rows.y.tolist() == (status == 1).tolist() and "All but '1'" in study.warnings[0]
    with pytest.raises(InputError, match="'pain' has 'unknown'"):
        load(clinic.assign(pain=np.array(["", "dead", "alive", "unknown"])[status]), event="dead")


def test_a_thousands_mark_that_a_column_never_had_is_not_assumed_in_new_rows(clinic):
    frame = clinic.assign(bmi=marked(clinic["bmi"], "", ",", 2), age=marked(PAY, ".", ",", 0))
    encoding, x = fitted(frame, decimal="comma")
    new = frame[:1].assign(bmi="26.125", age="700")
    np.testing.assert_array_equal(encoding.transform(frame[:1]), x[:1])
    np.testing.assert_array_equal(encoding.transform(new), encoding.transform(new.assign(bmi=26.125)))


def test_an_encoding_without_recodings_reads_its_files_as_before(clinic, labelled):
    words = {0: "never", 1: "at times", 2: "at times", 3: "always"}
    frame = clinic.assign(age=clinic["age"] % 4, site=np.resize(["0,5", "1,5", "2,5"], 200))
    before = frame.assign(age=frame["age"].map(words), site=frame["site"].str.replace(",", "."))[
        ["age", "site"]
    ]
    saved = Encoding.fit(before, ["site"]).to_dict()
    encoding = Encoding.from_dict(saved)
    new = read_table(labelled(frame, age=words), encoding.columns)
    np.testing.assert_array_equal(encoding.transform(new), encoding.transform(before))
