"""One job, from Hydra's config to a finished run folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from pssam_lightning.cli.plugins import build, build_logger
from pssam_lightning.cli.quiet import quiet_libraries
from pssam_lightning.cli.repeat import command
from pssam_lightning.cli.startup import import_pipeline
from pssam_lightning.runs.config import Config, dataset_of, settings_of, with_absolute_paths
from pssam_lightning.runs.folder import Summary, new_run, read_metrics
lazy from pssam_lightning.data.datasets.catalogue import datamodule
lazy from pssam_lightning.runs.logs import Columns
lazy from pssam_lightning.runs.results import train_and_write

NOT_SAVED = ("hydra", "objective", "baseline")  # they say what to do with results


def plain_config(composed: DictConfig) -> Config:
    """The resolved config, with the experiment's name and with paths that hold from any folder."""
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key not in NOT_SAVED])
    values: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    runtime = HydraConfig.get().runtime
    head = {"experiment": runtime.choices.get("experiment"), "dataset": None}
    return with_absolute_paths(head | values, Path(runtime.cwd))


def run_job(
    config: Config,
    folder: Path,
    objective: str | None,
    progress: bool,
    name: str = "",
    sweep: Sequence[Config] = (),
) -> float | None:
    """In a sweep, `name` tells the job from the others, whose configs are `sweep`."""
    with new_run(folder) as staging, quiet_libraries():
        import_pipeline()
        live = build({**config, "logger": None})
        data, settings = datamodule(dataset_of(live)), settings_of(live)
        logger = build_logger(config.get("logger"), staging, name)
        columns = Columns.of([config, *sweep], objective)
        withheld = train_and_write(
            data, settings, config, staging, logger, progress, command(config), columns
        )
    for message in withheld:
        print(f"Not saved, for privacy: {message}", flush=True)
    if (summary := Summary.read(folder)).unsaved:
        print(summary.no_model, flush=True)
    return read_metrics(folder).get(objective or "")
