"""The page, the Word file and a saved model single nobody out."""

import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch

from pssam_lightning import EffectEstimator
from pssam_lightning.core.privacy import shareable
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.settings import Augment, Propensity, TARNet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"propensity": Propensity(steps=20, splits=1), "folds": 2, "accelerator": "cpu"}
COST = 654321.0


@pytest.fixture(scope="module")
def frame(cohort):
    """Row 7 has something of its own in every column."""
    X, y, t, _ = cohort()
    rng, own = np.random.default_rng(0), X.index == 7
    return X.assign(
        mrn=[f"MRN-ZEBRA-{row}" for row in X.index],
        income=np.where(own, 987654, rng.normal(500, 90, 300).round()),
        site=X.site.mask(own, "Tristan"),
        dx=np.where(own, "kuru", "none"),
        cause=np.select([own, X.index == 8], ["progeria", "PROGERIA"], rng.choice(["heart", "lung"], 300)),
        origin=np.select([own, X.index == 8], ["Nauru", "Tuvalu"], "here"),
        visits=np.where(own, 13.625, rng.integers(3, size=300)),
        t=t,
        y=np.where(own, COST, y),
        status=np.where(own, "meteorite", rng.choice(["relapse", "lost", "died"], 300)),
        months=rng.exponential(20, 300),
    )


def shared_text(estimator, folder):
    """All the text of the three, with the charts' own, and without the commas in numbers."""
    estimator.report(folder / "report.html")
    estimator.report(folder / "report.docx")
    estimator.save(folder / "model")
    with zipfile.ZipFile(folder / "report.docx") as word:
        parts = [word.read("word/document.xml").decode()]
    parts += [re.sub(r"base64,[^\"']*", "", (folder / "report.html").read_text(encoding="utf-8"))]
    parts += [(folder / "model/model.json").read_text(), estimator._repr_html_inner()]
    for figure in estimator.figures().values():
        parts += [one.get_text() for one in figure.findobj(lambda one: hasattr(one, "get_text"))]
    return " ".join(parts).replace(",", "").lower()


def test_details_reach_python_but_not_the_page_the_word_file_or_a_saved_model(frame, tmp_path):
    table = frame.drop(columns=["status", "months"])
    estimator = EffectEstimator(TARNet(steps=20), Augment(labeller="self", steps=10), **QUICK)
    # Row 7's own labels give its huge outcome, and so look like leaks.
    estimator.fit(table, "y", treatment="t", id="mrn", allow_leaks="all")
    said, text = " ".join(estimator.warnings_).lower(), shared_text(estimator, tmp_path)
    for detail in ("mrn-zebra", "987654", "tristan", "kuru", "progeria"):
        assert detail in said
        assert detail not in text
    assert not re.search(r"nauru|tuvalu|13\.625|654321", text)
    assert "one row carries" in text and "a rare value of" in text and "were capped" in text
    for tensor in torch.load(next(tmp_path.glob("model/*.pt"))).values():
        assert not np.isclose(tensor.double(), COST, rtol=1e-4).any()

    new = table.assign(site=table.site.mask(table.index == 9, "Atlantis"))
    np.testing.assert_array_equal(
        EffectEstimator.load(tmp_path / "model").predict(new), estimator.predict(new)
    )
    copied = pickle.loads(pickle.dumps(estimator.warnings_))
    assert copied == estimator.warnings_ and shareable(copied) == shareable(estimator.warnings_)


def test_a_rare_competing_event_and_the_rarer_of_two_numbers_go_unnamed(frame, tmp_path):
    table = frame[["age", "t", "status", "months"]].assign(grant=np.where(frame.index == 7, 777123, 0))
    estimator = EffectEstimator(TARNet(steps=20), "none", **QUICK)
    estimator.fit(table, "status", treatment="t", time="months", event="relapse", censored="lost", horizon=15)
    text = shared_text(estimator, tmp_path)
    assert "died" in text and "meteorite" not in text
    assert text.count("777123") == 1  # the saved model's scale, without which it couldn't predict


@pytest.mark.parametrize(
    ("values", "keys"), [((0, 1, 2, 4141), {}), (("a", "b", "c", "4141"), {"event": "a"})]
)
def test_an_outcomes_rare_value_is_not_listed(frame, values, keys):
    y = pd.Series(np.take(values, np.where(frame.index == 7, 3, frame.index % 3)))
    data = TableDataModule.from_arrays(frame[["age"]], y, frame.t, **keys)
    data.setup()
    assert "4141" in str(data.study.warnings) and "4141" not in str(data.study.shareable())


def test_table_one_describes_no_arm_by_a_few_values(frame):
    few = frame.dose.where((frame.t == 0) | (frame.t.cumsum() == 1))
    estimator = EffectEstimator(TARNet(steps=2), "none", **QUICK)
    estimator.fit(frame[["age"]].assign(dose=few), frame.months, treatment=frame.t, allow_leaks=["dose"])
    line = estimator.table_one().set_index("Characteristic").loc["dose, mean (SD)"]
    assert not line.iloc[0] and line.iloc[1]
