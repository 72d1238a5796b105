from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pssam_lightning import pipeline, prediction
from pssam_lightning.runs import storage
from pssam_lightning.settings import Trainer
from pssam_lightning.training.graphs import Replay
from pssam_lightning.training.runner import Runner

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
    module._trainer = SimpleNamespace(optimizers=optimisers if isinstance(optimisers, list) else [optimisers])
    for optimiser in module._trainer.optimizers:
        optimiser.step = lambda: None  # Adam's own capturable form exists on a GPU only
    module.load_rows()
    with Operations() as operations:
        module.step(0)
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert torch.ops.aten.baddbmm.default in operations.seen
    assert not [
        op for op in operations.seen if reads & set(op.tags) or op is torch.ops.aten.lift_fresh.default
    ]


@needs_gpu
@pytest.mark.parametrize("name", MODULES)
def test_replay_matches_eager_steps(build, name):
    modules = [build(name, steps=20, rate=0.002) for _ in range(2)]
    for module, graphs in zip(modules, (True, False), strict=True):
        Runner(torch.device("cuda", 0), graphs).fit(module)
    torch.testing.assert_close(*(module.state_dict() for module in modules), atol=2e-3, rtol=1e-3)


@needs_gpu
def test_each_replay_draws_new_noise(build):
    generator, out = build("pssam").generator.cuda().requires_grad_(False), []
    rows = generator(8)
    replay = Replay(lambda: rows.copy_(generator(8)))
    for _ in range(8):
        replay()
        out.append(rows.cpu().numpy().tobytes())
    assert len(set(out)) == 8


@needs_gpu
def test_a_gpu_runs_model_loads_on_a_cpu(table, cohort, quick, tmp_path):
    result = pipeline.run(table(), quick(trainer=Trainer("gpu")))
    storage.save_models(tmp_path, result.study, result.models, result.metrics)
    loaded, X = storage.load_models(tmp_path).models[0], cohort()[0]
    assert all(tensor.is_cpu for tensor in loaded.outcome.values())
    np.testing.assert_array_equal(*(prediction.predict_outcomes(m, X) for m in (loaded, result.models[0])))
