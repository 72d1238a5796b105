"""The comparison of a sweep, from job folders with known scores."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.cli.terminal import show_table
from pssam_lightning.runs.comparison import compare
from pssam_lightning.runs.comparison_plot import panels
from pssam_lightning.runs.config import write_config
from pssam_lightning.runs.folder import Summary
from pssam_lightning.runs.plan import finished_jobs, write_plan

SWEEP = Path("sweep")


def job(scores, augment="none", model=None, first=1, independent=True, **more):
    folder = SWEEP / str(len(list(SWEEP.glob("[0-9]*"))))
    folder.mkdir(parents=True)
    names = {"dataset": {"name": "ihdp"}, "model": model or {"name": "tarnet"}, "augment": {"name": augment}}
    write_config(folder, {**names, "first_replicate": first, "trainer": {"device": first}, **more})
    table = pd.DataFrame(scores).assign(rows=600)
    table.set_axis(table.index + first).to_csv(folder / "replicates.csv", index_label="replicate")
    (folder / "summary.json").write_text(json.dumps(asdict(Summary("IHDP", "", [], [], independent, 100))))
    (folder / "metrics.json").write_text("{}")
    write_plan(SWEEP, finished_jobs(SWEEP))
    return folder


@pytest.mark.parametrize(("independent", "p"), [(True, 1 - np.sqrt(12 / 14)), (False, 1 - np.sqrt(8 / 10))])
def test_means_errors_and_p_values_equal_a_worked_example(evaluate, independent, p):
    job({"pehe": [9.0, 9, 8]}, model={"name": "dcn"}, independent=independent)
    job({"pehe": [2.0, 4, 6]}, independent=independent)
    job({"pehe": [1.0, 2, 3]}, "pssam", independent=independent)
    out = evaluate("run=sweep").out
    found = pd.read_csv("sweep/comparison.csv")
    assert found.loc[2, ["pehe", "pehe_se", "pehe_p"]].tolist() == pytest.approx([2, 3**-0.5, p])
    assert found.pehe_p[:2].isna().all()
    assert f"2.000 ± 0.577 (p={p:.3f})" in out
    assert ("Nadeau" in out) != independent


def test_shards_join_count_once_and_pair_by_replicate():
    job({"pehe": [4.0, 6, 50]}, first=2)
    job({"pehe": [2.0, 4]})
    job({"pehe": [1.0, 2, 3]}, "pssam")
    plain, augmented = compare(SWEEP)
    assert plain.scores.pehe.tolist() == [2, 4, 6, 50]
    assert augmented.cell("pehe").p == pytest.approx(1 - np.sqrt(12 / 14))


def test_rows_are_labelled_by_what_tells_them_apart():
    for seed in (0, 1):
        job({"pehe": [1.0]}, model={"name": "tarnet", "steps": 300}, seed=seed)
        job({"pehe": [1.0]}, model={"name": "dcn", "steps": 600, "gamma": 1}, seed=seed)
    names = ["tarnet, seed=0", "dcn, seed=0", "tarnet, seed=1", "dcn, seed=1"]
    assert [row.name for row in compare(SWEEP)] == names


def test_an_effect_keeps_its_own_error_and_its_doubt(evaluate):
    job({"ate": [3.0, 3.002], "ate_se": [0.5, 0.7], "ate_low": 2, "ate_high": 4, "ate_supported": 0})
    assert "3.001 ± 0.600, not supported" in evaluate("run=sweep").out


def test_unfinished_foreign_and_damaged_jobs_never_count(evaluate):
    folders = [job({"pehe": [float(number)]}, first=number) for number in range(1, 5)]
    (folders[1] / "metrics.json").unlink()
    write_config(folders[2], {"seed": 5})
    (folders[3] / "replicates.csv").write_text("")
    done = evaluate("run=sweep")
    (row,) = pd.read_csv("sweep/comparison.csv").itertuples()
    assert (done.status, row.status, row.n, row.pehe) == (1, "partly failed", 1, 1)
    assert all(words in done.err for words in ("left no result", "another config", "damaged"))
    assert "nan" not in done.out.lower()


def test_text_stays_text_in_every_format(evaluate):
    for unit in ("=a|b <i>", r"$\x_{1}$ & 5% [red]"):
        job({"pehe": [1.0, 2]}, report={"unit": unit})
    assert r"$\x_{1}$ & 5% [red]" in evaluate("run=sweep").out
    assert "'=a|b <i>" in (SWEEP / "comparison.csv").read_text("utf-8")
    assert r"| =a\|b \<i\> |" in (SWEEP / "comparison.md").read_text("utf-8")
    assert r"\$\textbackslash{}x\_\{1\}\$ \& 5\% {[}red] & 2 &" in (SWEEP / "comparison.tex").read_text(
        "utf-8"
    )


def test_the_plug_in_att_stands_beside_weighting_and_the_truth(evaluate):
    for k in (1, 2):
        scores = {"att_plugin": [k, 0.0], "att_weighted": [3.0, 4], "true_att": [5.0, 6], "pehe": [7.0, 8]}
        job(scores, model={"name": "prognostic", "k": k})
    boxes = {name: values.tolist() for name, values in panels(compare(SWEEP))["IHDP", "att_plugin"]}
    assert boxes == {"model.k=1": [1, 0], "model.k=2": [2, 0], "weighting": [3, 4], "true ATT": [5, 6]}
    assert "att_plugin att_weighted true_att" in " ".join(evaluate("run=sweep").out.split())


def test_a_folder_of_separate_runs_is_compared_and_left_as_it_is(evaluate, snapshot):
    job({"pehe": [1.0]})
    (SWEEP / "sweep.json").unlink()
    before = snapshot(SWEEP)
    assert "1.000" in evaluate("run=sweep").out
    assert evaluate("run=sweep", "out=tables").status == 0
    assert "already holds" in evaluate("run=sweep", "out=tables").err
    assert snapshot(SWEEP) == before


def test_a_narrow_terminal_breaks_no_number(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "50"}.items():
        monkeypatch.setenv(name, value)
    cells = [f"{number}.000 ± 0.100 (p=0.500)" for number in range(3)]
    show_table(["model", "a", "b", "c"], [["tarnet", *cells]])
    out = capsys.readouterr().out
    assert all(cell in out for cell in cells)
    assert out.count("tarnet") == 3


def test_on_a_users_table_the_plug_in_att_gets_no_error_from_refits(evaluate):
    job({"att": [3.0, 3.0], "att_se": 0.5, "att_plugin": [2.0, 2.002]})
    assert "3.000 ± 0.500 2.001 Mean" in " ".join(evaluate("run=sweep").out.split())


@pytest.mark.parametrize(
    ("baseline", "partners"),
    [
        ("tarnet", [None, None, 0, 1, None]),
        ("model=cfr", [2, 3, None, None, None]),
        ("model.steps=60", [1, None, 3, None, None]),
        ("seed=1", [None, None, None, 4, None]),
    ],
)
def test_a_row_is_paired_with_the_baseline_that_is_otherwise_like_it(baseline, partners):
    for name, steps, seed in [
        ("tarnet", 30, 0),
        ("tarnet", 60, 0),
        ("cfr", 30, 0),
        ("cfr", 60, 0),
        ("cfr", 60, 1),
    ]:
        job({"pehe": [1.0]}, model={"name": name, "steps": steps}, seed=seed)
    rows = compare(SWEEP, baseline)
    assert [row.baseline and row.baseline.name for row in rows] == [
        None if partner is None else rows[partner].name for partner in partners
    ]


def test_networks_of_the_users_are_named_and_one_can_be_the_baseline():
    for module in ("mine", "theirs"):
        model = {"name": "custom", "network": {"_target_": f"{module}.Net"}}
        job({"pehe": [1.0]}, model=model, code_sha256={module: "0"})
    first, second = compare(SWEEP, "model.network=theirs.Net")
    assert (first.name, first.baseline, second.baseline) == ("model.network=mine.Net", second, None)


def test_a_comparison_imports_no_torch(start):
    job({"pehe": [1.0]})
    out, err = start("evaluate.py", "run=sweep", flags=["-X", "importtime"]).communicate()
    assert "1.000" in out
    assert "torch" not in {line.rpartition("|")[2].strip() for line in err.splitlines()}
