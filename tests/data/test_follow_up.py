import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import InputError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"age": rng.normal(size=300), "arm": np.arange(300) % 2, "status": rng.integers(0, 2, 300)}
    return pd.DataFrame(columns | {"days": (rng.uniform(0, 900, 300) / (1 + columns["arm"])).round()})


def read(frame, status="status", **options):
    data = TableDataModule.from_arrays(frame, status, "arm", **{"time": "days"} | options)
    data.setup()
    return data


def test_the_default_horizon_is_round_and_leaves_rows_at_risk(frame):
    study = read(frame).study
    assert study.kind.horizon == 400  # the shorter arm ends at 450
    assert "dataset.horizon" in " ".join(study.notes)


@pytest.mark.parametrize("measure", ["risk", "rmst"])
def test_a_late_horizon_is_refused_with_the_latest_that_would_do(frame, measure):
    frame["status"] *= frame.days < 200
    with pytest.raises(InputError, match="0 rows of arm '1'") as refusal:
        read(frame, horizon=600, measure=measure)
    latest = float(re.search(r"would do is ([\d.]+)", str(refusal.value))[1])
    assert latest == frame.days[frame.arm == 1].nlargest(10).min()
    assert read(frame, horizon=latest).study.kind.horizon == latest


def test_a_tail_that_events_thinned_allows_a_restricted_mean_but_no_risk(frame):
    frame["status"] = (frame.index % 7 > 0).astype(int)
    last = frame.days[frame.arm == 1].max()
    assert read(frame, horizon=last, measure="rmst").study.kind.horizon == last
    for options in ({"horizon": last}, {"horizon": 2 * last, "measure": "rmst"}):
        with pytest.raises(InputError, match="latest horizon"):
            read(frame, **options)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: {"days": f.days - 20}, {}, "a negative time"),
        (lambda f: {"days": pd.to_datetime(f.days, unit="D")}, {}, "dates"),
        (lambda f: {"days": pd.to_datetime(f.days, unit="D").dt.strftime("%d/%m/%Y")}, {}, "dates"),
        (lambda f: {"days": pd.to_timedelta(f.days, unit="D")}, {}, "durations"),
        (lambda f: {"days": 20200101 + f.days % 28}, {}, "dates"),
        (lambda f: {"days": f.days.where(f.index > 20, 9999)}, {}, "code for a missing value"),
        (lambda f: {"days": f.days.where(f.index > 0, np.inf)}, {}, "infinite"),
        (lambda f: {"days": 0}, {}, "no time above 0"),
        (lambda f: {"status": f.status * f.arm}, {}, "0 in arm '0'"),
        (lambda f: {"status": 0}, {}, "no event"),
        (lambda f: {"status": f.status + 1}, {}, "dataset.event"),
        (lambda f: {"status": f.index % 3}, {"event": 1}, "dataset.censored"),
        (lambda f: {"status": f.status.map({0: "alive", 1: "dead"})}, {"censored": "alve"}, "not a label"),
        (
            lambda f: {"status": f.status.where(f.index > 20, 9)},
            {"event": 1, "censored": 0},
            "a missing value",
        ),
        (lambda f: {"status": f.days}, {}, "the status at that time"),
        (lambda f: {"years": f.days / 365}, {}, "'years'"),
        (lambda f: {"died": f.status}, {}, "'died'"),
        (lambda f: {}, {"event": 1, "censored": 1}, "both"),
        (lambda f: {}, {"horizon": 0}, "dataset.horizon"),
        (lambda f: {}, {"horizon": [100, 200]}, "dataset.horizon"),
        (lambda f: {}, {"horizon": 3}, "Too few events"),
        (lambda f: {}, {"measure": "hazard"}, "risk, rmst"),
        (lambda f: {}, {"time": None, "horizon": 5}, "needs dataset.time"),
        (lambda f: {}, {"status": None}, "needs dataset.outcome"),
        (lambda f: {}, {"covariates": ["age", "days"]}, "used twice"),
    ],
)
def test_bad_follow_up_is_refused(frame, change, options, message):
    with pytest.raises(InputError, match=message):
        read(frame.assign(**change(frame)), **options)


def test_a_column_named_for_censoring_must_be_explained(frame):
    frame = frame.rename(columns={"status": "CNSR"})
    with pytest.raises(InputError, match=r"dataset\.censored"):
        read(frame, "CNSR")
    assert (read(frame, "CNSR", censored=1).replicate(1, 0).train.status == 1 - frame.CNSR).all()


@pytest.mark.parametrize(
    ("labels", "options", "codes"),
    [
        (["lost", "relapse", "died", "moved"], {"event": "relapse", "censored": "lost"}, [0, 1, 2, 3]),
        ([1, 2], {"event": 2}, [0, 1]),
        ([1, 2], {"event": 1, "censored": 0}, [1, 2]),
        ([1], {}, [1]),
    ],
)
def test_each_label_gets_its_part(frame, labels, options, codes):
    places = frame.index // 2 % len(labels)
    data = read(frame.assign(status=np.array(labels)[places]), **options)
    assert (data.replicate(1, 0).train.status == np.array(codes)[places]).all()


def test_a_row_without_a_time_or_a_status_has_lost_its_outcome(frame):
    frame = frame.assign(days=frame.days.where(frame.index > 4), status=frame.status.where(frame.index < 297))
    assert (~read(frame).replicate(1, 0).train.observed).sum() == 8
    assert len(read(frame, missing_outcome="drop").replicate(1, 0).train) == 292


def test_the_loaders_outcomes_allow_for_censoring():
    rng = np.random.default_rng(0)
    struck, left = rng.exponential(10, (2, 600))
    t, time = rng.integers(0, 2, 600), np.minimum(struck, left)
    data = TableDataModule.from_arrays(rng.normal(size=(600, 2)), struck < left, t, time=time, horizon=10)
    y = np.concatenate([batch[2] for batch in data.predict_dataloader()])
    for own in (t == 0, t == 1):
        curve = stats.ecdf(stats.CensoredData.right_censored(time[own], (left < struck)[own])).cdf
        assert y[own].mean() == pytest.approx(curve.evaluate(10), abs=1e-5)
