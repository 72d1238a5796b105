import numpy as np
import pytest

from pssam_lightning.data.datasets.sources import SourcesDataModule
from pssam_lightning.errors import InputError


def draw(number=1, seed=0, **options):
    module = SourcesDataModule(**options)
    module.setup()
    return module.replicate(number, seed)


def test_the_covariates_mix_four_nearly_uncorrelated_sources():
    replicate = draw()
    x, sources = replicate.train.covariates.to_numpy(), replicate.truth.sources
    assert x.shape == (2000, 100)
    np.testing.assert_allclose(sources @ np.linalg.lstsq(sources, x)[0], x, atol=1e-9)
    np.testing.assert_allclose(np.cov(sources.T, ddof=0).diagonal(), 1)
    assert np.abs(np.corrcoef(sources.T) - np.eye(4)).max() < 0.2
    assert np.linalg.matrix_rank(draw(noise=0.1, covariates=10).train.covariates) == 10


def test_outcomes_and_truth_follow_the_assumed_products():
    replicate = draw(assignment="confounded")
    u, t = replicate.truth.sources, replicate.train.t
    mu0, mu1 = u[:, 0] * u[:, 1], u.prod(axis=1)
    assert 0.1 < np.std(replicate.train.y - np.where(t, mu1, mu0)) < 0.25
    assert replicate.truth.train_att == pytest.approx((mu1 - mu0)[t == 1].mean())
    mixing = np.linalg.lstsq(u, replicate.train.covariates)[0]
    new = replicate.test.covariates.to_numpy() @ np.linalg.pinv(mixing)
    np.testing.assert_allclose(replicate.truth.effect, new.prod(axis=1) - new[:, 0] * new[:, 1], atol=1e-8)


def test_the_papers_design_has_its_known_att():
    atts = [draw(number, covariates=8).truth.train_att for number in range(1, 21)]
    assert np.mean(atts) == pytest.approx(-0.116, abs=0.02)


@pytest.mark.parametrize(("assignment", "gap"), [("paper", 0), ("confounded", 0.85)])
def test_only_the_confounded_assignment_separates_the_arms(assignment, gap):
    replicate = draw(assignment=assignment)
    mu0, t = replicate.truth.sources[:, :2].prod(axis=1), replicate.train.t
    assert mu0[t == 1].mean() - mu0[t == 0].mean() == pytest.approx(gap, abs=0.15)


def test_a_fixed_draw_repeats():
    np.testing.assert_array_equal(draw(1, draw=3).train.y, draw(3).train.y)
    assert not np.allclose(draw(1).train.y, draw(3).train.y)


def test_an_unknown_assignment_lists_the_choices():
    with pytest.raises(InputError, match=r"dataset\.assignment.*paper, confounded"):
        SourcesDataModule(assignment="random")
