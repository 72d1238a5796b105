"""Which replicates train together."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from importlib.metadata import version

import numpy as np
import torch

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Layout, Study
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.nn.datamodule import FULL_BATCH_ROWS
from pssam_lightning.settings import Settings
from pssam_lightning.settings.models import Custom
from pssam_lightning.settings.plugins import plain

CPU_STACK_BYTES = 2**29  # larger stacks are no faster on a CPU
BYTES_PER_STEP_ROW = 8000  # activations and their gradients


def stacks(
    replicates: Iterable[Replicate], settings: Settings, device: torch.device
) -> Iterator[list[Replicate]]:
    """Runs of replicates that are alike in shape and fit in memory together."""
    # The total, not what is free, so that one config always makes the same stacks.
    memory = CPU_STACK_BYTES
    if device.type == "cuda":
        memory = torch.cuda.mem_get_info(device)[1] // (2 * settings.trainer.sharing)
    stack: list[Replicate] = []
    for replicate in replicates:
        rows, features = replicate.train.x.shape
        needs = 2 * settings.folds * (BYTES_PER_STEP_ROW * min(rows, FULL_BATCH_ROWS) + 40 * rows * features)
        alike = stack and _shape(replicate) == _shape(stack[0])
        if stack and (not alike or needs * (len(stack) + 1) > memory):
            yield stack
            stack = []
        stack.append(replicate)
    yield stack


def _shape(replicate: Replicate) -> tuple[int, Layout]:
    """Without the features' names, since each replicate puts like features in an order of its own."""
    return len(replicate.train), replace(replicate.encoding.layout, names=())


def fingerprint(stack: Sequence[Replicate], study: Study, settings: Settings) -> str:
    """It differs if a stack's checkpoints would: by rows, task, settings, or a plug-in's code."""
    trainer = replace(
        settings.trainer, accelerator="auto", device=0, sharing=1, threads=None, checkpoint_seconds=0
    )
    task = study.task(stack[0].encoding.layout).to_dict()
    written = plain([version("pssam-lightning"), task, replace(settings, trainer=trainer)])
    digest = hashlib.sha256(json.dumps(written).encode())
    objects = [settings.augment.generator, settings.propensity.classifier]
    objects += [getattr(model, "estimator", None) for model in settings.models()]
    digest.update(repr(objects).encode())
    for plugin in objects + [model.network for model in settings.models() if isinstance(model, Custom)]:
        with suppress(OSError, TypeError):  # one typed at a prompt has no source
            made = getattr(plugin, "func", plugin)
            digest.update(inspect.getsource(inspect.getmodule(made) or made).encode())
    for replicate in stack:
        for column in (replicate.number, *(getattr(replicate.train, one.name) for one in fields(Sample))):
            digest.update(np.ascontiguousarray(0 if column is None else column).data)
    return digest.hexdigest()[:16]
