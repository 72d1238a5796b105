"""Rows' intervals beside grf's, false and true finds of variation, and the share of the best rule's gain.

What is cached isn't run again.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from benchmarks import forest
from benchmarks.cohorts import KINDS
from benchmarks.sets import Benchmark, parser
from benchmarks.tables import publish
from pssam_lightning.analysis.conditions import conditions
from pssam_lightning.analysis.estimation import estimated
from pssam_lightning.analysis.intervals import with_uncertainty
from pssam_lightning.analysis.policy import learn_rule
from pssam_lightning.analysis.results import Fit
from pssam_lightning.analysis.targeting import Targeting
from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.arrays import SourceRows, make_replicate, numbered
from pssam_lightning.inference.policy import Tree, TreeSearch, chosen_arms
from pssam_lightning.nn.runner import Runner
from pssam_lightning.pipeline import fit_stack
from pssam_lightning.settings import Policy, Report, Settings, model_settings
from pssam_lightning.stacks import stacks

ROWS, SEEDS = 1000, 6
CLEAR = ("smooth", "thresholds", "dense", "skewed", "poor_overlap")  # the effect's SD equals the noise's
COUNTING_ROWS, COUNTING_SEED = 700, 3000  # of the cohorts that count finds; the usual seeds prompted a change
CONSTANT = dict.fromkeys(("smooth", "thresholds", "dense", "skewed", "poor_overlap", "rare_binary"), 50)
FAINT = dict.fromkeys(("smooth", "thresholds", "dense"), 40)
FINDS = ["The test", "AUTOC", "Qini", "The rule's gain"]


def fits(benchmark: Benchmark, study: Study, settings: Settings) -> Iterator[Fit]:
    """Of every replicate, since each needs a cost of its own. They see x, t and y alone."""
    x, t, y = (benchmark.train[key] for key in ("x", "t", "yf"))
    replicates = [
        make_replicate(place + 1, SourceRows(numbered(x[..., place]), t[:, place].astype(int), y[:, place]))
        for place in range(benchmark.count)
    ]
    runner = Runner(settings.trainer)
    for stack in stacks(replicates, settings, runner.device):
        yield from map(estimated, fit_stack(stack, study, settings, runner))


def interval_scores(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The percentage covered, and Gneiting and Raftery's score: the width, plus 40 times any miss."""
    miss = np.maximum(low - truth, truth - high).clip(0)
    return 100 * float(np.mean(miss == 0)), float(np.mean(high - low + 40 * miss))


def judged(fit: Fit, study: Study, rows: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    """On the test `rows`. The rule's cost is the mean effect, at which neither arm is the better."""
    model, x, net = with_uncertainty(fit), fit.model.encoding.transform(rows), truth - truth.mean()
    rule = learn_rule(fit, model, study, Report(better="higher"), Policy(cost=truth.mean()))
    assert fit.crossfit and rule
    offered = conditions(model.encoding, rows, x, net[:, None])
    best = TreeSearch(x, offered, np.outer(net, [0, 1]), np.ones(len(x))).best(Policy.depth)

    def gain(tree: Tree) -> float:
        return float(np.mean(net * chosen_arms(tree, x)))

    targeting = Targeting(fit.crossfit, 1, 1)
    found = targeting.variation_p_value < 0.05, *(one.low > 0 for one in targeting.areas.values())
    low, high = model.predict_intervals(rows)[:, 0].T
    return {
        **dict(zip(("covered", "score"), interval_scores(low, high, truth), strict=True)),
        **dict(zip(FINDS, 100.0 * np.array([*found, rule.gain.low > 0]), strict=True)),
        "gain": gain(rule.tree),
        "best": gain(best),
    }


def measured(sets: Sequence[Benchmark], model: str, refresh: bool) -> pd.DataFrame:
    """A row for each cohort."""
    tables = []
    for one in sets:
        path = one.cached(f"{model}-targeting").with_suffix(".csv")
        if refresh or not path.exists():
            kind = Binary() if np.isin(one.train["yf"], (0, 1)).all() else Continuous()
            study, truth = Study(one.name, "t", "y", kind=kind), one.test["mu1"] - one.test["mu0"]
            rows = [
                judged(fit, study, numbered(one.test["x"][..., place]), truth[:, place])
                for place, fit in enumerate(fits(one, study, Settings(model_settings(model))))
            ]
            path.parent.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(rows).to_csv(path, index=False)
            print(f"{model} {one.name}: done", flush=True)
        tables.append(pd.read_csv(path).assign(Kind=one.name.rpartition("-")[0]))
    return pd.concat(tables, ignore_index=True)


def beside_grf(ours: pd.DataFrame, sets: Sequence[Benchmark]) -> pd.DataFrame:
    """Means by kind. The last row's ratio is that of the mean scores."""
    theirs = []
    for one in sets:
        effects, variances = (np.asarray(one.answers(method)) for method in ("grf", "grf-variances"))
        margins, truth = ndtri(0.975) * np.sqrt(variances), one.test["mu1"] - one.test["mu0"]
        theirs += map(interval_scores, (effects - margins).T, (effects + margins).T, truth.T, strict=True)
    table = pd.DataFrame(theirs, columns=["grf covered, %", "grf's score"])
    table.insert(0, "Covered, %", ours.covered)
    table.insert(2, "Interval score", ours.score)
    table = pd.concat([table.groupby(ours.Kind, sort=False).mean(), table.mean().to_frame("all").T])
    return table.assign(Ratio=table["grf's score"] / table["Interval score"]).reset_index(names="Kind")


def by_kind(cohorts: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
    return pd.concat([cohorts, cohorts.assign(Kind="all")]).groupby("Kind", sort=False)


def finds(cohorts: pd.DataFrame) -> pd.DataFrame:
    groups = by_kind(cohorts)
    return groups.size().to_frame("Cohorts").join(groups[FINDS].mean().add_suffix(", %")).reset_index()


def rules(cohorts: pd.DataFrame) -> pd.DataFrame:
    means = by_kind(cohorts[cohorts.Kind.isin([*CLEAR])]).mean()
    columns = {"Gain shown, %": means[FINDS[-1]], "True gain": means.gain, "The best tree's": means.best}
    return pd.DataFrame(columns | {"Share, %": 100 * means.gain / means.best}).reset_index()


def main() -> None:
    options, parts = parser(__doc__), ("cohorts", "grf", "constant", "faint")
    options.add_argument("--parts", nargs="+", default=parts, choices=parts)
    options.add_argument("--model", default="auto")
    options.add_argument("--refresh", action="store_true", help="run this project again, even if cached")
    args = options.parse_args()
    for part in args.parts:
        if part == "cohorts":
            sets = [Benchmark.simulate(kind, ROWS, SEEDS) for kind in KINDS]
        elif part == "grf":
            sets = [forest.design(args.rscript, n, s, 1) for n in forest.DESIGNS for s in forest.STRENGTHS]
        else:
            counts, variation = (CONSTANT, 0) if part == "constant" else (FAINT, 1 / 3)
            sets = [
                Benchmark.simulate(k, COUNTING_ROWS, n, first=COUNTING_SEED, variation=variation)
                for k, n in counts.items()
            ]
        cohorts = measured(sets, args.model, args.refresh)
        if part in ("constant", "faint"):
            publish(f"finds-{part}", finds(cohorts), args.write)
            continue
        forest.run_forest(args.rscript, [one for one in sets if not one.cached("grf-variances").exists()])
        publish(f"intervals-{part}", beside_grf(cohorts, sets), args.write)
        if part == "cohorts":
            publish("rules", rules(cohorts), args.write)


if __name__ == "__main__":
    main()
