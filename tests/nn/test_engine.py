import math
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from pssam_lightning.nn.batches import Batch, Block


def plain(layers, member, last_activation):
    modules = []
    for layer in layers:
        linear = nn.Linear(*layer.weight.shape[1:])
        linear.weight.data = layer.weight[member].T.detach().clone()
        linear.bias.data = layer.bias[member, 0].detach().clone()
        modules += [linear, nn.SiLU()]
    return nn.Sequential(*(modules if last_activation else modules[:-1]))


@pytest.mark.parametrize("index", [0, 2])
def test_a_member_equals_the_same_network_trained_alone_in_plain_torch(build, members, index):
    steps, member = 30, members[index]
    module = build(
        "tarnet", steps=steps, rate=0.01, select=False, concavity=0.5, head_l2=0.01, twin_heads=False
    )
    trunk = plain(module.network.trunk, index, True)
    heads = [plain(head, index, False) for head in module.network.heads]
    module.fit()

    x, t, y = (
        torch.tensor(c[member.train]).float() for c in (member.sample.x, member.sample.t, member.sample.y)
    )
    centred, y = x - x.mean(0), (y - y.mean()) / y.std(correction=0)

    def predict():
        return torch.sinh(0.4 * torch.cat([head(trunk(centred)) for head in heads], 1)) / 0.4

    adam = torch.optim.Adam(nn.ModuleList([trunk, *heads]).parameters())
    for step in range(steps):
        adam.param_groups[0]["lr"] = 0.01 * (1 + math.cos(math.pi * step / steps)) / 2
        shared, first, second = ([layer.weight for layer in net[::2]] for net in (trunk, *heads))
        head_squares = sum((w**2).sum() for w in first + second)
        prior = 0.1 * 0.5 * torch.log1p(shared[0].norm(dim=0) / 0.5).sum()
        prior += 0.001 * (head_squares + sum((w**2).sum() for w in shared))
        prior += 0.05 * sum(((a - b) ** 2).sum() for a, b in zip(first, second, strict=True))
        error = ((predict().gather(1, t.long()[:, None])[:, 0] - y) ** 2).mean()
        loss = torch.log(error + 1e-6) + 600 / len(y) * min(1, step / 6) * prior + 0.01 * head_squares
        adam.zero_grad()
        loss.backward()
        adam.step()
    stacked = module.network.outputs(module.inputs(x.expand(3, -1, -1)))[index]
    assert predict().std() > 0.3
    torch.testing.assert_close(stacked, predict(), atol=2e-3, rtol=0)


def test_mini_batches_are_unbiased_and_never_draw_padding(members):
    uneven = [
        replace(m, train=m.train[: 60 + 30 * i], weight=np.linspace(1, 3, 60 + 30 * i))
        for i, m in enumerate(members)
    ]
    torch.manual_seed(0)
    (batch,) = Block(
        Batch.of([m.training() for m in uneven], [np.bincount(m.labels()[1]) for m in uneven]), 1, 40_000
    )
    expected = [np.average(m.labels()[0], weights=m.weight) for m in uneven]
    assert (batch.weight > 0).all()
    np.testing.assert_allclose(batch.mean(batch.y), expected, atol=0.05)


def test_selection_keeps_each_members_best_step_and_patience_ends_the_run(build):
    overfit = {"trunk": [64], "head": [64], "sparsity": 0, "decay": 0, "similarity": 0, "anneal": False}
    module = build("tarnet", steps=5000, patience=50, **overfit)
    module.fit()
    assert module.taken < 1000
    assert (module.best_error < module.last_error).all()
    torch.testing.assert_close(
        module.error(module.prepare(next(iter(module.data.val_dataloader())).rows)), module.best_error
    )


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_stops_the_fit_as_a_failure_and_leaves_ctrl_c_working(build, number, error):
    module, handler = build("tarnet", steps=30), signal.default_int_handler
    signal.signal(signal.SIGINT, handler)  # a shell's background jobs inherit it ignored
    module.on_train_epoch_start = lambda: os.kill(os.getpid(), number)
    with pytest.raises(error) as raised:
        module.fit()
    assert getattr(raised.value, "code", 1)
    assert signal.getsignal(signal.SIGINT) is handler
