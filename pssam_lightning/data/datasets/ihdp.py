"""IHDP: real covariates, and the 1,000 standard realisations of their simulated outcomes."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats
from pssam_lightning.data.datasets.arrays import FILES, BuiltInDataModule, SourceRows, make_replicate
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.files import sha256
from pssam_lightning.settings.datasets import IHDP

ATT = 4.0
CREDIT = (
    "Covariates of the Infant Health and Development Program, as prepared by Hill (2011) and shipped in "
    "EconML. Simulated outcomes of Hill (2011), in the realisations of Shalit, Johansson and Sontag (2017)."
)


class RGenerator:
    """R's default random numbers after `set.seed`, from which the published realisations were drawn."""

    def __init__(self, seed: int) -> None:
        scrambled = []
        for _ in range(51 + 624):
            seed = (69069 * seed + 1) % 2**32
            scrambled.append(seed)
        self.bits = np.random.MT19937()
        key = np.array(scrambled[51:], dtype=np.uint32)
        self.bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}

    def uniform(self, count: int) -> Floats:
        return self.bits.random_raw(count) / 2**32

    def normal(self, count: int) -> Floats:
        coarse, fine = self.uniform(2 * count).reshape(count, 2).T
        return ndtri((np.floor(2**27 * coarse) + fine) / 2**27)


class IHDPDataModule(BuiltInDataModule, IHDP):
    """Replicate i is a split of realisation i, or of `realisation` if that is given."""

    def read(self) -> Study:
        path = FILES / "ihdp.csv"
        trial = pd.read_csv(path)
        # Leaving out the treated children of non-white mothers is what confounds the trial.
        kept = trial[(trial["treat"] == 0) | (trial["momwhite"] == 1)].reset_index(drop=True)
        covariates = kept.iloc[:, 1:26].copy()
        for name in covariates.columns[:6]:
            covariates[name] = (covariates[name] - covariates[name].mean()) / covariates[name].std()
        covariates["first"] += 1
        self.covariates, self.t = covariates, kept["treat"].to_numpy()
        self.available = self.realisations if self.realisation is None else None
        return Study(
            name="IHDP" if self.realisation is None else f"IHDP, realisation {self.realisation}",
            treatment="treat",
            outcome="y",
            rows_read=len(kept),
            notes=("The covariates are real, and the outcomes simulated.",),
            sha256=sha256(path),
            credit=CREDIT,
            simulated=True,
            independent_replicates=self.realisation is None,
        )

    def realise(self, number: int) -> SourceRows:
        """All 747 rows of a standard realisation."""
        x, t = self.covariates.to_numpy(float), self.t
        generator = RGenerator(5 * number + (565 if number <= 500 else 7565))
        intercept = -1 + 0.25 * np.floor(9 * generator.uniform(1))
        level = np.searchsorted([0.6, 0.7, 0.8, 0.9], generator.uniform(x.shape[1]))
        slopes = np.array([0, 0.2, 0.3, 0.4, 0.1])[level]
        mu0, mu1 = np.exp(intercept + (x + 0.5) @ slopes), intercept + x @ slopes
        mu1 += ATT - (mu1 - mu0)[t == 1].mean()
        y0, y1 = mu0 + generator.normal(len(t)), mu1 + generator.normal(len(t))
        return SourceRows(
            self.covariates, t, np.where(t == 1, y1, y0), effect=mu1 - mu0, noisy_effect=y1 - y0
        )

    def replicate(self, number: int, seed: int) -> Replicate:
        rows = self.realise(self.realisation or number)
        return make_replicate(number, *rows.split(self.test_share, number, seed))
