"""The error of each row's effect, for this project and its peers on the same splits.

What is cached isn't run again, and the tables show all that is cached: `--methods` with no names only prints.
"""

from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd
lazy import torch

from benchmarks import forest
from benchmarks.cohorts import KINDS
from benchmarks.sets import FIRST_SEED, Benchmark, parser, run_peer
from benchmarks.tables import publish
lazy from benchmarks import ours
lazy from pssam_lightning.nn.metrics import ATTError, PolicyRisk

OURS = ("auto+pssam", "auto+none", "tarnet+pssam", "tarnet+none")  # the default first
SLOW_PEERS = ("grf", "causal_forest", "bcf", "catenets")
PEERS = ("x_learner", *SLOW_PEERS)
FILES = {"ihdp100": 10, "acic10": 3, "jobs10": 10}  # how many replicates the slow peers get
COHORTS = [(kind, rows, seeds) for kind in KINDS for rows, seeds in ((100, 10), (1000, 3), (4000, 2))]
COHORTS += [("smooth", 20_000, 1), ("thresholds", 20_000, 1)]
FIRST_SEEDS = {100: 2000}  # by size, where the usual seeds prompted a change
GRF_SEEDS = 8  # of each of grf's designs, at each strength


def share(benchmark: Benchmark, method: str) -> Benchmark:
    """The replicates that a method runs on."""
    return benchmark.part(0, FILES.get(benchmark.name) if method in SLOW_PEERS else None)


def cached_effects(benchmark: Benchmark) -> dict[str, np.ndarray]:
    """[test row, replicate] for each method that has run."""
    answers = {method: share(benchmark, method).answers(method) for method in OURS + PEERS}
    return {method: np.atleast_2d(effects) for method, effects in answers.items() if effects is not None}


def pehe(benchmark: Benchmark) -> pd.DataFrame:
    """[replicate, method]."""
    truth = benchmark.test["mu1"] - benchmark.test["mu0"]
    errors = {
        method: pd.Series(np.sqrt(np.mean((effects - truth[:, : effects.shape[1]]) ** 2, axis=0)))
        for method, effects in cached_effects(benchmark).items()
    }
    return pd.DataFrame(errors, index=range(benchmark.count))


def with_ratio(table: pd.DataFrame) -> pd.DataFrame:
    best = table.filter(PEERS).min(axis=1)
    return table.assign(**{"Best peer / default": best / table.get(OURS[0], np.nan)})


