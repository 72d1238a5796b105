from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.linear_model import LinearRegression, LogisticRegression

from pssam_lightning.core.outcome import Binary, Continuous
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference import main_effects
from pssam_lightning.inference.classic import fit_classic, is_cheap, obstacle
from pssam_lightning.inference.populations import ATE, ATT, OVERLAP


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(main_effects, "BLOCK_ROWS", 150)


def draw(kind="continuous", arms=2, rows=500, lost=False, seed=0):
    """Weighted rows. The outcome has a curve, so that the weights matter to the estimate."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    t = (0.4 * x[:, :1] * np.arange(arms) + rng.gumbel(size=(rows, arms))).argmax(1)
    signal, weight = 0.5 * (x[:, 0] + x[:, 1] ** 2 + t * x[:, 2] - 1), rng.uniform(0.3, 1.7, rows)
    sample, outcome = Sample(x, t, signal + rng.normal(size=rows), weight), Continuous()
    if kind == "binary":
        sample, outcome = replace(sample, y=1.0 * (rng.random(rows) < expit(signal))), Binary()
    if kind == "survival":
        times = rng.exponential(size=(rows, 3)) * np.exp([1 + x[:, 0] / 2, -signal, 1 + x[:, 1] / 2]).T
        time, status = np.ceil(10 * times.min(1)), times.argmin(1)
        sample = replace(sample, time=time, status=status)
        outcome = TimeToEvent.of(time, status, 6, time="months")
    if lost:
        sample = replace(sample, y=np.where(rng.random(rows) < expit(1.5 + x[:, 1] / 2), sample.y, np.nan))
    return sample, outcome


def probabilities(sample, rows, y):
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    x = sample.x.astype(float)
    return model.fit(x[rows], y[rows], sample.weight[rows]).predict_proba(x)


def least_squares(sample, rows):
    x = sample.x.astype(float)
    return LinearRegression().fit(x[rows], sample.y[rows], sample.weight[rows]).predict(x)


def aipw(sample, arm, y, predicted, target, inverse):
    rows = (sample.t == arm) & sample.observed
    residual = np.average((y - predicted)[rows], weights=(sample.weight * inverse)[rows])
    return np.average(predicted, weights=sample.weight * target) + residual


@pytest.mark.parametrize(
    ("kind", "arms", "lost"), [("continuous", 2, False), ("binary", 2, True), ("continuous", 3, True)]
)
def test_each_mean_is_the_textbooks(kind, arms, lost):
    sample, outcome = draw(kind, arms, lost=lost)
    fit, t, seen = fit_classic(sample, outcome), sample.t, sample.observed
    p = probabilities(sample, t >= 0, t)
    tilt = 1 / (1 / p).sum(1)
    own_tilt = tilt / p[np.arange(len(t)), t]
    targets = {ATE: (1, 1), ATT: (t > 0, 1 - p[:, 0]), OVERLAP: (own_tilt**2, tilt)}
    for arm in range(arms):
        rows = (t == arm) & seen
        mu = probabilities(sample, rows, sample.y)[:, 1] if kind == "binary" else least_squares(sample, rows)
        observed = probabilities(sample, t == arm, seen)[:, 1] if lost else 1
        for estimand, (target, density) in targets.items():
            expected = aipw(sample, arm, sample.y, mu, target, density / p[:, arm] / observed)
            assert fit.scores(estimand).mean(arm).value == pytest.approx(expected, abs=1e-6)


def cox_hazards(sample, rows, status, times, at_risk):
    """[row, time], by maximising Breslow's partial likelihood as it is written."""
    x, w, time = sample.x.astype(float), sample.weight * rows, sample.time
    events = rows & (sample.status == status) & (time <= times[-1] - (status == 0))
    sets = w * (time >= time[events, None])

    def loss(b):
        return w[events] @ (logsumexp(np.tile(x @ b, (len(sets), 1)), 1, sets) - x[events] @ b)

    ratio = np.exp(x @ minimize(loss, np.zeros(x.shape[1])).x)
    baseline = (w * events) @ (time[:, None] == times) / ((w * ratio) @ at_risk)
    return np.outer(ratio, baseline)


def test_a_time_to_event_is_the_textbooks_with_ties_and_competing_events():
    sample, outcome = draw("survival")
    fit, times = fit_classic(sample, outcome), np.arange(1, 7)
    p, status = probabilities(sample, sample.t >= 0, sample.t), sample.status[:, None]
    leaves, stays = sample.time[:, None] == times, sample.time[:, None] > times
    at_risk = {1: stays | leaves, 2: stays | leaves & (status != 1), 0: stays | leaves & (status == 0)}
    for arm in (0, 1):
        event, competing, censoring = (
            cox_hazards(sample, sample.t == arm, cause, times, rows) for cause, rows in at_risk.items()
        )
        alive, uncensored = np.cumprod((1 - event) * (1 - competing), 1), np.cumprod(1 - censoring, 1)
        risks = np.cumsum(event / (1 - event) / (1 - competing) * alive, 1)
        # Inverse probability of censoring weights, augmented by the censoring martingale.
        y = (leaves * (status == 1) * (1 - censoring) / uncensored).sum(1)
        martingale = leaves * (status == 0) - at_risk[0] * censoring
        y += (martingale * (risks[:, -1:] - risks) / alive / uncensored).sum(1)
        expected = aipw(sample, arm, y, risks[:, -1], 1, 1 / p[:, arm])
        assert fit.scores(ATE).mean(arm).value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["continuous", "binary", "survival"])
