"""A methods paragraph that follows the run's settings, its assumptions, and what is needed to repeat it."""

import platform
from importlib.metadata import version

import numpy as np

from pssam_lightning.analysis.estimates import has_matched_estimate, was_augmented
from pssam_lightning.analysis.features import named_covariates
from pssam_lightning.analysis.results import Fit, Result
from pssam_lightning.analysis.wording import listing, percent, plural
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import COMPETING, TimeToEvent
from pssam_lightning.inference.censoring import LEAST_FOLLOWED
from pssam_lightning.inference.classic import PER_COLUMN, ClassicFit, obstacle
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.support import Support
from pssam_lightning.settings import Matching

PACKAGES = ("pssam-lightning", "torch", "pytorch-lightning", "scikit-learn", "numpy", "pandas")
EFFECTS = {
    ATE: "the average treatment effect (ATE)",
    ATT: "the average effect on the treated (ATT)",
    OVERLAP: "the overlap-weighted effect",
}
BALANCING = (
    "The weights were calibrated toward balance of the covariates and of splines of them, and the residuals "
    "were regressed on the same features. The outcome model was corrected by undersmoothed kernel regression "
    "of its residuals, along directions learned out of fold. The intervals allow for some "
    "remaining bias."
)


def paragraph(result: Result, support: Support) -> str:
    study, fit, settings = result.names.shown(result.study), result.first, result.settings
    sizes = [
        f"{size:,} with {study.treatment} = {arm}"
        for size, arm in zip(np.bincount(support.sample.t), study.arms, strict=True)
    ]
    columns = [result.names.variable(column) for column in fit.replicate.encoding.columns]
    aim = "balanced" if study.outcome is None else "adjusted for"
    named = listing(columns, 80 if len(columns) <= 80 else 10)
    parts = [
        f"{'In simulated data, we' if study.simulated else 'We'} compared "
        + listing([sizes[1].replace(" with", " rows with", 1), *sizes[2:], sizes[0]])
        + (f", with {len(fit.replicate.test.t):,} more held out for testing." if fit.replicate.test else ".")
    ]
    if study.exclusions:
        total = sum(gone.total for gone in study.exclusions)
        reasons = listing([f"{gone.total:,} {_because(gone.reason)}" for gone in study.exclusions])
        parts.append(f"Before that we left out {plural(total, 'row')}: {reasons}.")
    if isinstance(study.kind, TimeToEvent):
        parts += _follow_up(study, study.kind, fit)
    elif study.outcome is not None:
        parts.append(f"The outcome was {study.kind.stated(study.outcome, settings.report.unit)}.")
    parts.append(f"We {aim} {plural(len(columns), 'covariate')}: {named}.")
    if any(study.missing.values()):
        parts.append(
            "Missing covariates were imputed by the mean with an indicator, or given their own level."
        )
    parts += _design(result)
    purpose = " for the matched and balanced tables" if isinstance(support, ClassicFit) else ""
    parts.append(f"Propensity scores{purpose} came from {_propensity(fit)}.")
    real = fit.replicate.train
    if real.known_propensity is None and (splits := settings.propensity_splits(*real.x.shape)) > 1:
        parts.append(f"Out-of-fold scores were averaged over {splits} random splits.")
    parts += [_matching(settings.matching), *_augmentation(fit)]
    parts.append(f"Balance was judged by standardised mean differences, over {smd_scale_name(support)}.")
    if study.outcome is not None:
        if not settings.is_classic:
            parts.append(f"Outcomes were modelled by {settings.model.describe()}.")
        parts += [*fixed_in_advance(support), *_estimation(fit, support), *_classic(fit)]
    parts += _variation(result) if fit.crossfit else []
    parts.append(f"The analysis used pssam-lightning {version(PACKAGES[0])} with seed {settings.seed}.")
    return " ".join(parts)


def _because(reason: str) -> str:
    if reason.startswith("not "):
        return f"that did not meet {reason.removeprefix('not ')}"
    return f"with {'a ' * reason.startswith('missing')}{reason}"


def _follow_up(study: Study, outcome: TimeToEvent, fit: Fit) -> list[str]:
    real = fit.replicate.train
    time, status = real.follow_up
    parts = [
        f"The outcome was the time ({outcome.time}) to {study.outcome} = {outcome.event}, up to a horizon of "
        f"{outcome.horizon:,.10g}. By then {outcome.events(real).sum():,.0f} rows had the event and "
        f"{outcome.lost(real).sum():,} were censored."
    ]
    if outcome.competing:
        parts.append(
            f"Another {np.sum((status >= COMPETING) & (time <= outcome.horizon)):,} had a competing event "
            f"({study.outcome} = {listing(outcome.competing)}), so risks are cumulative incidences, and the "
            "restricted mean counts time after such an event as free of the event of interest."
        )
    measure = "risk at the horizon" if outcome.is_risk else "restricted mean survival time"
    models = "Cox models" if fit.model.settings.is_classic else "blends of linear models and neural networks"
    parts.append(
        "We assumed that censoring was independent of the time and kind of event, given the covariates and "
        f"the arm. The hazards of each cause and of censoring were modelled over {len(outcome.grid)} "
        f"intervals by {models}. Each row's outcome was replaced by a "
        f"doubly robust pseudo-outcome of the {measure}, with the chance of remaining uncensored taken as at "
        f"least {LEAST_FOLLOWED}."
    )
    if fit.crossfit:
        parts.append(
            "Adjusted curves are doubly robust risks at each time, made monotone by isotonic regression, "
            "with pointwise intervals. The hazard ratio, a secondary figure, is from a weighted Cox model up "
            "to the horizon, with a robust variance."
        )
    return parts


