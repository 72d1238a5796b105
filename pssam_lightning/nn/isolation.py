"""Keeps torch's process-wide state apart from the caller's."""

import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

_LOCK = threading.RLock()
CELLS_PER_THREAD = 400_000
HIDDEN_WIDTH = 32  # a narrow table costs as much as its networks' layers


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Float32, the CPU and autograd, whatever the caller has set. Threads take turns."""
    with _LOCK, torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":  # a device context slows every call
            stack.enter_context(torch.device("cpu"))
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    try:
        # Idle BLAS threads spin, and would take the cores from torch's.
        with threadpool_limits({"blas": 1, "openmp": count or before}):
            torch.set_num_threads(count or before)
            yield
    finally:
        torch.set_num_threads(before)


def threads_wanted(rows: int, features: int = 0) -> int:
    return max(1, rows * max(features, HIDDEN_WIDTH) // CELLS_PER_THREAD)


@contextmanager
def threads_for(rows: int, features: int, most: int | None = None) -> Iterator[None]:
    """No more than the work can keep busy. Threads spin while they wait, which ruins a shared machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(most or before, threads_wanted(rows, features)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def take_one_thread() -> None:
    """For a new thread, which would otherwise copy whatever count another thread set last."""
    torch.get_num_threads()  # the first use makes that copy, even over a count that was set here
    torch.set_num_threads(1)


def generator_of(device: torch.device) -> torch.Generator:
    """To seed one device: `torch.manual_seed` would seed them all."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index]


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device.index] if device.type == "cuda" else []):
        generator_of(device).manual_seed(seed)
        yield


@contextmanager
def kept_generators(cuda: bool) -> Iterator[None]:
    """Puts the global generators back. Lightning's `isolate_rng` wouldn't after an error."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() if cuda else 0)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def seeded_plugin(rng: np.random.Generator) -> AbstractContextManager[None]:
    return seeded_globals(int(rng.integers(2**31)))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Other people's code may draw from any global generator."""
    with kept_generators(cuda=False):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        yield
