"""Sweeps that really train."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from scipy.stats import ttest_rel
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from pssam_lightning.runs.config import read_config, write_config


def scores(folder):
    return pd.read_csv(Path(folder) / "replicates.csv").drop(columns="fit_seconds")


@pytest.fixture(scope="module")
def settings(tiny):
    return [*tiny, "replicates=2", "trainer.threads=1"]


@pytest.fixture(scope="module")
def first(train, settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = train("-m", *settings, "augment=none,gan", f"hydra.sweep.dir={folder}")
    assert (done.status, done.err) == (0, "")
    return folder


@pytest.fixture
def sweep(first, tmp_path):
    return shutil.copytree(first, tmp_path / "sweep")


def test_a_job_equals_that_job_run_alone(train, settings, sweep):
    assert train(*settings, "augment=gan", "hydra.run.dir=alone").status == 0
    pd.testing.assert_frame_equal(scores("alone"), scores(sweep / "1"), check_exact=True)


def test_evaluate_makes_the_same_comparison_after_a_move(evaluate, first, sweep):
    for path in sweep.glob("comparison.*"):
        path.unlink()
    assert "(p=" in evaluate("run=sweep").out
    for name in ("comparison.csv", "comparison.md", "comparison.tex", "comparison.png"):
        assert (sweep / name).read_bytes() == (first / name).read_bytes()


def test_started_again_it_runs_only_what_is_missing(train, settings, sweep, snapshot):
    kept, lost = snapshot(sweep / "0"), scores(sweep / "1")
    shutil.rmtree(sweep / "1")
    done = train("-m", *settings, "augment=gan,none", "hydra.sweep.dir=sweep")  # in another order, too
    assert "Running 1 of 2 jobs" in done.out
    assert snapshot(sweep / "0") == kept
    pd.testing.assert_frame_equal(scores(sweep / "1"), lost)
    assert pd.read_csv(sweep / "comparison.csv").augment.tolist() == ["gan", "none"]


@pytest.mark.parametrize("change", ["seed=1", "augment=none", "trainer.max_steps=2", "trainer.precision=64"])
def test_another_sweep_is_refused_and_harms_nothing(train, settings, sweep, snapshot, change):
    before = snapshot(sweep)
    done = train("-m", *settings, "augment=none,gan", change, "hydra.sweep.dir=sweep")
    assert (done.status, f"this sweep doesn't have (see {change.partition('=')[0]}" in done.err) == (1, True)
    assert snapshot(sweep) == before


def test_several_outcomes_give_one_table_with_limits_rows_and_warnings(train, tiny, table, cohort):
    cohort.assign(z=cohort.y.where(cohort.index >= 60) * 3).to_csv("in.csv", index=False)
    outcomes = "dataset.path=in.csv", "dataset.outcome=y,z"
    done = train("-m", *table[:2], table[3], *outcomes, *tiny, "augment=none", "hydra.sweep.dir=sweep")
    found = pd.read_csv("sweep/comparison.csv", index_col="dataset.outcome")
    metrics = json.loads(Path("sweep/1/metrics.json").read_text())
    keys = ["ate", "ate_low", "ate_high", "ate_p", "rows", "rows_observed"]
    assert found.loc["z", keys].tolist() == pytest.approx([metrics[key] for key in keys])
    assert "Rows without an outcome" in found.warnings["z"] and "without" not in str(found.warnings["y"])
    (line,) = [line for line in done.out.splitlines() if line.split()[:1] == ["z"]]
    assert "240 (180 with the outcome)" in line and f"{metrics['ate_low']:.3f} to" in line
    assert f"Warning {line.split()[-1]} (dataset.outcome=z): Rows without an outcome" in done.out


def test_tensorboard_names_runs_and_has_every_jobs_columns(train, tiny):
    train("-m", "dataset=ihdp,jobs", *tiny, "augment=none", "hydra.sweep.dir=sweep")
    events = EventMultiplexer().AddRunsFromDirectory("sweep").Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, "sweep")))

    def ask(route, **request):
        return Client(plugin.get_plugin_apps()[route]).post(json=request).json

    experiment = ask("/experiment")
    assert experiment["hparamInfos"][0]["name"] == "dataset.name" and experiment["hparamInfos"][0]["differs"]
    assert [one["displayName"] for one in experiment["metricInfos"]][:2] == ["pehe", "policy_risk"]
    groups = ask("/session_groups", sliceSize=9, allowedStatuses=["STATUS_UNKNOWN", "STATUS_SUCCESS"])
    for group, job, key in zip(groups["sessionGroups"], "01", ("pehe", "policy_risk"), strict=True):
        values = {one["name"]["tag"]: one["value"] for one in group["metricValues"]}
        assert values[f"scores/{key}"] == pytest.approx(scores(f"sweep/{job}")[key][0])
        assert group["name"] == f"dataset={group['hparams']['dataset.name']}"
    assert sorted(Path(run).name for run in events.Runs()) == ["dataset=ihdp", "dataset=jobs"]
    groups = sorted(
        {tag.split("/")[0] for run in events.Runs() for tag in events.PluginRunToTagToContent("scalars")[run]}
    )
    assert groups == ["model", "propensity", "scores"]


def test_failed_jobs_are_listed_and_changed_data_is_noticed(train, tiny, table, cohort):
    cohort.to_csv("good.csv", index=False)
    cohort.drop(columns="b").to_csv("short.csv", index=False)
    arguments = ["-m", *table, *tiny, "augment=none", "hydra.sweep.dir=sweep"]
    arguments.append("dataset.path=short.csv,absent.csv,good.csv")
    done = train(*arguments)
    found = pd.read_csv("sweep/comparison.csv")
    assert (done.status, "Traceback" in done.err) == (1, False)
    assert found["dataset.path"].tolist() == ["short.csv", "absent.csv", "good.csv"]
    assert found.status.tolist() == ["failed", "failed", "ok"]
    assert found.ate[2] == pytest.approx(json.loads(Path("sweep/2/metrics.json").read_text())["ate"])
    assert "'b'" in Path("sweep/0/error.txt").read_text()
    cohort[1:].to_csv("good.csv", index=False)
    assert "input data" in train(*arguments).err


def test_a_file_that_changes_while_its_job_waits_is_not_trained_on(train, table, cohort, monkeypatch):
    cohort.to_csv("in.csv", index=False)
    monkeypatch.setattr("pssam_lightning.cli.sweep.run_job", lambda *_: cohort[1:].to_csv("in.csv"))
    train("-m", *table, "dataset.path=in.csv", "seed=0,1", "hydra.sweep.dir=sweep")
    assert [path.parent.name for path in Path("sweep").glob("*/error.txt")] == ["1"]
    assert "changed since the sweep began" in Path("sweep/1/error.txt").read_text()


def test_a_bug_in_one_job_keeps_its_traceback_and_spares_the_rest(train, settings, sweep, monkeypatch):
    monkeypatch.setattr("pssam_lightning.pipeline.run", lambda *_, **__: 1 / 0)
    assert train("-m", *settings, "augment=none,gan,copy", "hydra.sweep.dir=sweep").status == 1
    assert pd.read_csv(sweep / "comparison.csv").status.tolist() == ["ok", "ok", "failed"]
    assert "Traceback" in (sweep / "2" / "error.txt").read_text()


@pytest.mark.parametrize(
    ("launcher", "models"),
    [
        (
            "hydra/launcher=cores hydra.launcher.n_jobs=2",
            "model=tarnet,custom model.network._target_=mine.Net",
        ),
        ("hydra/launcher=submitit_local", "model=tarnet"),
    ],
)
def test_launchers_cap_threads_join_shards_and_find_a_network(start, tiny, first, mine, launcher, models):
    shards = "augment=none", "first_replicate=1,2", "report.unit=${é}", "hydra.sweep.dir=sweep"
    process = start(
        "train.py", "-m", *models.split(), *tiny[1:], *shards, *launcher.split(), "baseline=tarnet"
    )
    assert (process.communicate(timeout=600)[1], process.returncode) == ("", 0)
    config = read_config(Path("sweep/1"))
    assert (config["trainer"]["threads"], config["first_replicate"]) == (1, 2)
    assert config["report"]["unit"] == "${é}"
    found = pd.read_csv("sweep/comparison.csv")
    assert (found.n[0], found.pehe[0]) == (2, pytest.approx(scores(first / "0").pehe.mean(), rel=1e-3))
    if "custom" in models:
        assert (found["model.network"][1], found.pehe_p.notna().tolist()) == ("mine.Net", [False, True])


def test_the_slurm_configs_compose(start):
    out, _ = start(
        "train.py", "hydra/launcher=slurm_gpu", "--cfg", "hydra", "-p", "hydra.launcher"
    ).communicate()
    assert all(line in out for line in ("SlurmLauncher", "gpus_per_node: 1", "cpus_per_task: 2"))


def test_models_are_swept_with_a_key_of_theirs_and_tested_against_each_other(train, evaluate, settings):
    arguments = [*settings[1:], "augment=none", "hydra.sweep.dir=sweep"]
    done = train("-m", "model=tarnet,cfr", *arguments, "model.head=[8,8]", "baseline=model=tarnet")
    assert (done.status, done.err) == (0, "")
    assert "against model=tarnet" in done.out
    assert "Job 1 model=cfr\n" in done.out
    model = read_config(Path("sweep/1"))["model"]
    assert (model["name"], model["steps"], model["head"]) == ("cfr", 4, [8, 8])
    p = ttest_rel(scores("sweep/0").pehe, scores("sweep/1").pehe).pvalue
    assert pd.read_csv("sweep/comparison.csv").pehe_p.fillna(-1).tolist() == pytest.approx([-1, p])
    assert evaluate("run=sweep", "baseline=cfr").status == 0
    assert pd.read_csv("sweep/comparison.csv").pehe_p.fillna(-1).tolist() == pytest.approx([p, -1])


def test_hydras_callbacks_and_env_set_reach_every_job(train, settings, mine):
    hydra = "+hydra.callbacks.mine._target_=mine.Diary", "+hydra.job.env_set.COLOUR=red${hydra.job.num}"
    arguments = *settings, "augment=none", "objective=pehe", "report.unit=${oc.env:COLOUR}"
    assert train("-m", *arguments, *hydra, "first_replicate=1001,1", "hydra.sweep.dir=sweep").status == 1
    pehe = json.loads(Path("sweep/1/metrics.json").read_text())["pehe"]
    assert Path("diary.txt").read_text().splitlines() == ["red0", "failed", "red1", str(pehe), "end"]
    Path("diary.txt").unlink()
    done = train(*arguments, hydra[0], "+hydra.job.env_set.COLOUR=blue", "first_replicate=1001")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert Path("diary.txt").read_text().splitlines() == ["blue", "failed"]


def test_a_sweep_resumes_with_another_logger_and_without_keys_that_came_later(train, settings, sweep):
    config = read_config(sweep / "0")
    del config["logger"], config["model"]["tails"], config["dataset"]["realisation"]
    write_config(sweep / "0", config)
    done = train("-m", *settings, "augment=none,gan", "logger=csv", "hydra.sweep.dir=sweep")
    assert (done.status, done.out.count("finished earlier"), "(p=" in done.out) == (0, 2, True)


SEARCH = [
    "-m",
    "hydra/sweeper=optuna",
    "hydra.sweeper.sampler.seed=0",
    "augment=none",
    "hydra.sweep.dir=search",
]


@pytest.mark.parametrize(("direction", "choose"), [("minimize", min), ("maximize", max)])
def test_a_search_outlives_failed_trials_and_shows_the_best(train, tiny, direction, choose):
    arguments = [*SEARCH, *tiny, "objective=dr_loss", f"hydra.sweeper.direction={direction}"]
    arguments.append("model.rate=interval(-0.1,0.1)")  # a rate below 0 is refused
    done = train(*arguments, "hydra.sweeper.n_trials=5")
    losses = {
        path.parent: json.loads(path.read_text())["dr_loss"] for path in Path("search").glob("*/metrics.json")
    }
    assert (done.status, len(losses), len(list(Path("search").glob("*/error.txt")))) == (1, 4, 1)
    best = choose(losses, key=losses.get)
    rate = read_config(best)["model"]["rate"]
    assert done.out.endswith(f"{best.absolute()}: model.rate={rate}\n")
    found = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    assert (found["best_params"], found["best_value"]) == ({"model.rate": rate}, losses[best])

    if direction == "minimize":  # the direction plays no part in going on
        assert train(*arguments, "hydra.sweeper.n_trials=6").out.count("finished earlier") == 4
        assert len(pd.read_csv("search/comparison.csv")) == 6
        assert "another sweep" in train(*arguments, "seed=1").err


def test_a_mistyped_objective_or_changed_code_ends_the_search_at_once(train, tiny, mine):
    arguments = [*SEARCH, *tiny, "objective=peeh", "model.rate=interval(0.01,0.1)", "hydra.sweeper.n_jobs=1"]
    arguments.append("+trainer.callbacks.mine._target_=mine.Callback")
    done = train(*arguments)
    assert done.status == 1
    assert "objective=peeh is no key of metrics.json. Did you mean pehe?" in done.err
    assert len(list(Path("search").glob("[0-9]*"))) == 1
    Path(mine).write_text("")
    assert "The code of mine has changed" in train(*arguments).err
