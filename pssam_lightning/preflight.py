"""Checks of the settings against the data, before any training."""

import numpy as np
from sklearn.base import is_classifier

from pssam_lightning.analysis.benefit import subgroup_names
from pssam_lightning.data.tables.cells import find_column
from pssam_lightning.errors import InputError
from pssam_lightning.records import Ints, Replicate, Study
from pssam_lightning.settings import Settings
from pssam_lightning.settings.models import Learner


def check(replicate: Replicate, study: Study, settings: Settings) -> None:
    controls, treated = np.bincount(replicate.train.t, minlength=2)
    if min(controls, treated) < 2 * settings.folds:
        raise InputError(
            f"There are {treated} treated rows and {controls} controls, and folds={settings.folds} "
            f"needs {2 * settings.folds} in each arm."
        )
    if not replicate.train.x.std(0).any():
        raise InputError("Every covariate is constant, so there is nothing to adjust for.")
    subgroup_names(settings, replicate.encoding.columns)
    for model in (settings.model, settings.labeller):
        if isinstance(model, Learner) and is_classifier(model.estimator):
            _check_classifier(model.estimator)
            if study.outcome is not None and not study.binary:
                name = type(model.estimator).__name__
                raise InputError(
                    f"{name} is a classifier, but {study.outcome} is continuous. Give a regressor."
                )
    if settings.propensity.classifier is not None:
        _check_classifier(settings.propensity.classifier)


def _check_classifier(classifier: object) -> None:
    if not hasattr(classifier, "predict_proba"):
        raise InputError(f"{classifier!r} gives no probabilities. Give a classifier with predict_proba.")


def strata(replicate: Replicate, settings: Settings) -> Ints | None:
    """The groups of exact matching."""
    if not settings.matching.exact:
        return None
    names = [find_column(name, replicate.encoding.columns) for name in settings.matching.exact]
    groups = replicate.train.covariates.groupby(names, dropna=False, observed=True).ngroup().to_numpy()
    if not np.intersect1d(groups[replicate.train.t == 0], groups[replicate.train.t == 1]).size:
        raise InputError(f"matching.exact: no treated row agrees with a control on {', '.join(names)}.")
    return groups
