import numpy as np
import pytest
from scipy.special import expit

from pssam_lightning import EffectEstimator


@pytest.mark.filterwarnings("ignore")
def test_the_default_model_finds_a_few_columns_among_many_and_keeps_them_when_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 450))
    t, effect = rng.binomial(1, expit(x[:, 430])), 1 + x[:, 7]
    y = 2 * x[:, 430] + x[:, 300] ** 2 + t * effect + rng.normal(0, 0.5, 600)
    fitted = EffectEstimator(augment="none", folds=3).fit(x, y, treatment=t)
    assert fitted.metrics_["ate"] == pytest.approx(effect.mean(), abs=0.2)
    assert np.sqrt(np.mean((fitted.predict(x) - effect) ** 2)) < 0.25
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(EffectEstimator.load(tmp_path / "model").predict(x), fitted.predict(x))
