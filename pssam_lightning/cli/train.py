"""pssam-train."""

import io
import shlex
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from pssam_lightning.cli import sweep
from pssam_lightning.cli.command import UNTIL_EXIT, escaping, execute
from pssam_lightning.cli.job import plain_config, run_job
from pssam_lightning.cli.overrides import escape
from pssam_lightning.runs.config import checked
from pssam_lightning.runs.folder import RESUME, locked, made, read_metrics
from pssam_lightning.runs.plan import check_objective
lazy from pssam_lightning.cli.terminal import show_run
lazy from pssam_lightning.runs.scores import read_scores


def main() -> int:
    sys.path.append(str(Path.cwd()))  # for a `_target_` in the working folder
    return execute("train", train)


def train(composed: DictConfig) -> float | None:
    """One run. It returns its `objective`, as a sweep's jobs do."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        objective = run_job(checked(plain_config(composed)), folder, composed.objective, progress=True)
    except KeyboardInterrupt as interrupt:
        if any((folder / RESUME).rglob("*.ckpt")):
            interrupt.add_note(f"To resume, repeat the command with {shlex.quote(f'hydra.run.dir={folder}')}")
        raise

    show_run(folder, read_scores(folder))
    print(f"Results are in {folder}")
    if composed.objective is not None:
        check_objective(composed.objective, read_metrics(folder))
    return objective


class Folders(Callback):
    """Prepares the folder before Hydra writes to it, and has the last word after every other callback."""

    @escaping()
    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        UNTIL_EXIT.enter_context(made(_absolute(config.hydra.run)))

    @escaping()
    def on_run_end(self, config: DictConfig, **kwargs: Any) -> None:
        returned: JobReturn = kwargs["job_return"]
        with redirect_stderr(io.StringIO()):
            _ = returned.return_value  # raises the run's failure, after a line that repeats the command

    @escaping()
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        UNTIL_EXIT.enter_context(locked(_absolute(config.hydra.sweep)))
        sweep.start(config)

    @escaping()
    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        raise SystemExit(sweep.finish(config))


def _absolute(place: DictConfig) -> Path:
    folder = Path(place.dir).expanduser().absolute()
    place.dir = escape(str(folder))
    return folder
