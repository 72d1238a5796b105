"""Yi and Choi's simulation: covariates that mix four hidden sources."""

import numpy as np
from scipy.special import expit

from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats
from pssam_lightning.data.datasets.arrays import BuiltInDataModule, SourceRows, make_replicate, numbered
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.settings.datasets import Sources

ROWS_PER_UNIT_TIME = 250
SOURCE_NOISE = 0.2
OUTCOME_NOISE = 0.1
TEST_ROWS = 500


def waves(time: Floats) -> Floats:
    """A sine, a square wave and two sawteeth. At the paper's 2s the square wave would follow the sine."""
    return np.column_stack(
        [np.sin(2 * time), np.sign(np.sin(3 * time)), 2 * (time % 1) - 1, 2 * (1.5 * time % 1) - 1]
    )


class SourcesDataModule(BuiltInDataModule, Sources):
    """Replicate i is draw i, or a repeat on `draw` if that is given. Test rows are extra to `rows`."""

    def read(self) -> Study:
        return Study(
            name=f"Simulated sources, {self.assignment} assignment",
            treatment="t",
            outcome="y",
            rows_read=self.rows + TEST_ROWS,
            notes=("The paper omits its outcome functions, so these are assumed.",),
            credit="Simulated after Yi and Choi's study of the multi-dimensional prognostic score.",
            simulated=True,
            independent_replicates=self.draw is None,
        )

    def replicate(self, number: int, seed: int) -> Replicate:
        rng = np.random.default_rng([seed, self.draw or number])
        steps = np.r_[np.arange(self.rows, dtype=float), rng.uniform(0, self.rows, TEST_ROWS)]
        u = rng.normal(waves(steps / ROWS_PER_UNIT_TIME), SOURCE_NOISE)
        u /= u[: self.rows].std(axis=0)
        x = rng.normal(u @ rng.normal(size=(4, self.covariates)), self.noise, (len(u), self.covariates))
        mu0, mu1 = u[:, :2].prod(axis=1), u.prod(axis=1)
        propensity = np.abs(np.sin(x.sum(axis=1))) if self.assignment == "paper" else expit(mu0)
        t = rng.binomial(1, propensity, len(u))
        y0, y1 = (rng.normal(u[:, :factors], OUTCOME_NOISE).prod(axis=1) for factors in (2, 4))
        rows = SourceRows(
            numbered(x), t, np.where(t == 1, y1, y0), mu1 - mu0, noisy_effect=y1 - y0, sources=u
        )
        train, test = np.split(np.arange(len(t)), [self.rows])
        return make_replicate(number, rows.take(train), rows.take(test))
