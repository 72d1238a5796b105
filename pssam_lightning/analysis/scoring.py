"""What each fit of a stack yields: its model with intervals and a rule, and its metrics."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from sklearn.utils.parallel import Parallel, delayed

from pssam_lightning.analysis.estimation import estimated
from pssam_lightning.analysis.intervals import with_uncertainty
from pssam_lightning.analysis.metrics import fit_metrics
from pssam_lightning.analysis.policy import learn_rule
from pssam_lightning.analysis.results import Fit, Learned
from pssam_lightning.core.study import Study
from pssam_lightning.models.model import Model
from pssam_lightning.models.rule import Rule
from pssam_lightning.models.uncertainty import Uncertainty
from pssam_lightning.settings.plugins import TARGET, plain

# A process takes seconds to import torch, so it must have this many fits to score. Only a GPU's stacks do.
FITS_PER_PROCESS = 60


type Metrics = dict[str, float]


def scored(fits: Sequence[Learned], study: Study) -> Iterator[tuple[Fit | None, Model, Metrics]]:
    """Only the first comes with its estimates, which are large."""
    processes = min(torch.get_num_threads(), len(fits) // FITS_PER_PROCESS)
    # A user's own objects may not travel to another process.
    if processes > 1 and TARGET not in json.dumps(plain(fits[0].model.settings)):
        pool = Parallel(processes, "loky", return_as="generator", max_nbytes=None)
        results = pool(delayed(_score)(fit, study, fit is fits[0]) for fit in fits)
    else:
        results = (_score(fit, study, fit is fits[0]) for fit in fits)
    for learned, (fit, uncertainty, rule, metrics) in zip(fits, results, strict=True):
        yield fit, replace(learned.model, uncertainty=uncertainty, rule=rule), metrics


def _score(
    learned: Learned, study: Study, keep: bool
) -> tuple[Fit | None, Uncertainty | None, Rule | None, Metrics]:
    fit = estimated(learned, study.estimand)
    model = with_uncertainty(fit)
    rule = learn_rule(fit, model, study, model.settings.report, model.settings.policy)
    return fit if keep else None, model.uncertainty, rule, fit_metrics(fit, study, rule)
