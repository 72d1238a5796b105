import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pssam_lightning import pipeline
from pssam_lightning.nn.batches import Block
from pssam_lightning.nn.graphs import Replay
from pssam_lightning.nn.runner import Runner
from pssam_lightning.runs import storage
from pssam_lightning.settings import Trainer

MODULES = ["propensity", "pssam", "gan", "tarnet", "cfr", "dragonnet", "dcn", "dcn_pd", "dcn_dropout"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(operation)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", MODULES)
def test_a_step_reads_no_value_on_the_host_which_a_graph_could_not_replay(build, name):
    module = build(name, steps=10, batch=32)
    optimisers = module.configure_optimizers()
    module._optimisers = optimisers if isinstance(optimisers, list) else [optimisers]
    for optimiser in module._optimisers:
        optimiser.step = lambda: None  # Adam's own capturable form exists on a GPU only
    module.manual_backward, module.planned, module.warm_up = torch.Tensor.backward, 10, 2
    block = Block(next(iter(module.data.val_dataloader())).rows, 1, 32)
    module.step(block, block.positions[0], 0)  # the first prepares the rows, and is never recorded
    with Operations() as operations:
        module.step(block, block.positions[0], 0)
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert torch.ops.aten.baddbmm.default in operations.seen
    assert not [
        op for op in operations.seen if reads & set(op.tags) or op is torch.ops.aten.lift_fresh.default
    ]


@pytest.mark.parametrize("name", ["dcn", "pssam"])
def test_a_replayed_step_reads_its_own_batch_and_lightning_counts_it(build, name, monkeypatch):
    """A stand-in for the graph runs the recorded step with the raw optimisers, as a replay does."""
    eager, replayed, counted = build(name, steps=20, batch=32), build(name, steps=20, batch=32), []

    def stand_in(step, count):
        def replay():
            wrapped, replayed._optimisers = replayed._optimisers, replayed.trainer.optimizers
            step()
            replayed._optimisers = wrapped
            count()
            counted.append(replayed.global_step)

        return replay

    monkeypatch.setattr("pssam_lightning.nn.module.Replay", stand_in)
    replayed.on_fit_start = lambda: setattr(replayed, "replay", True)
    eager.fit(), replayed.fit()
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict(), rtol=0, atol=0)
    assert counted == [(step + 1) * replayed.optimiser_count for step in range(20)]


def test_a_failed_fit_leaves_no_graph_for_the_garbage_collector(build, monkeypatch):
    """Freeing a graph while another is recorded would break that recording."""
    module, graphs = build("tarnet", steps=10), []

    def stand_in(step, count):
        graphs.append(weakref.ref(step))
        return step

    monkeypatch.setattr("pssam_lightning.nn.module.Replay", stand_in)
    module.on_fit_start = lambda: setattr(module, "replay", True)
    module.on_train_epoch_end = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        module.fit()
    assert [graph() for graph in graphs] == [None]


@needs_gpu
@pytest.mark.parametrize("name", MODULES)
def test_replay_matches_eager_steps(build, name):
    modules = [build(name, steps=20, rate=0.002) for _ in range(2)]
    for module, graphs in zip(modules, (True, False), strict=True):
        module.fit(Runner(Trainer("gpu", graphs=graphs)))
    torch.testing.assert_close(*(module.state_dict() for module in modules), atol=2e-3, rtol=1e-3)


@needs_gpu
def test_each_replay_draws_new_noise(build):
    generator, out = build("pssam").generator.cuda().requires_grad_(False), []
    rows = generator(8)
    replay = Replay(lambda: rows.copy_(generator(8)), lambda: None)
    for _ in range(8):
        replay()
        out.append(rows.cpu().numpy().tobytes())
    assert len(set(out)) == 8


@needs_gpu
def test_a_gpu_runs_model_loads_on_a_cpu(table, cohort, quick, tmp_path):
    result = pipeline.run(table(), quick(trainer=Trainer("gpu")))
    storage.save_models(tmp_path, result.study, result.models, result.metrics)
    loaded, X = storage.load_models(tmp_path).models[0], cohort()[0]
    assert all(tensor.is_cpu for tensor in loaded.outcome.state().values())
    np.testing.assert_array_equal(*(m.predict_outcomes(X) for m in (loaded, result.models[0])))
