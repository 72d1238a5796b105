from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.core.sample import Cohort
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.ordering import canonical, with_feature_order

COVARIATES = ["age", "bmi", "sex", "site"]


@pytest.fixture(autouse=True)
def as_given(monkeypatch):
    """These tests compare cells with the table's, so the canonical order is set and then undone."""

    def there_and_back(replicate, keep_columns=False):
        replicate = with_feature_order(
            canonical(replicate, keep_columns), range(len(replicate.encoding.parts))
        )
        rows, order = replicate.train, replicate.train.given_order
        covariates = rows.covariates.take(order).reset_index(drop=True)
        return replace(
            replicate, train=Cohort(**vars(rows.take(order)), covariates=covariates, ids=rows.ids[order])
        )

    for module in ("table", "npz"):
        monkeypatch.setattr(f"pssam_lightning.data.datasets.{module}.canonical", there_and_back)


@pytest.fixture
def clinic():
    """A clean table of 200 patients."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 90, 200),
            "bmi": rng.normal(27, 4, 200).round(2),
            "sex": rng.integers(0, 2, 200),
            "site": rng.choice(["None", "north", "south"], 200),
            "drug": rng.integers(0, 2, 200),
        }
    )
    return frame.assign(pain=(frame["drug"] + frame["age"] / 30 + rng.normal(size=200)).round(3))


@pytest.fixture
def load(tmp_path):
    """The study and the rows of a file, or of a frame or text that is first written as one."""

    def load(source, **options):
        path = tmp_path / "table.csv"
        if isinstance(source, pd.DataFrame):
            source.to_csv(path, index=False)
        elif isinstance(source, str):
            path.write_bytes(source.encode())
        else:
            path = source
        roles = {"treatment": "drug", "outcome": "pain", "covariates": COVARIATES}
        module = TableDataModule(path, **(roles | options))
        module.setup()
        return module.study, module.replicate(1, 0).train

    return load


@pytest.fixture
def assert_clean(clinic):
    """Compares rows with the clean table's, encoded here without the package."""

    def check(rows, last_bits=0):
        numbers = clinic[["age", "bmi"]]
        expected = [
            (numbers - numbers.mean()) / numbers.std(ddof=0),
            clinic["sex"],
            pd.get_dummies(clinic["site"]),
        ]
        np.testing.assert_allclose(rows.x, pd.concat(expected, axis=1).to_numpy(float), atol=1e-6)
        np.testing.assert_array_equal(rows.t, clinic["drug"])
        np.testing.assert_array_max_ulp(rows.y, clinic["pain"].to_numpy(), last_bits)

    return check
