import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from pssam_lightning.core.sample import Sample
from pssam_lightning.models.pursuit import search as pursuit
from pssam_lightning.models.pursuit import terms


def rows(seed, count=1500):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(count, 6)).astype("f"), rng.integers(0, 2, count).astype("f")
    return x, t, rng.uniform(0.4, 0.6, count).astype("f"), rng.normal(0, 0.3, count).astype("f")


def search(x, t, y, p):
    sample = Sample(x, t.astype(int), y, np.ones_like(t), propensity=np.column_stack([1 - p, p]))
    paths = pursuit.PathSearch(sample, range(6), 1.3)
    paths.grow(40)
    design = terms.design(paths.chosen, x, t, sample.propensity)
    return [paths.chosen[i] for i in pursuit.pruned(design, len(paths.chosen), sample, 10)]


@pytest.mark.parametrize("seed", range(3))
def test_a_jump_in_the_effect_is_found_at_its_place(seed):
    x, t, p, noise = rows(seed)
    found = search(x, t, 2 * x[:, 0] + 3 * t * (x[:, 1] > 0.37) + noise, p)
    (step,) = [factor for term in found if term.arm == 1 for factor in term.factors]
    assert (step.feature, step.shape) == (1, terms.ABOVE)
    assert step.knot == pytest.approx(0.37, abs=0.02)
    assert terms.unpacked(terms.packed(found, 9)) == [
        terms.Term(arm, tuple(f._replace(knot=float(np.float32(f.knot))) for f in factors))
        for arm, factors in found
    ]


def test_noise_gives_next_to_no_terms():
    assert sum(len(search(x, t, noise, p)) for x, t, p, noise in map(rows, range(10))) <= 2


def test_binary_coefficients_equal_scikit_learns():
    x, t, _, noise = rows(0)
    y, weight = (x[:, 0] + 5 * noise > 0).astype(float), 1 + t
    fitted = pursuit.coefficients(np.c_[np.ones(len(t)), x], y, weight, logistic=True)
    peer = LogisticRegression(tol=1e-9).fit(x.astype(float), y, sample_weight=weight)
    np.testing.assert_allclose(fitted, np.r_[peer.intercept_, peer.coef_[0]], atol=1e-4)
