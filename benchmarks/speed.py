"""Timings beside peers, each pair measured in one run. Give it a machine that is otherwise idle."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from scipy.special import logit

from benchmarks import cohorts, plain_loop
from benchmarks.sets import FIRST_SEED, ROOT, Benchmark, parser, run_peer
from benchmarks.tables import publish
from pssam_lightning import EffectEstimator, pipeline
from pssam_lightning.cli.job import plain_config
from pssam_lightning.cli.schemas import register
from pssam_lightning.data.datasets.arrays import numbered
from pssam_lightning.data.datasets.catalogue import datamodule
from pssam_lightning.data.datasets.ihdp import IHDPDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.inference.matching import match
from pssam_lightning.nn.devices import choose_device
from pssam_lightning.runs.config import dataset_of, settings_of
from pssam_lightning.settings import AUGMENTS, MODELS, Augment, Matching

Lines = Iterator[dict[str, Any]]

# A child's peak memory starts from its parent's, so a small process in between measures it.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
TRAIN = sys.executable, str(ROOT / "train.py")


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work(*args, **kwargs)
    return time.perf_counter() - start, answer


def beside(work: str, ours: float, peer: str, theirs: float) -> dict[str, Any]:
    return {"Work": work, "Seconds": ours, "Peer": peer, "Its seconds": theirs, "Times faster": theirs / ours}


def peer_seconds(args: Namespace, method: str, benchmark: Benchmark, timeout: float | None = None) -> float:
    """The median over replicates, without the peer's start-up. It is never taken from an earlier run."""
    run_peer(args.peers, method, [benchmark], timeout)
    return float(np.median(np.load(benchmark.cached(method))["seconds"]))


def fit_and_predict(benchmark: Benchmark, replicate: int, **options: Any) -> np.ndarray:
    x, y, t = (benchmark.train[key][..., replicate] for key in ("x", "yf", "t"))
    return EffectEstimator(**options).fit(x, y, treatment=t).predict(benchmark.test["x"][..., replicate])


def ihdp(args: Namespace) -> Lines:
    data = IHDPDataModule()
    data.setup()
    replicates = [data.replicate(number, 0) for number in range(1, 6)]
    train, test = (
        {
            key: np.stack([getattr(c, field) for c in part], -1)
            for key, field in (("x", "x"), ("t", "t"), ("yf", "y"))
        }
        for part in ([r.train for r in replicates], [r.test for r in replicates])
    )
    benchmark = Benchmark("speed-ihdp", train, test)
    theirs = peer_seconds(args, "catenets", benchmark)
    augments = {
        "none": "none",
        "pssam, labelling for itself": Augment(labeller="self"),
        "pssam, taught by auto": "pssam",
    }
    fit_and_predict(benchmark, 0)  # the first fit also loads libraries
    for augment, settings in augments.items():
        fit = partial(fit_and_predict, benchmark, model="tarnet", augment=settings)
        ours = float(np.median([timed(fit, i)[0] for i in range(benchmark.count)]))
        yield beside(f"One IHDP fit, tarnet+{augment}, median of 5", ours, "catenets", theirs)


def paper(args: Namespace) -> Lines:
    overrides = ["experiment=paper_ihdp", "model=tarnet", "augment=pssam", f"replicates={args.replicates}"]
    register()
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        composed = compose("train", overrides, return_hydra_config=True)
    HydraConfig.instance().set_config(composed)
    config = plain_config(composed)
    data, settings = datamodule(dataset_of(config)), settings_of(config)
    ours, _ = timed(pipeline.run, data, settings)
    device, few = choose_device(settings.trainer).device, range(1, 4)
    loop = [timed(plain_loop.fit, data.replicate(i, settings.seed).train, settings, device)[0] for i in few]
    work = f"paper_ihdp, tarnet+pssam, {args.replicates} replicates, {device.type}"
    yield beside(work, ours, f"plain loop, scaled from {len(few)}", float(np.mean(loop)) * args.replicates)


def large(args: Namespace) -> Lines:
    for kind in args.kinds:
        benchmark = Benchmark.simulate(kind, 100_000, 1, covariates=30)
        ours, effects = timed(fit_and_predict, benchmark, 0)
        line = beside(
            f"100,000 x 30, {kind}", ours, "causal_forest", peer_seconds(args, "causal_forest", benchmark)
        )
        for name, answer in (("pehe", effects), ("Its pehe", benchmark.answers("causal_forest"))):
            line[name] = np.sqrt(np.mean((np.ravel(answer) - benchmark.test["mu1"][:, 0]) ** 2))
        yield line


def write_table(path: Path, rows: int) -> cohorts.Draw:
    draw = cohorts.draw("smooth", rows, FIRST_SEED, covariates=30)
    numbered(draw.x).assign(t=draw.t, y=draw.y).to_csv(path, index=False, float_format="%.6g")
    return draw


