"""One run: its folder, what it prints, and `evaluate` on it."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pssam_lightning.cli.repeat import command
from pssam_lightning.errors import InputError
from pssam_lightning.runs import storage
from pssam_lightning.runs.config import work
from pssam_lightning.runs.folder import RESULTS

ODD = "${oc.env:HOME}"


@pytest.fixture(scope="module")
def jobs(train, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    done = train(
        "dataset=jobs",
        *tiny,
        "replicates=2",
        "first_replicate=3",
        "report.manuscript=true",
        f"hydra.run.dir={folder}",
    )
    assert (done.status, done.err) == (0, "")
    return folder, done.out


@pytest.fixture(scope="module")
def own(train, tiny, table, cohort, tmp_path_factory):
    """A run on a user's table, into the folder that holds that table."""
    folder = tmp_path_factory.mktemp("own") / "étude (1)"
    folder.mkdir()
    frame = cohort.rename(columns={"a": ODD, "b": "1e3"}).assign(key=[f"p{row}" for row in range(240)])
    frame.loc[frame.index[frame.t == 1][:3], "y"] = np.nan
    frame.to_csv(folder / "in.csv", index=False)
    names = [f"dataset.path={folder / 'in.csv'}", f"dataset.covariates=[{ODD},1e3]", "dataset.id=key"]
    names += [
        "dataset.missing_outcome=drop",
        "dataset.missing={y:[999]}",
        "matching.caliper=0.5",
        "model.trunk=[8,4]",
    ]
    names += ['report.labels={1e3:"Mother\'s age: years, $",t=1:Quit}', "dataset.where=[1e3>-9]"]
    done = train(*table[:3], *names, "model=dcn_dropout", *tiny[1:], f"hydra.run.dir={folder}")
    assert (done.status, done.err) == (0, "")
    return folder, done.out, frame


def test_the_folder_holds_every_result(jobs):
    folder, _ = jobs
    assert {path.name for path in folder.iterdir()} == set(RESULTS) - {"sources.png"}
    metrics, replicates = (
        json.loads((folder / "metrics.json").read_text()),
        pd.read_csv(folder / "replicates.csv"),
    )
    assert replicates.pop("replicate").tolist() == [3, 4]
    assert metrics == pytest.approx(replicates.mean().to_dict())
    assert "pehe" not in metrics
    assert len(pd.read_csv(folder / "effects.csv")) == metrics["rows"]
    assert (folder / "tables" / "estimates.csv").is_file()
    assert {"estimates.svg", "estimates.png", "flow.svg"} <= {
        path.name for path in (folder / "figures").iterdir()
    }


def test_the_terminal_shows_scores_beside_their_baselines(jobs):
    folder, out = jobs
    metrics = json.loads((folder / "metrics.json").read_text())
    shown = {words[0]: words[1] for words in map(str.split, out.splitlines()) if len(words) > 1}
    for key in ("policy_risk", "policy_risk_all", "policy_risk_none", "att_error", "att_error_none"):
        assert float(shown[key]) == pytest.approx(metrics[key], abs=0.0006)
    assert "nan" not in out.lower().split()
    assert out.endswith(f"{folder}\n")


def test_tensorboard_has_losses_histograms_and_hparams(jobs):
    events = EventAccumulator(str(jobs[0] / "tensorboard")).Reload()
    assert {tag.split("/")[0] for tag in events.Tags()["scalars"]} >= {"propensity", "gan", "model", "scores"}
    arms = [events.Histograms(f"propensity/{arm}")[0].histogram_value.num for arm in ("control", "treated")]
    assert sum(arms) == events.Scalars("scores/rows")[0].value
    assert b"model.steps" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_a_moved_run_is_scored_again_from_its_models(jobs, evaluate, tmp_path):
    moved = shutil.copytree(jobs[0], tmp_path / "moved")
    stored = pd.read_csv(moved / "replicates.csv")
    stored.assign(att_error=9.0, policy_risk=9.0).to_csv(moved / "replicates.csv", index=False)
    done = evaluate("run=moved", "out=scores.csv")
    assert (done.status, done.err) == (0, "")
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), stored, atol=1e-6)


def test_a_saved_config_chooses_no_code(jobs, evaluate, tmp_path):
    moved = shutil.copytree(jobs[0], tmp_path / "moved")
    (moved / "config.yaml").write_text("dataset: {name: jobs, _target_: os.mkdir, path: ran}")
    assert "_target_" in evaluate("run=moved").err
    assert not (tmp_path / "ran").exists()


