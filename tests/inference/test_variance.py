"""Standard errors of survey designs, against R's survey package."""

import numpy as np
import pytest

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import doubly_robust
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.simultaneous import simultaneous_level
from pssam_lightning.inference.variance import Sampling

ROW = np.arange(1, 41)
CLUSTER, STRATA = ROW * 7 % 9, np.array([0, 0, 0, 0, 1, 1, 2, 2, 2])
WEIGHT, CONTROL, TREATED = 1.0 + ROW % 5, 3 + np.sin(ROW), 5 + np.cos(3 * ROW) + CLUSTER / 3


def scores(rows=slice(None)):
    values = np.column_stack([CONTROL, TREATED]) * WEIGHT[:, None]
    return Scores(values[rows], WEIGHT[rows], 0 * values[rows], sampling=Sampling(CLUSTER[rows], STRATA))


def test_standard_errors_equal_those_of_rs_survey():
    """survey 4.5: svymean and svyratio, on svydesign(~cluster, strata = ~stratum, weights = ~weight)."""
    eligible = (CLUSTER != 2) & (ROW % 3 > 0)  # it empties a cluster, which subset() goes on counting
    found = [scores().contrast(), scores().mean(1), scores().ratio(), scores(eligible).contrast()]
    expected = [
        (3.24366376356, 0.198815670459),
        (6.33252177735, 0.18283190618),
        (2.0501174703, 0.0760372055834),
        (3.71585563729, 0.350005097224),
    ]
    assert [(one.value, one.se) for one in found] == [pytest.approx(one, rel=1e-9) for one in expected]
    assert scores().within(eligible).contrast().se == pytest.approx(expected[3][1], rel=1e-9)


def test_an_interval_is_never_narrower_than_the_designs_t_interval():
    estimate = scores().contrast()
    assert estimate.high - estimate.value >= 2.4469 * estimate.se  # nine clusters less three strata


def test_a_p_value_is_five_percent_at_the_end_of_the_interval():
    influence, sampling = scores().influence(), scores().sampling
    margin = sampling.interval(0.0, influence).high
    assert sampling.p_value(margin, influence) == pytest.approx(0.05)


def test_the_simultaneous_level_of_independent_arms_is_tukeys():
    """The studentised range of four means has its 5% point at 3.633, which is a z of 2.569."""
    values = np.random.default_rng(0).normal(size=(20_000, 4))
    pairs = [(arm, other) for arm in range(4) for other in range(arm)]
    assert simultaneous_level(Scores(values, np.ones(20_000), values), pairs) == pytest.approx(
        0.9898, abs=4e-4
    )


def test_sampling_weights_that_go_with_the_outcome_leave_no_bias():
    """A weighted regression's own residuals would leave one, growing with its features."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        t, y = rng.integers(0, 2, 3000), rng.normal(size=3000)
        chance = np.where(t * y > 0, 0.25, 0.05)
        kept = rng.random(3000) < chance
        x, half = rng.normal(size=(kept.sum(), 40)).astype("f"), np.full((kept.sum(), 2), 0.5)
        sample = Sample(x, t[kept], y[kept], (1 / chance[kept]) / (1 / chance[kept]).mean())
        plain = CrossFit(sample, half, 0 * half, 0 * sample.t)
        adjusted = doubly_robust(plain.calibrated(Basis.of(x)), Basis.of(x), ())
        errors.append(adjusted.effect("ATE").value - plain.effect("ATE").value)
    assert abs(np.mean(errors)) < 0.02
