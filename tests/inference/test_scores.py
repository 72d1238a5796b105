from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import doubly_robust
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.support import Support
from pssam_lightning.inference.variance import Sampling


def crossfit(t, y, outcomes, p, **design):
    kind = Binary() if np.isin(y, (0, 1)).all() else Continuous()
    return CrossFit(Sample(None, t, y, **design), np.column_stack([1 - p, p]), outcomes, 0 * t, kind)


SCORES = [lambda *rows, whom=whom: crossfit(*rows).scores(whom) for whom in (ATE, ATT, OVERLAP)]
ate_scores, att_scores, overlap_scores = SCORES
T, Y = np.array([1, 1, 0, 0]), np.array([5.0, 3, 2, 0])
OUTCOMES, P = np.array([[1.0, 4], [2, 3], [1, 2], [1, 4]]), np.array([0.5, 0.25, 0.5, 0.2])


def seeded():
    """RandomState, because its stream never changes. 18 of the propensities need clipping."""
    rng = np.random.RandomState(0)
    x = rng.normal(size=400)
    p = expit(2 * x)
    t = (rng.uniform(size=400) < p).astype(int)
    return t, x + t * (1 + x) + rng.normal(size=400), np.column_stack([0.9 * x, 1.2 + 1.8 * x]), p


def test_ate_worked_example():
    scores = ate_scores(T, Y, OUTCOMES, P)
    np.testing.assert_allclose(np.diff(scores.values)[:, 0], [3 + 1 / 0.5, 1, 1 - 1 / 0.5, 3 + 1 / 0.8])
    value, influence = scores.average(np.array([-1, 1]))
    assert value == pytest.approx(2.3125)
    np.testing.assert_allclose(influence, [2.6875, -1.3125, -3.3125, 1.9375])


def test_att_worked_example():
    scores = att_scores(T, Y, OUTCOMES, P)
    np.testing.assert_allclose(np.diff(scores.values)[:, 0], [4, 1, -1, 0.25])
    value, influence = scores.average(np.array([-1, 1]))
    assert value == pytest.approx(2.125)
    np.testing.assert_allclose(influence, [3.75, -2.25, -2, 0.5])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (ate_scores, (0.8833101081188502, 0.1354871172461385)),
        (att_scores, (1.3944174343788454, 0.15010197997072475)),
    ],
)
def test_the_textbook_scores_equal_doublemls(scores, expected):
    """DoubleML 0.11.4's IRM, given these outcomes and the clipped propensities as external predictions.

    Its variance has n where ours has n - 1, and it makes no allowance for noise that an arm doesn't show.
    """
    found = scores(*seeded())
    estimate = replace(found, noise=None).contrast()
    assert (estimate.value, estimate.se * (399 / 400) ** 0.5) == pytest.approx(expected, rel=1e-12)
    assert found.contrast().se >= estimate.se


def test_the_reported_estimate_equals_doublemls_where_there_is_nothing_to_balance():
    """As in a trial. The same IRM has `normalize_ipw=True`."""
    nothing = Basis.of(np.zeros((400, 0)))
    estimate = doubly_robust(crossfit(*seeded()).calibrated(nothing), nothing, ()).effect(ATE)
    assert estimate.value == pytest.approx(0.8900393219175036, rel=1e-6)
    assert 1 < estimate.se / 0.1367783855238849 < 1.2


def test_interval_worked_example():
    """Squares of 1 and 9, half each: mean 5 and variance 16, so 2 x 16 x 25 / 16 = 50 degrees of freedom."""
    estimate = Sampling().interval(2.0, np.tile([1.0, -1, 3, -3], 4))
    margin = 2.008559 * np.sqrt(5 / 15)
    assert (estimate.low, estimate.high) == pytest.approx((2 - margin, 2 + margin), abs=1e-5)


def test_a_large_samples_interval_is_the_normal_one():
    estimate = Sampling().interval(0.0, np.random.default_rng(0).normal(size=100_000))
    assert estimate.high == pytest.approx(1.96 * estimate.se, rel=0.01)


@pytest.mark.parametrize("scores", SCORES)
def test_units_and_row_order_change_nothing_else(scores):
    t, y, outcomes, p = seeded()
    order = np.random.default_rng(0).permutation(len(t))
    base = scores(t, y, outcomes, p).contrast()
    moved = scores(t[order], 7 - 3 * y[order], 7 - 3 * outcomes[order], p[order]).contrast()
    assert (moved.value, moved.se, moved.low) == pytest.approx((-3 * base.value, 3 * base.se, -3 * base.high))


@pytest.mark.parametrize("scores", [ate_scores, overlap_scores])
def test_swapping_the_arms_changes_the_sign(scores):
    t, y, outcomes, p = seeded()
    base, swapped = (
        scores(t, y, outcomes, p).contrast(),
        scores(1 - t, y, outcomes[:, ::-1], 1 - p).contrast(),
    )
    assert (swapped.value, swapped.se) == pytest.approx((-base.value, base.se))


