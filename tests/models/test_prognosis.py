import numpy as np
import pytest

from benchmarks.mixtures import Mixture
from pssam_lightning.models.prognostic.ica import pair_up
from pssam_lightning.models.prognostic.prognosis import find, linear_score


def chosen_sources(mixture, **options):
    replicate = mixture.replicate(1, 0)
    rows = replicate.train
    found = find(rows.x, rows.t, rows.y, False, np.random.default_rng(0), **options)
    _, order, _ = pair_up(replicate.truth.sources, (rows.x - found.mean) @ found.unmixing)
    return found, [np.flatnonzero(arm[order]).tolist() for arm in found.chosen]


@pytest.mark.parametrize(
    "mixture", [Mixture("uniform", 2000, 6, 6), Mixture("laplace uniform beta", 2000, 7, 40, 0.5)]
)
def test_both_numbers_come_from_the_data_and_each_arm_has_its_own(mixture):
    found, sources = chosen_sources(mixture)
    assert found.unmixing.shape[1] == mixture.sources
    assert sources[0][:2] == [0, 1] and sources[1] == [0, 1, 2, 3]
    assert len(sources[0]) <= 2 + bool(mixture.noise)  # components share noise, so one can correct another


def test_a_given_k_takes_that_many_and_no_remainder():
    found, sources = chosen_sources(Mixture("uniform", 2000, 5, 20), k=2, components=9)
    assert found.unmixing.shape[1] == 5  # the rank
    assert sources[0] == [0, 1] and len(sources[1]) == 2
    assert not found.remainder.any()


def test_many_weak_covariates_are_held_by_the_remainder():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(1500, 80)), rng.integers(2, size=1500)
    mean = x.sum(1) / 80**0.5
    found = find(x, t, rng.normal(mean), False, rng)
    score = x @ np.column_stack([found.unmixing[:, found.chosen[0]], found.remainder[:, 0]])
    assert np.corrcoef(score @ np.linalg.lstsq(score, mean)[0], mean)[0, 1] > 0.9


def test_a_score_less_its_optimism_fits_no_better_than_on_new_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5300, 150))
    y = rng.normal(x.sum(1) / 150**0.5)
    weights, optimism = linear_score(x[:300], y[:300], np.empty((300, 0)))
    score = x @ weights
    on_new = np.corrcoef(score[300:], y[300:])[0, 1]
    assert np.corrcoef(score[:300], y[:300])[0, 1] > on_new + 0.2
    assert np.corrcoef(score[:300] - optimism, y[:300])[0, 1] == pytest.approx(on_new, abs=0.1)


def test_noise_gets_no_linear_score():
    rng = np.random.default_rng(0)
    assert not linear_score(rng.normal(size=(200, 30)), rng.normal(size=200), np.empty((200, 0)))[0].any()
