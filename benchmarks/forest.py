"""R's grf as a peer: its causal forest on any benchmark, and the twelve designs that it comes with."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.peers import save
from benchmarks.sets import CACHE, FIRST_SEED, Benchmark

DESIGNS = ("simple", "aw1", "aw2", "aw3", "aw3reverse", "ai1", "ai2", "kunzel", "nw1", "nw2", "nw3", "nw4")
STRENGTHS = (0.1, 1.0)  # sigma.tau: the SD of the effect, in units of the noise
ROWS, TEST_ROWS, COVARIATES = 1500, 1000, 10

# One draw holds the test rows too, since grf scales the effect by its spread in the draw.
DRAW = """
a <- commandArgs(TRUE); set.seed(as.integer(a[1]))
for (path in a[-(1:5)]) {
  d <- grf::generate_causal_data(as.integer(a[2]), as.integer(a[3]), sigma.tau = as.numeric(a[4]), dgp = a[5])
  write.csv(data.frame(t = d$W, yf = d$Y, mu0 = d$m - d$e * d$tau, tau = d$tau, d$X), path, row.names = FALSE)
}
"""
FIT = """
a <- commandArgs(TRUE); threads <- as.integer(a[1])
for (path in a[-1]) {
  rows <- read.csv(paste0(path, ".train")); test <- read.csv(paste0(path, ".test"))
  seconds <- system.time({
    forest <- grf::causal_forest(rows[names(test)], rows$y, rows$t, num.threads = threads, seed = 1)
    suppressWarnings(grf::average_treatment_effect(forest))
  })[["elapsed"]]
  found <- predict(forest, test, estimate.variance = TRUE, num.threads = threads)
  write.csv(data.frame(found[c("predictions", "variance.estimates")], seconds), path, row.names = FALSE)
}
"""
AVERAGES = """
for (path in commandArgs(TRUE)) {
  rows <- read.csv(path)
  forest <- grf::causal_forest(rows[-(1:2)], rows$y, rows$t, num.threads = 1, seed = 1)
  average <- function(target) suppressWarnings(grf::average_treatment_effect(forest, target.sample = target))
  write.csv(rbind(average("all"), average("treated")), path, row.names = FALSE)
}
"""


def design(rscript: Path, name: str, strength: float, count: int, first: int = FIRST_SEED) -> Benchmark:
    """`count` cohorts of one of grf's designs. A larger count begins with the same ones."""
    paths = [CACHE / "grf-designs" / f"{name}-{strength}-{first}-{place}.csv" for place in range(count)]
    if not all(path.exists() for path in paths):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        seed = 100 * first + 2 * DESIGNS.index(name) + (strength == STRENGTHS[1])
        arguments = seed, ROWS + TEST_ROWS, COVARIATES, strength, name, *paths
        subprocess.run([rscript, "-e", DRAW, *map(str, arguments)], check=True)
    drawn = np.stack([pd.read_csv(path).to_numpy() for path in paths], axis=-1)
    t, y, mu0, effect = np.moveaxis(drawn[:, :4], 1, 0)
    arrays = {"x": drawn[:, 4:], "t": t, "yf": y, "mu0": mu0, "mu1": mu0 + effect}
    train, test = ({key: a[rows] for key, a in arrays.items()} for rows in (np.s_[:ROWS], np.s_[ROWS:]))
    return Benchmark(f"{name}-{strength}", train, test)


def run_forest(rscript: Path, sets: Sequence[Benchmark], threads: int = 1) -> None:
    """Caches the test rows' effects as the method `grf`, and their variances as `grf-variances`.

    Its seconds are those of the forest and its ATE.
    """
    for one in sets:
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{place}" for place in range(one.count)]
            for place, path in enumerate(paths):
                rows, test = (pd.DataFrame(part["x"][..., place]) for part in (one.train, one.test))
                rows = rows.add_prefix("x").assign(t=one.train["t"][:, place], y=one.train["yf"][:, place])
                rows.to_csv(f"{path}.train", index=False)
                test.add_prefix("x").to_csv(f"{path}.test", index=False)
            subprocess.run([rscript, "-e", FIT, str(threads), *paths], check=True)
            effects, variances, seconds = np.array([pd.read_csv(path).T for path in paths]).swapaxes(0, 1)
        save(one.cached("grf-variances"), variances, seconds[:, 0])
        save(one.cached("grf"), effects, seconds[:, 0])
        print(f"grf {one.name}: {seconds[:, 0].sum():.1f} s", flush=True)


def run_averages(rscript: Path, one: Benchmark) -> None:
    """Caches the ATE and the ATT as the method `grf-averages`, in the form of `ours.estimates`."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{place}" for place in range(one.count)]
        for place, path in enumerate(paths):
            x, t, y = (one.train[key][..., place] for key in ("x", "t", "yf"))
            pd.DataFrame({"t": t, "y": y}).join(pd.DataFrame(x).add_prefix("x")).to_csv(path, index=False)
        started = time.perf_counter()
        subprocess.run([rscript, "-e", AVERAGES, *paths], check=True)
        seconds = (time.perf_counter() - started) / one.count
        answers = [
            np.column_stack([value, se, value - 1.96 * se, value + 1.96 * se, np.ones(2)])
            for value, se in (pd.read_csv(path).to_numpy().T for path in paths)
        ]
    save(one.cached("grf-averages"), answers, [seconds] * one.count)
