import numpy as np
import pandas as pd
import pytest

from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import InputError


def prepared(*arguments, **options):
    module = TableDataModule.from_arrays(*arguments, **options)
    module.setup()
    return module.study, module.replicate(1, 0)


def split(frame):
    return frame.iloc[:, :4], frame["pain"], frame["drug"]


FORMS = {
    "plain": split,
    "repeated index": lambda f: split(f.set_axis(np.resize(["b", "a"], 200))),
    "multi-index": lambda f: split(f.set_axis(pd.MultiIndex.from_frame(f[["site", "age"]]))),
    "nullable": lambda f: split(f.convert_dtypes()),
    "arrow": lambda f: split(f.convert_dtypes(dtype_backend="pyarrow")),
    "small": lambda f: split(f.astype({"age": "int8", "sex": bool, "site": "category", "drug": "category"})),
    "objects": lambda f: split(f.astype(object)),
    "text": lambda f: split(f.astype(str)),
    "arrays": lambda f: [part.to_numpy() for part in split(f)],
    "lists": lambda f: [part.to_numpy().tolist() for part in split(f)],
    "columns": lambda f: (f.iloc[:, :4], f[["pain"]], f[["drug"]].to_numpy()),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_files_rows(form, clinic, load, assert_clean):
    arguments = FORMS[form](clinic)
    replicate = prepared(*arguments)[1]
    assert_clean(replicate.train)
    np.testing.assert_array_equal(replicate.train.x, load(clinic)[1].x)
    for new in (arguments[0], clinic.to_numpy()[:, :4]):
        np.testing.assert_array_equal(replicate.encoding.transform(new), replicate.train.x)


def test_the_callers_objects_are_untouched(clinic):
    frame = clinic.set_axis(clinic.index[::-1]).rename(columns={"age": " age "})
    frame.loc[3, ["bmi", "pain"]] = np.nan
    before = frame.copy(deep=True)
    arguments = split(frame)
    prepared(*arguments)[1].train.y[:] = 0
    pd.testing.assert_frame_equal(pd.concat([arguments[0], arguments[2], arguments[1]], axis=1), before)


def test_names_are_kept_or_made_up_without_clashes(clinic):
    x, y, t = split(clinic)
    study, replicate = prepared(x.to_numpy(), y.to_numpy(), list(t))
    assert (study.treatment, study.outcome) == ("treatment", "outcome")
    assert replicate.encoding.columns == ("x0", "x1", "x2", "x3")
    study, replicate = prepared(x.rename(columns={"bmi": "outcome"}), y.rename("age"), t)
    assert (study.treatment, study.outcome) == ("drug", "outcome_")
    assert replicate.encoding.columns == ("age", "outcome", "sex", "site")


def test_the_hash_follows_the_data(clinic):
    hashes = [
        prepared(*split(frame))[0].sha256
        for frame in (clinic, clinic.copy(), clinic.assign(bmi=clinic.bmi * 2))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


MISTAKES = {
    "X has 200 rows, but y has 199": lambda x, y, t: (x, y[1:], t),
    "X and treatment have different indexes": lambda x, y, t: (x[::-1], y, t),
    "treatment and y have different indexes": lambda x, y, t: (x.to_numpy(), y[::-1], t),
    "y must be one column": lambda x, y, t: (x, np.ones((200, 2)), t),
    "treatment must hold a value for each row": lambda x, y, t: (x, y, "drug"),
    "Pass the treatment": lambda x, y, t: (x, y, None),
    "'drug' is used twice": lambda x, y, t: (x.assign(drug=t), y, t),
    "'age' is duplicated": lambda x, y, t: (x[["age", "age"]], y, t),
    "X must have a row for each": lambda x, y, t: (np.ones((200, 2, 2)), y, t),
    "'site' holds lists": lambda x, y, t: (x.assign(site=[[1]] * 200), y, t),
    "X has no rows": lambda x, y, t: (x[:0], y[:0], t[:0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_rows_are_never_misaligned(message, clinic):
    with pytest.raises(InputError, match=message):
        prepared(*MISTAKES[message](*split(clinic)))
