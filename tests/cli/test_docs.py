"""Runs what the README and the guides show, with few steps, replicates and pixels."""

import re
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from pssam_lightning import pipeline
from pssam_lightning.report.figures import drawing
from pssam_lightning.settings import Settings

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SMALLER = {"steps": 4, "rounds": 3, "trees": 3, "surplus": 2, "folds": 2}
EXAMPLE = re.compile(
    r"^```python\n((?s:.*?))^```|^ *python (?:run\.py )?(train|evaluate)(?:\.py)? (.*)$", re.MULTILINE
)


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
    monkeypatch.setattr(drawing, "DPI", 40)
    (tmp_path / "pssam_lightning").symlink_to(ROOT / "pssam_lightning")


@pytest.fixture(autouse=True)
def the_plugins_of_the_manual(monkeypatch, tmp_path):
    (tmp_path / "mine.py").write_text(examples(ROOT / "docs/extending.md")[0][0])
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("mine", None)
    yield
    sys.modules.pop("mine", None)


def examples(page):
    """In the page's order, since a snippet may write the table that the next command reads."""
    return EXAMPLE.findall(page.read_text(encoding="utf-8").replace("\\\n", " "))


def one_job_each(arguments):
    """A sweep keeps only the last two values of its last swept key."""
    swept = [i for i, argument in enumerate(arguments) if re.fullmatch(r"[\w.]+=[\w.]+(,[\w.]+)+", argument)]
    for index in swept:
        key, values = arguments[index].split("=")
        arguments[index] = f"{key}={','.join(values.split(',')[-2 if index == swept[-1] else -1 :])}"
    return arguments


def smaller_command(line):
    arguments = shlex.split(line, comments=True)
    if {"dataset=sources", "experiment=paper_prognostic"} & set(arguments):
        arguments += ["dataset.rows=200", "dataset.covariates=8"]
    if "experiment=paper_prognostic" in arguments:
        arguments.append("model.k=2")
    if "hydra/sweeper=optuna" in arguments:
        arguments.append("hydra.sweeper.n_trials=2")
    if "dataset=mlst" in arguments:
        arguments += ["dataset.isolates=200", "dataset.sites=100"]
    return one_job_each(arguments)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, train, evaluate):
    names = {}
    for snippet, command, line in examples(page):
        if snippet:
            exec(snippet, names)
        elif not re.search(r"hydra/launcher|RUN_FOLDER|\.\.\.", line):  # templates, and tested elsewhere
            done = {"train": train, "evaluate": evaluate}[command](*smaller_command(line))
            assert not done.status, (line, done.err)
            assert done.out
    if "est" in names:
        assert names["est"].ate_.se > 0
        assert Path("report.html").is_file()
    if "outcomes" in names:
        assert [batch.shape[1] for batch in names["outcomes"]] == [2] * 13


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