def smd_scale_name(support: Support) -> str:
    whose = "treated rows'" if support.lead == ATT else "pooled"
    return f"the {whose} standard deviation before adjustment"


def _variation(result: Result) -> list[str]:
    report, policy, parts = result.settings.report, result.settings.policy, []
    subgroups, projected = (
        listing(
            [
                result.names.variable(name)
                for name in named_covariates("", names, result.first.replicate.encoding.columns)
            ]
        )
        for names in (report.subgroups, report.projection)
    )
    if subgroups:
        parts.append(
            f"Effects in subgroups of {subgroups} came from the same scores, and were compared by Wald tests "
            "without adjustment for multiplicity."
        )
    if projected:
        parts.append(f"The scores were regressed on {projected}, for the best linear summary of the effect.")
    if result.rule:
        parts.append(
            f"Taking a {report.better} outcome as better, we sought a treatment rule among trees of depth at "
            f"most {policy.depth}, and judged it on held-out rows."
        )
    return parts


def _design(result: Result) -> list[str]:
    design, real, parts = result.study.design, result.first.replicate.train, []
    estimated = result.first.crossfit is not None
    if design.weights:
        parts.append(f"Rows were weighted by {design.weights} throughout.")
    if real.cluster is not None and design.cluster:
        parts.append(
            f"Rows fell into {plural(len(np.unique(real.cluster)), 'cluster')} ({design.cluster}). Each "
            "stayed within one fold"
            + (", and standard errors came from the clusters' totals." if estimated else ".")
        )
    if design.strata and estimated:
        parts.append(f"Variances were taken within the strata of {design.strata}.")
    if real.known_propensity is not None and result.study.outcome is not None:
        source = f"given by {design.propensity}" if design.propensity else "the arms' shares, as in a trial"
        parts.append(
            f"The estimates used known chances of treatment, {source}. A model of them served only the "
            "other steps."
        )
    if result.first.observation is not None:
        parts.append(
            f"The outcome was missing in {plural(int(np.sum(~real.observed)), 'row')}. These stayed in the "
            "population, and each observed row was weighted by the inverse of its chance of being observed, "
            "given its arm and covariates."
        )
    if len(result.study.arms) > 2 and estimated:
        parts.append(
            "Every pair of arms was compared over one population, with simultaneous intervals from the "
            "largest of the pairs' standardised errors."
        )
    return parts


def _propensity(fit: Fit) -> str:
    propensity = fit.model.settings.propensity
    if propensity.classifier is not None:
        return f"a {type(propensity.classifier).__name__}"
    parts = [
        "a neural network",
        *["ridge logistic regressions"] * bool(propensity.ridges and propensity.select),
    ]
    parts += ["boosted trees"] * bool(fit.model.propensity and fit.model.propensity.trees)
    return listing(parts) + ", blended by held-out log loss" * (len(parts) > 1)


def _matching(matching: Matching) -> str:
    nearest = "its nearest row" if matching.neighbours == 1 else f"up to {matching.neighbours} nearest rows"
    return (
        f"Each row of the smaller arm was matched to {nearest} of the other on the logit of the score, "
        + (
            "with replacement and ties shared"
            if matching.replace
            else "without replacement, closest pairs first"
        )
        + (f", within a caliper of {matching.caliper:g} standard deviations" if matching.caliper else "")
        + (f", and exactly on {listing([str(name) for name in matching.exact])}." if matching.exact else ".")
    )


def _augmentation(fit: Fit) -> list[str]:
    settings = fit.model.settings
    augment = settings.augment
    if not augment.active:
        return []
    if fit.balanced.synthetic is None and not was_augmented(fit):
        return ["Augmentation was skipped, so there were no synthetic rows."]
    parts = [f"The smaller arm was augmented with synthetic rows, {augment.describe()}."]
    if fit.balanced.fresh:
        parts.append("Further such rows, from where the arms overlap, were added to every arm alike.")
    if fit.outcomes is not None:
        own = settings.labeller is settings.model or fit.taught is False
        labeller = "the outcome model" if own else settings.labeller.describe()
        rows = "the real rows" if augment.label_from == "all" else "the matched real rows"
        use = "train the final outcome model" if was_augmented(fit) else "make the balanced table"
        parts.append(
            f"Their outcomes were predicted by {labeller}, fitted on {rows}. They served only to {use}, "
            "and were never counted as observations."
        )
    return parts


