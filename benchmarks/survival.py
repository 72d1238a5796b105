"""Time to event: the intervals' coverage, each row's effect beside grf, and the cost of a large table."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.sets import ROOT
from benchmarks.tables import publish
from pssam_lightning import EffectEstimator, pipeline
from pssam_lightning.analysis.estimation import estimated
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.inference.populations import ATE, ATT
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Augment, Settings, model_settings
from pssam_lightning.stacks import stacks

KINDS = ("informative censoring", "competing event", "crossing hazards")
HORIZON, COVARIATES, POPULATION = 2.0, 6, 2_000_000


def draw(kind: str, rows: int, seed: int, covariates: int = COVARIATES) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and [row, arm]: when the event would come, or infinity if a competing one would come first."""
    rng, arms = np.random.default_rng([KINDS.index(kind), seed]), np.array([0, 1])
    x = rng.normal(size=(rows, covariates))
    x[:, 2] = x[:, 2] > 0
    frailty = (0.6 * x[:, 0] + 0.5 * x[:, 2] + 0.4 * np.abs(x[:, 1]) - 0.55)[:, None]
    t = rng.binomial(1, expit(0.9 * frailty[:, 0] + 0.3 * x[:, 3] - 0.3))
    shape, effect = (
        (np.array([1.8, 0.7]), 0.3) if kind == "crossing hazards" else (1.2, -0.5 + 0.3 * x[:, [3]])
    )
    event = 2.4 * (rng.exponential(size=(rows, 1)) / np.exp(frailty + effect * arms)) ** (1 / shape)
    other = np.full((rows, 2), np.inf)
    if kind == "competing event":
        other = 5 * rng.exponential(size=(rows, 1)) / np.exp(0.5 * x[:, [0]] + 0.5 * x[:, [4]] + 0.4 * arms)
    pull = 1.0 if kind == "informative censoring" else 0.4  # of frailty on censoring, most among the treated
    censoring = np.minimum(5 * rng.exponential(size=rows) / np.exp(pull * frailty[:, 0] * (0.3 + 0.7 * t)), 4)
    ends = np.column_stack([censoring, event[np.arange(rows), t], other[np.arange(rows), t]])
    table = pd.DataFrame(x).add_prefix("x").assign(arm=t, time=ends.min(1), status=ends.argmin(1))
    return table, np.where(event < other, event, np.inf)


def judged(kind: str, rows: int, seeds: range, settings: Settings) -> Iterator[dict[str, object]]:
    """A row for each cohort and estimate, against the population's truth. All use the first one's grid."""
    population, times = draw(kind, POPULATION, 0)
    gaps = {"risk": (times <= HORIZON) @ [-1, 1], "rmst": np.minimum(times, HORIZON) @ [-1, 1]}
    members = {ATE: slice(None), ATT: population.arm.to_numpy() == 1}
    keys = {"time": "time", "event": 1, "censored": 0, "horizon": HORIZON}
    modules = [
        TableDataModule.from_arrays(draw(kind, rows, seed)[0], "status", "arm", **keys) for seed in seeds
    ]
    replicates, runner = (
        [data.replicate(seed, 0) for data, seed in zip(modules, seeds, strict=True)],
        Runner(),
    )
    study = modules[0].study
    for stack in stacks(replicates, settings, runner.device):
        for fit in map(estimated, pipeline.fit_stack(stack, study, settings, runner)):
            survival = fit.survival
            assert survival is not None
            for measure, gap in gaps.items():
                for whom, member in members.items():
                    found = survival.measure(measure).effect(whom)
                    yield _row(
                        kind,
                        f"{measure} difference, {whom}",
                        found.value,
                        found.low,
                        found.high,
                        gap[member].mean(),
                    )
            curves = survival.curves_table(study)
            for share in (0.1, 0.5, 1):
                nearest = curves.time[(curves.time - share * HORIZON).abs().idxmin()]
                for arm, point in enumerate(curves[curves.time == nearest].itertuples()):
                    truth = np.mean(times[members.get(survival.crossfit.lead, slice(None)), arm] <= nearest)
                    yield _row(
                        kind,
                        f"each arm's curve, {share:.0%} of the way",
                        point.risk,
                        point.low,
                        point.high,
                        truth,
                    )


