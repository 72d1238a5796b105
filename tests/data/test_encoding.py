import json

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError


def encode(frame, **options):
    return Encoding.fit(frame, **options).transform(frame)


def random_frame(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(30, 200))
    frame = pd.DataFrame(
        {
            "real": rng.lognormal(size=n),
            "count": pd.array(rng.integers(-100, 100, n), dtype="Int8"),
            "pair": rng.choice([10.0, 20.0], n),
            "text": rng.choice(["a", "b", "None"], n),
            "kind": pd.Categorical(rng.choice([2, 10, 1], n)),
        }
    )
    frame = frame.mask((rng.random(frame.shape) < 0.2) & (rng.random(5) < 0.5))
    return frame.assign(flag=rng.random(n) < 0.5, same="k", seven=7)


def test_a_worked_example():
    frame = pd.DataFrame({"a": [1, 2, 3, None] * 5, "b": ["y", "n"] * 10, "c": [10, 9, 2, 2] * 5})
    encoding = Encoding.fit(frame, ["c"])
    layout, z = encoding.layout, 1.5**0.5
    assert layout.names == ("a", "a: missing", "b: y", "c: 2", "c: 9", "c: 10")
    assert (layout.numeric, layout.binary, layout.categories) == ((0,), (1, 2), ((3, 4, 5),))
    assert layout.missing == ((1, 0),)
    assert encoding.sources == ("a", "a", "b", "c", "c", "c")
    x = encoding.transform(frame)
    expected = [[-z, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0], [z, 0, 1, 1, 0, 0], [0, 1, 0, 1, 0, 0]]
    np.testing.assert_allclose(x[:4], expected, atol=1e-6)
    np.testing.assert_allclose((x * encoding.scale + encoding.centre)[:4, 0], [1, 2, 3, 2], atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_rows_survive_the_round_trip_in_any_order(seed):
    frame = random_frame(seed)
    encoding = Encoding.fit(frame)
    x = encoding.transform(frame)
    assert x.dtype == np.float32
    pd.testing.assert_frame_equal(encoding.decode(x, frame), frame)
    assert Encoding.from_dict(json.loads(json.dumps(encoding.to_dict(), allow_nan=False))) == encoding
    shuffled = frame.sample(frac=1, random_state=seed)
    np.testing.assert_allclose(encode(shuffled), x[shuffled.index], atol=1e-6)
    np.testing.assert_array_equal(encoding.transform(frame.iloc[:, ::-1].rename(columns=str.upper)), x)
    as_text = frame.astype(object).map(lambda cell: "" if pd.isna(cell) else f" {cell} ".upper())
    np.testing.assert_array_equal(encoding.transform(as_text), x)


@pytest.mark.parametrize("seed", range(5))
def test_noise_decodes_to_valid_rows(seed):
    frame = random_frame(seed)
    encoding = Encoding.fit(frame)
    made = encoding.decode(np.random.default_rng(seed).normal(0, 3, (300, len(encoding.sources))), frame)
    assert list(made.dtypes) == list(frame.dtypes)
    for name in frame:
        assert set(made[name].dropna()) <= set(frame[name].dropna())
        assert made[name].isna().any() == frame[name].isna().any()


def test_decoding_snaps_to_the_nearest_value():
    frame = pd.DataFrame({"a": [0, 1, 10]})
    encoding = Encoding.fit(frame)
    x = encoding.transform(pd.DataFrame({"a": [-5, 0.6, 5.4, 5.6, 99]}))
    assert encoding.decode(x, frame)["a"].tolist() == [0, 1, 1, 10, 10]


@pytest.mark.parametrize(("factor", "origin"), [(1e-200, 0), (1e200, 0), (1, 1e12), (2.2, -40)])
def test_units_change_nothing(factor, origin):
    frame = pd.DataFrame({"a": np.int8([-128, 127, 5, 100]), "b": [0, 1, 1, 0]})
    np.testing.assert_allclose(encode(frame.astype(float) * factor + origin), encode(frame), atol=1e-5)


def test_a_constant_number_keeps_its_feature_and_ignores_new_values():
    encoding = Encoding.fit(
        pd.DataFrame({"zero": [0, 0], "one": [1, 1], "seven": [7, 7], "text": ["k", "k"]})
    )
    assert (encoding.layout.binary, encoding.layout.numeric) == ((0, 1), (2,))
    assert encoding.transform([[1, 0, 900, "z"]]).tolist() == [[0, 1, 0]]


def test_rare_and_unseen_labels_are_pooled():
    frame = pd.DataFrame({"a": ["x"] * 10 + ["y"] * 10 + ["p", "q", "r"]})
    encoding = Encoding.fit(frame)
    assert encoding.layout.names == ("a: x", "a: y", "a: other (rare)")
    assert encoding.transform(pd.DataFrame({"a": ["q", "new"]})).tolist() == [[0, 0, 1]] * 2
    assert set(encoding.decode(np.tile([0, 0, 1], (9, 1)), frame)["a"]) == {"p", "q", "r"}


def test_gaps_and_labels_new_at_prediction_take_the_mean_and_are_reported():
    encoding = Encoding.fit(
        pd.DataFrame({"a": [1, 2, 3, 4] * 5, "b": [0, 0, 0, 1] * 5, "c": list("xxyz") * 5})
    )
    new = pd.DataFrame({"a": ["n/a"], "b": [None], "c": ["w"]})
    assert encoding.transform(new).tolist() == [[0, 0.25, 0.5, 0.25, 0.25]]
    first, second, third = encoding.notes(new)
    assert "'a' is missing in 1" in first and "'b' is missing in 1" in second and "'w'" in third


def test_labels_match_as_text_before_numbers():
    encoding = Encoding.fit(pd.DataFrame({"a": ["250.1", "250.10", "01"] * 5}), ["a"])
    assert encoding.transform(pd.DataFrame({"a": ["250.10", "250.1", "1.0"]})).argmax(1).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="age"), "no column 'age'"),
        (lambda frame: frame.assign(age=["1", "<5", "3"]), "'age' has '<5' in row 2"),
        (lambda frame: frame.assign(age=[1, 2, np.inf]), "'inf' in row 3"),
        (lambda frame: frame.assign(sex=["male", "female", "male"]), "had 'F', 'M' in training"),
        (lambda frame: frame[["age", "age", "sex"]], "'age' is duplicated"),
        (lambda frame: np.ones((3, 5)), "5 columns, but the model has 2"),
    ],
)
def test_bad_rows_at_prediction_are_named(change, message):
    frame = pd.DataFrame({"age": [1, 2, 3], "sex": ["F", "M", "F"]})
    with pytest.raises(InputError, match=message):
        Encoding.fit(pd.concat([frame] * 5)).transform(change(frame))
