"""Balancing weights and the last regression, on models that have learned nothing."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.calibration import calibrated
from pssam_lightning.inference.covariates import covariate_bases
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.estimator import doubly_robust
from pssam_lightning.inference.patterns import one_hot
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP
from pssam_lightning.inference.regression import Regression


def mixed_columns(rng, rows):
    return np.column_stack([rng.normal(size=(rows, 4)), rng.random((rows, 3)) < 0.03]).astype(np.float32)


def untrained(sample, pooled=(), outcomes=None):
    arms, rows = sample.t.max() + 1, len(sample)
    chances, basis = np.full((rows, arms), 1 / arms), covariate_bases(sample, pooled).balanced
    outcomes = np.zeros((rows, arms)) if outcomes is None else outcomes
    return doubly_robust(
        CrossFit(sample, chances, outcomes, np.arange(rows) % 5).calibrated(basis), basis, ()
    )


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
def test_each_arm_meets_the_target_and_has_its_sum(arms):
    rng = np.random.default_rng(0)
    x = mixed_columns(rng, 4000)
    t = rng.multinomial(1, softmax(0.4 * x[:, :arms].astype(float), axis=1)).argmax(1)
    start, target = rng.uniform(0.5, 2, 4000) * (rng.random(4000) < 0.9), expit(x[:, 1].astype(float))
    weights = calibrated(Basis.of(x), t, start, target, spread=1)
    assert np.bincount(t, weights) == pytest.approx(target.sum()) and ((weights > 0) == (start > 0)).all()
    for arm in range(arms):
        means = np.average(x[t == arm], axis=0, weights=weights[t == arm])
        assert means == pytest.approx(np.average(x, axis=0, weights=target), abs=0.01)


def test_balance_mends_an_odds_that_is_log_linear_in_the_basis():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 1)).astype(np.float32)
    t = rng.binomial(1, expit(1.5 * x[:, 0]))
    weights = calibrated(Basis.of(x), t, np.ones(len(t)), 1.0 * t) / t.sum()
    assert np.ptp(np.bincount(t, weights * (x[:, 0] > 0))) < 0.02  # a step, which is not in the basis


def test_arms_that_a_column_separates_keep_weights_on_many_rows():
    x = np.linspace(-2, 2, 200, dtype=np.float32)[:, None]
    weights = calibrated(Basis.of(x), (x[:, 0] > 0).astype(int), np.ones(200), np.ones(200))
    assert weights.sum() ** 2 / (weights @ weights) > 30


@pytest.mark.parametrize("population", [ATE, ATT])
def test_the_estimate_is_the_manuals_formula(population):
    """By a general optimiser and least squares, in place of the package's own."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)).astype(np.float32)
    p, outcomes = expit(0.5 * x[:, 0].astype(float)), np.tanh(x[:, :2].astype(float))
    t = rng.binomial(1, expit(x[:, 0] + 0.5 * x[:, 1]))
    y = rng.normal(x.sum(1) + t * x[:, 0])
    target = np.ones(300) if population == ATE else t
    weights = (1 if population == ATE else p) / np.where(t, p, 1 - p)
    for rows in (t == 0, t == 1):
        z, shares = x[rows] - np.average(x, axis=0, weights=target), weights[rows] / weights[rows].sum()
        ridge = np.trace(np.cov(z.T, aweights=shares, ddof=0)) * (shares @ shares) / 0.3**2
        tilt = minimize(
            lambda b, z=z, s=shares, r=ridge: logsumexp(z @ b, b=s) + r * b @ b / 2, np.zeros(3)
        ).x
        weights[rows] = softmax(np.log(shares) + z @ tilt)
    root, residuals = np.sqrt(weights), y - outcomes[np.arange(300), t]
    slope = np.linalg.lstsq(np.column_stack([t, np.ones(300), x]) * root[:, None], root * residuals)[0][0]
    expected = np.average(outcomes[:, 1] - outcomes[:, 0], weights=target) + slope

    nuisances = CrossFit(Sample(x, t, y), np.column_stack([1 - p, p]), outcomes, 0 * t)
    estimate = doubly_robust(nuisances.calibrated(Basis.of(x)), Basis.of(x), ()).effect(population)
    assert estimate.value == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [1, 6])
