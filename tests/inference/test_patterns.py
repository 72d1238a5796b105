"""The scans for curves, products and pairs."""

import numpy as np
import pytest
from scipy import sparse

from pssam_lightning.inference.interactions import PairScan, cosine_waves, interacting
from pssam_lightning.inference.patterns import Curve, Product, Scan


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


def test_the_evidence_for_a_pair_is_standard_normal_under_noise():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.lognormal(size=(1000, 25)), rng.random((1000, 15)) < 0.3])
    evidence = PairScan(cosine_waves(x)).evidence(rng.normal(size=(1000, 2)))[np.triu_indices(40, 1)]
    assert (evidence.mean(), evidence.std()) == pytest.approx((0, 1), abs=0.12)


def test_columns_that_act_only_together_are_chosen():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 30))
    residual = np.sign(x[:, 4] * x[:, 17]) + 0.5 * np.cos(2 * x[:, 4]) * x[:, 21] + rng.normal(size=1000)
    chosen = interacting(PairScan(cosine_waves(x)).evidence(residual[:, None]), 3)
    assert set(chosen[:2]) == {4, 17} and chosen[2] == 21
