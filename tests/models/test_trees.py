import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor

from pssam_lightning.models import trees
from pssam_lightning.models.boosting import Boosted, grow


def test_tensors_predict_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3)).astype(np.float32)
    outcomes = [x[:, 0] * x[:, 1], x[:, 2] > 0, np.ones(200), x[:, 1]]  # full trees, stumps and bare roots
    forests = [RandomForestRegressor(7, max_depth=5, random_state=0).fit(x[:100], y[:100]) for y in outcomes]
    nodes = trees.tensors([tree.tree_ for own in forests for tree in own.estimators_])
    state = {name: values.unflatten(0, (2, 2, 7)) for name, values in nodes.items()}
    for arm in (0, 1):
        predicted = trees.leaves(state, arm, torch.from_numpy(x).expand(2, -1, -1), 5).mean(1)
        np.testing.assert_allclose(predicted, [own.predict(x) for own in forests[arm::2]], atol=1e-12)


def test_trees_on_coarse_columns_still_find_a_step_and_leave_the_rows_alone():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(5000, 3)).astype(np.float32)
    before, step = x.copy(), (x[:, 2:] > 0.7).astype(float)
    trees = Boosted.stack(grow([(x, step, np.ones_like(step))], [2, 0], 30))
    assert np.abs(trees.predict(torch.from_numpy(x)[None])[0].numpy() - step).mean() < 0.01
    np.testing.assert_array_equal(x, before)
