"""A user's own classes, named by `_target_` from a folder outside the checkout."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

TWINS = ["dataset=custom", "dataset.module._target_=mine.TwinsDataModule"]


def metrics(folder="run"):
    return json.loads((Path(folder) / "metrics.json").read_text())


def test_a_datamodule_is_trained_on_and_imported_again_only_on_trust(
    train, evaluate, tiny, mine, monkeypatch
):
    remark = r"+dataset.module.remark='\${oc.env:HOME}'"
    done = train(*TWINS, remark, *tiny, "augment=none", "hydra.run.dir=run")
    assert (done.status, done.err) == (0, "")
    assert (metrics()["rows"], metrics()["true_ate"]) == (240, pytest.approx(2))
    assert Path("diary.txt").read_text() == "${oc.env:HOME}\n"

    del sys.modules["mine"]
    Path("imported").unlink()
    assert "add 'trust=[mine.TwinsDataModule]'" in evaluate("run=run").err
    assert not Path("imported").exists()
    assert evaluate("run=run", "trust=[mine.TwinsDataModule]", "out=again.csv").status == 0
    assert pd.read_csv("again.csv").pehe[0] == pytest.approx(metrics()["pehe"], rel=1e-5)
    monkeypatch.setenv("SHIFT", "1")
    assert "has changed" in evaluate("run=run", "trust=[mine.TwinsDataModule]").err


def test_one_of_our_own_datamodules_is_used_as_it_is(train, tiny):
    module = "dataset.module._target_=pssam_lightning.data.datasets.ihdp.IHDPDataModule"
    assert train("dataset=custom", module, *tiny, "augment=none", "hydra.run.dir=run").status == 0
    assert train(*tiny, "augment=none", "hydra.run.dir=ours").status == 0
    assert metrics()["pehe"] == metrics("ours")["pehe"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("dataset=custom dataset.module._target_=absent.Data", "No module named 'absent'"),
        ("dataset=custom dataset.module._target_=mine.Absent", "can't import mine.Absent"),
        ("dataset=custom dataset.module._target_=3", "dotted name of a class"),
        ("dataset=custom dataset.module._target_=mine.Diary", "must be a LightningDataModule"),
        (f"{' '.join(TWINS)} +dataset.module.rose=3", "unexpected keyword argument 'rose'"),
        ("logger._target_=mine.Diary", "must be a Logger"),
    ],
)
def test_a_bad_target_gets_a_short_message(train, mine, arguments, words):
    done = train(*arguments.split())
    assert (done.status, words in done.err, done.err.count("\n")) == (1, True, 1), done.err
    assert not Path("outputs").exists()


@pytest.mark.parametrize("logger", ["logger=csv", "logger._target_=pytorch_lightning.loggers.CSVLogger"])
def test_another_logger_writes_into_the_run(train, tiny, logger):
    assert train(*tiny, logger, "augment=none", "hydra.run.dir=run").status == 0
    logged = pd.read_csv("run/logs/metrics.csv")
    assert logged.pehe.dropna().tolist() == pytest.approx([metrics()["pehe"]])
    assert any(column.startswith("propensity/") for column in logged)
    assert not Path("run/tensorboard").exists()


def test_a_run_needs_no_logger(train, tiny):
    assert train(*tiny, "logger=none", "augment=none", "hydra.run.dir=run").status == 0
    assert not {"logs", "tensorboard"} & {path.name for path in Path("run").iterdir()}
