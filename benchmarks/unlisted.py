"""Confounders that nobody listed: the estimate beside its peers, and what each of its steps buys."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from benchmarks import forest, ours
from benchmarks.sets import Benchmark, parser, run_peer
from benchmarks.tables import publish
from pssam_lightning import pipeline
from pssam_lightning.analysis.estimation import estimated
from pssam_lightning.analysis.results import Fit
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import DoublyRobust, aipw_scores, doubly_robust
from pssam_lightning.inference.populations import ATE
from pssam_lightning.inference.variance import Estimate
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Settings
from pssam_lightning.stacks import stacks

OURS = "The default"
PEERS = {"DoubleML": "doubleml", "grf": "grf-averages"}
SHAPED_BY_ONE_COLUMN = ("seasons", "site_codes")  # the grammar has no such confounder


def fits(benchmark: Benchmark) -> Iterator[Fit]:
    settings = Settings()
    with ours.as_file(benchmark) as data:
        data.setup("fit")
        replicates = (data.replicate(number, settings.seed) for number in range(1, benchmark.count + 1))
        for stack in stacks(replicates, settings, torch.device("cpu")):
            yield from map(estimated, pipeline.fit_stack(stack, data.study, settings, Runner()))


def ablations(full: DoublyRobust) -> dict[str, Estimate]:
    """The ATE with one step left out, from the same models. None is checked, so every cohort counts."""
    sample, basis, directions, scores = full.sample, full.basis, full.directions, full.scores(ATE)
    plain = CrossFit(sample, full.propensity, full.outcomes, full.folds, full.outcome, overlap=full.overlap)
    columns, calibrated = Basis.of(sample.x), replace(plain, calibration=full.calibration)
    none = [
        fold._replace(of_train=0 * fold.of_train, of_held_out=0 * fold.of_held_out) for fold in directions
    ]
    best = full.outcomes + full.correction.best[:, None]
    return {
        "Every step": scores.contrast(),
        "No allowance for bias": replace(scores, blur=None).contrast(),
        "No overshoot": aipw_scores(full, best, full.regressions[ATE], 0 * sample.y).contrast(),
        "No directions": doubly_robust(calibrated, basis, none).effect(ATE),
        "No kernels": doubly_robust(calibrated, basis, ()).effect(ATE),
        "No splines": doubly_robust(plain.calibrated(columns), columns, directions).effect(ATE),
        "No calibration": doubly_robust(plain, basis, directions).effect(ATE),
        "Plain AIPW": plain.effect(ATE),
    }


def our_answers(benchmark: Benchmark) -> Iterator[dict[str, object]]:
    for place, fit in enumerate(fits(benchmark)):
        assert isinstance(fit.crossfit, DoublyRobust) and fit.classic is not None
        estimates = {OURS: fit.crossfit.effect(ATE), "model=classic": fit.classic.effect(ATE)}
        for method, estimate in (estimates | ablations(fit.crossfit)).items():
            offered = method != OURS or fit.crossfit.allows(ATE)
            yield {"Method": method, "cohort": place, "offered": offered, **vars(estimate)}


def peer_answers(benchmark: Benchmark) -> Iterator[dict[str, object]]:
    for method, source in PEERS.items():
        if (answers := benchmark.answers(source)) is not None:
            for place, parts in enumerate(answers[0, :4].T):
                yield {"Method": method, "cohort": place, "offered": True, **vars(Estimate(*parts))}


def summary(benchmark: Benchmark, answers: pd.DataFrame) -> pd.DataFrame:
    """Among the effects that each method offers."""
    truth = (benchmark.train["mu1"] - benchmark.train["mu0"]).mean(0)[answers.cohort]
    error = answers.value - truth
    each = pd.DataFrame(
        {
            "Covered, %": 100.0 * ((answers.low <= truth) & (truth <= answers.high)),
            "Mean z": error / answers.se,
            "Root mean squared error": error**2,
            "Mean SE": answers.se,
        }
    )
    table = each[answers.offered].groupby(answers.Method, sort=False).mean()
    table["Root mean squared error"] = np.sqrt(table["Root mean squared error"])
    table.insert(0, "Flagged, %", 100 - 100 * answers.groupby("Method").offered.mean())
    return table


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cohorts", type=int, default=100)
    args = options.parse_args()
    grammar = Benchmark.of_grammar(args.cohorts)
    if not grammar.cached(PEERS["DoubleML"]).exists():
        run_peer(args.peers, PEERS["DoubleML"], [grammar])
    if not grammar.cached(PEERS["grf"]).exists():
        forest.run_averages(args.rscript, grammar)

    table = summary(grammar, pd.DataFrame([*our_answers(grammar), *peer_answers(grammar)]))
    compared = [OURS, "model=classic", *PEERS]
    publish("unlisted", table.loc[compared].reset_index(), args.write)
    steps = table.drop(index=compared, columns="Flagged, %")
    for kind in SHAPED_BY_ONE_COLUMN:
        benchmark = Benchmark.confounded(kind, 40)
        steps[f"Mean z, {kind}"] = summary(benchmark, pd.DataFrame(our_answers(benchmark)))["Mean z"]
    publish("unlisted-steps", steps.reset_index(), args.write)


if __name__ == "__main__":
    main()
