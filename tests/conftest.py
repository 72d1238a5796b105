import gc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning.settings import Augment, Propensity, Settings, TARNet, Trainer
lazy from pssam_lightning.data.datasets.table import TableDataModule


def pytest_collection_finish():
    gc.freeze()  # or each full collection would spend half a second on the libraries' own objects


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared():
    """Public benchmarks and tables that lie beside a maintainer's checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is absent")
    return folder


@pytest.fixture(scope="session")
def cohort():
    """Makes (X, y, t, effect) with known truth: age and smoking confound, and the effect is 2 + dose."""

    def draw(rows=300, seed=0, binary=False, treated=-1.0):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(
            {
                "age": rng.integers(20, 80, rows),
                "dose": rng.normal(size=rows),
                "smoker": rng.integers(0, 2, rows),
                "site": rng.choice(["north", "south", "west"], rows),
            }
        )
        risk = (X.age - 50) / 17 + X.smoker - 0.5
        t = rng.binomial(1, expit(treated + 0.8 * risk))
        if binary:
            return X, rng.binomial(1, expit(risk - 1 + t)), t, (expit(risk) - expit(risk - 1)).to_numpy()
        effect = 2 + X.dose.to_numpy()
        return X, (10 + 2 * risk + t * effect + rng.normal(0, 0.5, rows)).to_numpy(), t, effect

    return draw


@pytest.fixture(scope="session")
def table(cohort):
    """Makes a DataModule of such a cohort."""

    def make(*args, **options):
        data = TableDataModule.from_arrays(*cohort(*args, **options)[:3])
        data.setup()
        return data

    return make


@pytest.fixture(scope="session")
def quick():
    """Makes settings with few steps."""

    def make(augment="pssam", **changes):
        defaults = {
            "model": TARNet(steps=40),
            "augment": Augment(augment, labeller="self", steps=20) if isinstance(augment, str) else augment,
            "propensity": Propensity(steps=30, splits=1),
            "trainer": Trainer("cpu"),
            "folds": 3,
        }
        return Settings(**defaults | changes)

    return make
