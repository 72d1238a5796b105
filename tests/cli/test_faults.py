"""Whatever stops a run, nothing passes for a result and nothing earlier is harmed."""

import signal
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from pssam_lightning.cli.command import interruptible
from pssam_lightning.errors import InputError
from pssam_lightning.runs.folder import locked, new_run

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def small(tiny, table, cohort):
    cohort.to_csv("in.csv", index=False)
    return [*table, *tiny, "dataset.path=in.csv", "augment=none", "hydra.run.dir=runs/one"]


@pytest.mark.parametrize("stage", ["pipeline.run", "runs.storage.save_models", "report.render"])
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [(KeyboardInterrupt(), 130, "Interrupted"), (OSError(28, "No space left on device"), 1, "No space left")],
)
def test_a_fault_at_any_stage_leaves_no_folder(train, small, monkeypatch, stage, fault, status, words):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(f"pssam_lightning.{stage}", fail)
    done = train(*small)
    assert (done.status, words in done.err) == (status, True)
    assert not Path("runs").exists()


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_a_signal_in_training_leaves_no_result_and_a_usable_folder(start, train, small, number):
    def hear_ctrl_c():  # a shell's background jobs inherit it ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = start("train.py", *small, "model.steps=100000", preexec_fn=hear_ctrl_c)
    events = "runs/one/.unfinished/tensorboard/events*"
    while not any(b"propensity/" in path.read_bytes() for path in Path().glob(events)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    assert "Another run is writing" in train(*small).err
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert not list(Path("runs/one").glob("[a-z]*"))
    assert train(*small).status == 0
    assert len(list(Path("runs/one/tensorboard").glob("events*"))) == 1


@posix
def test_writes_that_really_fail_get_one_line(start, small):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    # Without -B, Python would leave cut-off .pyc files in the checkout.
    process = start("train.py", *small, flags=["-B"], preexec_fn=limit_file_size)
    lines = process.communicate(timeout=300)[1].splitlines()
    # The OpenMP of conda's torch can't write its own files either.
    assert [line for line in lines if not line.startswith("OMP:")] == ["Error: File too large."]
    assert process.returncode == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "name", ["metrics.json", "sweep.json", "balanced.csv", "config.yaml", "tables/in.csv"]
)
def test_results_and_a_users_files_are_never_overwritten(train, snapshot, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "already holds" in train("hydra.run.dir=.").err
    assert snapshot(tmp_path) == {tmp_path / name: b"mine"}


def test_runs_in_the_same_second_get_folders_of_their_own(train, monkeypatch):
    folders = []

    def note(folder):
        folders.append(folder)
        raise InputError("enough")

    monkeypatch.setattr("pssam_lightning.cli.job.new_run", note)
    monkeypatch.setattr("hydra.core.utils.datetime", Clock())
    train()
    train()
    assert folders[0] != folders[1]


class Clock:
    """Stays within one second."""

    ticks = 0

    def now(self):
        self.ticks += 1
        return datetime(2027, 1, 1, microsecond=self.ticks)


def test_a_failed_run_keeps_a_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "mine").mkdir()
    with pytest.raises(KeyError), locked(tmp_path / "mine"):
        raise KeyError
    assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]


def test_a_run_killed_while_its_files_moved_is_completed_not_lost(tmp_path):
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / "effects.csv").write_text("moved")
    (tmp_path / ".unfinished" / "metrics.json").write_text("{}")
    with pytest.raises(InputError, match="already holds results"), new_run(tmp_path):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["effects.csv", "metrics.json"]


def test_a_file_that_appears_during_a_run_is_kept(tmp_path):
    with pytest.raises(InputError, match="appeared during the run"), new_run(tmp_path) as staging:
        for path in (staging / "metrics.json", staging / "effects.csv", tmp_path / "effects.csv"):
            path.write_text(path.parent.name)
    assert (tmp_path / "effects.csv").read_text() == tmp_path.name
    assert not (tmp_path / "metrics.json").exists()


def test_a_ctrl_c_that_lands_in_a_finaliser_still_interrupts():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            Interrupted()
            for _ in range(500):
                time.sleep(0.01)
    finally:
        signal.signal(signal.SIGINT, before)
