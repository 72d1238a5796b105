import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from benchmarks import clinic
from pssam_lightning import Balancer
from pssam_lightning.augment.rules import Rules
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.settings import Augment, Propensity

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def synthetic(X, t, augment):
    table = Balancer(augment=augment, propensity=Propensity(steps=30, splits=1), folds=3).fit_resample(
        X, treatment=t
    )
    return table.query("synthetic == 1")[X.columns]


def repaired_shuffle(X):
    """Each column is shuffled on its own, which breaks every rule."""
    encoding, rng = Encoding.fit(X), np.random.default_rng(0)
    real, shuffled = encoding.transform(X), X.apply(lambda column: rng.permutation(column.to_numpy()))
    rows = Rules.of(real, encoding).repaired(encoding.transform(shuffled), real, rng)
    return shuffled, encoding.decode(rows, X)


def test_default_rows_keep_rules_of_every_kind_and_copy_nobody():
    X, t = clinic.patients(1200, 0)
    assert not clinic.broken_rules(X).any(axis=None)
    assert clinic.broken_rules(synthetic(X, t, Augment(rules=False))).any(axis=1).mean() > 0.3
    rows = synthetic(X, t, "pssam")
    assert clinic.broken_rules(rows).any(axis=1).mean() < 0.01
    real, made = map(Encoding.fit(X).transform, (X, rows))
    among_real = np.sort(cdist(real, real))[:, 1]
    assert np.mean(cdist(made, real).min(1) < np.quantile(among_real, 0.05)) < 0.01


def test_rare_dummies_holes_and_nested_codes_are_rules_too():
    rng = np.random.default_rng(0)
    X = pd.get_dummies(rng.integers(25, size=1000), prefix="town", drop_first=True, dtype=int)
    X = X.assign(hour=rng.integers(24, size=1000), site=rng.integers(10, size=1000))
    X = X.assign(open=X.hour.between(8, 17), region=np.array(list("abcabcabca"))[X.site])
    for rows, kept in zip(repaired_shuffle(X), (False, True), strict=True):
        assert (rows.filter(like="town").sum(axis=1) <= 1).all() == kept
        assert (rows.open == rows.hour.between(8, 17)).all() == kept
        assert (rows.groupby("site").region.nunique() == 1).all() == kept


@pytest.mark.parametrize("rows", [20, 1000])
def test_columns_that_keep_no_rule_are_left_alone(rows):
    rng = np.random.default_rng(1)
    flags = rng.random((rows, 15)) < rng.beta(1, 3, 15)
    X = pd.DataFrame(np.c_[rng.lognormal(size=(rows, 10)), rng.poisson(1, (rows, 5)), flags, np.ones(rows)])
    shuffled, repaired = repaired_shuffle(X)
    assert (shuffled != repaired).any(axis=1).mean() < 0.03
