import numpy as np
import pytest

from pssam_lightning.models.blending import (
    MEAN_ODDS,
    MEAN_SIZES,
    SHRUNK,
    effect_mix,
    outcome_weights,
    shrunk_mean,
)


def test_weights_approach_the_true_mix_with_many_rows_and_stay_even_with_few():
    rng = np.random.default_rng(0)
    outcomes, t = rng.normal(size=(5000, 2, 3)), rng.integers(0, 2, 5000)
    y = outcomes[np.arange(5000), t] @ [0.7, 0.3, 0] + rng.normal(size=5000)
    np.testing.assert_allclose(outcome_weights(outcomes, t, y, np.ones(5000)), [0.7, 0.3, 0], atol=0.04)
    np.testing.assert_allclose(
        outcome_weights(outcomes[:10] / 100, t[:10], y[:10], np.ones(10)), 1 / 3, atol=0.03
    )


@pytest.mark.parametrize("real", [0.0, 0.5, 1.0])
def test_the_r_loss_keeps_the_real_share_of_the_variation_and_mends_the_mean(real):
    rng = np.random.default_rng(1)
    x, propensity = rng.normal(size=8000), rng.uniform(0.2, 0.8, 8000)
    t = rng.binomial(1, propensity)
    y = (t - propensity) * (2 + real * x) + rng.normal(size=8000)
    outcomes = (np.arange(2) - propensity[:, None]) * (1 + x[:, None])
    columns = t, y, propensity, np.arange(8000) % 5, np.ones(8000)
    (kept,), constant = effect_mix(outcomes, np.zeros((8000, 0)), (), *columns)
    assert kept == pytest.approx(real, abs=0.06)
    assert kept + constant == pytest.approx(2, abs=0.07)


@pytest.mark.parametrize("right", [0, 1])
def test_the_r_loss_takes_the_effect_from_whichever_candidate_has_it_right(right):
    rng = np.random.default_rng(2)
    effects, t = rng.normal(size=(4000, 2)) + np.array([1, 5]), rng.integers(0, 2, 4000)
    y = (t - 0.5) * effects[:, right] + rng.normal(size=4000)
    columns = t, y, np.full(4000, 0.5), np.arange(4000) % 5, np.ones(4000)
    mix, constant = effect_mix(effects[:, :1] * [-0.5, 0.5], effects[:, 1:], (SHRUNK,), *columns)
    np.testing.assert_allclose(effects @ mix + constant, effects[:, right], atol=0.15)


def test_a_hopeless_candidate_gets_no_weight():
    rng = np.random.default_rng(3)
    signal, t = rng.normal(size=500), np.zeros(500, int)
    outcomes = signal[:, None, None] + rng.normal(size=(500, 1, 6)) * [0.1, 0.1, 50, 50, 50, 50]
    assert outcome_weights(outcomes, t, rng.normal(signal), np.ones(500))[2:].sum() < 1e-3


@pytest.mark.parametrize("seen", [-0.05, 0.1, 0.2, 1.5])
def test_the_mean_effect_is_the_average_of_true_ones_that_would_give_its_estimate(seen):
    rng = np.random.default_rng(3)
    truths = rng.normal(0, 0.1 * rng.choice(MEAN_SIZES, 400_000, p=MEAN_ODDS / MEAN_ODDS.sum()))
    truths += rng.normal(0, 0.05, len(truths))
    simulated = np.average(truths, weights=np.exp(-(((truths - seen) / 0.1) ** 2) / 2))
    assert shrunk_mean(seen, 0.1**2, 0.05**2) == pytest.approx(simulated, abs=0.004)


@pytest.mark.parametrize("z", [0.5, 2, 3, 5, 50])
def test_the_mean_effect_keeps_its_sign_and_moves_little_beside_its_error(z):
    assert max(z - 1, 0) < shrunk_mean(z, 1, 0) < z
