"""What each augmenter buys a learner, and how good its rows are. It writes docs/augmentation.md's tables.

Every augmenter gets the same matches, the same labeller and the same numbers of rows. What is cached isn't
run again.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from omegaconf import OmegaConf
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge

from benchmarks import clinic, cohorts
from benchmarks.generators import GENERATORS
from benchmarks.sets import CACHE, FIRST_SEED, ROOT, parser
from benchmarks.tables import publish
from pssam_lightning import pipeline
from pssam_lightning.analysis.results import Fit
from pssam_lightning.analysis.samples import samples
from pssam_lightning.analysis.synthetic import likeness
from pssam_lightning.augment.matching import match_fold
from pssam_lightning.augment.synthesis import generate, labelled_for_export
from pssam_lightning.core.folds import Fold, split
from pssam_lightning.core.study import Layout
from pssam_lightning.data.datasets.arrays import numbered
from pssam_lightning.data.datasets.ihdp import IHDPDataModule
from pssam_lightning.data.datasets.mlst import MLSTDataModule
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.nhefs import NHEFSDataModule
from pssam_lightning.inference.balance import largest_ks, pooled_sd, smd
from pssam_lightning.models import learner_for
from pssam_lightning.models.base import apply
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import FRESH, Augment, Settings, TARNet
from pssam_lightning.settings.models import CONF, DCNPropensityDropout, ModelSettings, OwnLearner

ROWS = 1000
MAKERS = ("copy", "gan", "pssam", *GENERATORS)
TRAINING = ("none", "matching", "partners", *MAKERS)  # partners: pssam's, without the fresh rows
PLAIN = {
    "Ridge": Ridge(),
    "Forest": RandomForestRegressor(30, min_samples_leaf=5),
    "Boosting": HistGradientBoostingRegressor(),
}
NOT_RHC_COVARIATES = "...1 ptid cat2 adld3p urin1 sadmdte dschdte dthdte lstctdte death t3d30 dth30 swang1"

Scores = dict[str, float]


@dataclass
class Peer:
    """A peer's generator as a plug-in. It is given each category as one column."""

    python: Path
    method: str
    layout: Layout
    seconds: ClassVar[float] = 0.0  # that its latest rows took, without its imports

    def fit(self, x: np.ndarray) -> None:
        self.x = x

    def sample(self, count: int) -> np.ndarray:
        plain, blocks = [*self.layout.numeric, *self.layout.binary], list(map(list, self.layout.categories))
        columns = np.column_stack([self.x[:, plain], *(self.x[:, block].argmax(1) for block in blocks)])
        with tempfile.TemporaryDirectory() as folder:
            paths = Path(folder, "real.npz"), Path(folder, "made.npz")
            np.savez(paths[0], x=columns, numbers=len(self.layout.numeric), count=count)
            command = [self.python.absolute(), "-m", "benchmarks.generators", self.method, *paths]
            subprocess.run(command, cwd=ROOT, check=True)
            with np.load(paths[1]) as file:
                made, Peer.seconds = file["x"], float(file["seconds"])
        x = np.empty((count, self.x.shape[1]))
        x[:, plain] = made[:, : len(plain)]
        for block, levels in zip(blocks, made.T[len(plain) :], strict=True):
            x[:, block] = levels[:, None] == np.arange(len(block))
        return x


def unaugmented(data: CohortDataModule) -> Fit:
    return pipeline.run(data, Settings(augment=Augment("none"))).first


def augmented(fit: Fit, method: str, python: Path, **options: float | None) -> tuple[Fit, float]:
    """With the table that `method` makes of that fit's matches and labels, and the seconds for its rows."""
    model, peer = fit.model, method in GENERATORS
    maker = (
        {"name": "custom", "generator": Peer(python, method, model.task.layout)} if peer else {"name": method}
    )
    settings = Settings(augment=Augment(**maker, **options))
    matched, start = match_fold(fit.balanced.fold, 0, None, settings, False), time.process_time()
    (made,) = generate([fit.replicate], [matched], model.propensity, settings, model.task, Runner())
    seconds = Peer.seconds if peer else time.process_time() - start
    return replace(fit, balanced=labelled_for_export(made, model)), seconds


def learners() -> dict[str, ModelSettings]:
    presets = (
        OmegaConf.to_container(OmegaConf.load(CONF / f"paper/{name}.yaml")) for name in ("network", "tarnet")
    )
    paper = {key: value for preset in presets for key, value in preset.items() if key != "defaults"}
    networks = {
        "`tarnet`": TARNet(),
        "`dcn_pd`": DCNPropensityDropout(),
        "The paper's TARNet": TARNet(**paper),
    }
    return {name: OwnLearner(estimator=estimator) for name, estimator in PLAIN.items()} | networks


def training_fold(fit: Fit, method: str, validate: bool) -> Fold:
    """A network keeps a tenth of the real rows to choose its step by."""
    balanced = fit.balanced
    fold = split(balanced.fold.sample, 0, 1, 1)[0] if validate else balanced.fold
    if method == "matching":
        train = fold.train[balanced.matched_weight[fold.train] > 0]
        return replace(fold, train=train, weight=balanced.matched_weight[train])
    return replace(fold, synthetic=balanced.synthetic, fresh=balanced.fresh)


def errors(draw: cohorts.Draw, plain: Callable[[], Fit], method: str, python: Path) -> Scores:
    fit = plain()
    if method not in ("none", "matching"):
        maker, fresh = ("pssam", 0) if method == "partners" else (method, FRESH)
        fit = augmented(fit, maker, python, fresh=fresh)[0]
    x = fit.replicate.encoding.transform(numbered(draw.x_test))
    predicted = {"labeller": fit.model.mean_outcomes(x)}
    for name, settings in learners().items():
        fold = training_fold(fit, method, name not in PLAIN)
        model = learner_for(settings, fit.model.task).fit([fold], Runner())
        predicted[name] = apply(model.predict, [x], [fit.model.mean_propensity(x)])[0]
    return {
        name: float(np.sqrt(np.mean((np.diff(outcomes)[:, 0] - draw.effect_test) ** 2)))
        for name, outcomes in predicted.items()
    }


