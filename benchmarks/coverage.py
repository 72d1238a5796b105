"""How often the 95% intervals hold each cohort's true effect, beside least squares and DoubleML."""

import numpy as np
import pandas as pd

from benchmarks.cohorts import KINDS
from benchmarks.confounders import CONFOUNDERS
from benchmarks.sets import Benchmark, parser, run_peer
from benchmarks.tables import publish
lazy from benchmarks import ours

COHORTS_PER_KIND = 45
FIRST_SEED = 5000  # of those; lower ones have shaped the estimate
PEERS = ("least_squares", "doubleml")


def judged(kind: str, benchmark: Benchmark, method: str, answers: np.ndarray) -> pd.DataFrame:
    """A row a cohort, from [ATE or ATT, part, cohort]. A cohort with no interval has NaNs."""
    effect, t = benchmark.train["mu1"] - benchmark.train["mu0"], benchmark.train["t"]
    truths = effect.mean(axis=0), np.average(effect, axis=0, weights=t)
    columns = {}
    for name, truth, (_, _, low, high, _) in zip(("ATE", "ATT"), truths, answers, strict=True):
        covered = np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))
        columns |= {f"{name} covered, %": 100 * covered, f"{name} mean width": high - low}
    value, se, _, _, supported = answers[0]
    columns |= {"ATE flagged, %": 100 * (1 - supported), "Mean z": (value - truths[0]) / se}
    return pd.DataFrame({"Kind": kind, "Method": method, **columns})


def summary(cohorts: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = cohorts.groupby(by, sort=False)
    answered = groups["ATE mean width"].count()
    counts = pd.DataFrame({"Cohorts": answered, "Refused or failed": groups.size() - answered})
    return counts.join(groups.mean(numeric_only=True)).reset_index()


def cached(sets: dict[str, Benchmark], model: str) -> pd.DataFrame:
    """Every cohort and method that has an answer."""
    methods = {f"{model}+pssam": f"{model}+pssam-estimates"} | {peer: peer for peer in PEERS}
    frames = []
    for kind, benchmark in sets.items():
        for name, source in methods.items():
            if (answers := benchmark.answers(source)) is not None:
                none = np.isnan(answers).all()
                own = np.full((2, 5, benchmark.count), np.nan) if none else answers
                frames.append(judged(kind, benchmark, name, own))
    return pd.concat(frames or [pd.DataFrame()])


def main() -> None:
    options, kinds = parser(__doc__), (*KINDS, *CONFOUNDERS)
    options.add_argument("--rows", type=int, default=700, help="of each cohort; try the smallest allowed too")
    options.add_argument("--seeds", type=int, default=40, help="cohorts of each kind in confounders.py")
    options.add_argument("--model", default="auto")
    options.add_argument("--kinds", nargs="*", default=kinds, choices=kinds, help="to run; none only prints")
    options.add_argument("--run", nargs="*", default=PEERS, choices=PEERS, help="the peers to run")
    options.add_argument("--refresh", action="store_true", help="run this project again, even if cached")
    args = options.parse_args()
    method = f"{args.model}+pssam"
    general = {
        kind: Benchmark.simulate(kind, args.rows, COHORTS_PER_KIND, first=FIRST_SEED) for kind in KINDS
    }
    hard = {kind: Benchmark.confounded(kind, args.seeds) for kind in CONFOUNDERS}

    chosen = [(general | hard)[kind] for kind in args.kinds]
    for peer in args.run:
        run_peer(args.peers, peer, [one for one in chosen if not one.cached(peer).exists()])
    for benchmark in chosen:
        if args.refresh or not benchmark.cached(f"{method}-estimates").exists():
            ours.run(method, benchmark, ours.estimates, benchmark.cached(f"{method}-estimates"))

    if len(cohorts := cached(general, args.model)):
        cohorts = cohorts.drop(columns="Mean z")
        publish(f"coverage-{args.rows}", summary(cohorts, ["Method"]), args.write)
        publish(f"coverage-{args.rows}-kinds", summary(cohorts, ["Kind", "Method"]), args.write)
    if len(cohorts := cached(hard, args.model)):
        table = summary(cohorts, ["Kind", "Method"])
        publish("confounders", table.drop(columns=table.filter(regex="ATT|Refused").columns), args.write)


if __name__ == "__main__":
    main()
