import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.nhefs import NHEFSDataModule
from pssam_lightning.errors import InputError

NOISE = np.random.default_rng(1).random(200)
LEAKS = {
    "rising numbers": (lambda f: np.cumsum(f.age), "identifier"),
    "shuffled numbers": (lambda f: NOISE.argsort() + 1000, "identifier"),
    "distinct text": (lambda f: f.index.map("patient no. {}".format), "identifier"),
    "a dose": (lambda f: f.drug * (1 + NOISE), "fixes the treatment"),
    "a gap in one arm": (lambda f: f.age.where(f.drug == 1), "fixes the treatment"),
    "a threshold": (lambda f: np.exp(5 * (f.drug + NOISE)), "threshold on it fixes the treatment"),
    "a sum": (lambda f: f.pain + f.bmi, "'bmi', 'leak': a linear formula"),
    "a sum with gaps": (lambda f: (f.pain + f.bmi).mask(NOISE < 0.3), "'bmi', 'leak': a linear formula"),
    "a rounded sum": (lambda f: (f.pain + f.bmi).round(1), "'bmi', 'leak': a linear formula"),
    "a cut of the outcome": (lambda f: f.pain > 2, "splits the outcome"),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_refused_until_it_is_allowed(kind, clinic, load):
    make, message = LEAKS[kind]
    frame = clinic.assign(leak=make(clinic))
    with pytest.raises(InputError, match=message) as refusal:
        load(frame, covariates="all")
    assert "leak]" in str(refusal.value) and "dataset.allow_leaks" in str(refusal.value)
    for allowed in (["leak"], ["all"]):
        study, _ = load(frame, covariates="all", allow_leaks=allowed)
        assert "Not checked for leaks" in study.warnings[-1]


@pytest.mark.parametrize(
    ("rows", "columns", "origin"), [(1500, 8, -4.3), (80, 300, 0), (70, 34, 0), (400, 4, 0)]
)
@pytest.mark.parametrize("seed", range(4))
def test_rare_arms_wide_tables_and_poor_overlap_raise_no_alarm(rows, columns, origin, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    x[:, 1:4] = (x[:, 1:4] * [10, 1, 0.5]).round()
    t = rng.random(rows) < expit(origin + (6 if columns == 4 else 1) * x[:, 0])
    y = rng.random(rows) < 0.05 if origin else x[:, 0] + rng.normal(size=rows)
    assert len(TableDataModule.from_arrays(x, y, t).replicate(1, 0).train.t) == rows


@pytest.fixture
def real(shared):
    def real(name, *more, file=None):
        entry = json.loads((shared / "tables" / "reference.json").read_text())[name]
        roles = {key: entry.get(key) for key in ("treatment", "treated", "outcome", "event", "categorical")}
        path = shared / "tables" / (file or entry["file"])
        replicate = TableDataModule(path, covariates=[*entry["covariates"], *more], **roles).replicate(1, 0)
        assert replicate.train.observed.sum() == entry["rows"]
        return replicate

    return real


@pytest.mark.parametrize("name", ["lalonde", "rhc", "lindner"])
def test_real_confounders_raise_no_alarm(name, real):
    assert np.isfinite(real(name).train.x).all()


@pytest.mark.parametrize("suffix", ["csv", "dta", "sas7bdat"])
def test_nhefs_is_the_same_from_every_format(suffix, real):
    read, built_in = real("nhefs", file=f"nhefs.{suffix}"), NHEFSDataModule().replicate(1, 0)
    assert read.encoding == built_in.encoding
    np.testing.assert_array_equal(read.train.x, built_in.train.x)
    np.testing.assert_array_equal(read.train.t, built_in.train.t)
    np.testing.assert_allclose(read.train.y, built_in.train.y, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("rhc", "death"),
        ("rhc", "dthdte"),
        ("nhefs", "seqn"),
        ("nhefs", "smkintensity82_71"),
        ("nhefs", "wt82"),
        ("rhc", "ptid"),
        ("rhc", "t3d30"),
    ],
)
def test_real_leaks_are_caught(name, leak, real):
    with pytest.raises(InputError, match=f"'{leak}'"):
        real(name, leak)


def warnings_of(X, y, t, **options):
    module = TableDataModule.from_arrays(X, y, t, **options)
    module.setup()
    return " ".join(module.study.warnings)


@pytest.mark.parametrize("seed", range(5))
def test_strong_confounders_are_kept(seed):
    rng = np.random.default_rng(seed)
    age, t = rng.integers(20, 90, 8000), rng.integers(0, 2, 8000)
    before = rng.normal(100, 30, 8000).round(1)
    after = (before + rng.normal(0, 0.6, 8000)).round(1)
    assert "baseline measure" in warnings_of(pd.DataFrame({"before": before, "age": age}), after, t)

    male = rng.integers(0, 2, 600)
    hormone = np.exp(3 * male + rng.normal(0, 0.35, 600))
    assert "'male': it splits" in warnings_of(pd.DataFrame({"male": male}), hormone, t[:600])

    stroke = (age > 45) & (rng.random(8000) < (age - 45) / 150)
    assert warnings_of(pd.DataFrame({"age": age}), stroke, t) == ""
    assert "'young': its value" in warnings_of(pd.DataFrame({"age": age, "young": age < 40}), stroke, t)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_any_cut_of_a_skewed_or_tied_outcome_is_a_leak(seed, share):
    rng = np.random.default_rng(seed)
    x, t = pd.DataFrame({"x": rng.normal(size=500)}), rng.integers(0, 2, 500)
    for y in (
        rng.lognormal(0, 2, 500),
        rng.poisson(4, 500),
        rng.lognormal(6, 1, 500) * (rng.random(500) < 0.4),
    ):
        with pytest.raises(InputError, match="'high': it splits"):
            warnings_of(x.assign(high=y > np.quantile(y, 1 - share)), y, t)


def test_an_eligibility_rule_is_read_first_and_its_condition_works(clinic, load):
    frame = clinic.assign(nodes=np.resize([0, 0, 1, 2, 5], 200))
    frame["drug"] *= frame["nodes"] > 0
    with pytest.raises(InputError, match=r"(?s)eligible.*dataset.where=\[.nodes>0.\].*measured after"):
        load(frame, covariates="all")
    assert len(load(frame, covariates="all", where=["nodes>0"])[1].t) == 120


def test_a_number_that_describes_treated_groups_is_kept():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(60), 40)
    X = pd.DataFrame({"wealth": rng.normal(size=60)[school], "own": rng.normal(size=2400)})
    assert "dataset.cluster" in warnings_of(X, rng.normal(size=2400), school % 2)
