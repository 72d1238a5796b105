import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from pssam_lightning.inference.separation import classifier_auc, nearest_distances


@pytest.mark.parametrize("shift", [0, 1.5])
def test_auc_is_near_the_best_possible(shift):
    rng = np.random.default_rng(0)
    label = rng.binomial(1, 0.2, 20_000)
    x = rng.normal(size=(len(label), 4))
    x[:, 2] += shift * label
    assert classifier_auc(x, label, np.ones(len(x)), 0) == pytest.approx(ndtr(shift / np.sqrt(2)), abs=0.025)


def test_copies_under_the_other_label_give_chance():
    x = np.random.default_rng(0).normal(size=(300, 5))
    assert classifier_auc(np.vstack([x, x]), np.repeat([0, 1], 300), np.ones(600), 0) == pytest.approx(0.5)


def test_a_single_flag_is_learned_and_weights_can_undo_it():
    x, label = np.repeat([[0.0], [1], [0], [1]], [800, 200, 200, 800], axis=0), np.repeat([0, 1], 1000)
    assert classifier_auc(x, label, np.ones(2000), 0) == pytest.approx(0.8, abs=0.01)
    assert classifier_auc(x, label, np.where(x[:, 0] == label, 1.0, 4), 0) == pytest.approx(0.5, abs=0.01)


def test_one_row_in_a_group_gives_no_auc():
    assert classifier_auc(np.arange(30.0)[:, None], np.repeat([1, 0], [1, 29]), np.ones(30), 0) is None


def test_nearest_distances_equal_a_full_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 30)).astype(np.float32)
    synthetic = np.vstack([x[:5], rng.normal(size=(20, 30)).astype(np.float32)])
    apart, yardstick = nearest_distances(x, synthetic, np.arange(50), 0)
    np.testing.assert_allclose(np.sort(apart), np.sort(cdist(synthetic, x).min(axis=1)), rtol=1e-5)
    np.testing.assert_allclose(np.sort(yardstick), np.sort(np.sort(cdist(x[:50], x))[:, 1]), rtol=1e-5)
