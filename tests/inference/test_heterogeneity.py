import numpy as np
import pytest
from scipy.special import expit, ndtr, stdtr

from pssam_lightning.analysis.targeting import Targeting
from pssam_lightning.core.sample import Sample
from pssam_lightning.inference import heterogeneity
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.modifiers import Modifiers
from tests.inference.test_scores import overlap_scores


def p_value(rng, binary, slope, rows=500):
    """For one cohort, from least squares in each arm and fold. The effect is constant if `slope` is 0."""
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 3))])
    t = rng.binomial(1, expit(0.7 * x[:, 1] - 0.5))
    mean = 0.1 + 0.5 * expit(x[:, 1] + x[:, 2]) + t * (0.1 + slope * (x[:, 3] > 0))
    y = rng.binomial(1, mean).astype(float) if binary else mean + rng.normal(0, 0.45, rows)
    folds, fitted = np.arange(rows) % 5, np.zeros((rows, 3))
    for fold in range(5):
        for column, (used, target) in enumerate([(t == 0, y), (t == 1, y), (t >= 0, t)]):
            train = used & (folds != fold)
            fitted[folds == fold, column] = x[folds == fold] @ np.linalg.lstsq(x[train], target[train])[0]
    scores = overlap_scores(t, y, fitted[:, :2], fitted[:, 2].clip(0.02, 0.98))
    return heterogeneity.rank_p_value(scores, heterogeneity.fold_ranks(fitted[:, :2], folds))


@pytest.mark.parametrize("binary", [False, True])
def test_a_constant_effect_is_seldom_rejected_and_a_varying_one_mostly(binary):
    rng = np.random.default_rng(0)
    assert np.mean([p_value(rng, binary, 0) < 0.05 for _ in range(600)]) <= 0.05
    assert np.mean([p_value(rng, binary, 0.28, rows=2000) < 0.05 for _ in range(50)]) >= 0.9


def test_ranks_ignore_shifts_between_folds_and_rounding():
    effect, folds = np.array([1, 2, 13, 12, 5, 5 + 1e-7]), np.repeat([0, 1, 2], 2)
    ranks = heterogeneity.fold_ranks(np.column_stack([np.zeros(6), effect]), folds)
    assert ranks.tolist() == [-0.25, 0.25, 0.25, -0.25, 0, 0]


def test_two_groups_are_compared_by_the_z_test():
    assert heterogeneity.equality_p_value([1, 11], np.diag([9, 16]), 1e9) == pytest.approx(
        2 * ndtr(-10 / 5), rel=1e-5
    )
    assert heterogeneity.equality_p_value([1], np.diag([9]), 1e9) is None


def test_groups_that_share_few_clusters_are_compared_by_a_paired_t_test():
    p = heterogeneity.equality_p_value([1, 7], np.array([[9, 8], [8, 16]]), 7)
    assert p == pytest.approx(2 * stdtr(7, -6 / 3))


def test_explained_share_is_adjusted_r_squared():
    share = heterogeneity.explained_share(np.array([0.0, 2, 4, 6]), np.array([0, 0, 2, 2]))
    assert share == pytest.approx(1 - (4 / 2) / (20 / 3))


def test_the_noise_of_a_ranking_is_read_from_folds_that_share_most_rows():
    rng = np.random.default_rng(0)
    signal, parts = rng.normal(size=4000), rng.normal(size=(5, 4000))
    noise = (parts.sum(0) - parts) / 2  # each fold leaves out one part, and has a variance of 1
    assert heterogeneity.rank_noise(np.sqrt(3) * signal + noise) == pytest.approx(1 / 4, abs=0.04)
    assert heterogeneity.rank_noise(noise) == pytest.approx(1, abs=0.04)


def modifiers(seed, bend):
    """Thirty clusters share their first column and much of their noise."""
    rng, cluster = np.random.default_rng(seed), np.arange(300) % 30
    x = np.column_stack([rng.normal(size=30)[cluster], rng.normal(size=300), rng.integers(0, 2, 300)])
    scores = 5 + bend * np.abs(x[:, 1]) + rng.normal(size=30)[cluster] + rng.normal(size=300)
    return Modifiers(x, scores, np.ones(300), cluster)


def test_the_test_without_a_model_keeps_its_level_in_clusters_and_finds_a_bend():
    assert 0.02 <= np.mean([modifiers(seed, 0).p_value() < 0.05 for seed in range(300)]) <= 0.075
    assert np.mean([modifiers(seed, 1).p_value() < 0.05 for seed in range(30)]) > 0.8


def test_a_few_heavy_clusters_cannot_show_variation():
    """Four of 40 clusters hold nearly all the weight, and the effect rises with a trait of the clusters."""
    rng = np.random.default_rng(0)
    cluster = np.arange(800) // 20
    x, t = np.linspace(-1, 1, 40, dtype=np.float32)[cluster, None], rng.binomial(1, 0.5, 800)
    y, half = rng.normal(3 * t * x[:, 0], 0.1), np.full((800, 2), 0.5)

    def p_value(weight):
        sample = Sample(x, t, y, weight / weight.mean(), cluster=cluster)
        return Targeting(CrossFit(sample, half, 0 * half, cluster % 5), 1, 1).variation_p_value

    assert p_value(np.ones(800)) < 0.01 < 0.1 < p_value(np.where(cluster % 13, 1.0, 20))
