import numpy as np
import pytest
from scipy import stats

from pssam_lightning.inference.comparison import paired_p_value


def test_worked_example():
    # Differences 1, 2, 3 have mean 2 and variance 1. With two degrees of freedom, p = 1 - t / sqrt(2 + t^2).
    first, second = np.array([2.0, 4, 6]), np.array([1.0, 2, 3])
    assert paired_p_value(first, second) == pytest.approx(1 - np.sqrt(12 / 14))  # t^2 = 4 / (1/3)
    assert paired_p_value(first, second, 1 / 6) == pytest.approx(1 - np.sqrt(8 / 10))  # t^2 = 4 / (1/3 + 1/6)


@pytest.mark.parametrize("seed", range(5))
def test_plain_test_equals_scipy_and_the_correction_only_weakens_it(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 5 + 10 * seed))
    plain = paired_p_value(first, second)
    assert plain == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert plain == paired_p_value(second, first)
    assert plain < paired_p_value(first, second, 0.25) <= 1


@pytest.mark.parametrize("first", [[], [1.0], [1.0, 1.0], [0.0, 0.0]])
def test_no_p_value_without_spread(first):
    assert paired_p_value(np.array(first), np.zeros(len(first))) is None
