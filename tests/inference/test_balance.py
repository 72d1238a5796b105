import numpy as np
import pytest
from scipy.stats import ks_2samp

from pssam_lightning.inference import balance


def test_smd_worked_example_with_a_constant_column():
    x, t = np.array([[1, 7], [3, 7], [0, 7], [0, 7], [3, 7]], np.float32), np.array([1, 1, 0, 0, 0])
    scale = balance.pooled_sd(x, t)
    np.testing.assert_allclose(scale, [np.sqrt((2 + 3) / 2), 0], atol=1e-12)
    weight = np.array([1.0, 1, 1, 0, 3])
    np.testing.assert_allclose(balance.smd(x, t, weight, scale)[0], [(2 - 2.25) / scale[0], 0], atol=1e-12)
    np.testing.assert_allclose(balance.effective_sizes(t, weight), [16 / 10, 2])


@pytest.mark.parametrize("seed", range(5))
def test_weights_act_as_repeated_rows(seed, monkeypatch):
    monkeypatch.setattr(balance, "BLOCK_CELLS", 64)
    rng = np.random.default_rng(seed)
    x, t, weight = rng.integers(9, size=(200, 3)) / 8, rng.integers(2, size=200), rng.integers(4, size=200)
    control, treated = (np.repeat(x[t == arm], weight[t == arm], axis=0) for arm in (0, 1))
    assert balance.ks(x[:, 0], t, weight) == pytest.approx(ks_2samp(control[:, 0], treated[:, 0]).statistic)
    np.testing.assert_allclose(balance.smd(x, t, weight, np.ones(3))[0], treated.mean(0) - control.mean(0))
    np.testing.assert_allclose(balance.arm_variances(x, t)[1], x[t == 1].var(axis=0, ddof=1))
