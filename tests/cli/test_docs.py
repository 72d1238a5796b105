"""Runs what the README and the guides show, with few steps and replicates."""

import re
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from pssam_lightning import pipeline
from pssam_lightning.settings import Settings

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = {"steps": 4, "rounds": 3, "trees": 3, "surplus": 2, "folds": 2}
COMMAND = re.compile(r"^ *python (?:run\.py )?(train|evaluate)(?:\.py)? (.*)$", re.MULTILINE)


def shrunk(values):
    return {
        key: shrunk(value)
        if isinstance(value, dict)
        else min(value, SMALLER[key])
        if key in SMALLER and value
        else value
        for key, value in values.items()
    }


@pytest.fixture(autouse=True)
def small_runs(monkeypatch, tmp_path):
    run = pipeline.run

    def small(data, settings, *arguments, **options):
        if settings.augment.labeller == "auto" != settings.model.name:  # a name has no steps to shrink
            settings = replace(settings, augment=replace(settings.augment, labeller="self"))
        settings = Settings.from_dict(shrunk(asdict(settings)))
        return run(
            data, replace(settings, replicates=min(settings.replicates or 1, 2)), *arguments, **options
        )

    monkeypatch.setattr(pipeline, "run", small)
    (tmp_path / "pssam_lightning").symlink_to(ROOT / "pssam_lightning")


@pytest.fixture(autouse=True)
def the_plugins_of_the_manual(monkeypatch, tmp_path):
    (tmp_path / "mine.py").write_text(snippets("docs/extending.md")[0])
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("mine", None)
    yield
    sys.modules.pop("mine", None)


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    return [(name, shlex.split(line, comments=True)) for name, line in COMMAND.findall(text)]


def one_job_each(arguments):
    """A sweep keeps only the last two values of its last swept key."""
    swept = [i for i, argument in enumerate(arguments) if re.fullmatch(r"[\w.]+=[\w.]+(,[\w.]+)+", argument)]
    for index in swept:
        key, values = arguments[index].split("=")
        arguments[index] = f"{key}={','.join(values.split(',')[-2 if index == swept[-1] else -1 :])}"
    return arguments


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, train, evaluate):
    for name, arguments in commands(page):
        if any(
            word in argument for argument in arguments for word in ("hydra/launcher", "RUN_FOLDER", "...")
        ):
            continue  # templates; the launchers have tests of their own
        if {"dataset=sources", "experiment=paper_prognostic"} & set(arguments):
            arguments += ["dataset.rows=200", "dataset.covariates=8"]
        if "hydra/sweeper=optuna" in arguments:
            arguments.append("hydra.sweeper.n_trials=2")
        if "dataset=mlst" in arguments:
            arguments += ["dataset.isolates=200", "dataset.sites=100"]
        done = {"train": train, "evaluate": evaluate}[name](*one_job_each(arguments))
        assert not done.status, (arguments, done.err)
        assert done.out


@pytest.mark.parametrize("page", ["README.md", "docs/benefit.md", "docs/python.md", "docs/survival.md"])
def test_the_snippets_run(page, cohort):
    names = {"X": cohort[["a", "b"]], "y": cohort.y, "t": cohort.t}
    exec("\n".join(snippets(page)), names)
    assert names["est"].ate_.se > 0
    assert Path("report.html").is_file()


@pytest.mark.filterwarnings("ignore")
def test_a_module_trains_with_the_manuals_own_trainer():
    exec(snippets("docs/extending.md")[1], names := {})
    assert [batch.shape[1] for batch in names["outcomes"]] == [2] * 13


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
