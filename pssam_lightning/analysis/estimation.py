"""From what the models learned to the estimates: nuisances, then weights, then scores."""

from dataclasses import replace

from pssam_lightning.analysis.results import Fit, Learned
from pssam_lightning.inference.classic import ClassicFit, fit_classic, is_cheap, obstacle
from pssam_lightning.inference.covariates import covariate_bases
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import checked, doubly_robust
from pssam_lightning.inference.overlap import Overlap, judge_support
from pssam_lightning.inference.populations import ESTIMANDS
from pssam_lightning.inference.support import Support


def estimated(learned: Learned, estimand: str | None = None) -> Fit:
    """`estimand` is the value of `dataset.estimand`."""
    fixed = estimand and ESTIMANDS[estimand]
    real, outcome = learned.replicate.train, learned.model.task.outcome
    bases = covariate_bases(real, learned.replicate.encoding.pooled_codes(real.covariates))
    overlap = judge_support(real, bases, outcome, learned.propensity)
    classic = _classic(learned, overlap, fixed)
    if classic and learned.model.settings.is_classic and learned.folds is not None:
        plain = None if learned.unaugmented is None else classic
        return Fit(
            **vars(learned), support=classic, crossfit=classic, unaugmented_crossfit=plain, classic=classic
        )

    basis = bases.balanced
    if learned.outcomes is None or learned.folds is None:
        support = Support(real, learned.propensity, overlap=overlap, fixed=fixed).calibrated(basis)
        return Fit(**vars(learned), support=support.balanced(basis), classic=classic)

    predictions = learned.outcomes, learned.folds, outcome, learned.observation, learned.each_fold
    nuisances = CrossFit(real, learned.propensity, *predictions, overlap=overlap, fixed=fixed)
    crossfit = checked(doubly_robust(nuisances.calibrated(basis), basis, learned.directions))
    # The weights that the estimate implies balance exactly, but may be negative. These stand for them.
    crossfit = crossfit.balanced(basis)

    unaugmented = None
    if learned.unaugmented is learned.outcomes:
        unaugmented = crossfit
    elif learned.unaugmented is not None:
        unaugmented = crossfit.with_outcomes(learned.unaugmented)
    return Fit(
        **vars(learned),
        support=crossfit,
        crossfit=crossfit,
        unaugmented_crossfit=unaugmented,
        classic=classic,
    )


def _classic(learned: Learned, overlap: Overlap, fixed: str | None) -> ClassicFit | None:
    real, outcome = learned.replicate.train, learned.model.task.outcome
    if learned.outcomes is None or obstacle(real, outcome):
        return None
    if learned.model.settings.is_classic or is_cheap(real):
        return replace(fit_classic(real, outcome, learned.folds), overlap=overlap, fixed=fixed)
    return None
