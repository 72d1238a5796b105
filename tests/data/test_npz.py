import numpy as np
import pytest

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.data.datasets.npz import NpzDataModule
from pssam_lightning.errors import InputError


def arrays(rows=20, covariates=3, **changes):
    rng = np.random.default_rng(rows)
    t = np.arange(rows)[:, None] % 2 * np.ones(4)
    mu0 = rng.normal(size=t.shape)
    values = {"x": rng.normal(size=(rows, covariates, 4)), "t": t, "mu0": mu0, "mu1": mu0 + 1 + t}
    values |= {"yf": mu0 + 5 * t, "ycf": mu0 + 5 * (1 - t), **changes}
    return {key: value for key, value in values.items() if value is not None}


@pytest.fixture
def opened(tmp_path):
    def open_files(*parts):
        paths = [tmp_path / f"set.{name}.npz" for name in ("train", "test")[: len(parts)]]
        for path, part in zip(paths, parts, strict=True):
            np.savez_compressed(path, **part)
        module = NpzDataModule(*paths)
        module.setup()
        return module

    return open_files


def test_a_replicate_is_one_slice_with_its_truth(opened):
    train, test = arrays(), arrays(6, ate=np.array(4))
    module = opened(train, test)
    replicate = module.replicate(3, seed=0)
    assert list(module.numbers(1, None)) == [1, 2, 3, 4]
    assert (module.study.name, module.study.kind) == ("set", Continuous())
    np.testing.assert_array_equal(replicate.train.covariates, train["x"][..., 2])
    np.testing.assert_array_equal(replicate.train.y, train["yf"][:, 2])
    scaled = (test["x"] - train["x"].mean(axis=0)) / train["x"].std(axis=0)
    np.testing.assert_allclose(replicate.test.x, scaled[..., 2], atol=1e-6)
    np.testing.assert_allclose(replicate.truth.effect, [1, 2, 1, 2, 1, 2])
    np.testing.assert_allclose(replicate.truth.noisy_effect, 5)
    assert (replicate.truth.train_ate, replicate.truth.train_att) == pytest.approx((1.5, 2))


def test_one_replicate_needs_no_last_axis_truth_or_test_file(opened):
    x = np.arange(12.0).reshape(6, 2)
    x[0, 1] = np.nan
    module = opened({"x": x, "t": np.arange(6) > 2, "yf": np.arange(6) % 2})
    replicate = module.replicate(1, seed=0)
    assert module.available == 1 and module.study.kind == Binary() and module.study.missing == {"x2": 1}
    assert replicate.test is None and replicate.truth.train_ate is None
    assert np.isfinite(replicate.train.x).all()


def with_cell(key, value):
    changed = arrays()
    changed[key][4, ..., 1] = value
    return changed


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([arrays(yf=None)], "has no yf"),
        ([arrays(x=np.ones(20))], r"x in .* has shape \(20,\)"),
        ([arrays(t=np.ones((4, 20)))], r"t in .* must be \(20, 4\)"),
        ([arrays(yf=np.full((20, 4), "a"))], "yf in .* as numbers"),
        ([with_cell("t", 2)], "t in .* is 2 in row 5 of replicate 2"),
        ([with_cell("yf", np.nan)], "yf in .* is nan in row 5 of replicate 2"),
        ([with_cell("x", np.inf)], "x in .* is inf in row 5 of replicate 2"),
        ([arrays(t=np.ones((20, 4)))], "only one arm"),
        ([arrays(yf=np.ones((20, 4)))], "constant outcome"),
        ([arrays(), arrays(covariates=2)], "3 covariates .* has 2"),
        ([], "needs dataset.train"),
    ],
)
def test_bad_arrays_are_refused_by_name(opened, parts, message):
    with pytest.raises(InputError, match=message):
        opened(*parts)


def test_absent_foreign_and_truncated_files_are_refused(tmp_path):
    path = tmp_path / "set.npz"
    with pytest.raises(InputError, match="No such file"):
        NpzDataModule(path).setup()
    np.savez(path, **arrays())
    for content in (path.read_bytes()[:500], b"x,t,yf\n", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            NpzDataModule(path).setup()


def test_nothing_is_unpickled(opened, tmp_path):
    marker = tmp_path / "unpickled"

    class Marks:
        def __reduce__(self):
            return marker.touch, ()

    with pytest.raises(InputError, match="numeric arrays"):
        opened(arrays(yf=np.array([Marks()])))
    opened(arrays(extra=np.array([Marks()])))
    assert not marker.exists()


@pytest.mark.parametrize(("name", "count", "trial"), [("ihdp100", 100, False), ("jobs10", 10, True)])
def test_the_published_files_open(shared, name, count, trial):
    module = NpzDataModule(*(shared / "benchmarks" / f"{name}.{part}.npz" for part in ("train", "test")))
    module.setup()
    assert module.available == count
    assert (module.study.kind == Binary()) == trial
    assert module.study.independent_replicates != trial
    assert (module.replicate(count, seed=0).truth.randomised is not None) == trial
