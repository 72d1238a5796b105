from dataclasses import replace

import numpy as np
import pytest

from pssam_lightning.analysis import metrics as measures
from pssam_lightning.core.study import Study
from pssam_lightning.settings import Augment, Matching
from tests.analysis.fits import finished, with_outcome


def fit_metrics(fit):
    return measures.fit_metrics(
        fit, Study("", "drug", None if fit.outcomes is None else "result", kind=fit.model.task.outcome)
    )


def test_effects_are_near_the_truth_and_copies_balance_the_arms():
    fit = finished().first
    metrics, real = fit_metrics(fit), fit.replicate.train
    for key in ("ate", "att"):
        assert abs(metrics[key] - 2) < 3 * metrics[f"{key}_se"] < 0.3
        assert metrics[f"{key}_low"] < metrics[key] < metrics[f"{key}_high"]
    old, new = (real.covariates.age[real.t == arm] for arm in (0, 1))
    gap = (new.mean() - old.mean()) / np.sqrt((new.var() + old.var()) / 2)
    assert metrics["smd_before"] == pytest.approx(gap, rel=1e-5)
    assert metrics["smd_augmented"] < 0.1 and metrics["ks_augmented"] < 0.05 < metrics["ks_before"]
    assert 0.45 < metrics["auc_augmented"] < 0.56 < metrics["auc_before"]


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({}, ("risk", "overlap_")),
        ({"outcome": None}, ("ate", "att")),
        ({"folds": 1}, ("ate", "att")),
        ({"augment": Augment("none")}, ("augmented",)),
        ({"matching": Matching(caliper=1e-9)}, ("matched",)),
    ],
)
def test_keys_that_do_not_apply_are_absent(options, absent):
    metrics = fit_metrics(finished(**options).first)
    assert not [key for key in metrics for part in absent if part in key]
    assert metrics["rows"] == 800 and np.isfinite(list(metrics.values())).all()


def test_skipped_augmentation_describes_the_exported_table():
    fit = finished().first
    metrics = fit_metrics(
        replace(
            fit, balanced=replace(fit.balanced, synthetic=None, skipped="for a reason", weight=np.ones(800))
        )
    )
    assert metrics["smd_augmented"] == metrics["smd_before"]


def test_risks_agree_with_the_difference_and_the_ratio():
    metrics = fit_metrics(finished(outcome="binary").first)
    assert metrics["risk_treated"] - metrics["risk_control"] == pytest.approx(metrics["ate"])
    assert metrics["att_risk_treated"] / metrics["att_risk_control"] == pytest.approx(
        metrics["att_risk_ratio"]
    )


def test_an_arm_without_events_has_no_ratio():
    result = finished(outcome="binary")
    real = result.first.replicate.train
    assert not [key for key in fit_metrics(with_outcome(result, real.y * real.t).first) if "ratio" in key]


def test_poor_overlap_is_flagged_and_adds_the_overlap_weighted_effect():
    metrics = fit_metrics(finished(logit=lambda x: 5 * x).first)
    assert (metrics["ate_supported"], metrics["att_supported"]) == (0, 0)
    assert metrics["overlap_effect_low"] < 2 < metrics["overlap_effect_high"]
