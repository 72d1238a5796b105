"""A sweep's list of jobs, each with its folder. The list is saved, so a job that never reports is missed."""

import json
import sys
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path

from pssam_lightning.errors import EXPECTED, InputError, describe
from pssam_lightning.files import write_text
from pssam_lightning.runs.config import CONFIG, Config, read_config, work
from pssam_lightning.runs.folder import PLAN, finished, read_metrics

ERROR = "error.txt"
SEARCH = "search.json"
COMPARISON = "comparison"
COMPARISON_FILES = tuple(f"{COMPARISON}.{suffix}" for suffix in ("csv", "md", "tex", "png"))


@dataclass(frozen=True)
class Entry:
    folder: str  # within the sweep's folder
    config: Config = field(compare=False)
    swept: str = field(default="", compare=False)  # the overrides that tell it from the other jobs
    mistake: str = field(default="", compare=False)  # why it can't run

    @property
    def title(self) -> str:
        return f"Job {self.folder} {self.swept}".strip()


def finished_jobs(sweep: Path) -> list[Entry]:
    folders = [path.parent for path in sweep.glob(f"*/{CONFIG}") if finished(path.parent)]
    folders.sort(key=lambda folder: (len(folder.name), folder.name))
    return [Entry(folder.name, read_config(folder)) for folder in folders]


def write_grid(sweep: Path, wanted: Sequence[Entry]) -> list[Entry]:
    """A folder holds one grid, which may grow: every job that finished there must be wanted again."""
    if not (sweep / PLAN).exists():
        refuse_taken(sweep, "hydra.sweep.dir")
    works = [work(entry.config) for entry in wanted]
    places: dict[int, str] = {}
    for done in finished_jobs(sweep):
        result = work(done.config)
        same = [index for index, asked in enumerate(works) if index not in places and asked == result]
        if not same:
            keys = min((_differences(result, asked) for asked in works), key=len)
            raise InputError(
                f"{sweep / done.folder} holds results of a config, of input data or of a plug-in's code that "
                f"this sweep doesn't have{f' (see {keys[0]})' if keys else ''}. Choose another folder with "
                "hydra.sweep.dir."
            )
        places[same[0]] = done.folder
    entries = _placed(wanted, places, set(places.values()))
    write_plan(sweep, entries)
    return entries


def _differences(one: Config, other: Config) -> list[str]:
    return [key for key in one | other if one.get(key) != other.get(key)]


def add_trials(sweep: Path, wanted: Sequence[Entry], command: Sequence[str]) -> list[Entry]:
    """A folder holds one search, which the same command continues. No trial runs twice."""
    ours = (sweep / SEARCH).is_file() and (sweep / SEARCH).read_bytes() == json.dumps(command).encode()
    if not ours and finished_jobs(sweep):
        raise InputError(
            f"{sweep} holds results of another sweep. Choose another folder with hydra.sweep.dir."
        )
    if not (sweep / PLAN).exists():
        refuse_taken(sweep, "hydra.sweep.dir")
    trials = read_plan(sweep) if ours else []
    done = [trial.config for trial in trials if finished(sweep / trial.folder)]
    hashes = {source: digest for config in done for source, digest in _hashes(config).items()}
    entries = []
    for entry in wanted:
        for source, digest in _hashes(entry.config).items():
            if hashes.get(source, digest) != digest:
                raise InputError(f"{source} has changed since the search in {sweep}. Choose another folder.")
        asked = work(entry.config)
        same = next((trial for trial in trials if work(trial.config) == asked), None)
        (placed,) = _placed([entry], {0: same.folder} if same else {}, {trial.folder for trial in trials})
        trials = [trial for trial in trials if trial != placed] + [placed]
        entries.append(placed)
    write_plan(sweep, trials)
    write_text(sweep / SEARCH, json.dumps(command))
    return entries


def _hashes(config: Config) -> dict[str, str]:
    """By the name of what was hashed."""
    data, code = (config.get(key, {}).items() for key in ("input_sha256", "code_sha256"))
    hashes = {f"The input data in {config['dataset'][key]}": digest for key, digest in data}
    return hashes | {f"The code of {name}": digest for name, digest in code}


def _placed(wanted: Sequence[Entry], places: dict[int, str], taken: set[str]) -> list[Entry]:
    """Those without a place take the folder that they ask for, or else a free number."""
    for index, entry in enumerate(wanted):
        if index not in places and entry.folder not in taken:
            places[index] = entry.folder
            taken.add(entry.folder)
    free = (name for name in map(str, count()) if name not in taken)
    return [replace(entry, folder=places.get(index) or next(free)) for index, entry in enumerate(wanted)]


def objectives(sweep: Path, key: str) -> dict[Entry, float]:
    """A metric of each finished job that has it. If none has, the key is a mistake."""
    done = [entry for entry in read_plan(sweep) if finished(sweep / entry.folder)]
    metrics = {entry: read_metrics(sweep / entry.folder) for entry in done}
    check_objective(key, {name for found in metrics.values() for name in found})
    return {entry: found[key] for entry, found in metrics.items() if key in found}


def check_objective(key: str, metrics: Collection[str]) -> None:
    if metrics and key not in metrics:
        near = get_close_matches(key, metrics)
        hint = f"Did you mean {' or '.join(near)}?" if near else f"It has {', '.join(sorted(metrics))}."
        raise InputError(f"objective={key} is no key of metrics.json. {hint}")


def record_failure(sweep: Path, entry: Entry, error: Exception) -> None:
    print(f"{entry.title} failed. {describe(error)}", file=sys.stderr, flush=True)
    details = "" if isinstance(error, EXPECTED) else "".join(traceback.format_exception(error))
    with suppress(OSError):  # on a full disk the job is still listed, as unfinished
        (sweep / entry.folder).mkdir(exist_ok=True)
        write_text(sweep / entry.folder / ERROR, f"{' '.join(describe(error).split())}\n{details}")


def refuse_taken(folder: Path, key: str) -> None:
    if finished(folder) or any((folder / name).exists() for name in COMPARISON_FILES):
        raise InputError(f"{folder} already holds other results. Choose another folder with {key}.")


def write_plan(sweep: Path, entries: Sequence[Entry]) -> None:
    write_text(sweep / PLAN, json.dumps([vars(entry) for entry in entries], indent=1, ensure_ascii=False))


def read_plan(sweep: Path) -> list[Entry]:
    """In a folder of separate runs, which has no plan, the jobs are the runs that finished."""
    if not (sweep / PLAN).exists():
        return finished_jobs(sweep)
    try:
        return [Entry(**entry) for entry in json.loads((sweep / PLAN).read_bytes())]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{sweep / PLAN} is damaged. Delete it to compare the jobs that finished."
        ) from error
