"""Which device trains, and what it means when one runs out of memory."""

import shutil
import warnings
from functools import cache
from typing import NamedTuple

import torch

from pssam_lightning import settings
from pssam_lightning.errors import InputError

CPU = torch.device("cpu")


class Choice(NamedTuple):
    device: torch.device
    described: str


def choose_device(trainer: settings.Trainer) -> Choice:
    if trainer.accelerator == "cpu":
        return Choice(CPU, "the CPU")
    index, fault = trainer.device, _gpu_fault(trainer.device)
    if fault is None:
        return Choice(torch.device("cuda", index), f"GPU {index} ({torch.cuda.get_device_name(index)})")
    if trainer.accelerator == "gpu":
        cause = fault or "torch finds no CUDA GPU"
        raise InputError(f"trainer.accelerator is gpu, but {cause}. Use cpu or auto.")
    return Choice(CPU, f"the CPU, because {fault}" if fault else "the CPU")


@cache
def _gpu_fault(index: int) -> str | None:
    """None if a kernel runs on it, and empty if nothing suggests that there is a GPU."""
    with warnings.catch_warnings(record=True, action="always") as caught:  # an old driver is only a warning
        if not torch.cuda.is_available():
            if caught:
                return f"CUDA didn't start ({_first_line(caught[0].message)})"
            cpu_build = torch.version.cuda is None and shutil.which("nvidia-smi")
            return (
                "this build of torch has no CUDA (`python run.py --cuda setup` gets one)" if cpu_build else ""
            )
        if index >= torch.cuda.device_count():
            raise InputError(f"trainer.device is {index}, but there are {torch.cuda.device_count()} GPUs.")
        try:  # a card that is too old for the build counts as available
            square = torch.ones(2, 2, device=torch.device("cuda", index))
            (square @ square).sum().item()
        except RuntimeError as error:
            return f"GPU {index} can't run this build of torch ({_first_line(error)})"
    return None


def _first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0].partition(" (Triggered")[0].rstrip(".")


def lacks_memory(error: BaseException) -> bool:
    """torch raises no MemoryError, and on a CPU or in cuBLAS only a plain RuntimeError."""
    signs = ("DefaultCPUAllocator", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
