import warnings

import numpy as np
import pytest

from benchmarks.mixtures import SHAPES
from pssam_lightning.data.datasets.sources import SourcesDataModule
from pssam_lightning.models.prognostic.ica import Axes, pair_up, unmix


def mixed(shape, sources=4, covariates=20, noise=0.0):
    rng = np.random.default_rng(0)
    u = SHAPES[shape](rng, (3000, sources))
    u = (u - u.mean(0)) / u.std(0)
    x = rng.normal(u @ rng.normal(size=(sources, covariates)), noise).astype(np.float32).astype(float)
    return u, x - x.mean(0)


@pytest.mark.parametrize("shape", ["laplace", "uniform", "exponential", "beta"])
def test_sources_are_recovered_at_the_rank(shape):
    u, x = mixed(shape)
    weights, converged = unmix(x, Axes.of(x, 50).whitening, np.random.default_rng(0))
    assert converged and weights.shape == (20, 4)
    assert np.abs(np.corrcoef(u.T, (x @ weights).T)[:4, 4:]).max(1).min() > 0.98


def test_no_start_ends_at_a_false_peak_of_the_papers_waves():
    replicate = SourcesDataModule(covariates=8).replicate(1, 0)
    x = replicate.train.x - replicate.train.x.mean(0, dtype=float)
    whitening = Axes.of(x, 50).whitening
    for seed in range(20):
        weights, _ = unmix(x, whitening, np.random.default_rng(seed))
        assert np.abs(pair_up(replicate.truth.sources, x @ weights)[2]).min() > 0.95


def test_the_number_of_noisy_sources_is_among_those_tried():
    _, x = mixed("laplace", sources=6, covariates=40, noise=1.0)
    assert Axes.of(x, 50).likely_counts() == [6, 40]


def test_gaussian_sources_are_only_rotated_and_raise_no_warning():
    u, x = mixed("gaussian", sources=15)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        weights, converged = unmix(x, Axes.of(x, 50).whitening, np.random.default_rng(0))
    z = x @ weights
    assert not converged
    np.testing.assert_allclose(np.cov(z.T, bias=True), np.eye(15), atol=1e-6)
    np.testing.assert_allclose(z @ np.linalg.lstsq(z, u)[0], u, atol=1e-4)


def test_columns_pair_up_whatever_their_order_and_sign():
    u, _ = mixed("uniform")
    ours, theirs, correlations = pair_up(u, u[:, [2, 0, 3]] * [1, -5, 1])
    assert (ours.tolist(), theirs.tolist()) == ([0, 2, 3], [1, 0, 2])
    np.testing.assert_allclose(correlations, [-1, 1, 1])
