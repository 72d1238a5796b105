"""The prognostic model beside the paper's method, under confounding, on mixtures of several kinds."""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from pssam_lightning import pipeline
from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.arrays import BuiltInDataModule, SourceRows, make_replicate, numbered
from pssam_lightning.data.datasets.sources import OUTCOME_NOISE, SourcesDataModule
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.settings import Augment, Settings
from pssam_lightning.settings.models import Prognostic

SHAPES = {
    "laplace": lambda rng, rows: rng.laplace(size=rows),
    "uniform": lambda rng, rows: rng.uniform(size=rows),
    "exponential": lambda rng, rows: rng.exponential(size=rows),
    "beta": lambda rng, rows: rng.beta(2, 5, rows),  # skewed, with a Gaussian's kurtosis
    "gaussian": lambda rng, rows: rng.normal(size=rows),
}


@dataclass
class Mixture(BuiltInDataModule):
    """The outcomes and the confounded assignment of dataset=sources, on independent sources."""

    shapes: str = "laplace"  # several are taken in turn
    rows: int = 2000
    sources: int = 4
    covariates: int = 100
    noise: float = 0.0

    def read(self) -> Study:
        return Study("Mixture", "t", "y", simulated=True, independent_replicates=True)

    def replicate(self, number: int, seed: int) -> Replicate:
        rng = np.random.default_rng([seed, number])
        shapes = np.resize(self.shapes.split(), self.sources)
        u = np.column_stack([SHAPES[shape](rng, self.rows) for shape in shapes])
        u = (u - u.mean(0)) / u.std(0)
        x = rng.normal(u @ rng.normal(size=(self.sources, self.covariates)), self.noise)
        mu0, mu1 = (u[:, :factors].prod(1) for factors in (2, 4))
        t = rng.binomial(1, expit(mu0))
        y0, y1 = (rng.normal(u[:, :factors], OUTCOME_NOISE).prod(1) for factors in (2, 4))
        return make_replicate(number, SourceRows(numbered(x), t, np.where(t, y1, y0), mu1 - mu0, sources=u))


DESIGNS = {
    "waves": SourcesDataModule(assignment="confounded"),
    "laplace": Mixture("laplace", 2000, 8, 30),
    "uniform": Mixture("uniform", 1000, 6, 6),
    "skewed": Mixture("exponential beta", 2000, 6, 40, 0.5),
    "small": Mixture("uniform laplace", 500, 4, 20),
    "noisy": Mixture("laplace uniform exponential beta", 2000, 10, 50, 1.0),
    "gaussian": Mixture("gaussian", 2000, 4, 30),
}


def compare(data: Mixture | SourcesDataModule, draws: int) -> dict[str, float]:
    """Errors are root mean squares over the draws. The paper's method is told the number of sources."""
    forest = Prognostic(regressor="forest", k=2, components=getattr(data, "sources", 4))
    paper = pipeline.run(data, Settings(forest, Augment("none"), replicates=draws, folds=1)).scores
    ours = pipeline.run(data, Settings(Prognostic(), replicates=draws)).scores
    return {
        "paper's error": np.sqrt(np.mean(paper.att_plugin_error**2)),
        "default's error": np.sqrt(np.mean(ours.att_robust_error**2)),
        "covered": ours.true_att.between(ours.att_low, ours.att_high).sum(),
        "components": ours.components.mean(),
        "k": ours.k_control.mean(),
        "worst correlation": ours.source_correlation.min(),
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    options.add_argument("--draws", type=int, default=4)
    args = options.parse_args()
    rows = {name: compare(DESIGNS[name], args.draws) for name in args.designs}
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
