import numpy as np
import pytest
from scipy.special import expit, logit

from pssam_lightning.inference import matching
from pssam_lightning.settings import Matching


def match(p, t, focal, *options):
    return matching.match(np.column_stack([1 - p, p]), t, (focal, 1 - focal), *options)


def case(seed, replace, tied):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 60))
    p = expit(rng.choice([-3, -1.7, 0.1, 0.6, 2.2, 3.4], size) if tied else rng.normal(size=size))
    t = (rng.random(size) < rng.uniform(0.1, 0.9)).astype(int)
    strata = rng.integers(3, size=size) if seed % 3 == 0 else None
    caliper = rng.uniform(0.05, 1) if seed % 2 else None
    return p, t, int(rng.integers(2)), Matching(int(rng.integers(1, 5)), caliper, replace), rng, strata


def distances(p, t, focal, settings, _, strata):
    """[focal row, partner row], infinite where the pair isn't allowed."""
    gap = np.abs(logit(p)[:, None] - logit(p))
    allowed = (t == focal)[:, None] & (t != focal)
    if strata is not None:
        allowed &= strata[:, None] == strata
    if settings.caliper:
        allowed &= gap <= settings.caliper * logit(p).std(ddof=1)
    return np.where(allowed, gap, np.inf)


def as_matrix(matches):
    focal, partner, weight, _ = matches.pairs()
    matrix = np.zeros((len(matches.score),) * 2)
    np.add.at(matrix, (focal, partner), weight)
    return matrix


def shared(chosen):
    return chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)


@pytest.mark.parametrize("tied", [False, True])
def test_with_replacement_equals_a_full_search(tied):
    for seed in range(150):
        inputs = case(seed, True, tied)
        gap = distances(*inputs)
        kth = np.sort(gap, axis=1)[:, : inputs[3].neighbours][:, -1:]
        expected = shared(np.isfinite(gap) & (gap <= kth))
        matches = match(*inputs)
        np.testing.assert_allclose(as_matrix(matches), expected)
        np.testing.assert_allclose(matches.weight, expected.sum(axis=0) + expected.sum(axis=1))
        np.testing.assert_allclose(matches.partner_mean(inputs[0]), (expected @ inputs[0])[matches.rows])


def test_without_replacement_equals_taking_the_closest_pair_each_time():
    for seed in range(150):
        inputs = case(seed, False, False)
        gap = distances(*inputs)
        chosen = np.zeros(gap.shape, bool)
        for _ in range(inputs[3].neighbours):
            left = np.where(chosen.any(axis=0), np.inf, gap)
            while np.isfinite(left).any():
                row, partner = np.unravel_index(left.argmin(), left.shape)
                chosen[row, partner] = True
                left[row] = left[:, partner] = np.inf
        np.testing.assert_allclose(as_matrix(match(*inputs)), shared(chosen))


@pytest.mark.parametrize("replace", [False, True])
def test_tied_pairs_are_allowed_and_the_arms_weigh_the_same(replace):
    for seed in range(100):
        inputs = case(seed, replace, True)
        matches, t = match(*inputs), inputs[1]
        focal, partner, _, distance = matches.pairs()
        np.testing.assert_allclose(distance, distances(*inputs)[focal, partner])
        assert matches.weight[t == 0].sum() == pytest.approx(matches.weight[t == 1].sum())
        assert replace or len(set(partner)) == len(partner)


def test_without_replacement_the_seed_breaks_ties_and_row_order_does_not():
    t = np.repeat([1, 0], [200, 1000])
    runs = [
        match(np.full(1200, 0.2), t, 1, Matching(replace=False), np.random.default_rng(s)) for s in (0, 0, 1)
    ]
    assert np.array_equal(runs[0].weight, runs[1].weight)
    assert not np.array_equal(runs[0].weight, runs[2].weight)
    assert runs[0].partners.mean() == pytest.approx(700, abs=60)


def test_a_huge_tie_is_shared_and_its_pairs_are_sampled():
    t = np.repeat([1, 0], [20_000, 80_000])
    matches = match(np.full(len(t), 0.2), t, 1, Matching(), np.random.default_rng(0))
    np.testing.assert_allclose(matches.weight[t == 0], 0.25)
    focal, partner, weight, _ = matches.pairs()
    assert len(focal) <= matching.MOST_PAIRS
    np.testing.assert_allclose(np.bincount(focal, weight), 1)
    assert partner.mean() == pytest.approx(60_000, rel=0.01)


def test_propensities_of_zero_and_one_have_finite_distances():
    matches = match(np.array([0, 1, 1, 0.5]), np.array([1, 1, 0, 0]), 1, Matching(), np.random.default_rng(0))
    focal, partner, _, distance = matches.pairs()
    assert dict(zip(focal, partner, strict=True)) == {0: 3, 1: 2}
    assert np.isfinite(distance).all()
