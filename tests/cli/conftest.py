import io
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.cli import evaluate as evaluate_command
from pssam_lightning.cli import train as train_command

ROOT = Path(__file__).resolve().parents[2]


def in_process(main):
    def call(*arguments):
        with (
            mock.patch.object(sys, "argv", ["command", *map(str, arguments)]),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
        ):
            return SimpleNamespace(status=main(), out=out.getvalue(), err=err.getvalue())

    return call


@pytest.fixture(scope="session")
def train():
    return in_process(train_command.main)


@pytest.fixture(scope="session")
def evaluate():
    return in_process(evaluate_command.main)


@pytest.fixture
def start():
    """Starts a script of the checkout in a process of its own."""
    started = []

    def call(script, *arguments, flags=(), **options):
        command = [sys.executable, *flags, ROOT / script, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, encoding="utf-8", **pipes, **options))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def tiny():
    return [
        "model=tarnet",
        "model.steps=4",
        "propensity.steps=4",
        "augment.steps=4",
        "augment.labeller=self",
        "folds=2",
        "report.manuscript=false",
    ]


@pytest.fixture(scope="session")
def cohort():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(240, 2))
    t = rng.random(240) < 0.35 + 0.1 * np.sign(x[:, 0])
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "t": t.astype(int), "y": rng.normal(x[:, 0] + 2 * t)})


@pytest.fixture(scope="session")
def table():
    return ["dataset=table", "dataset.treatment=t", "dataset.outcome=y", "dataset.covariates=[a,b]"]


@pytest.fixture(scope="session")
def snapshot():
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def mine(tmp_path):
    """A user's own module, in the working folder."""
    return shutil.copy(Path(__file__).with_name("mine.py"), tmp_path)
