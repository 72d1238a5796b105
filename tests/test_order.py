"""The order of a table's rows and columns changes nothing, and users get their own order back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import ExtraTreeRegressor

from pssam_lightning import Balancer, EffectEstimator
from pssam_lightning.core.folds import deal_folds, fold_of
from pssam_lightning.core.sample import Sample
from pssam_lightning.data.datasets.npz import NpzDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.settings import Augment, Propensity, TARNet
from pssam_lightning.settings.models import Auto, Prognostic

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"propensity": Propensity(steps=20, splits=1), "folds": 2, "accelerator": "cpu"}
ROWS = 300


@pytest.fixture(scope="module")
def frame(cohort):
    X, y, t, _ = cohort(ROWS)
    rng = np.random.default_rng(1)
    return X.assign(
        dose=X.dose.mask(rng.random(ROWS) < 0.1),
        mrn=[f"p{row}" for row in range(ROWS)],
        t=t,
        y=y,
        arm=np.where(t, rng.choice(["low", "high"], ROWS), "none"),
        ill=(y > 11).astype(int) ^ (rng.random(ROWS) < 0.2),
        months=rng.exponential(20, ROWS),
        ward=rng.integers(40, size=ROWS),
        area=lambda made: made.ward % 4,
        w=rng.lognormal(0, 0.5, ROWS),
    )


def shuffled(table, seed=2):
    return table.sample(frac=1, random_state=seed).iloc[:, ::-1]


def fitted(
    table,
    model=None,
    augment="none",
    outcome="y",
    treatment="t",
    known=("age", "dose", "smoker", "site"),
    **keys,
):
    covariates = [name for name in table if name in known]
    estimator = EffectEstimator(model or TARNet(steps=20), augment, **QUICK)
    return estimator.fit(table, outcome, treatment=treatment, id="mrn", covariates=covariates, **keys)


CASES = {
    "auto": {"model": Auto(candidates={"net": TARNet(steps=20), "paths": "pursuit"}), "better": "higher"},
    "synthetic rows": {"augment": Augment(labeller="self", steps=10)},
    "prognostic": {"model": Prognostic()},
    "a learner, with a binary outcome": {"model": ExtraTreeRegressor(max_depth=3), "outcome": "ill"},
    "a survey with lost outcomes": {"cluster": "ward", "strata": "area", "weights": "w", "outcome": "seen"},
    "a weighted trial of three arms": {
        "treatment": "arm",
        "control": "none",
        "randomised": True,
        "weights": "w",
    },
    "a time to event": {"outcome": "ill", "time": "months", "horizon": 15},
    "ties everywhere": {"known": ("smoker", "site"), "outcome": "ill", "cluster": "ward"},
}


@pytest.mark.parametrize("case", CASES)
def test_shuffled_rows_and_columns_give_the_same_bits(frame, case):
    frame = frame.assign(seen=frame.y.mask(frame.months > 50))
    tables = frame, shuffled(frame)
    first, second = (fitted(table, **CASES[case]) for table in tables)
    assert first.metrics_ | {"fit_seconds": 0} == second.metrics_ | {"fit_seconds": 0}
    assert second.effects_.mrn.tolist() == tables[1].mrn.tolist()
    pd.testing.assert_frame_equal(
        first.effects_, second.effects_.set_axis(tables[1].index).sort_index(), check_exact=True
    )
    np.testing.assert_array_equal(first.predict(frame), second.predict(frame))


def test_an_arrays_columns_may_come_in_any_order_and_a_saved_model_keeps_it(frame, tmp_path):
    x = frame.assign(square=frame.age**2)[["age", "dose", "smoker", "square", "months"]].to_numpy()
    fits = [
        EffectEstimator(TARNet(steps=20), "none", **QUICK).fit(x[:, columns], frame.y, treatment=frame.t)
        for columns in ([0, 1, 2, 3, 4], [3, 2, 4, 1, 0])
    ]
    fits[1].save(tmp_path)
    assert fits[0].ate_ == fits[1].ate_
    again = EffectEstimator.load(tmp_path).predict(x[:, [3, 2, 4, 1, 0]])
    np.testing.assert_array_equal(fits[0].predict(x), again)
    assert fits[1].feature_names_in_.tolist() == ["x0", "x1", "x2", "x3", "x4"]


def test_the_balanced_table_the_pairs_and_table_one_keep_the_users_order(frame):
    table = frame[["site", "smoker", "dose", "age", "t"]]
    balancer = Balancer(augment="copy", **QUICK)
    balanced = balancer.fit_resample(table, treatment="t")
    pd.testing.assert_frame_equal(balanced[table.columns][:ROWS], table, check_dtype=False)
    assert not balanced.synthetic[:ROWS].any() and balanced.synthetic[ROWS:].all()
    pairs = balancer.pairs_
    assert pairs.treated_row.is_monotonic_increasing
    assert table.t[pairs.treated_row - 1].all() and not table.t[pairs.control_row - 1].any()
    lines = balancer.table_one().set_index("Characteristic")
    assert [line.split(",")[0] for line in lines.index if "(" in line] == [
        "site",
        "smoker = 1",
        "dose",
        "age",
    ]
    age = table.groupby("t").age
    smd = np.diff(age.mean())[0] / np.sqrt(age.var().mean())
    assert float(lines.loc["age, mean (SD)", "SMD before"]) == pytest.approx(smd, abs=0.01)


def folds_of(table, **keys):
    data = TableDataModule.from_arrays(table, "y", "t", **keys)
    rows = data.replicate(1, 0).train
    return fold_of(rows, 0, 1, 5)[rows.given_order]


@pytest.mark.parametrize("design", [{}, {"cluster": "ward"}])
def test_folds_come_from_the_covariates_ranks_alone(frame, design):
    table, keys = frame[["age", "dose", "site", "t", "y", "w", *design.values()]], {"weights": "w", **design}
    folds = folds_of(table, **keys)
    for changed in (
        table.assign(y=table.y[::-1].to_numpy()),
        table.assign(w=table.w[::-1].to_numpy()),
        table.assign(t=1 - table.t),
        table.assign(age=table.age * 12.5, dose=table.dose / 7 + 3).rename(columns={"age": "zz"}),
    ):
        np.testing.assert_array_equal(folds_of(changed, **keys), folds)


def test_rows_with_the_same_covariates_are_scattered(frame):
    rows = TableDataModule.from_arrays(frame[["smoker"]], frame.y, frame.t).replicate(1, 0).train
    for values in (rows.y, rows.t, rows.x[:, 0]):
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 3 / np.sqrt(ROWS)


def test_arms_that_swap_labels_keep_their_folds():
    t = np.random.default_rng(0).integers(2, size=103)
    first, second = (
        deal_folds(Sample(np.zeros((103, 1)), arms), 5, np.random.default_rng(0)) for arms in (t, 1 - t)
    )
    np.testing.assert_array_equal(first, second)


def test_a_score_ignores_the_order_of_its_rows(frame):
    estimator = fitted(frame)
    assert estimator.score(frame, "y") == estimator.score(shuffled(frame), "y")


def test_an_npz_file_is_put_in_the_same_order(frame, tmp_path):
    replicates = []
    for table in (frame, shuffled(frame)):
        x = table[[name for name in table if name in ("age", "dose", "smoker")]]
        np.savez(tmp_path / "rows.npz", x=x, t=table.t, yf=table.y)
        data = NpzDataModule(tmp_path / "rows.npz", tmp_path / "rows.npz")
        data.setup()
        replicates.append(data.replicate(1, 0))
    first, second = replicates
    np.testing.assert_array_equal(first.train.x, second.train.x)
    np.testing.assert_array_equal(first.train.y, second.train.y)
    np.testing.assert_array_equal(first.test.x, first.train.x[first.train.given_order])


def test_the_order_changes_no_estimate_under_the_default_settings(frame):
    table = frame[["age", "dose", "smoker", "site", "t", "ill"]]
    first, second = (
        EffectEstimator(accelerator="cpu").fit(one, "ill", treatment="t").metrics_ | {"fit_seconds": 0}
        for one in (table, table.sort_values("age").iloc[:, ::-1])
    )
    assert "risk_ratio_high" in first and first == second