def test_changed_benchmark_files_are_not_scored(train, evaluate, tiny, cohort):
    def save(name, rows):
        np.savez(name, x=rows[["a", "b"]].values[..., None], t=rows[["t"]].values, yf=rows[["y"]].values)

    save("train.npz", cohort[:200])
    save("test.npz", cohort[200:])
    files = "dataset=npz", "dataset.train=train.npz", "dataset.test=test.npz"
    assert train(*files, *tiny, "augment=none", "hydra.run.dir=run").status == 0
    save("test.npz", cohort[210:])
    assert "changed since the run" in evaluate("run=run").err


def test_a_table_run_says_what_it_left_out_and_keeps_names(own):
    folder, out, _ = own
    assert "3 treated, 0 control" in out
    assert "95% interval" in out and "t = Quit rather than 0" in out and "smd_weighted" in out
    assert (
        pd.read_csv(folder / "tables/characteristics.csv").Characteristic[1]
        == "Mother's age: years, $, mean (SD)"
    )
    assert {ODD, "1e3"} <= set(pd.read_csv(folder / "balanced.csv"))
    assert f"'{ODD}'" in (folder / "config.yaml").read_text("utf-8")


def test_the_reports_command_repeats_the_run(own, train):
    (shown,) = re.findall("<code>pssam-train (.*)</code>", (own[0] / "report.html").read_text("utf-8"))
    assert (
        train(*shlex.split(html.unescape(shown)), "report.manuscript=false", "hydra.run.dir=again").status
        == 0
    )
    for name in ("config.yaml", "effects.csv"):
        assert Path("again", name).read_bytes() == (own[0] / name).read_bytes()


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("dataset=nhefs", 6),
        ("model.candidates.narrow.steps=9 model.candidates.steps=null +model.candidates.mine=dcn", 8),
        ("model=custom model.network._target_=mine.Net +model.network.width=64", 7),
        ("~model.candidates.linear", 6),
    ],
)
def test_the_command_is_short_and_gives_the_same_config(train, monkeypatch, typed, words):
    configs = []

    def stop(config, *_, **__):
        configs.append(config)
        raise InputError("The config is enough.")

    monkeypatch.setattr("pssam_lightning.cli.train.run_job", stop)
    train(*typed.split())
    repeated = shlex.split(command(configs[0]))
    train(*repeated[1:])
    assert len(repeated) == words and work(configs[0]) == work(configs[1])


def test_each_of_dcns_arms_has_a_loss_curve_of_its_own(own):
    events = EventAccumulator(str(own[0] / "tensorboard")).Reload()
    both, *arms = (events.Scalars(f"model/train_loss{arm}")[-1].value for arm in ("", "_arm0", "_arm1"))
    assert arms[0] != arms[1] and both == pytest.approx(np.mean(arms))


def test_a_table_run_shows_its_estimates_without_its_input(own, evaluate, tmp_path):
    moved = shutil.copytree(own[0], tmp_path / "moved")
    (moved / "config.yaml").write_text(
        (moved / "config.yaml").read_text("utf-8").replace("in.csv", "x"), "utf-8"
    )
    done = evaluate("run=moved")
    assert f"{json.loads((moved / 'metrics.json').read_text())['ate']:.3f} ±" in done.out
    assert "no test rows" in done.out


def test_a_rule_is_printed_saved_and_applied_to_new_rows(train, evaluate, cohort, table, tiny):
    cohort.assign(y=cohort.y + cohort.t * np.where(cohort.b > 0, 3, -7)).to_csv("in.csv", index=False)
    options = ["report.better=higher", "policy.depth=1", "policy.cost={1:0.5}", "report.projection=b"]
    options.append("report.labels={t=1:Quit}")
    done = train(*table, *tiny, "dataset.path=in.csv", *options, "hydra.run.dir=run")
    assert "if b is over" in done.out
    assert '<td class="text">Quit</td>' in Path("run/report.html").read_text("utf-8")
    assert json.loads(Path("run/metrics.json").read_text())["policy_gain_low"] > 0.5
    assert pd.read_csv("run/tables/projection.csv").set_index("term").low["b"] > 2
    assert evaluate("run=run", "data=in.csv", "out=new.csv").status == 0
    assert (pd.read_csv("new.csv").rule == (cohort.b > 0)).mean() > 0.95


