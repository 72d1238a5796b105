import numpy as np
import pytest

from pssam_lightning.data.datasets.jobs import JobsDataModule


@pytest.fixture(scope="module")
def jobs():
    module = JobsDataModule()
    module.setup()
    return module


def test_the_counts_and_the_randomised_att(jobs):
    t, y, trial = jobs.rows.t, jobs.rows.y, jobs.rows.randomised
    assert (len(t), trial.sum(), t.sum(), t[~trial].sum()) == (3212, 722, 297, 0)
    assert y[t == 1].mean() - y[trial & (t == 0)].mean() == pytest.approx(0.0779, abs=5e-5)


def test_a_replicate_marks_its_randomised_test_rows_and_claims_no_true_effect(jobs):
    replicate = jobs.replicate(4, seed=1)
    assert jobs.study.kind.average == "risk"
    assert (replicate.train.x.shape, replicate.test.x.shape) == ((2570, 8), (642, 8))
    assert not {"re74", "re78"} & set(replicate.encoding.columns)
    np.testing.assert_array_equal(replicate.truth.randomised, replicate.test.ids <= 722)
    assert replicate.truth.effect is None and replicate.truth.train_att is None


def test_the_rows_are_those_of_the_published_files(jobs, shared):
    parts = [np.load(shared / "benchmarks" / f"jobs10.{part}.npz") for part in ("train", "test")]
    theirs = np.concatenate([np.column_stack([p[key][:, 0] for key in ("t", "yf", "e")]) for p in parts])
    ours = np.column_stack([jobs.rows.t, jobs.rows.y, jobs.rows.randomised])
    assert sorted(map(tuple, ours)) == sorted(map(tuple, theirs))


def test_the_dataloaders_serve_every_training_row(jobs):
    assert [sum(len(y) for _, _, y in one) for one in (jobs.train_dataloader(), jobs.val_dataloader())] == [
        2313,
        257,
    ]
