"""A simulated cohort with a time to relapse: the built-in example of a censored outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from pssam_lightning.data.datasets.table import TableDataModule

ROWS = 1200


def relapse_table() -> pd.DataFrame:
    """The therapy delays relapse, but goes to those with worse tumours. The old die or drop out sooner."""
    rng = np.random.default_rng(0)
    age, size = rng.normal(62, 10, ROWS).round(), rng.lognormal(3, 0.45, ROWS).round()
    nodes, grade = rng.negative_binomial(1, 0.3, ROWS), rng.choice([1, 2, 3], ROWS, p=[0.2, 0.5, 0.3])
    severity = 0.8 * np.log(size / 20) + 0.5 * np.log1p(nodes) + 0.3 * (grade - 2) - 0.45
    therapy = rng.binomial(1, expit(1.3 * severity - 0.03 * (age - 62) - 0.3))
    times = {
        "relapse": 110 * rng.weibull(1.2, ROWS) * np.exp(-severity + therapy * (0.25 + 0.2 * (grade - 1))),
        "died": rng.exponential(500 * np.exp(-0.07 * (age - 62))),
        "censored": np.minimum(rng.uniform(36, 120, ROWS), rng.exponential(250 * np.exp(-0.03 * (age - 62)))),
    }
    first = pd.DataFrame(times)
    columns = {"age": age, "size": size, "nodes": nodes, "grade": grade, "therapy": therapy}
    return pd.DataFrame(columns | {"months": first.min(axis=1).round(1), "status": first.idxmin(axis=1)})


class RelapseDataModule(TableDataModule):
    """Death without relapse is a competing event."""

    def __init__(
        self, horizon: float | None = 60.0, measure: str = "risk", estimand: str | None = None
    ) -> None:
        super().__init__(
            treatment="therapy",
            outcome="status",
            covariates="all",
            time="months",
            event="relapse",
            censored="censored",
            horizon=horizon,
            measure=measure,
            estimand=estimand,
        )
        self._frame = relapse_table()

    def setup(self, stage: str = "fit") -> None:
        super().setup(stage)
        self.study = replace(self.study, name="Simulated relapse cohort", simulated=True)