def _row(kind: str, name: str, value: float, low: float, high: float, truth: float) -> dict[str, object]:
    scores = {"Covered, %": 100.0 * (low <= truth <= high), "Bias": value - truth, "Width": high - low}
    return {"Kind": kind, "Estimate": name, **scores}


def coverage(args: argparse.Namespace) -> None:
    settings = Settings(model=model_settings(args.model), augment=Augment(args.augment))
    seeds = range(args.first, args.first + args.cohorts)
    for kind in args.kinds:
        rows = pd.DataFrame(judged(kind, args.rows, seeds, settings))
        table = rows.groupby(["Kind", "Estimate"], sort=False).mean().reset_index()
        publish(f"{kind}, {args.cohorts} cohorts of {args.rows} rows", table, write=False)


def forest(args: argparse.Namespace) -> None:
    """Seconds are of one thread's work, to fit and to predict 500 new rows."""
    folder, rows = Path(args.folder), []
    if not folder.exists():
        folder.mkdir(parents=True)
        script = [args.rscript, ROOT / "benchmarks" / "survival.R", folder, args.first, args.cohorts, 1]
        subprocess.run(list(map(str, script)), check=True)
    for path in sorted(folder.glob("*-train.csv")):
        train, test = pd.read_csv(path), pd.read_csv(str(path).replace("-train.csv", "-test.csv"))
        started, estimator = time.process_time(), EffectEstimator(args.model, args.augment)
        with warnings.catch_warnings(action="ignore"):
            keys = {"time": "time", "horizon": train.pop("horizon")[0], "measure": "rmst"}
            predicted = estimator.fit(train, "status", treatment="arm", **keys).predict(
                test.filter(like="x.")
            )
        seconds = {"Seconds here": time.process_time() - started, "Seconds, grf": test.seconds[0]}
        errors = {
            name: np.sqrt(np.mean((effects - test.effect) ** 2))
            for name, effects in (("Error here", predicted), ("Error, grf", test.forest))
        }
        rows.append({"Design": path.name.partition("-")[0], **errors, **seconds})
    table = pd.DataFrame(rows).groupby("Design").mean()
    table.insert(2, "Times lower", table["Error, grf"] / table["Error here"])
    table.loc["Geometric mean"] = np.exp(np.log(table).mean())
    publish(f"{len(rows)} cohorts", table.reset_index(), write=False)


def scale(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cohort.csv")
        draw("competing event", args.rows, 1, covariates=20)[0].round(4).to_csv(path, index=False)
        keys = f"treatment=arm outcome=status time=time event=1 censored=0 horizon={HORIZON} covariates=all"
        overrides = [f"dataset.{key}" for key in (f"path={path}", *keys.split())]
        started = time.perf_counter()
        command = [
            sys.executable,
            ROOT / "train.py",
            "dataset=table",
            *overrides,
            f"hydra.run.dir={folder}/run",
        ]
        subprocess.run(command, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, work = time.perf_counter() - started, used.ru_utime + used.ru_stime
    print(f"{args.rows:,} rows: {seconds:.0f} s, {work:.0f} s of CPU, {used.ru_maxrss / 2**20:.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    for part, rows, cohorts in ((coverage, 600, 200), (forest, None, 5), (scale, 100_000, None)):
        options = parts.add_parser(part.__name__)
        options.set_defaults(run=part)
        if rows:
            options.add_argument("--rows", type=int, default=rows)
        if cohorts:
            options.add_argument("--cohorts", type=int, default=cohorts, help="of each kind")
            options.add_argument("--first", type=int, default=1, help="the first seed")
            options.add_argument("--model", default="auto")
            options.add_argument("--augment", default="pssam")
    parts.choices["coverage"].add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parts.choices["forest"].add_argument("folder", help="for grf's cohorts and answers; reused if it exists")
    parts.choices["forest"].add_argument("--rscript", default="Rscript")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
