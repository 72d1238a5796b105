"""A default fit's time beside grf, beside busy programs, and as each size grows. Give it an idle machine."""

import os
import resource
import subprocess
import sys
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import forest
from benchmarks.sets import Benchmark, parser
from benchmarks.speed import Lines, beside, timed
from benchmarks.tables import publish
from pssam_lightning import EffectEstimator

CORES = os.cpu_count() or 1
FIRST_SEED = 7000
GROWTH = {
    "rows": (3000, 30_000),
    "columns": (30, 300),
    "levels": (30, 300),
    "clusters": (100, 1000),
    "arms": (2, 12),
}


def fit_seconds(one: Benchmark) -> float:
    """The median over its cohorts."""
    arrays = (np.moveaxis(one.train[key], -1, 0) for key in ("x", "yf", "t"))
    return float(
        np.median(
            [timed(EffectEstimator().fit, x, y, treatment=t)[0] for x, y, t in zip(*arrays, strict=True)]
        )
    )


def grf(args: Namespace) -> Lines:
    """The two take turns on each cohort, since a shared machine's speed drifts."""
    for rows, covariates, count, repeats in ((1500, 18, 7, 1), (1500, 40, 7, 1), (20_000, 18, 1, 3)):
        cohorts, seconds = Benchmark.simulate("smooth", rows, count, covariates, FIRST_SEED), []
        for one in (cohorts.part(place, place + 1) for place in range(count)):
            forest.run_forest(args.rscript, [one], CORES)
            fits = [fit_seconds(one) for _ in range(repeats)]
            seconds.append((np.median(fits), np.load(one.cached("grf"))["seconds"][0]))
        ours, theirs = np.median(seconds, axis=0).tolist()
        yield beside(f"{rows:,} rows of {covariates} covariates", ours, "grf", theirs)


def busy(args: Namespace) -> Lines:
    one = Benchmark.simulate("smooth", 1500, 3, 18, FIRST_SEED)
    quiet = fit_seconds(one)
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
    try:
        crowded = fit_seconds(one)
    finally:
        for program in programs:
            program.kill()
    yield {"Seconds when quiet": quiet, "With a busy program on each core": crowded, "Times": crowded / quiet}


def study(rows: int = 3000, columns: int = 10, levels: int = 0, clusters: int = 0, arms: int = 2) -> Any:
    """A fit of a cohort with five confounders, and an effect of 1 for each arm."""
    rng = np.random.default_rng(FIRST_SEED)
    x = pd.DataFrame(rng.normal(size=(rows, columns)).astype(np.float32)).add_prefix("x")
    risk, keys = x.iloc[:, :5].sum(axis=1).to_numpy() / 5**0.5, {"control": 0} if arms > 2 else {}
    t = np.where(rng.random(rows) < expit(np.log(arms - 1) + risk), rng.integers(1, arms, rows), 0)
    if levels:
        x["site"] = [f"s{level}" for level in rng.integers(levels, size=rows)]
    if clusters:
        keys["groups"] = rng.integers(clusters, size=rows)
    return EffectEstimator().fit(x, rng.normal(2 * risk + (t > 0)), treatment=t, **keys)


def growth(args: Namespace) -> Lines:
    for name, sizes in GROWTH.items():
        before, after = (timed(study, **{name: size})[0] for size in sizes)
        size = {"What grows": f"{name}, {sizes[0]:,} to {sizes[1]:,}"}
        yield size | {"Seconds before": before, "Seconds after": after, "Times": after / before}


def wide(args: Namespace) -> Lines:
    seconds, fitted = timed(study, 1500, 10_000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    work = {"Work": "1,500 rows of 10,000 covariates", "Seconds": seconds, "Peak GiB": peak}
    yield work | {"ATE, truly 1": f"{fitted.ate_.value:.2f} ± {fitted.ate_.se:.2f}"}


def main() -> None:
    work, options = {one.__name__: one for one in (grf, busy, growth, wide)}, parser(__doc__)
    options.add_argument("--only", nargs="+", default=list(work), choices=work)
    args = options.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    study(300)  # the first fit also loads libraries
    for name in args.only:
        publish(f"scaling-{name}", pd.DataFrame(work[name](args)), args.write)


if __name__ == "__main__":
    main()
