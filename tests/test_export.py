import csv

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.analysis.results import Fit, Result
from pssam_lightning.augment.matching import Matched
from pssam_lightning.core.folds import split
from pssam_lightning.core.sample import Sample
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.inference.matching import match
from pssam_lightning.inference.support import Support
from pssam_lightning.runs import export
from pssam_lightning.runs.spreadsheet import write_csv
from pssam_lightning.settings import Matching, Settings

RNG = np.random.default_rng(0)
X = pd.DataFrame({"weight": RNG.integers(50, 99, 100), "site": RNG.choice(["=a", "b", "c"], 100)})
T, Y = RNG.integers(0, 2, 100), RNG.integers(0, 2, 100)
PROPENSITY = RNG.random(100)


def result_of(x, y, t, copies=1, focal=1, seed=0, **options):
    """A result whose synthetic rows copy the real ones into the other arm, with an outcome of 0.1."""
    module = TableDataModule.from_arrays(x, y, t, **options)
    replicate = module.replicate(1, 0)
    rows, n = replicate.train, 100 * copies
    predicted, chances = None if y is None else np.full(n, 0.1), np.column_stack([1 - PROPENSITY, PROPENSITY])
    given, chances = rows.take(rows.given_order), chances[rows.given_order.argsort()]
    made = Sample(np.tile(given.x, (copies, 1)), np.tile(1 - given.t, copies), predicted, np.full(n, 0.5))
    matches = match(chances, rows.t, (focal, 1 - focal), Matching(), np.random.default_rng(0))
    fold = split(rows, 0, 1, 1)[0].changed(propensity=chances)
    balanced = Matched(
        fold, 0, None, (matches,), matches.weight, np.full(100, 2.0), synthetic=made if copies else None
    )
    outcomes = None if y is None else np.tile([0.25, 1.0], (100, 1))
    fit = Fit(replicate, None, None, chances, balanced, outcomes, support=Support(rows, chances))
    return Result(module.study, Settings(seed=seed), fit, (), pd.DataFrame())


def written(frame, tmp_path):
    write_csv(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_is_no_formula_and_negative_numbers_stay_numbers(dtype, tmp_path):
    formulas, harmless = ["=1+1", "+x", "-1+2", "@a", " =1", "\t1"], ["-3.5", 'é, "b"\nc', "a-b", "a;=1"]
    frame = pd.DataFrame({"=name": pd.Series(formulas + harmless, dtype=dtype), "-1": -2.5})
    header, *rows = written(frame, tmp_path)
    assert header == ["'=name", "-1"]
    assert rows == [[text, "-2.5"] for text in [f"'{text}" for text in formulas] + harmless]


def test_numbers_are_exact_and_gaps_are_blank(tmp_path):
    frame = pd.DataFrame(
        {"a": [0.1 + 0.2, np.nan], "b": pd.array([2**60 + 1, None]), "c": [True, False], "d": ["x", None]}
    )
    assert written(frame, tmp_path)[1:] == [
        [repr(0.1 + 0.2), str(2**60 + 1), "True", "x"],
        ["", "", "False", ""],
    ]
    assert written(frame[:0], tmp_path) == [list("abcd")]


@pytest.mark.parametrize(
    "labels", [(0, 1), (2, 1), (False, True), ("None", "drug"), ("02", "01"), (0.5, 1.5)]
)
def test_the_balanced_table_speaks_the_users_language(labels):
    t, y = pd.Series(np.take(labels, T), name="arm"), pd.Series(np.take(labels, Y), name="died")
    table = export.balanced_table(result_of(X, y, t, treated=labels[1], event=labels[1]))
    assert list(table) == ["weight_original", "site", "arm", "died", "synthetic", "weight"]
    assert table["weight_original"].tolist() == X["weight"].tolist() * 2
    assert table["site"].tolist() == X["site"].tolist() * 2
    assert table["arm"].tolist() == [*t, *np.take(labels, 1 - T)]
    assert table["died"][:100].tolist() == y.tolist() and set(table["died"]) == set(labels)
    assert table[["synthetic", "weight"]].to_numpy().tolist() == [[0, 2]] * 100 + [[1, 0.5]] * 100


def test_a_synthetic_event_is_a_seeded_draw():
    first, again, other = (
        export.balanced_table(result_of(X, Y, T, 50, seed=s))["outcome"][100:] for s in (0, 0, 1)
    )
    assert first.mean() == pytest.approx(0.1, abs=0.015)
    assert first.equals(again) and not first.equals(other)


def test_tables_without_an_outcome_or_synthetic_rows():
    result = result_of(X, None, T, copies=0)
    assert list(export.effects_table(result)) == ["row", "propensity"]
    assert export.balanced_table(result).shape == (100, 5)
    assert export.balanced_table(result_of(X, None, T)).shape == (200, 5)


@pytest.mark.parametrize("focal", [0, 1])
def test_rows_go_by_their_ids(focal):
    ids = 2**60 + np.arange(100)
    result = result_of(X.assign(patient=ids), Y + PROPENSITY, T, focal=focal, id="patient")
    effects, table, pairs = (
        export.effects_table(result),
        export.balanced_table(result),
        export.pairs_table(result),
    )
    assert list(effects) == ["patient", "propensity", "y0", "y1", "effect"] and set(effects["effect"]) == {
        0.75
    }
    assert effects["patient"].tolist() == table["patient"][:100].tolist() == ids.tolist()
    assert table["patient"][100:].isna().all() and set(table["outcome"][100:]) == {0.1}
    assert set(T[pairs["treated_patient"] - 2**60]) == {1} and set(T[pairs["control_patient"] - 2**60]) == {0}
    assert pairs["weight"].sum() == (focal == T).sum()
