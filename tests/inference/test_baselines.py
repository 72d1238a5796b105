import numpy as np
import pytest
from scipy.special import expit

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.baselines import matched_effect, weighted_effect
from pssam_lightning.inference.matching import match
from pssam_lightning.settings import Matching


def matched(p, t, y, arms, settings, outcomes=None):
    ways = [
        match(np.column_stack([1 - p, p]), t, (arm, 1 - arm), settings, np.random.default_rng(0))
        for arm in arms
    ]
    return matched_effect(
        t, y, np.zeros((len(t), 2)) if outcomes is None else outcomes, ways, settings.replace
    )


def test_equal_weights_give_the_difference_of_means():
    rng = np.random.default_rng(0)
    t, y = np.repeat([0, 1], [700, 300]), rng.exponential(size=1000)
    estimate = weighted_effect(Sample(None, t, y), np.where(t, 5.0, 2.0))
    assert estimate.value == pytest.approx(y[700:].mean() - y[:700].mean())
    assert estimate.se == pytest.approx(np.sqrt(y[700:].var() / 300 + y[:700].var() / 700), rel=1e-3)


def test_abadie_imbens_worked_example():
    """Two treated rows share the first control, whose variance is (1 - 3)^2 / 2 from its neighbour."""
    p, t = expit(np.array([0.0, 0.2, 2.1, 0.1, 2.0])), np.array([1, 1, 1, 0, 0])
    estimate = matched(p, t, np.array([2.0, 5, 7, 1, 3]), [1], Matching())
    assert estimate.value == pytest.approx((1 + 4 + 4) / 3)
    assert estimate.se == pytest.approx(np.sqrt(4 + 1 + 1 + (2**2 - 2) * 2) / 3)


@pytest.mark.parametrize("arms", [[1], [1, 0]])
def test_without_replacement_the_error_is_that_of_paired_differences(arms):
    gaps = np.random.default_rng(0).normal(size=50)
    p, t = np.tile(np.linspace(0.1, 0.9, 50), 2), np.repeat([1, 0], 50)
    estimate = matched(p, t, np.append(gaps, np.zeros(50)) + 9 * p, arms, Matching(replace=False))
    assert (estimate.value, estimate.se) == pytest.approx((gaps.mean(), gaps.std() / np.sqrt(50)))


@pytest.mark.parametrize("arms", [[1], [1, 0]])
@pytest.mark.parametrize(("neighbours", "tied"), [(1, False), (4, False), (1, True)])
def test_the_standard_error_is_the_spread_over_cohorts(arms, neighbours, tied):
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(400):
        x = rng.integers(-1, 2, 500) if tied else rng.uniform(-1, 1, 500)
        t = rng.binomial(1, expit(1.5 * x))
        y = 2 * x + t * (1 + x) + rng.normal(size=500) * (1 + t)
        estimates.append(matched(expit(1.5 * x), t, y, arms, Matching(neighbours)))
    assert np.mean([e.se for e in estimates]) == pytest.approx(np.std([e.value for e in estimates]), rel=0.1)


def test_predicted_outcomes_remove_the_bias_of_poor_matches():
    """Forty neighbours among eleven controls are all of them, so plain matching gives the crude effect."""
    rng = np.random.default_rng(0)
    t = np.repeat([0, 1], [11, 89])
    x = rng.normal(size=100) + 2 * t
    y, p = 3 * x + t + 0.1 * rng.normal(size=100), expit(x)
    plain = matched(p, t, y, [1], Matching(40))
    corrected = matched(p, t, y, [1], Matching(40), np.column_stack([3 * x, 3 * x + 1]))
    assert plain.value == pytest.approx(y[11:].mean() - y[:11].mean()) and plain.value > 5
    assert corrected.low < 1 < corrected.high < 1.2


def test_no_match_gives_no_estimate():
    p, t = np.array([0.1, 0.2, 0.8, 0.9]), np.array([0, 0, 1, 1])
    assert matched(p, t, np.arange(4.0), [1, 0], Matching(caliper=0.01)) is None
