"""Coverage, accuracy and cost under each design of study."""

import subprocess
import tempfile
import time
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.sets import FIRST_SEED
from benchmarks.studies import PLANS, SHAPES, Drawn, draw
from benchmarks.tables import publish
from pssam_lightning import EffectEstimator, pipeline
from pssam_lightning.analysis.metrics import arm_key
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import InputError
from pssam_lightning.settings import Augment, Settings

FOREST = """
for (path in commandArgs(TRUE)) {
  rows <- read.csv(paste0(path, ".train")); test <- read.csv(paste0(path, ".test"))
  forest <- grf::multi_arm_causal_forest(rows[names(test)], rows$y, factor(rows$t), seed = 1)
  write.csv(predict(forest, test)$predictions[, , 1], paste0(path, ".effects"), row.names = FALSE)
}
"""


class Studies(CohortDataModule):
    """Tables of one design as replicates, so that they train together."""

    def __init__(self, tables: list[TableDataModule]) -> None:
        super().__init__()
        self.tables, self.study, self.default_replicates = tables, tables[0].study, len(tables)

    def setup(self, stage: str = "fit") -> None:
        """They are set up already."""

    def replicate(self, number: int, seed: int) -> Replicate:
        return replace(self.tables[number - 1].replicate(1, seed), number=number)


def coverage(args: Namespace) -> pd.DataFrame:
    lines = []
    for name in args.designs:
        plan, tables, truths = PLANS[name], [], []
        rows = args.rows * (2 if plan.arms > 2 else 1)
        for seed in range(args.first_seed, args.first_seed + args.cohorts):
            one = draw(plan, rows, seed)
            table = TableDataModule.from_arrays(one.x, one.y, one.t, **one.design)
            try:
                table.setup()
            except InputError as error:
                print(f"{name}, seed {seed}, was refused: {error}")
                continue
            tables.append(table)
            truths.append(one.ate)
        result, truth = (
            pipeline.run(Studies(tables), Settings(augment=Augment(args.augment))),
            np.array(truths),
        )
        keys = [arm_key("ate", result.study, arm) for arm in range(1, plan.arms)]
        value, se, low, high = (
            result.scores[[k + end for k in keys]].to_numpy() for end in ("", "_se", "_low", "_high")
        )
        lines.append(
            {"Design": name, "Rows": rows, "Cohorts": len(tables)}
            | {
                "Covered, %": 100 * np.mean((low <= truth) & (truth <= high)),
                "Mean width": np.mean(high - low),
            }
            | {
                "SD of z": np.std((value - truth) / se),
                "Flagged, %": 100 - 100 * result.scores.ate_supported.mean(),
            }
        )
        print(lines[-1], flush=True)
    return pd.DataFrame(lines)


def _forest_effects(rscript: Path, studies: list[Drawn]) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{place}" for place in range(len(studies))]
        for path, one in zip(paths, studies, strict=True):
            pd.DataFrame(one.x).add_prefix("x").assign(t=one.t, y=one.y).to_csv(f"{path}.train", index=False)
            pd.DataFrame(one.x_test).add_prefix("x").to_csv(f"{path}.test", index=False)
        subprocess.run([rscript, "-e", FOREST, *paths], check=True)
        return [pd.read_csv(f"{path}.effects").to_numpy() for path in paths]


def arms(args: Namespace) -> pd.DataFrame:
    """The root mean squared error of each row's three effects, with the default settings."""
    seeds = range(args.first_seed, args.first_seed + 8 * len(SHAPES))
    studies, lines = [draw(PLANS["four arms"], 2000, seed) for seed in seeds], []
    for seed, one, forest in zip(seeds, studies, _forest_effects(args.rscript, studies), strict=True):
        ours = (
            EffectEstimator().fit(one.x, one.y, treatment=one.t, **one.design).predict(one.x_test).to_numpy()
        )
        errors = {
            name: np.sqrt(np.mean((e - one.effect_test) ** 2))
            for name, e in (("Here", ours), ("grf", forest))
        }
        lines.append({"Kind": SHAPES[seed % len(SHAPES)], **errors})
    table = pd.DataFrame(lines).groupby("Kind", sort=False).mean()
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table.assign(**{"grf / here": table.grf / table.Here}).reset_index()


def cost(args: Namespace) -> pd.DataFrame:
    """The least processor time of three default fits of 1,500 rows."""
    seconds = dict.fromkeys(PLANS, np.inf)
    for _ in range(3):
        for name, plan in PLANS.items():
            one, started = draw(plan, 1500, args.first_seed), time.process_time()
            EffectEstimator().fit(one.x, one.y, treatment=one.t, **one.design)
            seconds[name] = min(seconds[name], time.process_time() - started)
    table = pd.Series(seconds, name="Seconds").rename_axis("Design").reset_index()
    return table.assign(**{"Times a plain fit": table.Seconds / seconds["plain"]})


def main() -> None:
    work = {one.__name__: one for one in (coverage, arms, cost)}
    options = ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", default=list(work), choices=work)
    options.add_argument("--designs", nargs="+", default=list(PLANS)[:-1], choices=PLANS)
    options.add_argument("--cohorts", type=int, default=200)
    options.add_argument("--rows", type=int, default=600, help="twice as many with four arms")
    options.add_argument("--augment", default="pssam")
    options.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options.add_argument("--rscript", type=Path, default="Rscript", help="of an R that has grf")
    options.add_argument("--no-write", dest="write", action="store_false", help="leave the docs as they are")
    args = options.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in args.only:
        publish(f"designs-{name}", work[name](args), args.write)


if __name__ == "__main__":
    main()
