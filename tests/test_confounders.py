"""Whole fits, under defaults, of tables on which regularised models go wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning import EffectEstimator
from pssam_lightning.core.sample import Sample
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.models.screening import promising
from pssam_lightning.settings import Propensity

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_trees_learn_a_wave_in_both_blends_and_are_saved(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": rng.integers(1800, size=1200), "age": rng.normal(size=1200)})
    wave = 1.3 * np.sin(frame.day.to_numpy() * 2 * np.pi / 300)
    t = rng.binomial(1, expit(wave))
    fitted = EffectEstimator().fit(frame, wave + rng.normal(size=1200), treatment=t)
    assert fitted.ate_.low < 0 < fitted.ate_.high and not fitted.warnings_
    assert np.corrcoef(fitted.effects_.propensity, wave)[0, 1] > 0.7
    assert np.corrcoef(fitted.predict_outcomes(frame)[:, 0], wave)[0, 1] > 0.9
    assert fitted.model_.propensity.trees and fitted.model_.outcome.trees
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(
        EffectEstimator.load(tmp_path / "model").predict_outcomes(frame), fitted.predict_outcomes(frame)
    )


def test_a_step_in_a_ratio_of_skewed_columns_is_adjusted_for():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 6))).add_prefix("x")
    frame["before"] = rng.lognormal(0, 0.8, 1500)
    frame["after"] = frame.before * rng.lognormal(0, 0.25, 1500)
    confounder = 2.0 * (np.abs(np.log(frame.after / frame.before)) > 0.17).to_numpy() - 1
    fitted = EffectEstimator().fit(
        frame, rng.normal(confounder), treatment=rng.binomial(1, expit(confounder))
    )
    assert fitted.ate_.low < 0 < fitted.ate_.high < 0.35 and fitted.metrics_["ate_supported"]
    assert fitted.metrics_["ate_classic"] > 0.7


def quick(**options):
    return EffectEstimator("pursuit", "none", Propensity(steps=30, splits=1), **options)


def test_small_sites_lose_no_confounding_by_being_pooled():
    rng = np.random.default_rng(0)
    site = np.append(np.arange(1200) // 4, 300 + np.arange(800) // 200)
    level = rng.normal(size=304)[site]
    frame = pd.DataFrame({"site": [f"S{number}" for number in site], "age": rng.normal(size=2000)})
    y, t = level + rng.normal(size=2000), rng.binomial(1, expit(level))
    ate = quick().fit(frame, y, treatment=t, categorical=["site"]).ate_
    assert ate.low < 0 < ate.high < 0.25  # the crude difference is 0.8


def test_screening_keeps_a_curve_and_a_product():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 700)).astype(np.float32)
    y = x[:, 5] ** 2 + x[:, 600] * x[:, 650] + x[:, 9] + rng.normal(size=800)
    assert {5, 9, 600, 650} <= set(promising(Sample(x, rng.integers(2, size=800), y), 150))


COLUMNS = (
    lambda rng, rows: rng.lognormal(0, rng.uniform(0.5, 3), rows),
    lambda rng, rows: rng.standard_cauchy(rows),
    lambda rng, rows: rng.poisson(rng.uniform(0.05, 3), rows),
    lambda rng, rows: rng.lognormal(size=rows) * (rng.random(rows) < 0.04),
    lambda rng, rows: np.arange(rows) < rng.integers(1, 6),
    lambda rng, rows: rng.normal(size=rows).round().clip(-1, 0.5),
)


@pytest.mark.parametrize("seed", range(12))
def test_skewed_tied_and_sparse_columns_give_an_estimate(seed):
    rng = np.random.default_rng(seed)
    rows, kinds = int(rng.choice([60, 200, 600])), rng.choice(COLUMNS, rng.integers(1, 6))
    x = np.column_stack([kind(rng, rows) for kind in kinds]).astype(float)
    ranks = x[:, 0].argsort().argsort() / rows - 0.5
    t = rng.binomial(1, expit(ranks))
    ate = quick().fit(x, np.arcsinh(x[:, 0]) + t + rng.normal(size=rows), treatment=t).ate_
    assert abs(ate.value - 1) < 4 * ate.se < 2.5


def test_a_cap_is_reported_only_where_it_changes_a_value():
    rng, capped = np.random.default_rng(0), 0
    for _ in range(150):
        x = np.column_stack([kind(rng, 300) for kind in (*COLUMNS, *COLUMNS[:1] * 4)]).astype(float)
        frame = pd.DataFrame(x).add_prefix("x")
        for part in Encoding.fit(frame).parts:
            if (part.floor, part.ceiling) != (None, None):
                capped += 1
                assert len(part.wild(frame[part.name]))
    assert capped > 100


def test_the_lead_is_the_same_whatever_the_seed(shared):
    table = pd.read_csv(shared / "tables" / "lalonde.csv")
    covariates = table[["age", "educ", "race", "married", "nodegree", "re74", "re75"]]
    fits = [quick(random_state=seed).fit(covariates, table.re78, treatment=table.treat) for seed in range(4)]
    assert {(fit.metrics_["ate_supported"], fit.metrics_["att_supported"]) for fit in fits} == {(0, 1)}
