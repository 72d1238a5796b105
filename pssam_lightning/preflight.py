"""Checks of the settings against the data, before any training."""

from typing import Any

import numpy as np
from pytorch_lightning import Callback
from sklearn.base import is_classifier

from pssam_lightning.analysis.features import named_covariates
from pssam_lightning.analysis.names import Names
from pssam_lightning.analysis.policy import arm_costs
from pssam_lightning.analysis.projection import projection_design
from pssam_lightning.augment.matching import exact_groups
from pssam_lightning.core.study import Study
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import InputError
from pssam_lightning.inference.classic import obstacle
from pssam_lightning.nn.modules.custom import CustomNetwork
from pssam_lightning.settings import Settings
from pssam_lightning.settings.models import Classic, Custom, ModelSettings, OwnLearner
from pssam_lightning.settings.plugins import short_name


def check(replicate: Replicate, study: Study, settings: Settings) -> None:
    rows = replicate.train
    known = rows.t if study.outcome is None else rows.t[rows.observed]
    if (sizes := np.bincount(known, minlength=len(study.arms))).min() < 2 * settings.folds:
        raise InputError(
            f"Replicate {replicate.number} has too few rows ({study.counted(sizes)}): folds={settings.folds} "
            f"needs {2 * settings.folds} in each arm."
        )
    if rows.cluster is not None and (clusters := len(np.unique(rows.cluster))) < settings.folds:
        raise InputError(f"folds={settings.folds} needs as many clusters, and there are {clusters}.")
    if replicate.encoding.columns and not np.ptp(rows.x, axis=0).any():
        raise InputError("Every covariate is constant, so there is nothing to adjust for.")
    named_covariates("report.subgroups", settings.report.subgroups, replicate.encoding.columns)
    Names.of(study, replicate.encoding, settings.report.labels)
    if study.outcome is None and (settings.report.projection or settings.report.better):
        raise InputError("report.projection and report.better need an outcome. Name it in dataset.outcome.")
    if settings.report.projection:
        projection_design(replicate, settings.report.projection)
    arm_costs(settings.policy, study)
    exact_groups(replicate, settings)
    for model in settings.models() if study.outcome is not None else ():
        _check_model(model, replicate, study)
    if settings.propensity.classifier is not None:
        _check_classifier(settings.propensity.classifier)
    if settings.augment.name == "custom":
        _require(settings.augment.generator, "augment.generator", "fit", "sample")
    for label, callback in settings.trainer.callbacks.items():
        if not isinstance(callback, Callback | None):
            raise InputError(f"trainer.callbacks.{label} is {callback!r}. Give a pytorch_lightning.Callback.")


def _check_model(model: ModelSettings, replicate: Replicate, study: Study) -> None:
    if model.two_arms_only and len(study.arms) > 2:
        raise InputError(
            f"The model {model.name} is defined for two arms, and {study.treatment} has {len(study.arms)}. "
            "Choose another model, or two arms with dataset.treated and dataset.control."
        )
    if isinstance(model, Classic) and (reason := obstacle(replicate.train, study.kind)):
        raise InputError(
            f"The model classic can't be fitted: {reason}. Name fewer covariates, or choose model=auto."
        )
    if isinstance(model, Custom):
        CustomNetwork(1, study.task(replicate.encoding.layout), model)
    if isinstance(model, OwnLearner):
        _require(
            model.estimator, "model.estimator", "fit", "effect" if model.estimates_effects else "predict"
        )
        if len(study.arms) > 2 and getattr(model.estimator, "discrete_treatment", True) is False:
            raise InputError(
                f"{short_name(model.estimator)} would take the arms for doses. Set discrete_treatment=True."
            )
        if not model.estimates_effects and is_classifier(model.estimator):
            _check_classifier(model.estimator)
            if study.kind.has_noise:
                name = short_name(model.estimator)
                raise InputError(
                    f"{name} is a classifier, but {study.outcome} is {study.kind.described}. "
                    "Give a regressor."
                )


def _require(value: Any, key: str, *methods: str) -> None:
    if isinstance(value, type):
        raise InputError(f"{key} is the class {value.__name__}. Give an object: {value.__name__}().")
    if not all(hasattr(value, method) for method in methods):
        raise InputError(f"{key} is {value!r}. Give an object with {' and '.join(methods)}.")


def _check_classifier(classifier: object) -> None:
    if not hasattr(classifier, "predict_proba"):
        raise InputError(f"{classifier!r} gives no probabilities. Give a classifier with predict_proba.")
