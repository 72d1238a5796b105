import numpy as np
import pytest

from pssam_lightning.data.datasets.ihdp import IHDPDataModule, RGenerator
from pssam_lightning.errors import InputError


def ready(**options):
    module = IHDPDataModule(**options)
    module.setup()
    return module


def test_the_generator_gives_what_r_gives_after_set_seed():
    np.testing.assert_allclose(RGenerator(42).uniform(3), [0.9148060, 0.9370754, 0.2861395], atol=1e-7)
    np.testing.assert_allclose(RGenerator(42).normal(3), [1.3709584, -0.5646982, 0.3631284], atol=1e-7)


def test_realisations_equal_the_published_files(shared):
    parts = [np.load(shared / "benchmarks" / f"ihdp100.{part}.npz") for part in ("train", "test")]
    files = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    module = ready()
    for number in range(1, 101):
        file = {key: values[..., number - 1] for key, values in files.items()}
        noisy = np.where(file["t"] == 1, 1, -1) * (file["yf"] - file["ycf"])
        theirs = np.column_stack([file["yf"], file["t"], file["mu1"] - file["mu0"], noisy, file["x"]])
        rows = module.realise(number)
        ours = np.column_stack([rows.y, rows.t, rows.effect, rows.noisy_effect, rows.covariates])
        np.testing.assert_allclose(ours[rows.y.argsort()], theirs[file["yf"].argsort()], atol=1e-8)


@pytest.mark.parametrize("number", [1, 500, 501, 1000])
def test_every_realisation_has_an_att_of_four(number):
    replicate = ready(test_share=0).replicate(number, seed=0)
    assert replicate.train.x.shape == (747, 25)
    assert replicate.train.t.sum() == 139
    assert replicate.test is None
    assert replicate.truth.train_att == pytest.approx(4)


def test_a_split_keeps_each_row_with_its_truth_and_encodes_from_training_rows():
    module = ready()
    rows, replicate = module.realise(7), module.replicate(7, seed=3)
    train, test = replicate.train, replicate.test
    assert (len(train.t), len(test.t)) == (672, 75)
    assert sorted([*train.ids, *test.ids]) == list(range(1, 748))
    np.testing.assert_array_equal(train.y, rows.y[train.ids - 1])
    np.testing.assert_array_equal(test.covariates["bw"], rows.covariates["bw"][test.ids - 1])
    np.testing.assert_array_equal(replicate.truth.effect, rows.effect[test.ids - 1])
    assert replicate.truth.train_ate == pytest.approx(rows.effect[train.ids - 1].mean())
    np.testing.assert_allclose(train.x[:, :6].mean(axis=0), 0, atol=1e-6)


def test_a_split_depends_on_the_seed_and_the_number_alone():
    ids = ready().replicate(2, seed=5).test.ids
    assert list(ready(realisation=9).replicate(2, seed=5).test.ids) == list(ids)
    assert list(ready().replicate(2, seed=6).test.ids) != list(ids)
    assert list(ready().replicate(3, seed=5).test.ids) != list(ids)


def test_one_realisation_makes_replicates_its_splits():
    module = ready(realisation=1, test_share=0.2)
    train = module.replicate(1500, seed=0).train
    np.testing.assert_array_equal(train.y, module.realise(1).y[train.ids - 1])
    assert len(module.numbers(1, 1500)) == 1500
    assert not module.study.independent_replicates
    assert ready().study.independent_replicates


def test_there_are_only_a_thousand_realisations():
    with pytest.raises(InputError, match="1000 replicates"):
        ready().numbers(995, 10)


@pytest.mark.parametrize("options", [{"test_share": 0.9}, {"realisation": 0}, {"realisation": 1.5}])
def test_an_option_out_of_range_is_named(options):
    with pytest.raises(InputError, match=f"dataset.{next(iter(options))}"):
        IHDPDataModule(**options)
