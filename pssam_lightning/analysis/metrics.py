"""The numbers of metrics.json."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from pssam_lightning.analysis.accuracy import accuracy
from pssam_lightning.analysis.results import Fit
from pssam_lightning.analysis.samples import samples, smd_scale
from pssam_lightning.core.folds import fold_of
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Study
from pssam_lightning.inference import losses
from pssam_lightning.inference.balance import largest_ks, smd
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.separation import classifier_auc
from pssam_lightning.inference.variance import Estimate
from pssam_lightning.models.rule import Rule

KEYS = {ATE: ("ate", ""), ATT: ("att", "att_"), OVERLAP: ("overlap_effect", "overlap_")}  # effect, means
IN_ANY_POPULATION = ("autoc", "qini", "policy_gain")  # they take one in which the arms overlap


def fit_metrics(fit: Fit, study: Study, rule: Rule | None = None) -> dict[str, float]:
    """Keys that don't apply are absent."""
    real, truth = fit.replicate.train, fit.replicate.truth
    metrics = {"rows": float(len(real))}
    if study.outcome is not None:
        metrics["rows_observed"] = float(real.observed.sum())
    if real.cluster is not None:
        metrics["clusters"] = float(len(np.unique(real.cluster)))
    if crossfit := fit.crossfit:
        metrics |= _effects(fit, crossfit, study) | _targeting(fit, study)
    if rule:
        metrics |= _flat("policy_gain", rule.gain)
    if fit.outcomes is not None:
        metrics |= _losses(fit)
    if fit.taught is not None:
        metrics["taught"] = float(fit.taught)
    metrics |= {"clipped_share": fit.support.clipped} | _balance(fit)
    if fit.model.outcome is not None and fit.outcomes is not None:
        metrics |= fit.model.outcome.metrics(fit.replicate, fit.propensity, fit.outcomes, metrics)
    known = {"true_ate": truth.train_ate, "true_att": truth.train_att}
    return metrics | accuracy(fit.model, fit.replicate) | {k: v for k, v in known.items() if v is not None}


def arm_key(name: str, study: Study, arm: int) -> str:
    """With several arms, a key names the one that it is about."""
    return name if len(study.arms) == 2 or name.endswith("_control") else f"{name}[{study.arms[arm]}]"


def lead_key(metrics: Mapping[str, float]) -> str:
    """Of the effect that leads, whose metrics stand first. Empty if there is none."""
    effects = [effect for effect, _ in KEYS.values()]
    return next((name for key in metrics if (name := key.partition("[")[0]) in effects), "")


def unsupported(key: str, metrics: Mapping[str, float]) -> str:
    """What an estimate needs and the data don't support, such as "an ATE". Empty if they do."""
    if key.startswith("hazard_ratio"):  # it is weighted as the leading effect is
        key = lead_key(metrics)
    if key.startswith(IN_ANY_POPULATION):
        return "" if any(metrics.get(f"{effect}_supported") for effect, _ in KEYS.values()) else "any effect"
    population = ATT if key.startswith("att") else OVERLAP if key.startswith("overlap") else ATE
    name = population.lower() if population == OVERLAP else population
    return "" if metrics.get(f"{KEYS[population][0]}_supported", 1) else f"an {name}"


def _flat(name: str, estimate: Estimate) -> dict[str, float]:
    return {name if part == "value" else f"{name}_{part}": value for part, value in asdict(estimate).items()}


def _effects(fit: Fit, crossfit: CrossFit, study: Study) -> dict[str, float]:
    metrics: dict[str, float] = {}
    plain = fit.unaugmented_crossfit if fit.model.settings.augment.active else None
    survival = fit.survival
    for population in crossfit.estimands:
        (key, prefix), scores = KEYS[population], crossfit.scores(population)
        for arm in range(1, crossfit.arms):
            estimates = {key: scores.contrast(arm)}
            estimates |= {prefix + name: mean for name, mean in crossfit.means(population, arm).items()}
            if survival:
                estimates |= {prefix + name: one for name, one in survival.estimates(population, arm).items()}
                if population == crossfit.lead and (ratio := survival.hazard_ratios[arm]):
                    estimates["hazard_ratio"] = ratio
            if plain and population != OVERLAP:
                estimates[f"{key}_unaugmented"] = plain.effect(population, arm)
            if fit.classic:
                estimates[f"{key}_classic"] = fit.classic.effect(population, arm)
            for name, estimate in estimates.items():
                metrics |= _flat(arm_key(name, study, arm), estimate)
            metrics[f"{arm_key(key, study, arm)}_p"] = scores.p_value(arm)
    if survival:
        metrics["horizon"] = survival.outcome.horizon
    if study.kind.is_risk or survival:
        metrics["events"] = float(crossfit.events.sum())
    return metrics | {
        f"{KEYS[name][0]}_supported": float(crossfit.allows(name)) for name in crossfit.estimands
    }


def _targeting(fit: Fit, study: Study) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for arm, targeting in fit.targeting.items():
        for name, estimate in targeting.areas.items():
            metrics |= _flat(arm_key(name, study, arm), estimate)
        metrics[f"{arm_key('variation', study, arm)}_p"] = targeting.variation_p_value
    return metrics


def _losses(fit: Fit) -> dict[str, float]:
    """Without cross-fitting, only the rows that were kept for validation are out of sample."""
    assert fit.outcomes is not None
    real, settings = fit.replicate.train, fit.model.settings
    held_out: np.ndarray = (
        fit.folds if fit.folds is not None else fold_of(real, settings.seed, fit.replicate.number, 1) == 0
    )
    reference = losses.reference_outcomes(real, fit.support.arms, held_out)
    rows = slice(None) if fit.folds is not None else held_out
    observation = None if fit.observation is None else fit.observation[rows]
    columns = real.take(rows), fit.propensity[rows], reference[rows], held_out[rows]
    if len(np.unique(real.t[rows])) < fit.support.arms:
        return {}
    judge, predicted = CrossFit(*columns, fit.model.task.outcome, observation), fit.outcomes[rows]
    return {
        loss.__name__: loss(judge, predicted) for loss in (losses.outcome_loss, losses.r_loss, losses.dr_loss)
    }


def _balance(fit: Fit) -> dict[str, float]:
    """The worst of the arms, each against the control."""
    real, metrics = fit.replicate.train, {}
    missing = fit.replicate.encoding.layout.missing
    scale = smd_scale(fit, fit.support.lead)
    if fit.outcomes is not None:
        weights = fit.support.weights(fit.support.lead)
        metrics["smd_weighted"] = float(np.abs(smd(real.x, real.t, weights, scale, missing)).max())
    for name, sample in samples(fit).items():
        metrics[f"smd_{name}"] = float(np.abs(smd(sample.x, sample.t, sample.weight, scale, missing)).max())
        metrics[f"ks_{name}"] = largest_ks(sample.chances, sample.t, sample.weight)
        if name != "matched" and (aucs := _aucs(sample, fit.model.settings.seed)):
            metrics[f"auc_{name}"] = max(aucs)
    return metrics


def _aucs(sample: Sample, seed: int) -> list[float]:
    labels = (np.select([sample.t == arm, sample.t == 0], [1, 0], -1) for arm in range(1, sample.t.max() + 1))
    return [
        auc for label in labels if (auc := classifier_auc(sample.x, label, sample.weight, seed)) is not None
    ]
