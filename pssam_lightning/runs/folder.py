"""A run folder holds a whole result or none.

A run locks the folder and writes into `.unfinished/`. At the end its files move up, `metrics.json` last,
so that file alone says that a run finished. Checkpoints stand outside `.unfinished/`, and outlive a kill.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pssam_lightning.errors import InputError
from pssam_lightning.runs.config import CONFIG

METRICS = "metrics.json"
REPLICATES = "replicates.csv"
SUMMARY = "summary.json"
PLAN = "sweep.json"
UNFINISHED = ".unfinished"
RESUME = ".resume"  # checkpoints, until the run finishes
CALLBACKS = "callbacks"  # what the user's callbacks write
LOGS = "logs"  # of any logger but TensorBoard
RESULTS = (
    *(METRICS, REPLICATES, SUMMARY, CONFIG, "effects.csv", "balanced.csv", "pairs.csv"),
    *("report.html", "report.docx", "figures", "propensity.png", "sources.png"),
    *("tables", "model", "tensorboard"),
)


@dataclass(frozen=True)
class Summary:
    """What a run said in words, and what comparing it with others takes."""

    study: str
    sentence: str
    warnings: list[str]
    left_out: list[str]
    independent_replicates: bool
    test_rows: int
    unsaved: str = ""  # why the run has no saved model
    rule: str = ""  # the treatment rule, if one was learned
    device: str = ""
    estimand: str | None = None  # if it was fixed in advance

    @property
    def no_model(self) -> str:
        return f"This run has its scores and its report, but no saved model. {self.unsaved}"

    @classmethod
    def read(cls, folder: Path) -> Summary:
        try:
            return cls(**json.loads((folder / SUMMARY).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError) as error:
            raise InputError(f"{folder / SUMMARY} is missing or damaged.") from error


def finished(folder: Path) -> bool:
    return (folder / METRICS).is_file()


def read_metrics(folder: Path) -> dict[str, float]:
    try:
        return json.loads((folder / METRICS).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / METRICS} is damaged.") from error


@contextmanager
def new_run(folder: Path) -> Iterator[Path]:
    """A place to write a run's files, which join `folder` once `metrics.json` is among them."""
    staging = folder / UNFINISHED
    with locked(folder):
        _settle(staging)
        refuse_held(folder, [*RESULTS, PLAN])
        try:
            staging.mkdir()
            yield staging
        finally:
            _settle(staging)


def refuse_held(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        held = "results" if taken[0] in (METRICS, PLAN) else taken[0]
        raise InputError(
            f"{folder} already holds {held}, which a run never overwrites. "
            "Choose another folder with hydra.run.dir."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have a folder to oneself. The lock dies with its process."""
    with made(folder):
        lock = FileLock(folder / ".pssam.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {folder}. Choose another folder.") from None
        try:
            yield
        finally:
            lock.release()
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def made(folder: Path) -> Iterator[None]:
    """The folder exists within the block. New folders that are left empty are removed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Results need a folder.")
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


def _settle(staging: Path) -> None:
    """Publish what a run left if it is whole, and otherwise delete it."""
    if finished(staging):
        entries = sorted(staging.iterdir(), key=lambda entry: entry.name == METRICS)
        if taken := [entry.name for entry in entries if (staging.parent / entry.name).exists()]:
            raise InputError(
                f"{staging.parent / taken[0]} appeared during the run and is kept. "
                f"The results are in {staging}."
            )
        shutil.rmtree(staging.parent / RESUME, ignore_errors=True)
        for entry in entries:
            entry.rename(staging.parent / entry.name)
    shutil.rmtree(staging, ignore_errors=True)