def test_the_influences_are_those_of_leaving_each_cluster_out(size):
    rng = np.random.default_rng(0)
    x, t, cluster = rng.normal(size=(120, 5)), rng.integers(2, size=120), np.arange(120) // size
    y, weight = rng.normal(size=120), rng.uniform(0.5, 2, 120)
    regression = Regression.of(Basis.of(x).beside(one_hot(t)), t, weight, np.ones(120), cluster)
    design = np.column_stack([t, np.ones(120), x]) * weight[:, None] ** 0.5

    def effect(rows):
        return np.linalg.lstsq(design[rows], (y * weight**0.5)[rows])[0][0]

    fitted, whole = regression.fit(y), effect(cluster >= 0)
    assert np.diff(fitted.outcomes).mean() == pytest.approx(whole, abs=1e-4)
    terms = np.diff(regression.implied_weights)[:, 0] * (fitted.residuals + fitted.leave_out) / 120
    expected = [whole - effect(cluster != g) for g in range(120 // size)]
    np.testing.assert_allclose(np.bincount(cluster, terms), expected, atol=2e-4)


@pytest.mark.parametrize("population", [ATE, ATT])
def test_an_effect_that_varies_with_what_the_propensity_missed_is_that_of_the_right_rows(population):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3)).astype(np.float32)
    t, effect = rng.binomial(1, expit(0.8 * x[:, 0] - 1)), 1 + x[:, 0]
    estimate = untrained(Sample(x, t, rng.normal(x[:, 0] + t * effect))).effect(population)
    assert estimate.value == pytest.approx(effect[t >= (population == ATT)].mean(), abs=0.06)


def sites(rng, rows):
    site = rng.integers(40, size=rows)
    return np.column_stack([site, rng.normal(size=(rows, 3))]), rng.normal(size=40)[site]


def columns(width, confounder):
    return lambda rng, rows: (x := rng.normal(size=(rows, width)), confounder(x))


@pytest.mark.parametrize(
    "kind",
    [
        sites,
        columns(60, lambda x: x.sum(1) / 60**0.5),
        columns(60, lambda x: 0.7 * (x[:, 9] ** 2 - 1)),
        columns(4, lambda x: 1.2 * np.sin(6 * x[:, 0])),
    ],
    ids=["codes", "many weak", "curve", "wave"],
)
def test_the_basis_alone_removes_additive_confounding(kind):
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, confounder = kind(rng, 1500)
        x = np.where(np.isin(x, [0, 1]).all(0), x, (x - x.mean(0)) / x.std(0)).astype(np.float32)
        t = rng.binomial(1, expit(confounder))
        estimate = untrained(Sample(x, t, confounder + 2 * t + rng.normal(size=1500))).effect(ATE)
        errors.append((estimate.value - 2) / estimate.se)
    assert abs(np.mean(errors)) < 1.2 and np.std(errors) < 1.6  # the crude difference is ten or more away


def test_pooled_labels_are_compared_within_themselves():
    rng = np.random.default_rng(0)
    site = np.arange(2000) // 4
    level = rng.normal(size=500)[site]
    t = rng.binomial(1, expit(level))
    sample = Sample(mixed_columns(rng, 2000), t, level + rng.normal(size=2000))
    pooled, apart = (untrained(sample, codes).effect(ATE) for codes in ((), [site]))
    assert apart.low < 0 < apart.high < pooled.low


def test_more_columns_than_rows_keep_the_confounder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2000)).astype(np.float32)
    t = rng.binomial(1, expit(x[:, 1234]))
    crossfit = untrained(Sample(x, t, 2 * x[:, 1234] + rng.normal(size=300)))
    estimate = crossfit.effect(ATE)
    assert crossfit.basis.width <= 150 and estimate.low < 0 < estimate.high < 0.8


def test_clusters_of_one_change_nothing():
    rng = np.random.default_rng(0)
    x = mixed_columns(rng, 400)
    rows = x, rng.binomial(1, expit(x[:, 0])), x[:, 0] ** 2 + rng.normal(size=400)
    plain, declared = (untrained(Sample(*rows, cluster=c)).effect(ATE) for c in (None, np.arange(400)))
    assert (declared.value, declared.se) == pytest.approx((plain.value, plain.se))


@pytest.mark.parametrize("population", [ATE, ATT, OVERLAP])
def test_a_weight_of_three_is_about_three_copies(population):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)).astype(np.float32)
    t, counts = rng.binomial(1, expit(x[:, 0])), 1 + 2 * (x[:, 1] > 0)
    sample = Sample(x, t, rng.normal(x[:, 0] + t * 2 * (x[:, 1] > 0)))
    weighted = untrained(Sample(x, t, sample.y, counts / counts.mean())).effect(population).value
    copied = untrained(sample.take(np.repeat(np.arange(3000), counts))).effect(population).value
    assert weighted == pytest.approx(copied, abs=0.05)
    assert weighted > untrained(sample).effect(population).value + 0.4


def test_storing_a_rare_flag_as_sparse_changes_no_result(monkeypatch):
    rng = np.random.default_rng(0)
    x = mixed_columns(rng, 3000)
    pull = 3 * x[:, 4] * x[:, 0]
    sample = Sample(x, rng.binomial(1, expit(pull)), rng.normal(pull))
    found = []
    for share in (0.05, 0):
        monkeypatch.setattr("pssam_lightning.inference.basis.SPARSE", share)
        bases = covariate_bases(sample)
        found.append((bases.trend.width, *vars(untrained(sample).effect(ATE)).values()))
    assert found[0][0] > x.shape[1]  # the flag's product was found
    assert found[0] == pytest.approx(found[1], abs=1e-5)
