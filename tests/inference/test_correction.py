"""The kernel fit to what the outcome model missed, and the check for what is left after it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.correction import Coordinates
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import checked, doubly_robust
from pssam_lightning.inference.kernel import NUGGET, undersmoothed
from pssam_lightning.inference.populations import ATE, OVERLAP


def test_the_kernel_fit_is_a_gaussian_process_with_the_laplace_kernel():
    rng = np.random.default_rng(0)
    points, values, queries = rng.normal(size=(200, 3)), rng.normal(size=(200, 2)), rng.normal(size=(50, 3))
    process = GaussianProcessRegressor(Matern(nu=0.5), alpha=NUGGET, optimizer=None).fit(points, values)
    np.testing.assert_allclose(undersmoothed(points, values, queries), process.predict(queries), atol=1e-8)


def test_cells_of_a_large_table_keep_a_step_sharp():
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(5000, 2)), rng.normal(size=(2000, 2))
    fitted = undersmoothed(points, np.sign(points.sum(1, keepdims=True)), queries)[:, 0]
    assert np.mean(fitted * np.sign(queries.sum(1))) > 0.95


def nuisances(confounder, seed, rows=1500, width=12, first=0):
    """Models that learned nothing. The one direction is the sum of the two columns from `first` on."""
    rng = np.random.default_rng(seed)
    x, folds = rng.normal(size=(rows, width)).astype(np.float32), np.arange(rows) % 5
    pull = confounder(x)
    t, along = rng.binomial(1, expit(pull)), x[:, first : first + 2].sum(1, keepdims=True) / 2**0.5
    directions = [
        Coordinates(train, along[train], held_out, along[held_out], np.arange(width))
        for train, held_out in ((np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5))
    ]
    sample = Sample(x, t, rng.normal(pull + t))
    return CrossFit(sample, np.full((rows, 2), 0.5), np.zeros((rows, 2)), folds), Basis.of(x), directions


def estimate(*args, **options):
    return checked(doubly_robust(*nuisances(*args, **options)))


@pytest.mark.parametrize(
    "confounder",
    [lambda x: np.abs(x[:, 0] + x[:, 1]) - 1.1, lambda x: 1.8 * np.tanh(x[:, 5]) * np.tanh(x[:, 9])],
    ids=["along the direction", "in a pair of other columns"],
)
def test_the_correction_removes_what_both_models_missed(confounder):
    found = [estimate(confounder, seed) for seed in range(4)]
    assert np.mean([one.effect(ATE).value for one in found]) == pytest.approx(1, abs=0.12)
    assert doubly_robust(*nuisances(confounder, 0)[:2], ()).effect(ATE).value > 1.4


def test_without_such_a_confounder_it_costs_next_to_nothing():
    parts = [nuisances(lambda x: 0.5 * x[:, 3], seed) for seed in range(6)]
    corrected, plain = (
        np.mean([doubly_robust(*part[:2], part[2] if use else ()).effect(ATE).se for part in parts])
        for use in (True, False)
    )
    assert corrected < 1.05 * plain


def test_a_corrected_effect_is_offered_with_an_allowance_for_bias():
    found = estimate(lambda x: np.abs(x[:, 0] + x[:, 1]) - 1.1, 0)
    scores = found.scores(ATE)
    assert found.allows(ATE)
    assert scores.contrast().se > 1.15 * replace(scores, blur=None).contrast().se


def test_more_pairs_than_the_kernels_hold_fail_the_check():
    found = estimate(lambda x: 0.35 * np.sign(x[:, :6] * x[:, 6:12]).sum(1), 0, rows=2000, width=20, first=18)
    assert found.effect(ATE).low > 1 and not found.allows(ATE)
    assert max(found.leftover.columns) < 12


@pytest.mark.parametrize("population", [ATE, OVERLAP])
def test_given_the_nuisances_swapping_the_arms_flips_the_sign_exactly(population):
    crossfit, basis, directions = nuisances(lambda x: np.abs(x[:, 0] + x[:, 1]) - 1.1, 0, rows=500)
    swapped = replace(crossfit, sample=replace(crossfit.sample, t=1 - crossfit.sample.t))
    one, other = (
        doubly_robust(given.calibrated(basis), basis, directions).effect(population)
        for given in (crossfit, swapped)
    )
    assert (other.value, other.low, other.high) == pytest.approx((-one.value, -one.high, -one.low), abs=1e-5)
