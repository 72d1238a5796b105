"""A multirun. Hydra's sweeper names the jobs, and Hydra's launcher runs those that haven't finished.

Between the two, `Sweep` sees a whole batch before any of it starts. So it can refuse a folder, record the
plan, and keep a finished job out of the scheduler's queue. A grid is one batch, and a search is many.
"""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
lazy from joblib import effective_n_jobs

from pssam_lightning.cli.command import UNTIL_EXIT
from pssam_lightning.cli.job import plain_config, run_job
from pssam_lightning.cli.overrides import escape, literal
from pssam_lightning.errors import InputError, describe
from pssam_lightning.runs import plan
from pssam_lightning.runs.baseline import Baseline
from pssam_lightning.runs.config import Config, checked, without_unused_plugins
from pssam_lightning.runs.folder import finished
lazy from pssam_lightning.cli.terminal import show_comparison

LAUNCHER = "hydra_plugins.pssam_lightning_launcher.ResumingLauncher"


def start(config: DictConfig) -> None:
    if _is_grid(config):
        config.hydra.sweeper.max_batch_size = None
    elif config.objective is None or OmegaConf.is_list(config.hydra.sweeper.get("direction")):
        raise InputError("A search needs one objective, a key of metrics.json such as objective=dr_loss.")
    config.hydra.launcher = {"_target_": LAUNCHER, "_recursive_": False, "chosen": config.hydra.launcher}


def finish(config: DictConfig) -> int:
    folder = Path(config.hydra.sweep.dir)
    status = show_comparison(folder, folder, config.baseline, config.objective)
    if config.objective is not None and (values := plan.objectives(folder, config.objective)):
        best = (min if _worst(config) > 0 else max)(values, key=values.__getitem__)
        print(f"\nThe best {config.objective} is {values[best]:.4g}, in {folder / best.folder}: {best.swept}")
    return status


class Sweep:
    def __init__(self, context: HydraContext, config: DictConfig) -> None:
        self.context, self.config, self.folder = context, config, Path(config.hydra.sweep.dir)
        self.parallel = not config.hydra.launcher._target_.endswith(".BasicLauncher")
        self.typed: Any = OmegaConf.to_container(config.hydra.overrides.task)
        # The sweeper saves its config before it launches, but the folder may yet be refused.
        config.hydra.sweep.dir = escape(UNTIL_EXIT.enter_context(TemporaryDirectory()))

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        self.config.hydra.sweep.dir = escape(str(self.folder))
        grid, objective = _is_grid(self.config), self.config.objective
        # A search spells a typed false as False.
        typed = [re.sub("=(true|false)$", lambda flag: flag[0].title(), one) for one in self.typed]
        fixed = {*self.typed, *typed, *(set.intersection(*map(set, batch)) if grid else ())}
        wanted = [
            self._entry(first + index, overrides, fixed, len(batch)) for index, overrides in enumerate(batch)
        ]
        if grid and all(entry.mistake for entry in wanted):
            raise InputError(wanted[0].mistake)
        if grid and self.config.baseline is not None:
            Baseline.find(self.config.baseline, [entry.config for entry in wanted])
        entries = (
            plan.write_grid(self.folder, wanted) if grid else plan.add_trials(self.folder, wanted, self.typed)
        )
        OmegaConf.save(self.config, self.folder / "multirun.yaml")

        pending = {}
        for entry, overrides in zip(entries, batch, strict=True):
            if finished(self.folder / entry.folder):
                print(f"{entry.title}: finished earlier")
            elif entry.mistake:
                plan.record_failure(self.folder, entry, InputError(entry.mistake))
            else:
                (self.folder / entry.folder / plan.ERROR).unlink(missing_ok=True)
                pending[entry] = overrides
        if pending:
            if grid:
                print(f"Running {len(pending)} of {len(entries)} jobs in {self.folder}")
            self._run(
                pending, first, [entry.config for entry in plan.read_plan(self.folder) if not entry.mistake]
            )
        # No job is reported as failed, since that would end the sweep.
        values = {} if grid else plan.objectives(self.folder, objective)
        worst = _worst(self.config)
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=values.get(e, worst)) for e in entries]

    def _entry(self, number: int, overrides: Sequence[str], fixed: set[str], jobs: int) -> plan.Entry:
        composed = self.context.config_loader.load_sweep_config(self.config, list(overrides))
        composed.hydra.job.num = number
        HydraConfig.instance().set_config(composed)
        with env_override(composed.hydra.job.env_set):
            config = plain_config(composed)
        if self.parallel and config["trainer"]["threads"] is None:
            # Left alone, every job would take every core.
            config["trainer"]["threads"] = composed.hydra.launcher.get("cpus_per_task") or 1
        config["trainer"]["sharing"] *= _side_by_side(composed.hydra.launcher, jobs)
        varied = [override for override in overrides if override not in fixed]
        config = without_unused_plugins(config, [override.partition("=")[0] for override in varied])
        swept = " ".join(varied)
        folder = Path(str(composed.hydra.sweep.subdir)).name
        try:
            return plan.Entry(folder, checked(config), swept)
        except InputError as mistake:
            return plan.Entry(folder, config, swept, str(mistake))

    def _run(self, pending: dict[plan.Entry, Sequence[str]], first: int, configs: list[Config]) -> None:
        progress = sys.stdout.isatty() and not self.parallel
        work = partial(_work, {entry.folder: entry for entry in pending}, configs, progress)
        launcher = Plugins.instance().instantiate_launcher(self.context, work, self.config)
        place = f"hydra.sweep.dir={literal(str(self.folder))}"
        sys.stdout.flush()
        try:
            launcher.launch(
                [[*typed, place, f"hydra.sweep.subdir={literal(e.folder)}"] for e, typed in pending.items()],
                first,
            )
        except KeyboardInterrupt as interrupt:
            again = shlex.quote(f"hydra.sweep.dir={self.folder}")
            interrupt.add_note(f"Finished jobs are kept. To resume, repeat the command with {again}")
            raise
        except HydraException:
            raise
        except Exception as error:
            # A worker was killed, or the scheduler said no. What finished still counts.
            print(f"The launcher stopped early. {describe(error)}", file=sys.stderr)


def _work(
    entries: dict[str, plan.Entry], configs: list[Config], progress: bool, composed: DictConfig
) -> float | None:
    """Runs the planned config, since a job's number changes when others are skipped."""
    place = HydraConfig.get().sweep
    sweep, entry = Path(place.dir), entries[place.subdir]
    print(entry.title, flush=True)
    try:
        if checked(entry.config) != entry.config:
            raise InputError("Its input data or a plug-in's code has changed since the sweep began.")
        return run_job(entry.config, sweep / entry.folder, composed.objective, progress, entry.swept, configs)
    except Exception as error:
        plan.record_failure(sweep, entry, error)
        # For Hydra's callbacks. The error itself may not survive the way back from a worker.
        raise RuntimeError(describe(error)) from None


def _side_by_side(launcher: DictConfig, jobs: int) -> int:
    """How many of a batch's jobs run on this machine at once."""
    if launcher._target_.endswith(".JoblibLauncher"):
        return min(jobs, effective_n_jobs(launcher.n_jobs))
    return jobs if launcher._target_.endswith(".LocalLauncher") else 1


def _is_grid(config: DictConfig) -> bool:
    return config.hydra.sweeper._target_.endswith(".BasicSweeper")


def _worst(config: DictConfig) -> float:
    direction = config.hydra.sweeper.get("direction")
    return -math.inf if getattr(direction, "name", direction) == "maximize" else math.inf
