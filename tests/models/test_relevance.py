import numpy as np
import pytest

from pssam_lightning.models.prognostic.relevance import information, search


def chosen(z, y):
    return np.flatnonzero(search(z, y, least_share=0.005).shares).tolist()


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (lambda z: z[3] + 0.2 * z[7], [3, 7]),
        (lambda z: np.sin(3 * z[2]), [2]),
        (lambda z: z[1] * z[10], [1, 10]),
        (lambda z: np.cos(2 * z[0]) * z[5], [0, 5]),
        (lambda z: 2 * z[11] + z[0] * z[4] * z[6] * z[9], [0, 4, 6, 9, 11]),
    ],
    ids=["lines", "wave", "pair", "bent pair", "product of four"],
)
def test_the_components_that_matter_are_found(outcome, expected):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (1000, 12)) * 3**0.5
    assert chosen(z, rng.normal(outcome(z.T), 0.3)) == expected


def test_a_pair_is_found_though_neither_has_information_alone():
    rng = np.random.default_rng(0)
    z = rng.normal(rng.choice([-1, 1], (1000, 6)), 0.05)
    y = rng.normal(z[:, 1] * z[:, 4], 0.3)
    assert information(z, y, False, rng).max() < 0.05
    assert chosen(z, y) == [1, 4]


def test_heavy_tailed_noise_seldom_brings_in_a_component():
    rng = np.random.default_rng(0)
    found = [chosen(rng.laplace(size=(300, 10)), rng.standard_t(3, 300)) for _ in range(30)]
    assert sum(map(bool, found)) <= 6


def test_information_agrees_with_the_gaussian_formula():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3000, 2))
    expected = [np.log(2) / 2, 0]
    np.testing.assert_allclose(information(z, rng.normal(z[:, 0]), False, rng), expected, atol=0.04)


@pytest.mark.parametrize("binary", [False, True])
def test_a_constant_outcome_depends_on_nothing(binary):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(50, 3)), np.zeros(50)
    assert chosen(z, y) == []
    assert not information(z, y, binary, rng).any()
