"""The whole method, and one run of it. The command line and the Python API both call `run`."""

import gc
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning.loggers import Logger

from pssam_lightning.analysis.fitted_stack import FittedStack
from pssam_lightning.analysis.results import Learned, Result
from pssam_lightning.analysis.scoring import scored
from pssam_lightning.augment.matching import match_stack
from pssam_lightning.augment.synthesis import generate, label_and_fit
from pssam_lightning.core.study import Study
from pssam_lightning.data.datasets.module import CohortDataModule
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.errors import DivergedError, OutOfMemory
from pssam_lightning.models.directions import fit_directions
from pssam_lightning.models.follow_up import fit_follow_up
from pssam_lightning.models.held_out import fit_observation, fit_propensities
from pssam_lightning.models.model import Model
from pssam_lightning.nn.devices import choose_device, lacks_memory
from pssam_lightning.nn.isolation import threads, threads_for, torch_defaults
from pssam_lightning.nn.runner import Runner, progress_bars
from pssam_lightning.preflight import check
from pssam_lightning.settings import Settings
from pssam_lightning.stacks import fingerprint, stacks


def fit_stack(
    replicates: Sequence[Replicate], study: Study, settings: Settings, runner: Runner
) -> FittedStack:
    """The method. Each stage trains every fold of every replicate at once, and each is then `scored`."""
    task = study.task(replicates[0].encoding.layout)
    propensities = fit_propensities(replicates, settings, task, runner.stage("propensity"))
    followed = fit_follow_up(replicates, propensities.folds, task, runner.stage("hazards"))
    matched = match_stack(followed.replicates, followed.folds, settings)
    matched = generate(replicates, matched, propensities.model, settings, task, runner.stage("gan"))
    if study.outcome is None:
        return FittedStack(settings, task, propensities, followed, matched)
    trained = label_and_fit(followed.folds, matched, propensities.model, settings, task, runner)
    observation = fit_observation(followed.folds, task, runner.stage("observation"))
    directions = None
    if settings.folds > 1 and not settings.is_classic and replicates[0].train.may_be_confounded:
        directions = fit_directions(followed.folds, task, runner.stage("directions"))
    return FittedStack(settings, task, propensities, followed, matched, trained, observation, directions)


def _fit_what_can_be(
    stack: Sequence[Replicate], study: Study, settings: Settings, runner: Runner, warnings: list[str]
) -> list[Learned]:
    """A replicate that diverges is left out, and a stack that runs out of memory trains in halves."""
    saved = runner.checkpoints and runner.checkpoints / fingerprint(stack, study, settings)
    try:
        with threads_for(settings.folds * len(stack) * len(stack[0].train), stack[0].train.x.shape[1]):
            return list(fit_stack(stack, study, settings, replace(runner, checkpoints=saved)))
    except DivergedError as error:
        warnings.append(f"{error}, which is left out of every result.")
        parts = [[replicate for replicate in stack if replicate.number not in error.replicates]]
    except (RuntimeError, MemoryError) as error:
        if not lacks_memory(error):
            raise
        if len(stack) == 1:
            raise OutOfMemory(on_gpu=runner.device.type == "cuda") from None
        parts = [list(stack[: len(stack) // 2]), list(stack[len(stack) // 2 :])]
    gc.collect()  # the failed Trainer holds its batches in cycles
    return [
        fit for part in parts if part for fit in _fit_what_can_be(part, study, settings, runner, warnings)
    ]


@torch_defaults()
def run(
    data: CohortDataModule,
    settings: Settings,
    progress: bool = False,
    logger: Logger | None = None,
    checkpoints: Path | None = None,
    root: Path | None = None,
) -> Result:
    """`checkpoints` is a folder to resume from and to save in. `root` is one for the user's callbacks."""
    data.setup("fit")
    study = replace(data.study, estimand=data.estimand)
    numbers = data.numbers(settings.first_replicate, settings.replicates)
    replicates = (data.replicate(number, settings.seed) for number in numbers)
    first, models, scores, warnings = None, list[Model](), {}, list[str]()
    with threads(settings.trainer.threads), progress_bars(progress) as bars:
        runner = Runner(settings.trainer, bars, logger, checkpoints, root, torch.get_num_threads())
        for stack in stacks(replicates, settings, runner.device):
            for replicate in stack:
                check(replicate, study, settings)
            started = time.perf_counter()
            fits = _fit_what_can_be(stack, study, settings, runner, warnings)
            seconds = (time.perf_counter() - started) / max(len(fits), 1)
            for learned, (fit, model, metrics) in zip(fits, scored(fits, study), strict=True):
                first = first or fit
                if not models or model.savable:  # no other would be used, and forests are large
                    models.append(model)
                scores[learned.replicate.number] = metrics | {"fit_seconds": seconds}
                runner.stage("scores").advance(len(scores), len(numbers))
            runner = replace(runner, logger=None)  # one stack's loss curves are enough
    if first is None:
        raise DivergedError(f"{warnings[-1]} Try a lower rate.")
    table = pd.DataFrame(list(scores.values()), index=pd.Index(scores, name="replicate"))
    device = choose_device(settings.trainer).described
    return Result(study, settings, first, tuple(models), table, tuple(warnings), device)
