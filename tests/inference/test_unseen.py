import numpy as np
import pytest
from scipy.special import expit

from pssam_lightning.core.outcome import Continuous
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference.unseen import find_unseen

ROWS, HORIZON = 2000, 2
RULES = {
    "tail": lambda x: x[:, 1] > 1.65,
    "band": lambda x: np.abs(x[:, 1]) < 0.1,
    "corner": lambda x: (x[:, 1] > 0.7) & (x[:, 2] < -0.7),
    "flag": lambda x: x[:, -1] == 1,
}


def cohort(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 6)).astype(np.float32)
    x[:, -1] = x[:, -1] > 1
    return rng, x, rng.binomial(1, expit(0.5 * x[:, 0]))


def among_lost(x, t, lost):
    return find_unseen(Sample(x, t, np.where(lost, np.nan, 1.0)), Continuous())


def among_followed(x, t, event, end):
    time, status = np.minimum(event, end), 1 * (event <= end)
    outcome = TimeToEvent.of(time, status, HORIZON, time="years")
    return find_unseen(Sample(x, t, 1.0 * status, time=time, status=status), outcome)


@pytest.mark.parametrize("arm", [None, 0, 1])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_region_without_outcomes_is_found_amid_other_loss(rule, arm):
    rng, x, t = cohort()
    (region,) = among_lost(x, t, rule(x) & (arm is None or t == arm) | (rng.random(ROWS) < 0.15))
    assert region.arm == arm and np.sum(region.holds(x) != rule(x)) <= 0.1 * rule(x).sum()


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_region_whose_follow_up_ends_early_is_found(rule):
    rng, x, t = cohort()
    end = np.where(rule(x) & (t == 1), rng.uniform(0.3, 1, ROWS), rng.exponential(10, ROWS))
    (region,) = among_followed(x, t, rng.exponential(5, ROWS), end)
    assert region.arm == 1 and np.sum(region.holds(x) != rule(x)) <= 0.15 * rule(x).sum()


@pytest.mark.parametrize(("silent", "found"), [(1, 0), (8, 8)])
def test_small_sites_count_once_they_add_up(silent, found):
    site = np.arange(ROWS) // 20
    regions = among_lost(np.eye(100, dtype=np.float32)[site], np.arange(ROWS) % 2, site < silent)
    assert sorted(column for region in regions for column in region.box) == list(range(found))


def test_loss_that_rises_steadily_is_no_region():
    for seed in range(20):
        rng, x, t = cohort(seed)
        assert not among_lost(x, t, rng.random(ROWS) < expit(1.5 * x[:, 1] - 1))


def test_a_group_that_events_take_early_is_no_region():
    """None of it reaches the horizon either, but its risk is known to be near 1."""
    for seed in range(5):
        rng, x, t = cohort(seed)
        event, end = rng.exponential(1 / (0.2 + 4 * x[:, -1])), rng.exponential(2, ROWS)
        assert not among_followed(x, t, event, end)
