import numpy as np
import pytest
from scipy import stats

from pssam_lightning.inference import differences
from pssam_lightning.inference.variance import Sampling


def test_a_sparse_table_has_an_exact_test_and_a_constant_has_none():
    t, rare = np.repeat([0, 1], [30, 20]), np.arange(50) >= 46
    assert differences.levels_p_value(rare, t) == pytest.approx(stats.hypergeom.pmf(4, 50, 4, 20))
    for test in (differences.levels_p_value, differences.means_p_value, differences.ranks_p_value):
        assert np.isnan(test(np.ones(50), t))
    assert np.isnan(differences.design_p_value(np.ones((50, 1)), t, np.ones(50), Sampling()))


def test_visits_that_every_cluster_has_differ_by_nothing():
    cluster, visit = np.divmod(np.arange(404), 4)
    t, weight = (cluster < 37).astype(int), np.ones(404)
    assert differences.design_p_value(np.eye(4)[visit], t, weight, Sampling(cluster)) == 1


def test_the_test_for_a_design_keeps_its_level_where_pearsons_does_not():
    rng, cluster, rejected = np.random.default_rng(0), np.repeat(np.arange(60), 10), []
    for _ in range(200):
        t, weight = rng.integers(0, 3, 60)[cluster], rng.uniform(0.3, 1.7, 600)
        levels = np.digitize(rng.normal(size=60)[cluster] + rng.normal(size=600), [-0.6, 0.6])
        tests = (
            differences.design_p_value(np.eye(3)[own], t, weight, Sampling(cluster))
            for own in (levels, np.where(cluster % 2, t, levels))
        )
        rejected.append(np.array([*tests, differences.levels_p_value(levels, t)]) < 0.05)
    level, power, naive = np.mean(rejected, axis=0)
    assert 0.01 < level < 0.09 and power > 0.95 and naive > 0.25