def table_keys(path: Path) -> list[str]:
    keys = {"path": path, "treatment": "t", "outcome": "y", "covariates": "all"}
    return ["dataset=table", *(f"dataset.{key}={value}" for key, value in keys.items())]


def million(args: Namespace) -> Lines:
    for rows in (100_000, 1_000_000):
        path = args.scratch / f"{rows}.csv"
        write_table(path, rows)
        command = [
            sys.executable,
            "-c",
            PEAK,
            *TRAIN,
            *table_keys(path),
            f"hydra.run.dir={path.with_suffix('')}",
        ]
        seconds, peak = timed(subprocess.check_output, command)
        gib = int(peak) / (2**30 if sys.platform == "darwin" else 2**20)
        yield {"Work": f"{rows:,} x 30, CSV to report", "Seconds": seconds, "Peak GiB": gib}


def matching(args: Namespace) -> Lines:
    """CausalML gets each size in turn, until one takes it longer than the limit."""
    draw = cohorts.draw("smooth", 1_000_000, FIRST_SEED)
    t = draw.t if draw.t.mean() < 0.5 else 1 - draw.t
    for replace, method in ((True, "causalml_replace"), (False, "causalml_no_replace")):
        settings, theirs = Matching(replace=replace, caliper=0.2), 0.0  # CausalML's default caliper
        for rows in (1_000_000 // 2**halvings for halvings in range(5, -1, -1)):
            x = logit(draw.propensity[:rows, None, None])
            benchmark = Benchmark(
                "speed-matching", {"x": x, "t": t[:rows, None], "yf": x[:, 0]}, {"x": x[:1]}
            )
            try:
                theirs = (
                    peer_seconds(args, method, benchmark, args.limit) if 2 * theirs < args.limit else np.nan
                )
            except subprocess.TimeoutExpired:
                theirs = np.nan
            chances = np.column_stack([1 - draw.propensity[:rows], draw.propensity[:rows]])
            work = partial(match, chances, t[:rows], (1, 0), settings, np.random.default_rng(0))
            ours = timed(lambda work=work: work().weight)[0]
            tracemalloc.start()
            work()
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            name = f"Matching {rows:,} rows, {'with' if replace else 'without'} replacement"
            yield beside(name, ours, "causalml", theirs) | {"Peak MiB": peak}


def start(args: Namespace) -> Lines:
    cases = {
        "--help": ["--help"],
        "A mistyped key": ["modle=tarnet"],
        "A missing file": table_keys(Path("no.csv")),
    }
    for name, keys in cases.items():
        runs = [
            timed(subprocess.run, [*TRAIN, *keys], capture_output=True, cwd=args.scratch) for _ in range(3)
        ]
        yield {"Work": name, "Seconds": np.median([run[0] for run in runs]), "Status": runs[0][1].returncode}


def features(args: Namespace) -> Lines:
    path, folder = args.scratch / "features.csv", args.scratch / "model"
    draw = write_table(path, args.rows)
    table = TableDataModule(path=str(path), treatment="t", outcome="y", covariates="all")
    steps: dict[str, Callable[[], Any]] = {
        "read, check and encode": lambda: (table.setup(), table.replicate(1, 0))
    }
    default = EffectEstimator()
    estimators = {
        f"fit {model}+none": EffectEstimator(model=model, augment="none")
        for model in MODELS
        if model not in ("custom", "learner")
    }
    estimators |= {
        f"fit tarnet+{kind}": EffectEstimator(model="tarnet", augment=kind)
        for kind in AUGMENTS
        if kind != "custom"
    }
    for name, estimator in (estimators | {"fit with defaults": default}).items():
        steps[name] = partial(estimator.fit, draw.x, draw.y, treatment=draw.t)
    steps["report"] = partial(default.report, args.scratch / "report.html")
    steps["save"] = partial(default.save, folder)
    steps["load"] = partial(EffectEstimator.load, folder)
    steps["predict"] = partial(default.predict, draw.x)
    for name, step in steps.items():
        yield {f"Work, {args.rows:,} x 30": name, "Seconds": timed(step)[0]}


WORK = {work.__name__: work for work in (ihdp, paper, large, million, matching, start, features)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=list(WORK), choices=WORK)
    options.add_argument(
        "--replicates", type=int, default=20, help="for paper, which uses a GPU if there is one"
    )
    options.add_argument("--kinds", nargs="+", default=["smooth"], choices=cohorts.KINDS, help="for large")
    options.add_argument("--limit", type=float, default=300, help="for matching: CausalML's seconds")
    options.add_argument("--rows", type=int, default=2000, help="for features")
    args = options.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            args.scratch = Path(scratch)
            publish(f"speed-{name}", pd.DataFrame(WORK[name](args)), args.write)


if __name__ == "__main__":
    main()
