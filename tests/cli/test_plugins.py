"""A user's own classes, named by `_target_` from a folder outside the checkout."""

import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from pssam_lightning import pipeline
from pssam_lightning.runs import storage
from pssam_lightning.runs.folder import RESULTS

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
        ("model=custom", "model.network._target_"),
        ("model=custom model.network._target_=mine.Net +model.network.depth=2", "argument 'depth'"),
        ("model=custom model.network._target_=mine.Diary", "must be an nn.Module"),
        ("model=learner model.estimator._target_=mine.Diary", "model.estimator"),
        ("model=tarnet model.network._target_=mine.Net", "Add model=custom"),
        ("augment.generator._target_=sklearn.neighbors.KernelDensity", "Add augment=custom"),
        ("augment=custom augment.generator._target_=mine.Diary", "augment.generator"),
        ("+trainer.callbacks.a._target_=mine.Diary", "trainer.callbacks"),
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


NET = ["model=custom", "model.network._target_=mine.Net", "+model.network.width=64"]
TREE = "sklearn.tree.DecisionTreeRegressor"


def test_a_network_is_saved_and_loads_only_on_trust(train, evaluate, tiny, mine):
    assert train(*NET, *tiny[1:], "hydra.run.dir=run").status == 0
    del sys.modules["mine"]
    Path("imported").unlink()
    assert "trust=[mine.Net]" in evaluate("run=run").err
    assert not Path("imported").exists()
    assert evaluate("run=run", "trust=[mine.Net]", "out=again.csv").status == 0
    assert pd.read_csv("again.csv").pehe[0] == pytest.approx(metrics()["pehe"], rel=1e-5)
    assert storage.load_models("run", ["mine.Net"]).models[0].settings.model.network.keywords == {"width": 64}


def test_a_learner_gives_a_whole_run_without_a_model(train, evaluate, tiny, mine):
    done = train("model=learner", f"model.estimator._target_={TREE}", *tiny[2:], "hydra.run.dir=run")
    assert (done.status, "no saved model" in done.out) == (0, True)
    assert {path.name for path in Path("run").iterdir()} == set(RESULTS) - {
        "model",
        "sources.png",
        "figures",
        "report.docx",
    }
    shown = evaluate("run=run")
    assert (shown.status, "no saved model" in shown.out, f"{metrics()['pehe']:.3f}" in shown.out) == (
        0,
        True,
        True,
    )
    assert "pickle" in evaluate("run=run", "data=mine.py", "out=new.csv").err


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("augment=custom augment.generator._target_=sklearn.neighbors.KernelDensity", "KernelDensity"),
        ("propensity.classifier._target_=sklearn.naive_bayes.GaussianNB", "GaussianNB"),
        (f"augment.labeller._target_={TREE}", "DecisionTreeRegressor"),
        (f"+augment.labeller.estimator._target_={TREE}", "DecisionTreeRegressor"),
        ("augment.labeller._target_=mine.Net +augment.labeller.width=3", "Net"),
        ("augment.labeller.network._target_=mine.Net +augment.labeller.steps=4", "Net"),
    ],
)
def test_each_stage_takes_an_object(train, tiny, mine, arguments, kind, monkeypatch):
    run, seen = pipeline.run, []
    monkeypatch.setattr(pipeline, "run", lambda *given: seen.append(repr(given[1])) or run(*given))
    done = train(*tiny, *arguments.split(), "trainer.fast_dev_run=true", "hydra.run.dir=run")
    assert (done.status, done.err, pd.read_csv("run/balanced.csv").synthetic.any()) == (0, "", True)
    assert kind in seen[0]
    assert "_target_" not in seen[0]


def test_callbacks_see_each_stage_and_a_blend_takes_plug_ins(train, mine):
    callback = "+trainer.callbacks.mine._target_=mine.Callback"
    candidates = "model.candidates.own.network._target_=mine.Line", f"model.candidates.tree._target_={TREE}"
    done = train(
        "logger=csv", callback, "trainer.fast_dev_run=true", *candidates, "folds=2", "hydra.run.dir=run"
    )
    assert (done.status, done.err, "fast_dev_run" in done.out) == (0, "", True)
    assert len({line.split()[0] for line in Path("diary.txt").read_text().splitlines()}) >= 3
    assert {"own", "tree"} <= set(Path("run/tables/blend.csv").read_text().replace("\n", ",").split(","))


def test_a_model_checkpoints_files_stay_in_the_run(train, tiny):
    keep = "+trainer.callbacks.keep._target_=pytorch_lightning.callbacks.ModelCheckpoint"
    assert train(*tiny, keep, "hydra.run.dir=run").status == 0
    assert {path.parts[2] for path in Path("run/callbacks").rglob("*.ckpt")} >= {"propensity", "gan", "model"}
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_one_sweep_sets_plug_ins_beside_choices_that_take_none(train, tiny, mine):
    plugged = [
        *NET[1:],
        f"model.estimator._target_={TREE}",
        "augment.generator._target_=sklearn.neighbors.KernelDensity",
    ]
    grid = "model=custom,learner", "augment=none,custom", "trainer.fast_dev_run=true", "hydra.sweep.dir=sweep"
    done = train("-m", *grid, *plugged, "folds=2")
    assert (done.status, done.err) == (0, "")
    found = pd.read_csv("sweep/comparison.csv", keep_default_na=False)
    assert found["model.network"].tolist() == ["mine.Net", "mine.Net", "", ""]
    assert found["model.estimator"].tolist() == ["", "", TREE, TREE]
    assert (found["augment.generator"] != "").tolist() == (found.baseline != "").tolist() == [False, True] * 2
    Path(mine).write_text(Path(mine).read_text().replace("ReLU", "Tanh"))
    assert "a plug-in's code" in train("-m", *grid, *plugged, "folds=2").err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_killed_run_resumes_and_ends_as_if_it_had_not_been(start, train, tiny, mine, monkeypatch):
    def epochs():
        lines = Path("diary.txt").read_text().splitlines()
        Path("diary.txt").unlink()
        return lines

    arguments = [
        *tiny,
        "augment=none",
        "model.steps=120",
        "trainer.checkpoint_seconds=0",
        "trainer.threads=1",
    ]
    arguments.append("+trainer.callbacks.stop._target_=mine.Stopper")
    assert train(*arguments, "hydra.run.dir=whole").status == 0
    whole = epochs()

    process = start("train.py", *arguments, "hydra.run.dir=run", env={**os.environ, "STOP": "SIGKILL"})
    assert (process.communicate(timeout=600)[1], process.returncode, epochs()) == ("", -9, whole[:6])
    assert not list(Path("run").glob("[a-z]*"))
    assert train(*arguments, "hydra.run.dir=run").status == 0
    assert epochs() == whole[5:]
    assert {**metrics(), "fit_seconds": 0} == {**metrics("whole"), "fit_seconds": 0}
    assert not list(Path("run").glob(".*"))

    monkeypatch.setenv("STOP", "SIGINT")
    done = train(*arguments)
    (folder,) = Path.cwd().glob("outputs/*/*")
    assert (done.status, f"repeat the command with hydra.run.dir={folder}\n" in done.err) == (130, True)