@pytest.mark.parametrize("scores", SCORES)
def test_a_right_propensity_makes_up_for_a_wrong_outcome_model(scores):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 100_000)
    p = expit(2 * x - 1)
    t = rng.binomial(1, p)
    y = 3 * x + t * (1 + x) + rng.normal(size=len(x))
    weight = dict(zip(SCORES, [None, p, p * (1 - p)], strict=True))[scores]
    estimate = scores(t, y, np.zeros((len(x), 2)), p).contrast()
    assert estimate.value == pytest.approx(np.average(1 + x, weights=weight), abs=0.05)


def test_risk_ratio_in_a_trial_has_the_textbook_interval():
    t, y = np.repeat([1, 0], 500), np.repeat([1.0, 0, 1, 0], [150, 350, 100, 400])
    scores = ate_scores(t, y, np.tile([0.2, 0.3], (1000, 1)), np.full(1000, 0.5))
    se, ratio = np.sqrt(1 / 150 - 1 / 500 + 1 / 100 - 1 / 500), scores.ratio()
    assert (ratio.value, ratio.se) == pytest.approx((1.5, 1.5 * se), rel=1e-3)
    assert np.log([1.5 / ratio.low, ratio.high / 1.5]) == pytest.approx(1.96 * se, rel=0.03)
    assert scores.mean(1).se == pytest.approx(np.sqrt(0.3 * 0.7 / 500), rel=1e-3)


def test_risks_stay_within_zero_and_one():
    scores = ate_scores(T, np.array([1.0, 1, 0, 0]), np.full((4, 2), 0.5), np.array([0.1, 0.1, 0.9, 0.9]))
    assert (scores.mean(1).value, scores.mean(1).high, scores.mean(0).low) == (1, 1, 0)
    assert scores.ratio() is None


def test_heavy_rows_that_happen_to_have_no_events_still_widen_the_interval():
    """Every risk is 0.1, so each row adds 0.09 times its squared weight to the variance."""
    t, p = np.repeat([1, 1, 0], [900, 20, 1000]), np.repeat([0.8, 0.03, 0.5], [900, 20, 1000])
    y = np.repeat([1.0, 0, 1, 0], [90, 830, 100, 900])
    risk = ate_scores(t, y, np.full((1920, 2), 0.1), p).mean(1)
    expected = np.sqrt(0.09 * np.sum(t / p**2)) / 1920
    assert risk.high - risk.value == pytest.approx(2 * expected, rel=0.1)


def test_a_risk_difference_stays_within_one():
    t, y = np.repeat([1, 0], 30), np.repeat([1.0, 0, 0], [29, 1, 30])
    estimate = ate_scores(t, y, np.tile([0.0, 0.97], (60, 1)), np.full(60, 0.5)).contrast()
    assert estimate.value == pytest.approx(29 / 30) and estimate.high == 1


def test_the_ratio_leaves_out_one_just_where_the_difference_leaves_out_zero():
    verdicts = set()
    for treated, control in np.ndindex(25, 25):
        t = np.repeat([1, 0], [700, 300])
        y = np.repeat([1.0, 0, 1, 0], [treated + 1, 699 - treated, control + 1, 299 - control])
        scores = ate_scores(t, y, np.full((1000, 2), y.mean()), np.full(1000, 0.7))
        difference, ratio = scores.contrast(), scores.ratio()
        assert ratio.low < ratio.value < ratio.high
        verdicts.add(
            (difference.low < 0 < difference.high, ratio.low < 1 < ratio.high, scores.p_value() > 0.05)
        )
    assert verdicts == {(True, True, True), (False, False, False)}


def test_clipping_follows_a_rare_treatment():
    t = np.repeat([1, 0], [2, 98])
    p = np.repeat([0.99, 0.01, 0.001], [2, 95, 3])
    support = Support(Sample(None, t), np.column_stack([1 - p, p]))
    assert (*support.floors, support.clipped) == pytest.approx((0.02, 0.002, 0.05))


@pytest.mark.parametrize("scores", SCORES)
def test_an_arm_without_events_is_not_certain(scores):
    """0 of 20 against 49 of 980 is no evidence: the exact limit for 0 of 20 is a risk of 0.17."""
    t, y = np.repeat([1, 0], [20, 980]), np.repeat([0.0, 1, 0], [20, 49, 931])
    found = scores(t, y, np.tile([0.05, 0.0], (1000, 1)), np.full(1000, 0.02))
    assert found.contrast().low < 0 < found.contrast().high
    assert found.mean(1).high == pytest.approx(0.17, abs=0.02)