def quality(name: str, plain: Callable[[], Fit], method: str, python: Path) -> Scores:
    """Of the partners alone, with no tilt of the weights, so that nothing hides an augmenter's faults."""
    fit, scores = plain(), {}
    if method in MAKERS:
        fit, seconds = augmented(fit, method, python, fresh=0, tolerance=None)
        made = fit.balanced.synthetic
        alike = likeness(fit, made)
        scores = {"AUC": alike.auc, "Near copies, %": 100 * alike.near_copies, "Seconds": seconds}
        if name == "Clinic":
            rows = fit.replicate.encoding.decode(made.x, fit.replicate.train.covariates)
            scores["Impossible, %"] = 100 * float(clinic.broken_rules(rows).any(axis=1).mean())
    real, rows = (
        fit.replicate.train,
        samples(fit)[{"none": "before", "matching": "matched"}.get(method, "augmented")],
    )
    missing = fit.model.task.layout.missing
    gaps = smd(rows.x, rows.t, rows.weight, pooled_sd(real.x, real.t, real.weight, missing), missing)
    return {"SMD": float(np.abs(gaps).max()), "KS": largest_ks(rows.chances, rows.t, rows.weight), **scores}


def cached(name: str, method: str, refresh: bool, measure: Callable[[], Scores]) -> Scores:
    path = CACHE / "augmentation" / f"{name}-{method}.json"
    if refresh or not path.exists():
        start = time.process_time()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
        print(f"{name} {method}: {time.process_time() - start:.0f} s", flush=True)
    return json.loads(path.read_text())


def error_tables(python: Path, seeds: int, refresh: bool) -> dict[str, pd.DataFrame]:
    """Geometric means: for each learner over the cohorts, and for each cohort over the plain learners."""
    scores = {}
    for kind, seed in ((kind, FIRST_SEED + i) for kind in cohorts.KINDS for i in range(seeds)):
        draw = cohorts.draw(kind, ROWS, seed)
        plain = cache(partial(unaugmented, TableDataModule.from_arrays(numbered(draw.x), draw.y, draw.t)))
        for method in TRAINING:
            measure = partial(errors, draw, plain, method, python)
            scores[method, kind, seed] = cached(f"{kind}-{seed}", method, refresh, measure)
    logs = np.log(pd.DataFrame(scores).T)
    logs.insert(len(PLAIN) + 1, "These three", logs[list(PLAIN)].mean(axis=1))
    by_learner = logs.drop(columns="labeller").groupby(level=0).mean().T[list(TRAINING)]
    by_kind = logs["These three"].groupby(level=[1, 0]).mean().unstack().loc[list(cohorts.KINDS)]
    by_kind = by_kind[["none", "copy", "pssam"]].assign(Labeller=logs.labeller.groupby(level=1).mean())
    by_kind.loc["geometric mean"] = by_kind.mean()
    for table in (by_learner, by_kind):
        table["none / pssam"], table["copy / pssam"] = table.none - table.pssam, table["copy"] - table.pssam
    return {
        "error": np.exp(by_learner).reset_index(names="Learner"),
        "error-by-kind": np.exp(by_kind).reset_index(names="Kind"),
    }


def quality_table(python: Path, rhc: Path | None, refresh: bool) -> pd.DataFrame:
    X, t = clinic.patients(2000, FIRST_SEED)
    sets = {"NHEFS": NHEFSDataModule(), "Clinic": TableDataModule.from_arrays(X, None, t)}
    if rhc:
        table = pd.read_csv(rhc)
        X = table.drop(columns=NOT_RHC_COVARIATES.split(), errors="ignore")
        sets["RHC"] = TableDataModule.from_arrays(X, None, table.swang1 == "RHC")
    sets |= {"IHDP": IHDPDataModule(), "MLST": MLSTDataModule()}
    lines = []
    for name, data in sets.items():
        plain = cache(partial(unaugmented, data))
        for method in ("none", "matching", *MAKERS):
            if name != "MLST" or method not in GENERATORS:  # SMOTE needs a number; the forests are slow here
                scores = cached(name, method, refresh, partial(quality, name, plain, method, python))
                lines.append({"Table": name, "Augmenter": method} | scores)
    digits = {"SMD": 2, "KS": 2, "Impossible, %": 1, "AUC": 2, "Near copies, %": 1, "Seconds": 2}
    table = pd.DataFrame(lines)
    rounded = {key: table[key].map(f"{{:.{count}f}}".format, "ignore") for key, count in digits.items()}
    return table[["Table", "Augmenter"]].assign(**rounded)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=("error", "quality"))
    options.add_argument("--rhc", type=Path, help="rhc.csv, from Vanderbilt's Department of Biostatistics")
    options.add_argument("--seeds", type=int, default=1, help="of each kind of cohort")
    options.add_argument("--refresh", action="store_true", help="run it all again, even if cached")
    args = options.parse_args()
    if not args.peers.exists():
        options.error(
            f"There is no {args.peers}. Install benchmarks/requirements.txt there, or give --peers."
        )
    if args.only != "error":
        publish("quality", quality_table(args.peers, args.rhc, args.refresh), args.write)
    if args.only != "quality":
        for name, table in error_tables(args.peers, args.seeds, args.refresh).items():
            publish(name, table, args.write)


if __name__ == "__main__":
    main()
