import warnings
from concurrent.futures import CancelledError
from contextlib import nullcontext
from threading import Barrier, current_thread

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

from pssam_lightning import pipeline
from pssam_lightning.data.datasets.ihdp import IHDPDataModule
from pssam_lightning.errors import InputError, describe
from pssam_lightning.models.pursuit.learner import PursuitLearner
from pssam_lightning.nn import devices
from pssam_lightning.nn.isolation import threads, threads_for
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import Settings, Trainer
from pssam_lightning.settings.models import Auto, TARNet
from pssam_lightning.stacks import stacks


@pytest.fixture
def cuda(monkeypatch):
    """Sets what torch says of a GPU."""
    devices._gpu_fault.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    yield lambda available: monkeypatch.setattr(torch.cuda, "is_available", available)
    devices._gpu_fault.cache_clear()


def test_a_card_that_is_available_but_runs_no_kernel_is_passed_over(cuda, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for")

    cuda(lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    device, described = devices.choose_device(Trainer())
    assert device.type == "cpu" and described.endswith("for execution on the device)")
    with pytest.raises(InputError, match="no kernel image"):
        devices.choose_device(Trainer("gpu"))


def test_an_old_driver_is_named_though_torch_only_warns_of_it(cuda):
    cuda(lambda: bool(warnings.warn("The NVIDIA driver on your system is too old.", stacklevel=1)))
    with warnings.catch_warnings(action="ignore"):
        assert "driver on your system is too old" in devices.choose_device(Trainer()).described


@pytest.mark.parametrize("tool", [None, "nvidia-smi"])
def test_a_cpu_build_is_mentioned_only_beside_a_card(cuda, monkeypatch, tool):
    cuda(lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(devices.shutil, "which", lambda _: tool)
    assert ("--cuda" in devices.choose_device(Trainer()).described) == bool(tool)


@pytest.mark.parametrize("most", [1, 0])
def test_a_stack_that_runs_out_of_memory_shrinks_or_ends_in_a_short_message(quick, monkeypatch, most):
    fit_stack, settings = pipeline.fit_stack, quick("none", replicates=3)
    whole = pipeline.run(IHDPDataModule(), settings)

    def greedy(stack, *rest):
        if len(stack) > most:
            torch.empty(2**60, dtype=torch.uint8)
        return fit_stack(stack, *rest)

    monkeypatch.setattr(pipeline, "fit_stack", greedy)
    if most:
        np.testing.assert_allclose(
            pipeline.run(IHDPDataModule(), settings).scores.ate, whole.scores.ate, 1e-2
        )
    else:
        with pytest.raises(MemoryError) as failure:
            pipeline.run(IHDPDataModule(), settings)
        assert describe(failure.value).startswith("There isn't enough memory")


def test_jobs_that_share_a_card_divide_its_memory(table, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 2**31))
    replicates, card = [table().replicate(1, 0)] * 100, torch.device("cuda")
    alone, shared = (
        len(next(stacks(replicates, Settings(trainer=Trainer(sharing=n)), card))) for n in (1, 4)
    )
    assert 1 < shared == alone // 4


def test_small_work_takes_one_thread_and_large_work_all_that_are_allowed():
    with threads(3):
        for rows, wanted in ((6000, 1), (10**6, 3)):
            with threads_for(rows, 20):
                assert torch.get_num_threads() == wanted
        assert torch.get_num_threads() == 3


@pytest.mark.parametrize(("width", "wanted"), [(24, 1), (400, 2)])
def test_a_large_network_takes_more_threads_than_its_small_table_would(table, quick, width, wanted):
    class Count(Callback):
        def on_train_start(self, trainer, module):
            seen[type(module).__name__] = torch.get_num_threads()

    seen, trainer = {}, Trainer("cpu", threads=2, callbacks={"count": Count()})
    pipeline.run(table(), quick("none", model=TARNet(trunk=[width] * 2, steps=2), trainer=trainer))
    assert seen == {"PropensityModule": 1, "TARNetModule": wanted}


def test_a_second_thread_changes_no_result(table, quick, monkeypatch):
    monkeypatch.setattr("pssam_lightning.pipeline.threads_for", lambda *_: nullcontext())
    names, fit = set(), PursuitLearner.fit
    monkeypatch.setattr(
        PursuitLearner, "fit", lambda *all_: (names.add(current_thread().name), fit(*all_))[1]
    )
    model = Auto(
        candidates={"tarnet": TARNet(steps=20, batch=32), "pursuit": "pursuit", "additive": "additive"}
    )
    one, two = (
        pipeline.run(
            table(), quick("none", model=model, trainer=Trainer("cpu", threads=count))
        ).first.outcomes
        for count in (1, 2)
    )
    assert len(names) == 2
    np.testing.assert_allclose(one, two, atol=1e-4)


def test_an_interrupt_also_ends_the_work_on_the_second_thread():
    def work(label, runner):
        if label == "main":
            raise KeyboardInterrupt
        assert runner.abandoned.wait(30)
        with pytest.raises(CancelledError):
            runner.stage(label).advance(1, 2)
        ended.append(label)

    ended = []
    with threads(2), pytest.raises(KeyboardInterrupt):
        Runner().side_by_side(work, ["main", "aside"], ["aside"], 5)
    assert ended == ["aside"]


def test_the_second_thread_takes_one_core_whatever_the_first_sets():
    def work(label, runner):
        both.wait(30)
        if label == "main":
            torch.set_num_threads(3)
        both.wait(30)
        return torch.get_num_threads()

    both = Barrier(2)
    with threads(2):
        assert Runner().side_by_side(work, ["main", "aside"], ["aside"], 5) == {"main": 3, "aside": 1}
