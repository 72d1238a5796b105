import numpy as np

from pssam_lightning.core.outliers import covariate_caps, outcome_caps

RNG = np.random.default_rng(0)
NORMAL, ARMS = RNG.normal(size=2000), np.arange(2000) % 2


def test_only_wild_outcomes_are_capped():
    low, high = outcome_caps(np.append([1e6], NORMAL[1:]), ARMS)
    assert low < NORMAL.min() and NORMAL.max() < high < 12


def test_a_small_arms_large_effect_and_a_rare_cost_are_not_capped():
    t = (np.arange(2000) < 16).astype(int)
    assert outcome_caps(NORMAL + 30 * t, t)[1] > (NORMAL + 30 * t).max()
    costs = np.where(np.arange(2000) < 30, 5000 + 2000 * NORMAL, 0)
    assert outcome_caps(costs, ARMS)[1] > costs.max()


def test_a_code_is_capped_however_common_and_ordinary_columns_are_not():
    ages = np.where(np.arange(2000) < 400, 9999, RNG.integers(20, 81, 2000))
    assert covariate_caps(ages) == (None, 95)
    assert covariate_caps(np.array([-99.0, 1, 2, 3, 4, 5])) == (0, None)
    for column in (NORMAL, np.exp(NORMAL), np.exp(NORMAL) * (NORMAL > 1.5), np.array([0.0, 1, 50])):
        assert covariate_caps(column) == (None, None)
