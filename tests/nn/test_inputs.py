import numpy as np
import torch
from scipy.stats import norm, rankdata

from pssam_lightning.core.study import Layout
from pssam_lightning.nn.inputs import Inputs


def test_ranks_are_normal_scores_with_ties_at_their_middle():
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [rng.lognormal(0, 2, 2000), rng.integers(0, 3, 2000), rng.integers(0, 2, 2000)]
    ).astype("f")
    inputs = Inputs(1, Layout(("a", "b", "c"), (0, 1), (2,)), "ranks")
    inputs.learn([x])
    z = inputs(torch.from_numpy(x)[None])[0].numpy()
    expected = norm.ppf((rankdata(x[:, :2], axis=0) - 0.5) / 2000)
    assert np.abs(z[:, 0] - expected[:, 0]).mean() < 0.02
    np.testing.assert_allclose(z[:, 1], expected[:, 1], atol=1e-4)
    np.testing.assert_allclose(z[:, 2], x[:, 2] - x[:, 2].mean(), atol=1e-5)
    assert inputs(torch.full((1, 1, 3), 1e12)).abs().max() < 4