def test_order_collinear_columns_and_the_arms_names_change_nothing_even_under_separation(kind):
    sample, outcome = draw(kind, lost=True)
    treated_only = (sample.t == 1) & (sample.x[:, 2] > 1.5)
    sample = replace(sample, x=np.column_stack([sample.x, treated_only]), cluster=np.arange(500) // 7)
    other = sample.take(np.random.default_rng(1).permutation(500))
    x = np.column_stack([other.x[:, ::-1], 1 - other.x[:, 3], np.full(500, 0.3, np.float32)])
    fit, swapped = fit_classic(sample, outcome), fit_classic(replace(other, x=x, t=1 - other.t), outcome)
    for estimand in (ATE, OVERLAP):
        one, two = fit.effect(estimand), swapped.effect(estimand)
        assert (one.value, one.low, one.se) == pytest.approx((-two.value, -two.high, two.se), abs=1e-6)


def test_the_treated_keep_their_own_mean_and_its_error():
    sample, outcome = draw("binary")
    y, w = sample.y[sample.t == 1], sample.weight[sample.t == 1]
    found, mean = fit_classic(sample, outcome).scores(ATT).mean(1), np.average(y, weights=w)
    assert found.value == pytest.approx(mean)
    assert found.se == pytest.approx(np.linalg.norm(w * (y - mean)) / w.sum(), rel=0.002)


def test_a_trial_without_covariates_gives_the_difference_in_means():
    sample, outcome = draw()
    trial = Sample(sample.x[:, :0], sample.t, sample.y, known_propensity=np.full((500, 2), 0.5))
    control, treated = sample.y[sample.t == 0], sample.y[sample.t == 1]
    found = fit_classic(trial, outcome).effect(ATE)
    assert found.value == pytest.approx(treated.mean() - control.mean())
    assert found.se == pytest.approx(np.sqrt(sum(y.var(ddof=1) / len(y) for y in (control, treated))), 0.01)


def test_a_known_propensity_is_used_as_it_is():
    sample, outcome = draw()
    p = expit(3 * sample.x[:, 1].astype(float))
    found = fit_classic(replace(sample, known_propensity=np.column_stack([1 - p, p])), outcome)
    expected = aipw(sample, 1, sample.y, least_squares(sample, sample.t == 1), 1, 1 / p)
    assert found.scores(ATE).mean(1).value == pytest.approx(expected)


@pytest.mark.parametrize("size", [1, 10])
def test_the_correction_gives_the_residuals_of_refits(size):
    sample, _ = draw(rows=200)
    cluster = np.arange(200) % (200 // size)
    refits = np.array([least_squares(sample, cluster != left_out) for left_out in range(200 // size)])
    design = main_effects.Design.of(sample.x, np.arange(200), sample.weight)
    correction = design.leave_out_correction(sample.y, cluster if size > 1 else None)
    expected = least_squares(sample, cluster >= 0) - refits[cluster, np.arange(200)]
    np.testing.assert_allclose(correction, expected, atol=1e-4)


def test_the_error_matches_the_spread_when_few_weighted_clusters_are_treated_whole():
    rng, cluster, found = np.random.default_rng(0), np.arange(140) % 14, []
    for _ in range(150):
        x = rng.normal(size=(14, 3))[cluster].astype(np.float32)
        y = x[:, 0] + rng.normal(size=14)[cluster] + rng.normal(size=140)
        sample = Sample(x, cluster % 2, y, rng.lognormal(size=140), cluster=cluster)
        found.append(fit_classic(sample, Continuous()).effect(ATE))
    assert np.mean([one.low < 0 < one.high for one in found]) >= 0.94
    assert np.median([one.se for one in found]) < 1.5 * np.std([one.value for one in found])


def test_what_stands_in_the_way_is_named():
    sample, outcome = draw("binary")
    assert not obstacle(sample, outcome)
    few = replace(sample, t=(np.arange(500) < 5).astype(int))
    assert obstacle(few, outcome).endswith("need 6 rows with an outcome in each arm, and one arm has 5")
    assert "6 events" in obstacle(replace(sample, y=sample.y * sample.t), outcome)
    assert "6 rows without an event" in obstacle(replace(sample, y=np.maximum(sample.y, sample.t)), outcome)
    cluster = np.arange(500) % 10
    sites = replace(sample, x=sample.x[cluster], cluster=cluster)
    assert not obstacle(sites, outcome)
    assert "6 clusters" in obstacle(replace(sites, t=cluster % 2), outcome)
    assert is_cheap(sample) and not is_cheap(replace(sample, x=np.zeros((500, 3000), np.float32)))