def cohort_tables(sets: list[Benchmark]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means over the seeds that every method answered, and their geometric means over sizes and kinds."""
    labels, means = [], []
    for (kind, rows, seeds), benchmark in zip(COHORTS, sets, strict=True):
        errors = pehe(benchmark).dropna(axis=1, how="all").dropna()
        labels.append((kind, rows, f"{len(errors)} of {seeds}"))
        means.append(errors.mean())
    index = pd.MultiIndex.from_tuples(labels, names=["Kind", "Rows", "Seeds"])
    sizes = pd.DataFrame(means, index=index).filter(OURS + PEERS).astype(float)
    logs = np.log(sizes.dropna()).groupby("Kind", sort=False)  # of the sizes that every method has
    kinds = with_ratio(np.exp(logs.mean()))
    kinds.loc["geometric mean"] = np.exp(np.log(kinds).mean())
    kinds.insert(0, "Sizes", logs.size().astype(object))
    return with_ratio(sizes).reset_index(), kinds.reset_index()


def grf_table(sets: list[Benchmark]) -> pd.DataFrame:
    """A row for each design, with the weak and the strong effect side by side."""
    errors = pd.DataFrame({one.name: pehe(one).reindex(columns=[OURS[0], "grf"]).mean() for one in sets}).T
    errors.index = errors.index.str.split("-", expand=True)
    parts = {}
    for strength, name in zip(forest.STRENGTHS, ("Weak", "Strong"), strict=True):
        own = errors.xs(str(strength), level=1).set_axis([f"{name}, here", f"{name}, grf"], axis=1)
        parts[name] = own.assign(**{f"{name}, times lower": own.iloc[:, 1] / own.iloc[:, 0]})
    table = pd.concat(parts.values(), axis=1)
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table.reset_index(names="Design")


def mean_and_error(scores: pd.DataFrame) -> pd.Series:
    """Of each column that has every replicate."""
    return pd.Series({name: f"{s.mean():.3f} ± {s.sem():.3f}" for name, s in scores.dropna(axis=1).items()})


def pehe_table(sets: list[Benchmark]) -> pd.DataFrame:
    columns = {
        f"{benchmark.name}, 1 to {count}": mean_and_error(pehe(benchmark).head(count))
        for benchmark in sets
        for count in (benchmark.count, FILES[benchmark.name])
    }
    return pd.DataFrame(columns).filter(OURS + PEERS, axis=0).reset_index(names="Method")


def jobs_table(jobs: Benchmark) -> pd.DataFrame:
    t, y, trial = (np.concatenate([jobs.train[key], jobs.test[key]])[:, 0] for key in ("t", "yf", "e"))
    att = y[t == 1].mean() - y[(t == 0) & (trial == 1)].mean()
    methods = cached_effects(jobs)
    methods["no effect: treat nobody"] = np.zeros_like(jobs.test["yf"])
    methods["the whole trial's ATT: treat everybody"] = np.full_like(jobs.test["yf"], att)

    def by_replicate(metric: type[ATTError | PolicyRisk], effects: np.ndarray) -> list[float]:
        columns = np.stack(np.broadcast_arrays(effects, jobs.test["t"], jobs.test["yf"])).T
        randomised = [rows[e == 1].T for rows, e in zip(columns, jobs.test["e"].T, strict=True)]
        return [np.nan if np.isnan(c).any() else float(metric()(*torch.tensor(c))) for c in randomised]

    columns = {
        name: mean_and_error(pd.DataFrame({method: by_replicate(metric, e) for method, e in methods.items()}))
        for name, metric in (("att_error", ATTError), ("policy_risk", PolicyRisk))
    }
    return pd.DataFrame(columns).reset_index(names="Method")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--data", type=Path, help=f"the folder with the .npz files of {', '.join(FILES)}")
    options.add_argument("--methods", nargs="*", default=OURS + PEERS, choices=OURS + PEERS)
    options.add_argument(
        "--sets", nargs="+", default=["*"], help="to run, such as ihdp100, 'weak-*', '*-1000'"
    )
    options.add_argument("--designs", action="store_true", help="also grf's own, named as in 'aw1-0.1'")
    options.add_argument("--refresh", action="store_true", help="run this project again, even if cached")
    args = options.parse_args()
    cohorts = [Benchmark.simulate(*one, first=FIRST_SEEDS.get(one[1], FIRST_SEED)) for one in COHORTS]
    files = [Benchmark.load(args.data, name) for name in FILES] if args.data else []
    designs = [
        forest.design(args.rscript, name, strength, GRF_SEEDS)
        for strength in (forest.STRENGTHS if args.designs else ())
        for name in forest.DESIGNS
    ]
    every = cohorts + files + designs
    chosen = [one for one in every if any(fnmatch(one.name, pattern) for pattern in args.sets)]
    if not chosen:
        options.error(f"--sets matches none of: {', '.join(one.name for one in every)}")

    for method in args.methods:
        sets = [share(one, method) for one in chosen]
        missing = [one for one in sets if not one.cached(method).exists()]
        if method == "grf":
            forest.run_forest(args.rscript, missing)
            continue
        if method in PEERS:
            run_peer(args.peers, method, missing)
            continue
        for one in sets if args.refresh else missing:
            ours.run(method, one, ours.effects, one.cached(method))

    for name, table in zip(("cohorts", "cohorts-by-kind"), cohort_tables(cohorts), strict=True):
        publish(name, table, args.write)
    if designs:
        publish("grf-designs", grf_table(designs), args.write)
    if files:
        publish("pehe", pehe_table(files[:2]), args.write)
        publish("jobs", jobs_table(files[2]), args.write)


if __name__ == "__main__":
    main()