def test_effects_for_new_rows(own, evaluate):
    folder, _, frame = own
    new = frame[["1e3", "key", ODD]][:9]
    new.to_csv("new.csv", index=False)
    new.drop(columns="key").to_csv("nameless.csv", index=False)
    assert evaluate(f"run={folder}", "data=new.csv", "out=a/effects.csv", "draws=5").status == 0
    effects = pd.read_csv("a/effects.csv")
    assert list(effects) == ["key", "y0", "y1", "effect", "effect_low", "effect_high", "spread"]
    assert effects.key.tolist() == new.key.tolist()
    expected = storage.load_models(folder).models[0].predict_outcomes(new)
    np.testing.assert_allclose(effects[["y0", "y1"]], expected, atol=1e-5)
    np.testing.assert_allclose(effects.effect, effects.y1 - effects.y0, atol=1e-5)
    assert (effects.spread > 0).all()
    assert evaluate(f"run={folder / 'model'}", "data=nameless.csv", "out=b.csv").status == 0
    assert pd.read_csv("b.csv").row.tolist() == list(range(1, 10))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("data=new.csv out=new.csv", "never overwritten"),
        ("data=new.csv", "Give out="),
        ("data=absent.csv out=o.csv", "absent.csv"),
        ("data=new.csv out=o.csv", "1e3"),
        ("data=new.csv out=o.xlsx", "CSV"),
        ("data=new.csv out=o.csv draws=1", "draws is 1"),
        ("draws=5", "data="),
        ("run=.", "no finished run"),
    ],
)
def test_evaluate_refuses(own, evaluate, snapshot, tmp_path, arguments, words):
    own[2].drop(columns="1e3").to_csv("new.csv", index=False)
    before = snapshot(tmp_path)
    done = evaluate(f"run={own[0]}", *arguments.split())
    assert (done.status, words in done.err) == (1, True), done.err
    assert snapshot(tmp_path) == before


def test_a_run_without_an_outcome_reports_balance(train, evaluate, tiny, table, cohort, tmp_path):
    cohort.to_csv("in.csv", index=False)
    done = train(*table, *tiny, "dataset.path=in.csv", "dataset.outcome=null")
    (folder,) = tmp_path.glob("outputs/*/*")
    assert "smd_augmented" in done.out
    assert "ate" not in json.loads((folder / "metrics.json").read_text())
    assert "no outcome" in evaluate(f"run={folder}", "data=in.csv", "out=o.csv").err


def test_only_the_terminal_names_the_row_that_carries_the_variance(train, tiny, cohort, tmp_path):
    table = cohort.assign(
        mrn=[f"patient-{row}" for row in cohort.index], y=cohort.y.mask(cohort.index == 7, 500)
    )
    table.to_csv(path := tmp_path / "table.csv", index=False)
    keys = "dataset.treatment=t", "dataset.outcome=y", "dataset.covariates=all", "dataset.id=mrn"
    run = train("dataset=table", f"dataset.path={path}", *keys, *tiny, f"hydra.run.dir={tmp_path / 'run'}")
    assert "The row with mrn = patient-7 carries" in run.out
    files = [one for one in (tmp_path / "run").rglob("*") if one.is_file()]
    naming = {one.name for one in files if b"patient-7" in one.read_bytes()}
    assert naming == {"effects.csv", "balanced.csv", "pairs.csv"}


@pytest.mark.parametrize(
    "keys", [("outcome=y",), ("outcome=ill",), ("outcome=ill", "time=months", "horizon=9")]
)
def test_a_trial_needs_no_covariates(train, evaluate, cohort, tmp_path, keys):
    table = cohort.assign(ill=(cohort.y > cohort.y.median()).astype(int))
    table["months"] = 10 - table.ill * (2 + table.index % 7)  # nobody is censored before the horizon
    table.to_csv(path := tmp_path / "table.csv", index=False)
    keys = (f"dataset.{key}" for key in (f"path={path}", "treatment=t", "randomised=true", *keys))
    train("dataset=table", *keys, "trainer.accelerator=cpu", f"hydra.run.dir={(folder := tmp_path / 'run')}")
    metrics = json.loads((folder / "metrics.json").read_text())
    means = table.groupby("t")["ill" if "events" in metrics else "y"].mean()
    assert metrics["ate"] == pytest.approx(means[1] - means[0])
    assert (folder / "report.html").is_file() and (folder / "report.docx").is_file()
    evaluate(f"run={folder}", f"data={path}", f"out={tmp_path / 'effects.csv'}")
    assert pd.read_csv(tmp_path / "effects.csv").effect.tolist() == pytest.approx(
        [metrics["ate"]] * len(table)
    )


def test_a_fixed_estimand_leads_the_terminal_and_the_summary(train, tiny, tmp_path):
    done = train("dataset=nhefs", "dataset.estimand=overlap", *tiny, f"hydra.run.dir={tmp_path}")
    assert re.findall(r"^\s*(ate|att|overlap_effect) ", done.out, re.MULTILINE)[0] == "overlap_effect"
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["estimand"] == "overlap" and "(the overlap-weighted effect)" in summary["sentence"]
