"""An ordinary LightningDataModule as a data set."""

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils import data

from pssam_lightning.data.datasets.custom import adopt
from pssam_lightning.errors import InputError

X = torch.randn(101, 3, generator=torch.Generator().manual_seed(0))
T, Y = torch.arange(101) % 2, torch.arange(101.0)  # so y numbers the rows
ROWS = data.TensorDataset(X, T, Y)


class Stream(data.IterableDataset):
    def __iter__(self):
        return (ROWS[row] for row in torch.randperm(101).tolist())


class Bootstrap(data.Sampler):
    def __iter__(self):
        return iter(np.random.default_rng(0).integers(101, size=101).tolist())


class Noisy(data.TensorDataset):
    def __getitem__(self, row):
        return X[row] + torch.randn(3), T[row], Y[row]


def read(train, **others):
    module = LightningDataModule()
    for stage, loader in {"train": train, **others}.items():
        setattr(module, f"{stage}_dataloader", lambda loader=loader: loader)
    adopted = adopt(module)
    adopted.setup("fit")
    return adopted.replicate(2, 0), adopted.study


def part(rows):
    return data.DataLoader(data.Subset(ROWS, rows), 16)


LOADERS = {
    "shuffled": data.DataLoader(ROWS, 16, shuffle=True, drop_last=True),
    "replacement": data.DataLoader(ROWS, 16, sampler=data.RandomSampler(ROWS, True, 300)),
    "weighted": data.DataLoader(ROWS, 16, sampler=data.WeightedRandomSampler(1 + T, 50)),
    "subset": data.DataLoader(ROWS, 16, sampler=data.SubsetRandomSampler(range(101))),
    "batches": data.DataLoader(ROWS, batch_sampler=data.BatchSampler(data.RandomSampler(ROWS), 16, True)),
    "sliced": data.DataLoader(ROWS, None, sampler=data.BatchSampler(data.RandomSampler(ROWS), 16, True)),
    "unbatched": data.DataLoader(ROWS, None, shuffle=True),
    "dicts": data.DataLoader(data.StackDataset(x=X, t=T.bool(), y=Y[:, None], other=T), 16, shuffle=True),
    "several": [part(range(50)), part(range(50, 101))],
    "arrays": [(X.numpy(), T.numpy(), Y.numpy())],
}


@pytest.mark.parametrize("name", LOADERS)
def test_every_row_counts_once_in_the_data_sets_order(name):
    rows = read(LOADERS[name])[0].train
    np.testing.assert_array_equal(np.column_stack([rows.covariates, rows.t, rows.y]), np.c_[X, T, Y])


def test_a_shuffled_stream_gives_every_row_in_one_order():
    first, second = (read(data.DataLoader(Stream(), size, drop_last=True))[0].train.y for size in (16, 7))
    assert sorted(first) == Y.tolist()
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("validation", [range(60, 80), range(40, 80), range(60, 101)])
def test_validation_rows_join_unless_they_are_training_or_test_rows(validation):
    test = data.DataLoader(data.TensorDataset(X[80:], T[80:], Y[80:], Y[80:], 3 * Y[80:]), 8)
    replicate, study = read(part(range(60)), val=part(validation), test=test)
    assert (replicate.train.y.tolist(), replicate.test.y.tolist()) == (Y[:80].tolist(), Y[80:].tolist())
    assert (replicate.truth.effect.tolist(), study.warnings) == ((2 * Y[80:]).tolist(), ())


def test_rows_that_are_alike_by_chance_all_count():
    coarse = [((X > 0).float(), T, Y % 3)]
    assert len(read(coarse, val=[[column[:40] for column in coarse[0]]])[0].train.t) == 141
    assert len(read(coarse, val=coarse)[0].train.t) == 101


def test_test_rows_among_the_training_rows_get_a_warning():
    assert "not held out" in read(part(range(101)), test=part(range(9)))[1].warnings[0]


def test_reading_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    read(LOADERS["shuffled"])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("loader", "words"),
    [
        (data.DataLoader(ROWS, 16, sampler=Bootstrap()), "repeats or skips rows"),
        (data.DataLoader(Noisy(X), 16), "other rows on each pass"),
        ([(X, Y)], "tuple of 2"),
        ([(X, 0.5 * T, Y)], "must be 0 or 1"),
        ([(X, T, Y.log())], "y in .* is -inf in row 1"),
        ([(X, 0 * T, Y)], "only one arm"),
        ([(X[..., None], T, Y)], r"shape \(101, 3, 1\)"),
        ([(X, T, ["a"] * 101)], "isn't numeric"),
        ([(X, T, Y), (X[:, :2], T, Y)], "differ in their columns"),
        ([], "gives no rows"),
        (3, "must return a DataLoader"),
    ],
)
def test_bad_rows_are_refused(loader, words):
    with pytest.raises(InputError, match=words):
        read(loader)
