"""Hydra loads launchers from this namespace alone, so this one stands here and its work in cli/sweep.py.

Every Hydra program in the environment imports this file, which therefore imports nothing heavy.
"""

from collections.abc import Sequence

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class ResumingLauncher(Launcher):
    """Stands between the sweeper and the launcher that the user chose."""

    def __init__(self, chosen: DictConfig) -> None:
        self.chosen = chosen

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from pssam_lightning.cli.sweep import Sweep

        config.hydra.launcher = self.chosen
        self.sweep = Sweep(hydra_context, config)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.sweep.launch(job_overrides, initial_job_idx)