def fixed_in_advance(support: Support) -> list[str]:
    return [f"The primary estimand, fixed in advance, was {EFFECTS[support.fixed]}."] if support.fixed else []


def _estimation(fit: Fit, support: Support) -> list[str]:
    if fit.folds is None:
        return [
            "There was no cross-fitting, so effects are means of in-sample predictions, without intervals."
        ]
    low, high = support.floors[1], 1 - support.floors[0]
    estimated = [effect for effect in support.estimands if effect == support.lead or support.overlaps(effect)]
    effects = listing([EFFECTS[effect] for effect in estimated])
    clipping = (
        f"For the ATE, propensities were clipped to between {low:.3g} and {high:.4g}, which affected "
        f"{percent(support.clipped)} of rows; for the ATT, only above."
    )
    unsupported = [f"an {effect}" for effect in (ATE, ATT) if not support.overlaps(effect)]
    if fit.model.settings.is_classic:
        fitting = "every model fitted to all of them"
    else:
        fitting = f"{len(np.unique(fit.folds))}-fold cross-fitting"
    return [
        f"We estimated {effects} by augmented inverse probability weighting (doubly robust) on the real "
        f"rows, with {fitting} and 95% intervals from the "
        "influence function, with jackknife residuals and a t quantile for small samples.",
        *[BALANCING] * (bool(support.calibration) and support.sample.may_be_confounded),
        *[clipping] * bool(low),
        *_unseen(fit, support),
        *[f"Overlap was too poor to support {' or '.join(unsupported)}."] * bool(unsupported),
        *["A check of the residuals found the estimates still confounded."] * bool(support.leftover),
        "For comparison we give crude, weighted (normalised weights) and matched estimates. The last "
        "seek partners for every treated row (ATT) or every row (ATE), and have "
        "Abadie and Imbens' bias correction and standard errors."
        if has_matched_estimate(support)
        else "For comparison we give crude and weighted (normalised weights) estimates.",
    ]


def _unseen(fit: Fit, support: Support) -> list[str]:
    if not support.unseen.any():
        return []
    lacked = "follow-up to the horizon" if isinstance(fit.model.task.outcome, TimeToEvent) else "outcome"
    return [
        f"A search of the covariates found {plural(int(support.unseen.sum()), 'row')} "
        f"({percent(support.unseen.mean())}) in regions where some arm had next to no {lacked}."
        + " The overlap-weighted effect gives them no weight."
        * support.overlaps(OVERLAP)
    ]


def _classic(fit: Fit) -> list[str]:
    real, outcome, settings = fit.replicate.train, fit.model.task.outcome, fit.model.settings
    if fit.classic is None:
        reason = obstacle(real, outcome) or "it would be slow on a table of this size"
        return [f"There is no classic doubly robust estimate, since {reason}."]
    models, rare = [], []
    if real.known_propensity is None:
        models.append(
            f"a {'multinomial ' if fit.classic.arms > 2 else ''}logistic regression of the treatment"
        )
    if isinstance(outcome, TimeToEvent):
        models.append("Cox models of each cause and of censoring in each arm")
        rare += ["censoring", "competing events"] if outcome.competing else ["censoring"]
    else:
        models.append(
            f"a {'linear' if outcome.has_noise else 'logistic'} regression of the outcome in each arm"
        )
    if not real.observed.all():
        models.append("a logistic regression of missing outcomes in each arm")
        rare.append("missing outcomes")
    subject = "The doubly robust estimate"
    if not settings.is_classic:
        subject = "We also give a classic doubly robust estimate, which"
    parts = [
        f"{subject} used {listing(models)}, with main effects only and no penalty, and weights normalised "
        "within each arm."
    ]
    if rare:
        parts.append(
            f"Its model of {' or '.join(rare)} would take no covariates in an arm with under {PER_COLUMN} "
            "cases for each column."
        )
    if settings.is_classic:
        parts.append(f"Each row's effect came from {settings.model.describe()}, over {settings.folds} folds.")
    return parts


def provenance(result: Result) -> dict[str, str]:
    study = result.study
    facts = {
        "Data": study.name + " (simulated)" * (study.simulated and "simulated" not in study.name.lower()),
        "Credit": study.credit,
        "SHA-256 of the data": study.sha256,
        "Seed": str(result.settings.seed),
        "Trained on": result.device,
        "Versions": ", ".join(
            [*(f"{p} {version(p)}" for p in PACKAGES), f"Python {platform.python_version()}"]
        ),
    }
    return {name: fact for name, fact in facts.items() if fact}
