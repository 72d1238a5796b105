"""The figures' files, the printed tables and the Word file."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import docx
import matplotlib
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from PIL import Image
from scipy import stats

from pssam_lightning.analysis.findings import analyse
from pssam_lightning.analysis.names import Names
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import InputError
from pssam_lightning.report import charts_of, write_word
from pssam_lightning.report.tables import effects_table, table_one
from pssam_lightning.settings import Report
from tests.analysis.fits import NAMES, finished, table, with_fit

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
LABELS = {"age": "Age, years", "sex": "Sex", "sex=1": "Male", "SEX = 2": "Female", "drug=new": "Statin"}


@pytest.fixture(scope="module")
def result():
    frame = table().assign(year=np.random.default_rng(1).integers(2010, 2025, 800))
    frame["grade"] = np.minimum(frame.index % 9, 2)
    frame.loc[:39, "site"] = None
    return finished(frame, "binary", report=Report(["year", "sex"], labels=LABELS))


@pytest.fixture(scope="module")
def findings(result):
    return analyse(result)


def printed(findings):
    return table_one(findings).frame().set_index("Characteristic")


def test_each_chart_has_titled_axes_and_files_in_which_text_stays_text(hostile, tmp_path):
    before, charts = matplotlib.rcParams.copy(), hostile[1]
    for chart in charts:
        chart.save(tmp_path)  # "\bad" would fail as mathematics
        assert all(axes.get_xlabel() for axes in chart.figure.axes)
        assert Image.open(tmp_path / f"{chart.name}.png").info["dpi"] == pytest.approx((300, 300), abs=0.01)
        texts = list(ElementTree.parse(tmp_path / f"{chart.name}.svg").getroot().itertext())
        assert chart.name != "propensity" or r"$\bad$ (above)" in texts
    assert len({chart.name for chart in charts}) == 9 and dict.__eq__(matplotlib.rcParams, before)


def test_the_forest_plot_puts_each_estimate_at_its_value_and_bolds_one(findings):
    (figure,) = [chart.figure for chart in charts_of(findings) if chart.name == "estimates"]
    estimates, (axes,) = 100 * findings.tables["estimates"][["value", "low", "high"]], figure.axes
    points = np.concatenate([line.get_xydata() for line in axes.lines])
    np.testing.assert_allclose(points[points[:, 1].argsort(), 0], estimates.value)
    np.testing.assert_allclose(
        np.array(axes.collections[1].get_segments())[..., 0], estimates[["low", "high"]]
    )
    bold = [text.get_text() for text in figure.texts if text.get_weight() == "bold"]
    assert sum(text.startswith("Doubly") for text in bold) == 1 and "percentage" in axes.get_xlabel()


def test_table_one_describes_observed_values_as_journals_do(result, findings):
    real, shown = result.first.replicate.train, printed(findings)
    treated, control = (real.covariates[real.t == arm] for arm in (1, 0))
    assert list(shown)[:2] == [f"Statin (n\xa0=\xa0{len(treated)})", f"old (n\xa0=\xa0{len(control)})"]
    own = shown.iloc[:, 0]
    assert own["Age, years, mean (SD)"] == f"{treated.age.mean():.1f} ({treated.age.std():.1f})"
    assert own["dose, median (IQR)"] == "{:.2f} ({:.2f} to {:.2f})".format(
        *treated.dose.quantile([0.5, 0.25, 0.75])
    )
    north = treated.site.dropna() == "north"
    assert own["  north"] == f"{north.sum()} ({100 * north.mean():.1f})"
    assert own["  Missing, n"].tolist() == [str(treated[name].isna().sum()) for name in ("site", "dose")]
    assert list(own.index[1:4]) == ["Sex, n (%)", "  Male", "  Female"]
    assert own["  2"].startswith(f"{np.sum(treated.grade == 2)} (")
    assert own["year, mean (SD)"].startswith("2017.")
    assert findings.tables["groups"].query("by == 'year'").group.iloc[0] == "up to 2013"
    tests = {
        "year, mean (SD)": stats.ttest_ind(treated.year, control.year, equal_var=False),
        "dose, median (IQR)": stats.mannwhitneyu(treated.dose.dropna(), control.dose.dropna()),
        "site, n (%)": stats.chi2_contingency(pd.crosstab(real.covariates.site, real.t)),
    }
    for line, test in tests.items():
        assert float(shown.p[line]) == pytest.approx(test.pvalue, abs=0.006)


def test_under_sampling_weights_counts_are_of_rows_and_shares_are_weighted(result):
    replicate = result.first.replicate
    real = replace(replicate.train, weight=np.where(replicate.train.covariates.sex == 2, 1.5, 0.5))
    shown = printed(analyse(with_fit(result, replicate=replace(replicate, train=real))))
    women, men = (np.sum((real.covariates.sex == code) & (real.t == 1)) for code in (2, 1))
    assert shown.iloc[:, 0]["  Female"] == f"{women} ({300 * women / (3 * women + men):.1f})"


@pytest.mark.parametrize("leads", [False, True])
def test_the_balance_for_the_att_is_over_the_treated_rows_sd(result, findings, leads):
    if leads:
        findings = analyse(result := finished(logit=lambda x: np.minimum(4 * x, 0)))
    ages = result.first.replicate.train.covariates.age.groupby(result.first.replicate.train.t)
    row, difference = findings.tables["table1"].iloc[0], ages.mean().diff()[1]
    assert row.att_smd_before == pytest.approx(difference / ages.std()[1], rel=1e-4)
    scale = ages.std()[1] if leads else ages.var().mean() ** 0.5
    assert row.smd_before == pytest.approx(difference / scale, rel=1e-4)
    assert ("treated rows' standard deviation" in findings.methods) == leads


def test_the_effects_table_has_events_by_arm_and_a_p_value(result, findings):
    real, shown = result.first.replicate.train, effects_table(findings, findings.contrasts[0]).frame()
    events = real.y[real.t == 1]
    assert shown.Statin[1] == f"{events.sum():.0f}/{len(events)} ({100 * events.mean():.1f})"
    assert shown.p[3] == "<0.001" and shown.Difference[3].split()[0] in findings.sentence
    assert f"{events.sum():.0f} of {len(events)} rows" in findings.results


def test_the_word_file_has_a_manuscripts_parts_and_keeps_text_as_text(hostile, tmp_path):
    findings, charts = hostile
    write_word(findings, charts, tmp_path / "report.docx")
    document = docx.Document(io.BytesIO((tmp_path / "report.docx").read_bytes()))
    paragraphs = [paragraph.text for paragraph in document.paragraphs]
    assert {text.replace("\x07", " ") for text in (findings.methods, findings.results)} <= set(paragraphs)
    first, effects, flow = (
        [[cell.text.replace("\n", " ") for cell in row.cells] for row in one.rows] for one in document.tables
    )
    assert first[1] == table_one(findings).frame().iloc[0].tolist() and first[1][0].startswith(NAMES[0])
    assert effects[0][1] == flow[0][1] == r"$\bad$" and flow[-1][-1] == "800"
    assert len(document.inline_shapes) == sum(text.startswith("Figure ") for text in paragraphs) == 5


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_a_files_variable_labels_are_used_unless_the_user_gives_others(cohort, tmp_path, suffix):
    X, y, t, _ = cohort()
    labels = {"age": "Age at entry", "dose": "Dose (mg)", "t": "Statin", "y": "What did you weigh? " * 3}
    path = tmp_path / f"in.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(X.assign(t=t, y=y), str(path), column_labels=labels)
    data = TableDataModule(path, treatment="t", outcome="y", covariates="all")
    encoding = data.replicate(1, 0).encoding
    names = Names.of(data.study, encoding, {"dose": "Dose", "site=north": "North"})
    shown = [names.features(encoding)[feature] for feature in encoding.given_order]
    assert shown[:4] == ["Age at entry", "Dose", "smoker", "site: North"]
    assert names.arms(data.study) == ["Statin = 0", "Statin = 1"] and names.shown(data.study).outcome == "y"


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"agee": "Age"}, "Did you mean 'age'"),
        ({"sex=3": "Other"}, "'sex' has '1', '2'"),
        ({"age=50": "Fifty"}, "read as numbers"),
        ({"drug=new": "old"}, "the same name"),
        ({"sex": {1: "Male"}}, "Give a text"),
    ],
)
def test_a_mistaken_label_is_refused(result, labels, words):
    with pytest.raises(InputError, match=words):
        Names.of(result.study, result.first.replicate.encoding, Report(labels=labels).labels)
