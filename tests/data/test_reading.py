import csv
import gzip
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.tables import limits
from pssam_lightning.data.tables.formats import delimited
from pssam_lightning.data.tables.reading import read_table
from pssam_lightning.errors import InputError


def text(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n", **options})


SPELLINGS = {
    "semicolons": lambda frame: text(frame, sep=";"),
    "decimal commas": lambda frame: text(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: text(frame, decimal=","),
    "tabs": lambda frame: text(frame, sep="\t", decimal=","),
    "bom and crlf": lambda frame: "\ufeff" + text(frame, lineterminator="\r\n", quoting=csv.QUOTE_ALL),
    "cr": lambda frame: text(frame, lineterminator="\r"),
    "blank rows": lambda frame: "\n" + text(frame).replace("\n", "\n\n,,,,,\n  \n"),
    "title": lambda frame: 'Trial of "drug", pain; 2020\nage,,,,,\n\n' + text(frame),
    "spaces": lambda frame: text(frame, quoting=csv.QUOTE_NONNUMERIC).replace(",", " , "),
    "upper case": lambda frame: text(frame).upper(),
    "trailing separators": lambda frame: text(frame).replace("\n", ",\n"),
    "a row index": lambda frame: frame.to_csv(),
    "line breaks in cells": lambda frame: text(frame.assign(**{"a\nnote": 'two\n"lines" , here'})),
    "one label in other forms": lambda frame: (
        text(frame).replace("north,", "north.,", 1).replace("south", "\uff53outh", 1)
    ),
    "row names": lambda frame: frame.to_csv(sep="\t", index_label=False),
    "R's spaces": lambda frame: frame.assign(note="a b").to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "separators after the rows alone": lambda frame: text(frame).replace("\n", ",\n").replace(",\n", "\n", 1),
    "padded quotes around a separator": lambda frame: text(frame.assign(note="a,b")).replace(',"', ',  "'),
    "inches": lambda frame: text(frame.assign(note="5 ft")).replace(" ft", '"'),
    "minus signs": lambda frame: text(frame).replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_rows_in_training_and_prediction(
    spelling, clinic, load, assert_clean, tmp_path
):
    _, rows = load(SPELLINGS[spelling](clinic))
    assert_clean(rows)
    encoding = TableDataModule.from_arrays(clinic.iloc[:, :4], None, clinic["drug"]).replicate(1, 0).encoding
    np.testing.assert_array_equal(
        encoding.transform(read_table(tmp_path / "table.csv", encoding.columns)), rows.x
    )


WRITERS = {
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(text(frame).encode())),
    "CSV.GZ": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    "csv.xz": lambda frame, path: frame.to_csv(path, index=False),
    "csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "feather": lambda frame, path: frame.to_feather(path),
    "por": lambda frame, path: pyreadstat.write_por(frame, str(path)),
    "parquet": lambda frame, path: frame.set_index("age").to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=3, startcol=1),
    "dta": lambda frame, path: frame.astype({"age": "int8", "bmi": "float32"}).to_stata(path),
    "SAV": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
    "xpt": lambda frame, path: pyreadstat.write_xport(frame, str(path)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_formats_give_the_clean_rows(suffix, clinic, load, assert_clean, tmp_path):
    WRITERS[suffix](clinic, path := tmp_path / f"données [2020] 1.{suffix}")
    rows = load(path)[1]
    assert_clean(rows, last_bits=2 * (suffix == "por"))  # its digits are in base 30
    assert rows.covariates.iloc[:, 1].tolist() == pytest.approx(clinic["bmi"].tolist(), rel=1e-14)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("share", [0, 0.61])
def test_a_truncated_file_is_refused(suffix, share, clinic, load, tmp_path):
    WRITERS[suffix](clinic, path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\."):
        load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [], "empty"),
        (lambda lines: lines[:1], "0 rows"),
        (lambda lines: [*lines[:-1], "54,27"], "Line 201 .* 2 fields, but the header has 6"),
        (lambda lines: [lines[0], *(f"1,{line}" for line in lines[1:])], "Line 2 .* 7 fields"),
        (lambda lines: [*lines[:9], '54,27,1,north,1,"3', *lines[9:]], "quote that isn't closed"),
        (lambda lines: [*lines[:9], *['54,27,1,north,1,"3'] * 2, *lines[9:]], "line 10. .*isn't closed"),
        (lambda lines: [lines[0].replace("site", "age"), *lines[1:]], "'age' is duplicated"),
    ],
)
def test_damaged_text_is_refused(damage, message, clinic, load):
    with pytest.raises(InputError, match=message):
        load("\n".join(damage(text(clinic).splitlines())))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_key(encoding, clinic, load, assert_clean, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(text(clinic).replace("south", "südlich").encode(encoding))
    for wrong in ("utf-8", "no such"):
        with pytest.raises(InputError, match=r"dataset\.encoding"):
            load(path, encoding=wrong)
    assert_clean(load(path, encoding=encoding)[1])


@pytest.mark.parametrize(
    ("options", "cell"),
    [
        ({}, "1,234"),
        ({"sep": "\t"}, "1,234"),
        ({"sep": ";"}, "1,234"),
        ({"sep": ";", "decimal": ","}, "1.234"),
    ],
)
def test_a_thousands_mark_is_never_read_as_a_decimal_mark(options, cell, clinic, load):
    clinic["age"] = [cell, *clinic["age"][1:]]
    with pytest.raises(InputError, match=f"'age' has '{cell}' in row 1"):
        load(text(clinic, **options))


def test_a_sheet_is_found_by_its_columns_unless_several_have_them(clinic, load, assert_clean, tmp_path):
    def write(**sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, index=False)
        return tmp_path / "book.xlsx"

    assert_clean(load(write(notes=pd.DataFrame({"age": ["in years"]}), data=clinic))[1])
    path = write(pilot=clinic[:80], data=clinic)
    for sheet in (None, "other"):
        with pytest.raises(InputError, match=r"dataset\.sheet"):
            load(path, sheet=sheet)
    for sheet in ("Data", 2, "2"):
        assert_clean(load(path, sheet=sheet)[1])


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_name_the_levels_and_codes_still_work(suffix, clinic, load, tmp_path):
    clinic["pain"] = np.arange(200) % 5 + 1
    labels = {
        "drug": {0: "placebo", 1: "aspirin"},
        "sex": {0: "man", 1: "woman"},
        "pain": {1: "none", 5: "worst"},
    }
    path, write = tmp_path / f"t.{suffix}", getattr(pyreadstat, f"write_{suffix}")
    write(clinic, str(path), variable_value_labels=labels)
    for treated in (None, 1, "Aspirin"):
        study, rows = load(path, treated=treated)
        assert study.arms == ("placebo", "aspirin")
        assert rows.t.tolist() == clinic["drug"].tolist()
    assert rows.y.tolist() == clinic["pain"].tolist() and "5 = worst" in study.notes[0]
    assert read_table(path, ["sex"])["sex"].tolist() == clinic["sex"].map(labels["sex"]).tolist()
    for name in ("age", "pain"):
        refused = clinic.assign(**{name: [99, *clinic[name][1:]]})
        write(refused, str(path), variable_value_labels={name: {99: "refused"}})
        with pytest.raises(InputError, match=f"'{name}' has 'refused', .*dataset.missing"):
            load(path)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx", "dta", "xpt"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 100), ("MAX_COLUMNS", 5), ("MAX_CELLS", 1000)])
def test_a_file_past_a_limit_is_refused(suffix, limit, value, clinic, load, tmp_path, monkeypatch):
    WRITERS[suffix](clinic, path := tmp_path / f"t.{suffix}")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,}"):
        load(path)


def test_what_is_no_table_is_named(load, tmp_path):
    (tmp_path / "t.rds").touch()
    for name, message in [("absent.csv", "no file"), ("", "folder"), ("t.rds", "as CSV or Parquet")]:
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_too_many_rows_are_refused_in_little_memory_and_without_torch(tmp_path):
    (path := tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"a,b,c,d\n" * 10**6, 1) * 100)
    script = """
import re, sys
from pssam_lightning.data.tables.reading import read_table
try:
    read_table(sys.argv[1], ["a"])
except ValueError as error:
    print(error)
assert "torch" not in sys.modules
assert int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) < 400_000
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert "limit of 5,000,000 rows" in done.stdout


def test_blocks_may_end_anywhere(clinic, load, assert_clean, monkeypatch):
    written = text(clinic.assign(note='two\n"lines" , here'))
    for size in (50, 333):
        monkeypatch.setattr(delimited, "BLOCK", size)
        assert_clean(load(written)[1])
        with pytest.raises(InputError, match="Line 402 "):
            load(written + "1,2\n")


def test_an_archive_must_hold_one_text_file(clinic, load, assert_clean, tmp_path):
    def pack(*names):
        with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
            for name in names:
                archive.writestr(name, text(clinic))
        return tmp_path / "t.zip"

    assert_clean(load(pack("a/t.csv", "__MACOSX/a/._t.csv"))[1])
    for names, message in [(["a.csv", "b.csv"], "holds 2 files"), (["a.dta"], "holds a.dta")]:
        with pytest.raises(InputError, match=message):
            load(pack(*names))


def test_a_second_data_set_in_a_transport_file_is_refused(clinic, load, tmp_path):
    pyreadstat.write_xport(clinic, str(path := tmp_path / "t.xpt"))
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InputError, match="holds 2 data sets"):
        load(path)


@pytest.mark.parametrize(("written", "key"), [("utf-8", "utf-8"), ("utf-8", "UTF8"), ("latin-1", "latin-1")])
def test_the_encoding_key_overrides_a_stata_files_own(written, key, clinic, load, tmp_path):
    clinic.to_stata(path := tmp_path / "t.dta", version=117)
    label = "Ávila".encode(written)[:5]
    path.write_bytes(path.read_bytes().replace(b"north", label))
    assert label.decode(written) in set(load(path, encoding=key)[1].covariates["site"])


@pytest.mark.parametrize(
    "display", ["%tm", "%tq", "%tw", "%th", "%tdDD_Mon_CCYY", "%tcHH:MM", "%-tmCCYY!mNN"]
)
def test_stata_dates_are_dates(display, clinic, load, tmp_path):
    pyreadstat.write_dta(clinic, str(path := tmp_path / "t.dta"), variable_format={"age": display})
    with pytest.raises(InputError, match="'age' holds dates"):
        load(path)
    if display == "%tm":
        assert read_table(path, ["age"])["age"][0] == pd.Timestamp("1960") + pd.DateOffset(
            months=clinic.age[0]
        )


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_categories_of_numbers_and_long_ids_survive(suffix, clinic, load, tmp_path):
    ids = [None, *range(2**53 + 1, 2**53 + 200)]
    frame = clinic.assign(site=pd.Categorical(np.resize([10, 20, 70], 200)), patient=pd.array(ids, "Int64"))
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    rows = load(path, id="patient")[1]
    assert rows.x[:3, 3:].tolist() == np.eye(3).tolist() and rows.ids[1:].tolist() == ids[1:]


@pytest.mark.parametrize("saved", [None, "0", "{age}"])
def test_formulas_count_only_with_their_values(saved, clinic, load, assert_clean, tmp_path):
    clinic.assign(age=clinic["age"].map("={}+0".format)).to_excel(
        draft := tmp_path / "draft.xlsx", index=False
    )
    with zipfile.ZipFile(draft) as source, zipfile.ZipFile(path := tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            value = (saved or "").format(age=r"\2")
            target.writestr(
                name,
                re.sub(r"(<f>(\d+)\+0</f>)<v ?/?>(</v>)?", rf"\1<v>{value}</v>", source.read(name).decode()),
            )
    if saved == "{age}":
        assert_clean(load(path)[1])
    else:
        with pytest.raises(InputError, match="'age' has a formula without a calculated value in row 1"):
            load(path)
        assert load(path, covariates=["bmi"])[1].x.shape == (200, 1)


def test_a_gap_in_a_stata_integer_column_changes_no_other_cell(clinic, load, tmp_path):
    def write(**options):
        clinic.astype({"age": "Int16", "bmi": "Int8"}).to_stata(tmp_path / "t.dta", **options)
        return tmp_path / "t.dta"

    clinic["bmi"], clinic["age"] = np.arange(200) % 11, clinic["age"].clip(upper=70)
    clinic.loc[0, ["age", "bmi"]] = np.nan
    path = write(value_labels={"bmi": {0: "none", 10: "worst"}, "age": {70: "70 or older"}})
    numbers = load(path)[1].covariates[["age", "bmi"]]
    np.testing.assert_array_equal(numbers.to_numpy(float), clinic[["age", "bmi"]])
    assert load(path)[1].x.shape == load(clinic)[1].x.shape

    path.write_bytes(write().read_bytes().replace(b"%8.0g", b"%tm\0\0", 1))
    with pytest.raises(InputError, match="'age' holds dates"):
        load(path)


@pytest.mark.parametrize(
    ("suffix", "display", "value"),
    [
        ("dta", "%td", 99999999),
        ("dta", "%td", -9999999),
        ("dta", "%tdDD_Mon_CCYY", 99999999),
        ("dta", "%tm", 999999),
        ("xpt", "DATE9.", 99999999),
        ("sav", "DATE11", 999999999999),
    ],
)
def test_a_number_that_is_no_date_is_named(suffix, display, value, clinic, load, assert_clean, tmp_path):
    seen = np.where(np.arange(200) == 4, value, 700.0)
    write = getattr(pyreadstat, f"write_{suffix}".replace("xpt", "xport"))
    path = tmp_path / f"t.{suffix}"
    write(clinic.assign(cost=1e13, seen=seen), str(path), variable_format={"seen": display})
    assert_clean(load(path)[1])
    with pytest.raises(InputError, match=f"'seen' has '{value}' in row 5, which is no date"):
        load(path, covariates=["cost", "age"], where=["seen>1500-01-01"])


@pytest.mark.parametrize("cell", ['said, "no"', 'two\n "lines"', 'a, "b", "c"\n, "'])
@pytest.mark.parametrize("block", [50, 1000])
def test_a_quoted_cell_is_read_as_written(cell, block, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", block)
    quoted = cell.replace('"', '""')
    (path := tmp_path / "t.csv").write_text("a,b,c\n" + f'"{quoted}",  "x,y", "{quoted}"\n' * 5)
    assert read_table(path, ["a"]).to_numpy().tolist() == [[cell, "x,y", cell]] * 5


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_one_column_never_replaces_its_namesake(suffix, clinic, load, assert_clean, tmp_path):
    getattr(clinic.assign(**{"x": 1, "x ": 2}), f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    for read in (lambda: read_table(path, ["age"]), lambda: load(path, covariates="all")):
        with pytest.raises(InputError, match="'x' is duplicated: columns 7 and 8"):
            read()
    assert_clean(load(path)[1])


def test_excels_code_for_a_carriage_return_is_a_line_break(tmp_path):
    frame = pd.DataFrame({"age_x000D_\nin years": ["a_x000d_b"], "tile_x1024_y0": ["1"]})
    frame.to_excel(path := tmp_path / "t.xlsx", index=False)
    assert read_table(path, ["age in years"]).to_dict("list") == {
        "age\nin years": ["a\nb"],
        "tile_x1024_y0": ["1"],
    }


def test_feather_v1_is_named(load, tmp_path):
    (path := tmp_path / "t.feather").write_bytes(b"FEA1" + bytes(64) + b"FEA1")
    with pytest.raises(InputError, match=r"Feather V1.*Parquet"):
        load(path)


@pytest.mark.parametrize("route", ["frame", "category", "csv", "parquet"])
def test_the_zero_of_pandas_sas_reader_is_zero(route, clinic, load, tmp_path):
    clinic = clinic.drop(columns="site").assign(w=np.arange(200) % 4)
    pyreadstat.write_xport(clinic, str(tmp_path / "t.xpt"), file_format_version=5)
    frame = pd.read_sas(tmp_path / "t.xpt")
    if route in ("csv", "parquet"):
        getattr(frame, f"to_{route}")(path := tmp_path / f"t.{route}", index=False)
        rows = load(path, covariates=["age", "sex"], weights="w")[1]
    else:
        X = frame[["age", "sex"]].astype({"sex": "category"} if route == "category" else float)
        before = X.copy()
        data = TableDataModule.from_arrays(X, frame["pain"], frame["drug"], sample_weight=frame["w"])
        rows = data.replicate(1, 0).train
        pd.testing.assert_frame_equal(X, before, check_exact=True)
    counted = clinic.query("w > 0")
    assert rows.t.tolist() == counted["drug"].tolist()
    assert rows.covariates["sex"].tolist() == counted["sex"].tolist()


@pytest.mark.parametrize(("apart", "keys"), [("pain", {}), ("age", {"outcome": "sex", "time": "age"})])
def test_an_arm_and_an_outcome_on_different_rows_are_named(apart, keys, clinic, load):
    forms = pd.concat([clinic.drop(columns=apart), clinic[[apart]]])
    with pytest.raises(InputError, match=f"No row has both the arm, 'drug', and .*'{apart}'.* 200 rows"):
        load(forms, covariates=["bmi"], **keys)
