import numpy as np
import pytest
from scipy.special import expit

from pssam_lightning.core.sample import Sample
from pssam_lightning.inference.covariates import covariate_bases
from pssam_lightning.inference.overlap import judge_overlap


def columns(rng, rows=3000, width=6):
    x = rng.normal(size=(rows, width)).astype(np.float32)
    x[:, -1] = x[:, -1] > 1.8
    return x


def judged(x, t, **design):
    sample = Sample(x, t, **design)
    return judge_overlap(sample, covariate_bases(sample))


@pytest.mark.parametrize("lacks", [0, 1])
@pytest.mark.parametrize(
    ("rule", "width"),
    [
        (lambda x: x[:, 0] > 1.88, 6),
        (lambda x: x[:, 33] < -1.6, 50),
        (lambda x: (x[:, 0] > 0.9) & (x[:, 2] < -0.9), 6),
        (lambda x: np.abs(x[:, 0]) < 0.05, 6),
        (lambda x: x[:, -1] == 1, 6),
    ],
    ids=["tail", "tail among many", "corner", "band", "flag"],
)
def test_a_small_region_without_an_arm_is_found(rule, width, lacks):
    rng = np.random.default_rng(lacks)
    x = columns(rng, width=width)
    t = np.where(rule(x), 1 - lacks, rng.binomial(1, expit(0.5 * x[:, 1])))
    (region,) = judged(x, t).regions
    assert region.arm == lacks and np.sum(region.holds(x) != rule(x)) <= 0.15 * rule(x).sum()


def test_a_few_exceptions_do_not_hide_a_region():
    rng = np.random.default_rng(0)
    x = columns(rng)
    (region,) = judged(x, rng.binomial(1, np.where(x[:, 0] > 1.2, 0.006, 0.5))).regions
    assert region.box[0].low == pytest.approx(1.2, abs=0.05)


def test_one_of_three_arms_is_lacking():
    rng = np.random.default_rng(0)
    x = columns(rng)
    (region,) = judged(x, rng.integers(np.where(x[:, 3] > 1.4, 2, 3))).regions
    assert (region.arm, list(region.box)) == (2, [3])


@pytest.mark.parametrize(
    "logit", [lambda x: x[:, 0] - 1, lambda x: 0.6 * (x[:, 0] ** 2 - 1), lambda x: x[:, 0] * x[:, 1]]
)
def test_smooth_propensities_have_no_region(logit):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = columns(rng, 1500)
        overlap = judged(x, rng.binomial(1, expit(logit(x))))
        assert not overlap.regions and overlap.alone < 0.05


def test_whole_clusters_in_one_arm_are_no_region():
    rng = np.random.default_rng(0)
    cluster = np.arange(1500) // 50
    x, t = rng.normal(size=(30, 3)).astype(np.float32)[cluster], cluster % 2
    assert judged(x, t).regions and not judged(x, t, cluster=cluster).regions


def test_the_share_without_counterparts_is_near_the_true_one():
    rng = np.random.default_rng(0)
    x = columns(rng)
    p = expit(3 * x[:, 0])
    assert judged(x, rng.binomial(1, p)).alone == pytest.approx(np.mean(np.abs(p - 0.5) > 0.48), abs=0.04)
