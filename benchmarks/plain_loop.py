"""PSSAM + TARNet as it is usually written: `nn.Sequential` networks, one replicate at a time.

It is the yardstick for the stacked engine, and takes its sizes, rates and steps from the same settings.
It spares itself typed columns, the balance figures and the extra member behind them.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import softplus

from pssam_lightning.core.sample import Cohort
from pssam_lightning.nn.datamodule import Schedule
from pssam_lightning.settings import Augment, Propensity, Settings
from pssam_lightning.settings.models import Network


def network(widths: Sequence[int], activation: Callable[[], nn.Module], dropout: float = 0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in pairwise(widths[:-1]):
        layers += [nn.Linear(*size), activation(), *([nn.Dropout(dropout)] if dropout else [])]
    return nn.Sequential(*layers, nn.Linear(*widths[-2:]))


def batches(rows: Tensor, size: int | None) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(len(rows), device=rows.device).split(size or len(rows))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def fit_propensity(x: Tensor, t: Tensor, settings: Propensity) -> nn.Module:
    logit = network([x.shape[1], *settings.hidden, 1], nn.ReLU).to(x.device)
    adam = torch.optim.Adam(logit.parameters(), settings.rate)
    for rows in islice(batches(x, settings.batch), settings.steps):
        descend(adam, log_loss(logit(x[rows])[:, 0], t[rows]))
    return nn.Sequential(logit, nn.Sigmoid(), nn.Flatten(0)).requires_grad_(False)


def generate(real: Tensor, propensity: nn.Module, settings: Augment) -> Tensor:
    leaky, features, device = partial(nn.LeakyReLU, 0.2), real.shape[1], real.device
    generator = network([*[settings.width] * (settings.depth + 1), features], leaky).to(device)
    hidden = [settings.discriminator_width] * settings.depth
    judge = network([features, *hidden, 1], leaky, settings.dropout).to(device)
    generator_adam, judge_adam = (torch.optim.Adam(n.parameters(), settings.rate) for n in (generator, judge))
    scores = propensity(real)
    for _ in range(settings.steps):
        rows = torch.randint(len(real), [settings.batch], device=device)
        fake = generator(torch.randn(settings.batch, settings.width, device=device))
        descend(judge_adam, (softplus(-judge(real[rows])) + softplus(judge(fake.detach()))).mean())
        gap = (scores[rows].sort().values - propensity(fake).sort().values).square().mean()
        descend(generator_adam, softplus(-judge(fake)).mean() + settings.beta * gap)
    return generator(torch.randn(len(real), settings.width, device=device)).detach()


class TARNet(nn.Module):
    def __init__(self, features: int, settings: Network) -> None:
        super().__init__()
        self.trunk = nn.Sequential(network([features, *settings.trunk], nn.ELU), nn.ELU())
        self.heads = nn.ModuleList(network([settings.trunk[-1], *settings.head, 1], nn.ELU) for _ in range(2))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        shared, y = self.trunk(x), torch.empty_like(t)
        for arm, head in enumerate(self.heads):
            y[t == arm] = head(shared[t == arm])[:, 0]
        return y


def fit_tarnet(train: Sequence[Tensor], valid: Sequence[Tensor], settings: Network) -> TARNet:
    x, t, y = train
    model = TARNet(x.shape[1], settings).to(x.device)
    groups = [
        {"params": model.trunk.parameters()},
        {"params": model.heads.parameters(), "weight_decay": settings.head_l2},
    ]
    adam = torch.optim.Adam(groups, settings.rate)
    weight = t / (2 * t.mean()) + (1 - t) / (2 - 2 * t.mean())
    best_error, best_step, best = math.inf, 0, model.state_dict()
    for step, rows in enumerate(islice(batches(x, settings.batch), settings.steps), 1):
        descend(adam, (weight[rows] * (model(x[rows], t[rows]) - y[rows]).square()).mean())
        if step % Schedule.spacing == 0:
            with torch.no_grad():
                error = float((model(*valid[:2]) - valid[2]).square().mean())
            if error < best_error:
                best_error, best_step, best = error, step, copy.deepcopy(model.state_dict())
            elif step - best_step > (settings.patience or math.inf):
                break
    model.load_state_dict(best)
    return model.requires_grad_(False)


def fit(cohort: Cohort, settings: Settings, device: torch.device) -> TARNet:
    """For a cohort with more controls than treated."""
    order = torch.randperm(len(cohort.t))
    columns = [torch.tensor(c, dtype=torch.float32)[order].to(device) for c in (cohort.x, cohort.t, cohort.y)]
    valid, train = zip(*(column.tensor_split([len(order) // 10]) for column in columns), strict=True)
    x, t, _ = train
    propensity = fit_propensity(x, t, settings.propensity)
    controls = x[t == 0]
    picked = (propensity(x[t == 1])[:, None] - propensity(controls)).abs().argmin(1)
    unmatched = controls[picked.bincount(minlength=len(controls)) == 0]
    fake, treated = (
        generate(unmatched, propensity, settings.augment),
        torch.ones(len(unmatched), device=device),
    )
    labels = fit_tarnet(train, valid, settings.model)(fake, treated)
    augmented = [torch.cat(pair) for pair in zip(train, (fake, treated, labels), strict=True)]
    return fit_tarnet(augmented, valid, settings.model)
