import numpy as np
import pytest
import torch
from scipy.special import expit

from pssam_lightning.core.folds import split
from pssam_lightning.core.sample import Sample
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.models import learner_for
from pssam_lightning.models.additive.backfitting import VARIANCES, Term, TermBasis
from pssam_lightning.models.additive.curves import Shapes
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Additive


def predicted(x, t, y, weight=None, settings=None, **keys):
    """[row, arm]: the folds' mean, in a trial."""
    data = TableDataModule.from_arrays(np.random.default_rng(0).normal(size=x.shape), y, t, **keys)
    data.setup()
    task = data.study.task(data.replicate(1, 0).encoding.layout)
    chances = np.full((len(t), task.arms), 1 / task.arms, np.float32)
    folds = split(Sample(x.astype(np.float32), t, y.astype(float), weight, propensity=chances), 0, 1, 3)
    model = learner_for(settings or Additive(), task).fit(folds, Runner())
    rows = (torch.from_numpy(part).expand(3, -1, -1) for part in (folds[0].sample.x, chances))
    return model.predict(*rows).mean(0).numpy()


def error(outcomes, effect, arm=1):
    return np.sqrt(np.mean((outcomes[:, arm] - outcomes[:, 0] - effect) ** 2))


def test_a_terms_update_is_the_exact_posterior_mean_of_its_mixture():
    rng = np.random.default_rng(0)
    columns, ones = rng.normal(size=(1, 40, 3)).astype(np.float32), np.ones((1, 40), np.float32)
    y, odds = columns[0] @ [0.3, 0.2, -0.2] + rng.normal(size=40), np.log(np.full((1, len(VARIANCES)), 0.1))
    term = Term(basis := TermBasis.of(columns, Shapes.separate(1, [1, 2]), ones, standardise=False), ones)
    term.weigh(ones)
    term.update(y[None].copy(), np.ones(1), odds)

    chances, means = [np.exp(-y @ y / 2)], [0 * y]
    for own in (basis.columns[0, :, :1], basis.columns[0, :, 1:]):
        for variance in VARIANCES:
            total = (signal := variance * own.astype(float) @ own.T) + np.eye(40)
            chances.append(0.05 * np.exp(-y @ np.linalg.solve(total, y) / 2) / np.linalg.det(total) ** 0.5)
            means.append(signal @ np.linalg.solve(total, y))
    np.testing.assert_allclose(term.values[0], np.average(means, 0, chances), atol=1e-4)


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: 0 * x[0],
        lambda x: np.sin(2 * x[0]),
        lambda x: 2.0 * (x[1] > 0.3),
        lambda x: x[0] * x[4] + x[0],
    ],
    ids=["constant", "wave", "step", "product"],
)
def test_it_finds_an_effect_of_each_shape_among_idle_columns(shape):
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(2000, 8)), rng.integers(0, 2, 2000)
    x[:, 4] = x[:, 4] > 0
    effect = 1 + shape(x.T)
    y = np.abs(x[:, 2]) + x[:, 3] * x[:, 2] + x[:, 3] + t * effect + rng.normal(0, 0.5, 2000)
    assert error(predicted(x, t, y), effect) < 0.06 + 0.2 * effect.std()


def test_it_fits_risks_of_several_arms():
    rng = np.random.default_rng(2)
    x, t = rng.normal(size=(6000, 3)), rng.integers(0, 3, 6000)
    risks = expit(x[:, :1] - 1.5 + np.column_stack([0 * t, x[:, 1], 0 * t + 1]))
    y = rng.binomial(1, risks[np.arange(6000), t])
    assert np.sqrt(np.mean((predicted(x, t, y, control=0) - risks) ** 2)) < 0.025


def test_a_strong_predictor_of_a_rare_event_does_not_make_it_diverge():
    rng = np.random.default_rng(5)
    x, t = rng.normal(size=(10_000, 2)), rng.integers(0, 2, 10_000)
    risks = expit(1.5 * x[:, :1] + np.array([-6.5, -5.5]))
    y = rng.binomial(1, risks[np.arange(10_000), t])
    np.testing.assert_allclose(predicted(x, t, y).mean(0), risks.mean(0), rtol=0.3)


def test_weights_choose_the_population_whose_effect_it_learns():
    rng = np.random.default_rng(3)
    x, t, heavy = rng.normal(size=(3000, 2)), rng.integers(0, 2, 3000), rng.integers(0, 2, 3000)
    outcomes = predicted(x, t, t * 2 * heavy + rng.normal(0, 0.3, 3000), 0.2 + 1.6 * heavy)
    assert error(outcomes, 1.8) < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_rare_tied_wild_and_repeated_columns_do_no_harm(seed):
    rng = np.random.default_rng(seed)
    z, t = rng.normal(size=(300, 4)), rng.integers(0, 2, 300)
    lone = np.eye(300)[:, :3] @ np.array([[1, 1], [0, 2], [0, 3]])
    x = np.column_stack([z[:, 0], z[:, 0], lone, 0 * t, z[:, 1] > 1, z[:, 1] < 0, np.exp(6 * z[:, 2])])
    y = 10.0 ** (seed - 2) * (z[:, 0] + 3 * lone[:, 1] + t + rng.normal(0, 0.1, 300))
    assert error(predicted(x, t, y) / 10.0 ** (seed - 2), 1) < 0.25


def test_a_wide_table_is_screened_to_the_columns_that_matter():
    rng = np.random.default_rng(4)
    x, t = rng.normal(size=(600, 60)), rng.integers(0, 2, 600)
    y = x[:, 50] ** 2 + t * x[:, 57] + rng.normal(0, 0.3, 600)
    assert error(predicted(x, t, y, settings=Additive(features=5)), x[:, 57]) < 0.15
