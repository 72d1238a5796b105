import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn.functional import normalize

from pssam_lightning.models import learner_for
from pssam_lightning.nn.layers import dropout
from pssam_lightning.nn.modules.cfr import mmd, wasserstein
from pssam_lightning.nn.modules.dcn import DCNDropoutModule, DCNModule, DCNPDModule
from pssam_lightning.nn.modules.gan import propensity_loss
from pssam_lightning.settings.models import DCN, DCNDropout, DCNPropensityDropout


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("name", ["dcn", "dcn_pd", "dcn_dropout"])
def test_dcns_idle_head_does_not_move(build, name):
    module, history = build(name, steps=6, select=False, patience=9), []
    parts = (module.network.trunk, *module.network.heads)
    module.on_train_epoch_start = lambda: history.append([flat(part) for part in parts])
    module.fit()
    moved = [[not torch.equal(a, b) for a, b in zip(*history[i : i + 2], strict=True)] for i in range(5)]
    odd, even = [True, True, False], [True, False, True]
    assert moved == [odd, even, odd, even, odd]


@pytest.mark.parametrize("gamma", [1.0, 0.6])
def test_drop_rates_follow_the_formula_row_by_row(gamma):
    scores = [0.0, 0.03, 0.2, 0.5, 0.9]
    expected = [1 - gamma / 2 - entropy([p, 1 - p], base=2) / 2 for p in scores]
    rates = DCNPDModule.drop_rates(
        DCNPropensityDropout(gamma=gamma), None, torch.tensor([[[1 - p, p] for p in scores]])
    )
    np.testing.assert_allclose(rates[0, :, 0], expected, atol=1e-6)
    torch.manual_seed(0)
    units = dropout(torch.ones(1, 5, 100_000), rates)[0]
    np.testing.assert_allclose((units == 0).float().mean(1), expected, atol=0.01)
    np.testing.assert_allclose(units.mean(1), 1, atol=0.02)


def test_a_dropout_model_predicts_the_mean_of_masked_passes(build, task):
    module = build("dcn_dropout", steps=60, dropout=0.5, passes=500, activation="relu", trunk=[24] * 4)
    module.fit()
    fitted, x = learner_for(module.settings, task).restore(module.network.state_dict()), module.rows.x[:, :20]
    torch.manual_seed(0)
    mean, predicted = (
        torch.stack([fitted.draw(x, None) for _ in range(2000)]).mean(0),
        fitted.predict(x, None),
    )
    assert (predicted - mean).abs().mean() < (fitted.network(x) - mean).abs().mean() / 2
    torch.testing.assert_close(fitted.predict(x[:, 5:8], None), predicted[:, 5:8], atol=1e-4, rtol=0)


def test_the_other_dcns_drop_at_one_rate_or_not_at_all():
    x = torch.zeros(1, 2, 3)
    assert DCNDropoutModule.drop_rates(DCNDropout(dropout=0.5), x, None).flatten().tolist() == [0.5, 0.5]
    assert DCNModule.drop_rates(DCN(), x, None) is None


@pytest.mark.parametrize(("name", "moves"), [("pssam", True), ("gan", False)])
def test_the_propensity_loss_alone_moves_the_generator(build, name, moves):
    module, (guide,) = build(name, steps=60, moments=0, copula=False), build("pssam").guides
    module.judge = lambda x: 0 * (x.sum(2) + module.discriminator[0].bias.sum())  # no adversarial gradient
    module.generator.centre[..., :2] += 1.5

    def gap():
        torch.manual_seed(0)
        with torch.no_grad():
            return propensity_loss(guide(module.rows.x[:, :130]), guide(module.generator(130))).sum()

    before, weights = gap(), flat(module.generator)
    module.fit()
    assert torch.equal(flat(module.generator), weights) != moves
    assert (gap() < before / 3) == moves


def test_the_propensity_loss_compares_sorted_batches():
    loss = propensity_loss(
        *(torch.tensor([[[1 - p, p] for p in own]]) for own in ((0.9, 0.1, 0.5), (0.2, 0.5, 0.7)))
    )
    assert loss.item() == pytest.approx((0.1**2 + 0.2**2) / 3)


def test_cfrs_distances_agree_with_scikit_learn_and_an_exact_assignment():
    torch.manual_seed(0)
    a, b = normalize(torch.randn(1, 40, 3), dim=2), normalize(torch.randn(1, 40, 3) + 1, dim=2)
    kernels = [rbf_kernel(p[0], q[0], gamma=1).mean() for p, q in ((a, a), (b, b), (a, b))]
    assert mmd(a, b).item() == pytest.approx(kernels[0] + kernels[1] - 2 * kernels[2], abs=1e-5)
    costs = cdist(a[0], b[0])
    assert wasserstein(a, b).item() == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=0.2)


@pytest.mark.parametrize("distance", ["mmd", "wasserstein"])
def test_cfrs_penalty_brings_the_arms_together(build, distance):
    def separation(alpha):
        module = build("cfr", steps=60, alpha=alpha, distance=distance, select=False)
        rows = module.rows
        module.fit()
        shared = normalize(module.network.trunk(rows.x), dim=2)
        return mmd(
            shared[:, : rows.counts[:, 0].min()], shared[:, rows.arm(1)][:, : rows.counts[:, 1].min()]
        ).mean()

    assert separation(30.0) < separation(0.0) / 2


def test_dragonnets_extra_loss_equals_a_worked_example(build):
    module = build("dragonnet", alpha=1.0, beta=2.0)
    module.network.epsilon.data.fill_(0.1)
    module.network.treatment.weight.data.zero_()
    module.network.treatment.bias.data.fill_(np.log(1 / 3))  # a propensity of a quarter
    rows = module.rows
    loss = module.extra_loss(rows, module.network.trunk(rows.x), rows.y)[0]
    u = (rows.counts[0, 1] / rows.counts[0].sum()).item()
    expected = u * (-np.log(0.25) + 2 * 0.4**2) + (1 - u) * (-np.log(0.75) + 2 * (0.4 / 3) ** 2)
    assert loss.item() == pytest.approx(expected, rel=1e-5)
