from dataclasses import replace

import numpy as np
import pytest

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference.censoring import Hazards, pseudo_outcomes
from pssam_lightning.inference.incidence import Incidence, hazard_ratio, unadjusted


def followed(time, status, t=None, **columns):
    t = np.zeros(len(time), int) if t is None else t
    return Sample(np.zeros((len(time), 1)), t, time * 0.0, time=time, status=status, **columns)


def outcome_of(sample, horizon, **fields):
    return TimeToEvent.of(*sample.follow_up, horizon, time="time", **fields)


@pytest.fixture
def tied():
    """Whole years from 0, a competing event, weights and clusters."""
    rng = np.random.default_rng(5)
    t = rng.integers(0, 2, 200)
    time, status, weight = np.floor(rng.exponential(4 - t)), rng.integers(0, 3, 200), rng.uniform(0.3, 3, 200)
    return followed(time, status, t, weight=weight, cluster=np.arange(200) // 4)


def test_the_hazard_ratio_is_that_of_coxph(tied):
    # R's survival 3.8: coxph(Surv(pmin(time, 6), status == 1 & time <= 6) ~ t, weights = w, cluster = g)
    ratio = hazard_ratio(tied, tied.weight, 6)
    assert np.log(ratio.value) == pytest.approx(0.148921342084)
    assert ratio.se / ratio.value == pytest.approx(0.288292727046 * np.sqrt(50 / 49))


def test_there_is_no_hazard_ratio_where_one_arm_has_every_event(tied):
    assert hazard_ratio(replace(tied, status=tied.status * tied.t), tied.weight, 6) is None


def test_the_crude_curve_and_its_errors_are_those_of_survfit(tied):
    # R's survival 3.8: survfit(Surv(time, factor(status)) ~ 1, weights = w, robust = TRUE), for t = 1
    arm = tied.take(tied.t == 1)
    assert Incidence.of(arm, 6).at([0, 2, 6]) == pytest.approx([0.07770856148, 0.16203123573, 0.35058851028])
    for measure, value, se in (("risk", 0.35058851028, 0.0618392693331), ("rmst", 6 - 1.24243955314, None)):
        y = unadjusted(arm, outcome_of(arm, 6, measure=measure))
        assert np.average(y, weights=arm.weight) == pytest.approx(value)
        assert se is None or np.linalg.norm(arm.weight * (y - value)) / arm.weight.sum() == pytest.approx(se)


@pytest.mark.parametrize("seed", range(5))
def test_without_censoring_a_pseudo_outcome_is_the_outcome_whatever_the_hazards(seed):
    rng = np.random.default_rng(seed)
    time, status = rng.exponential(size=300).round(seed), rng.integers(1, 4, 300)
    sample = followed(time, status)
    outcome = outcome_of(sample, 1.5)
    event, competing = rng.uniform(0, 0.15, (2, 300, len(outcome.grid)))
    pseudo = pseudo_outcomes(outcome, sample, Hazards(event, competing, 0 * event))
    assert pseudo.risks == pytest.approx(
        (time[:, None] <= outcome.grid) * (status == 1)[:, None] * 1.0, abs=1e-9
    )
    assert pseudo.rmst == pytest.approx(np.where(status == 1, time.clip(max=1.5), 1.5))


@pytest.mark.parametrize("wrong", ["events", "censoring"])
def test_either_right_model_gives_the_truth(wrong):
    rng, rows = np.random.default_rng(0), 40_000
    frail = rng.random(rows) < 0.5
    rates = np.where(frail, [[0.9], [0.3], [0.7]], [[0.2], [0.1], [0.1]])  # event, competing, censoring
    ends = rng.exponential(1 / rates)
    sample = followed(ends.min(0), np.array([1, 2, 0])[ends.argmin(0)])
    outcome = outcome_of(sample, 2.0)
    grid = np.array(outcome.grid)
    spans = [np.diff(grid, prepend=0)] * 2 + [np.diff((grid[1:] + grid[:-1]) / 2, prepend=0, append=2)]
    believed = np.where(np.array([[wrong == "events"]] * 2 + [[wrong == "censoring"]]), 0.1, rates)
    hazards = Hazards(*(-np.expm1(-rate[:, None] * span) for rate, span in zip(believed, spans, strict=True)))
    pseudo, uncensored = pseudo_outcomes(outcome, sample, hazards), np.where(ends[0] < ends[1], ends[0], 9)
    truth = np.mean(uncensored[:, None] <= grid, 0)
    assert pseudo.risks.mean(0) == pytest.approx(truth, abs=0.007)
    assert pseudo.rmst.mean() == pytest.approx(uncensored.clip(max=2).mean(), abs=0.008)
    assert truth[-1] - Incidence.of(sample, 2).at(2) > 0.025  # so the covariate mattered


def test_wild_hazards_give_bounded_pseudo_outcomes(tied):
    outcome = outcome_of(tied, 6)
    hazards = Hazards(*np.random.default_rng(0).choice([0, 0.9999], (3, 200, len(outcome.grid))))
    assert np.abs(pseudo_outcomes(outcome, tied, hazards).risks).max() < 20 * len(outcome.grid)
