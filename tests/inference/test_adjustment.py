"""Balancing weights and the last regression, on models that have learned nothing."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.adjustment import OWN_RIDGE, Regression
from pssam_lightning.inference.basis import Basis, find_bases
from pssam_lightning.inference.calibration import balancing_weights
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.derived import Derived
from pssam_lightning.inference.patterns import Curve, Product, Scan, one_hot
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP


def mixed_columns(rng, rows):
    return np.column_stack([rng.normal(size=(rows, 4)), rng.random((rows, 3)) < 0.03]).astype(np.float32)


def untrained(sample, pooled=(), **fields):
    arms, rows = sample.t.max() + 1, len(sample)
    chances, basis = np.full((rows, arms), 1 / arms), find_bases(sample, pooled).whole
    fields = {"outcomes": np.zeros((rows, arms)), "folds": np.arange(rows) % 5, **fields}
    return CrossFit(sample, chances, **fields, basis=basis)


def test_a_basis_multiplies_as_the_plain_matrix_does(monkeypatch):
    monkeypatch.setattr("pssam_lightning.inference.basis.BLOCK_CELLS", 500)
    rng = np.random.default_rng(0)
    x, weight, matrix = mixed_columns(rng, 600), rng.random(600), rng.normal(size=(7, 7))
    basis = Basis.of(x)
    assert basis.sparse.shape[1] == 3
    np.testing.assert_allclose(basis.times(matrix), x @ matrix, atol=1e-9)
    np.testing.assert_allclose(basis.totals(weight), weight @ x, atol=1e-9)
    np.testing.assert_allclose(basis.gram(weight), (x.T * weight) @ x, atol=1e-9)
    np.testing.assert_allclose(basis.quadratic(matrix), np.diag(x @ matrix @ x.T), atol=1e-9)


@pytest.mark.parametrize("arms", [2, 4])
def test_the_arms_meet_and_each_sums_to_the_total(arms):
    rng = np.random.default_rng(0)
    x = mixed_columns(rng, 2000)
    t = rng.multinomial(1, softmax(0.4 * x[:, :arms].astype(float), axis=1)).argmax(1)
    start = rng.uniform(0.5, 2, 2000) * (rng.random(2000) < 0.9)
    weights = balancing_weights(Basis.of(x), t, start, 50.0)
    assert np.bincount(t, weights) == pytest.approx(50) and ((weights > 0) == (start > 0)).all()
    means = [np.average(x[t == arm], axis=0, weights=weights[t == arm]) for arm in range(arms)]
    assert np.ptp(means, axis=0).max() < 1e-3


def test_balance_mends_a_logit_that_is_linear_in_the_basis():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 1)).astype(np.float32)
    t = rng.binomial(1, expit(1.5 * x[:, 0]))
    weights = balancing_weights(Basis.of(x), t, np.ones(len(t)), 1.0)
    assert np.ptp(np.bincount(t, weights * (x[:, 0] > 0))) < 0.01  # a step, which is not in the basis


def test_arms_that_a_column_separates_keep_weights_on_many_rows():
    x = np.linspace(-2, 2, 200, dtype=np.float32)[:, None]
    weights = balancing_weights(Basis.of(x), (x[:, 0] > 0).astype(int), np.ones(200), 1.0)
    assert weights.sum() ** 2 / (weights @ weights) > 60


@pytest.mark.parametrize("size", [1, 6])
def test_the_influences_are_those_of_leaving_each_cluster_out(size):
    rng = np.random.default_rng(0)
    x, t, cluster = rng.normal(size=(120, 5)), rng.integers(2, size=120), np.arange(120) // size
    y, weight = rng.normal(size=120), rng.uniform(0.5, 2, 120)
    regression = Regression(Basis.of(x).beside(one_hot(t)), t, weight, np.ones(120), cluster)
    design = np.column_stack([t, np.ones(120), x, t * regression.way]) * weight[:, None] ** 0.5
    prior = np.eye(8)[-1] * (OWN_RIDGE * weight.mean()) ** 0.5

    def effect(rows):
        slopes = np.linalg.lstsq(np.vstack([design[rows], prior]), np.r_[(y * weight**0.5)[rows], 0])[0]
        return slopes[0] + slopes[-1] * regression.way.mean()

    fitted, residuals, excess = regression.adjust(y)
    whole = effect(cluster >= 0)
    assert np.diff(fitted).mean() == pytest.approx(whole, abs=1e-4)
    influences = np.bincount(cluster, np.diff(regression.residual_weights)[:, 0] * (residuals + excess)) / 120
    np.testing.assert_allclose(
        influences, [whole - effect(cluster != g) for g in range(120 // size)], atol=2e-4
    )


def sites(rng, rows):
    site = rng.integers(40, size=rows)
    return np.column_stack([site, rng.normal(size=(rows, 3))]), rng.normal(size=40)[site]


def change(confounder):
    """Between two measurements that go together."""

    def columns(rng, rows):
        x = rng.normal(size=(rows, 6))
        return np.column_stack([x[:, 1:], x[:, 1] + 0.2 * x[:, 0]]), confounder(x[:, 0], x[:, 2])

    return columns


@pytest.mark.parametrize("seed", range(5))
def test_departures_are_the_residuals_of_collinear_columns_and_never_rounding(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 7)) * rng.lognormal(size=7) + rng.normal(size=7)
    assert not Derived.of(Sample(x, np.arange(500) % 2)).weights.size
    x[:, 1], x[:, 4] = x[:, 0] + 0.3 * x[:, 0].std() * rng.normal(size=500), x[:, 2] - 2 * x[:, 3]
    departures = x @ Derived.of(Sample(x.astype(np.float32), np.arange(500) % 2)).weights
    assert departures.shape[1] == 2
    for column in (0, 1):
        others = np.column_stack([np.ones(500), np.delete(x, column, 1)])
        residual = x[:, column] - others @ np.linalg.lstsq(others, x[:, column])[0]
        assert np.corrcoef(residual, departures.T)[0, 1:].max() > 0.999


@pytest.mark.parametrize("population", [ATE, ATT])
def test_an_effect_that_varies_with_what_the_propensity_missed_is_that_of_the_right_rows(population):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3)).astype(np.float32)
    t, effect = rng.binomial(1, expit(0.8 * x[:, 0] - 1)), 1 + x[:, 0]
    estimate = untrained(Sample(x, t, rng.normal(x[:, 0] + t * effect))).effect(population)
    assert estimate.value == pytest.approx(effect[t >= (population == ATT)].mean(), abs=0.06)


def risk_score(points):
    """A threshold on points for twelve flags."""

    def columns(rng, rows):
        flags = rng.random((rows, 12)) < 0.3
        high = flags @ points > np.quantile(flags @ points, 0.6)
        return np.hstack([rng.normal(size=(rows, 3)), flags]), 2 * (high - high.mean())

    return columns


def columns(width, confounder):
    return lambda rng, rows: (x := rng.normal(size=(rows, width)), confounder(x))


@pytest.mark.parametrize(
    "kind",
    [
        sites,
        columns(60, lambda x: x.sum(1) / 60**0.5),
        columns(60, lambda x: 0.7 * (x[:, 9] ** 2 - 1)),
        columns(30, lambda x: x[:, 3] * x[:, 7]),
        columns(4, lambda x: 1.2 * np.sin(6 * x[:, 0])),
        change(lambda step, other: 1.5 * np.abs(step) - 1.2),
        change(lambda step, other: step * other),
        risk_score(np.ones(12)),
        risk_score(np.repeat([1, -1, 0], 4)),
    ],
    ids=["codes", "many weak", "curve", "product", "wave", "change", "times a change", "count", "score"],
)
def test_the_basis_alone_removes_confounding(kind):
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, confounder = kind(rng, 1500)
        x = np.where(np.isin(x, [0, 1]).all(0), x, (x - x.mean(0)) / x.std(0)).astype(np.float32)
        t = rng.binomial(1, expit(confounder))
        estimate = untrained(Sample(x, t, confounder + 2 * t + rng.normal(size=1500))).effect(ATE)
        errors.append((estimate.value - 2) / estimate.se)
    assert abs(np.mean(errors)) < 1 and np.std(errors) < 1.6  # the crude difference is ten or more away


def test_pooled_labels_are_compared_within_themselves():
    rng = np.random.default_rng(0)
    site = np.arange(2000) // 4
    level = rng.normal(size=500)[site]
    t = rng.binomial(1, expit(level))
    sample = Sample(mixed_columns(rng, 2000), t, level + rng.normal(size=2000))
    pooled, apart = (untrained(sample, codes).effect(ATE) for codes in ((), [site]))
    assert apart.low < 0 < apart.high < pooled.low


def test_a_linear_error_that_differs_by_fold_moves_nothing():
    rng = np.random.default_rng(0)
    x, folds = mixed_columns(rng, 500), np.arange(500) % 5
    sample = Sample(x, rng.binomial(1, expit(x[:, 0])), x[:, 0] + rng.normal(size=500))
    each_fold = np.repeat((rng.normal(size=(5, 7)) @ x.T)[..., None], 2, 2)
    erring = untrained(sample, outcomes=each_fold[folds, np.arange(500)], each_fold=each_fold)
    for population in (ATE, ATT, OVERLAP):
        expected = untrained(sample).effect(population)
        assert vars(erring.effect(population)) == pytest.approx(vars(expected), abs=2e-3)


def test_a_models_rough_copy_of_the_basis_is_dropped():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4)).astype(np.float32)
    product = x[:, 0] * x[:, 1]
    sample = Sample(x, rng.binomial(1, expit(product)), product + rng.normal(size=3000))
    rough = np.tanh(product)[:, None] + np.abs(x[:, :1]) * [0, 2]
    plain, modelled = untrained(sample).effect(ATE), untrained(sample, outcomes=rough).effect(ATE)
    assert modelled.value == pytest.approx(plain.value, abs=0.2 * plain.se)


def test_more_columns_than_rows_keep_the_confounder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2000)).astype(np.float32)
    t = rng.binomial(1, expit(x[:, 1234]))
    crossfit = untrained(Sample(x, t, 2 * x[:, 1234] + rng.normal(size=300)))
    estimate = crossfit.effect(ATE)
    assert crossfit.basis.width <= 150 and estimate.low < 0 < estimate.high < 0.8


def test_weights_of_one_and_clusters_of_one_change_nothing():
    rng = np.random.default_rng(0)
    x = mixed_columns(rng, 400)
    rows = x, rng.binomial(1, expit(x[:, 0])), x[:, 0] ** 2 + rng.normal(size=400)
    plain, declared = (untrained(Sample(*rows, cluster=c)).effect(ATE) for c in (None, np.arange(400)))
    assert (declared.value, declared.se) == pytest.approx((plain.value, plain.se))


def found(x, residual, **options):
    return Scan(x.astype(np.float32), residual[:, None], **options).patterns(residual)


@pytest.mark.parametrize("width", [20, 900])
def test_a_scan_finds_the_curve_and_the_product(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, width))
    patterns = found(x, np.cos(2 * x[:, -1]) + x[:, 3] * x[:, 11] + rng.normal(size=1500))
    assert Product((3, 11)) in patterns and any(
        isinstance(p, Curve) and p.column == width - 1 for p in patterns
    )
    assert {column for pattern in patterns for column in pattern.columns} == {3, 11, width - 1}


def test_noise_seldom_has_a_pattern():
    rng = np.random.default_rng(0)
    finds = [found(rng.lognormal(size=(400, 10)), rng.standard_t(3, 400)) for _ in range(100)]
    assert sum(map(bool, finds)) <= 10


def test_the_levels_of_clusters_are_no_pattern():
    rng = np.random.default_rng(0)
    cluster = np.arange(1500) // 50
    x, residual = rng.normal(size=(30, 2))[cluster], rng.normal(size=30)[cluster] + rng.normal(size=1500)
    assert found(x, residual) and not found(x, residual, cluster=cluster)


def test_a_spline_sums_to_one_and_holds_a_line_of_the_ranks():
    x = np.random.default_rng(0).lognormal(size=(200, 1))
    features = Curve(0, 8).features(x)
    assert isinstance(features, sparse.csr_array) and features.sum(1) == pytest.approx(1)
    assert features @ np.arange(9) == pytest.approx((x[:, 0].argsort().argsort() + 0.5) / 25)
