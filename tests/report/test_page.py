import io
import re
import shutil
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest

from pssam_lightning.analysis.findings import analyse
from pssam_lightning.report import render
from pssam_lightning.report.figures import propensity_histograms
from pssam_lightning.settings import Augment, Matching, Report
from tests.analysis.fits import finished, table, with_fit, with_outcome

NAMES = [
    "<script>alert(1)</script>",
    "cost_$_to_$",
    "${oc.env:HOME} {{ 7*7 }}",
    '"><img src=x> 年齢' + "W" * 70,
]
PARTS = [
    "answer",
    "estimates",
    "rows",
    "balance",
    "overlap",
    "benefit",
    "sensitivity",
    "synthetic",
    "methods",
]


def parts(page):
    return re.findall(r'<(?:header|section) id="(\w+)"', page)


@pytest.fixture(scope="module")
def hostile():
    result = finished(table().set_axis(NAMES, axis=1), "binary", report=Report(NAMES[:3]))
    labels = {"name": NAMES[0], "treatment": "_" + NAMES[1], "arms": ("old", r"$\bad$"), "outcome": NAMES[3]}
    return replace(result, study=replace(result.study, notes=(NAMES[0],), warnings=(NAMES[3],), **labels))


def constant_effect():
    result = finished()
    return with_fit(result, outcomes=result.first.outcomes[:, :1] + [0, 2], unaugmented=None)


def no_events_in_an_arm():
    result = finished(outcome="binary")
    return with_outcome(result, result.first.replicate.train.y * result.first.replicate.train.t)


@pytest.mark.parametrize(
    ("make", "left_out", "says"),
    [
        (finished, [], "includes synthetic rows"),
        (lambda: finished(outcome="binary", logit=lambda x: 5 * x), [], "The data don't support it"),
        (lambda: finished(outcome=None), ["estimates", "benefit", "sensitivity"], "Balance by drug"),
        (lambda: finished(folds=1), ["sensitivity"], "This run has no intervals"),
        (lambda: finished(augment=Augment("none")), [], "Augmentation was off"),
        (lambda: finished(matching=Matching(caliper=1e-9)), [], "No row found a match"),
        (lambda: finished(table(40).assign(same=3.0)), [], "Few rows"),
        (constant_effect, [], "no ranking to test"),
        (no_events_in_an_arm, [], "There is no risk ratio"),
    ],
)
def test_each_kind_of_run_has_its_parts(make, left_out, says):
    page = render(analyse(make()))
    assert parts(page) == [part for part in PARTS if part not in left_out]
    assert says in page
    assert not re.search(r"\b(nan|inf|None)\b|anonym", page)


def test_a_wide_table_is_capped_and_says_so():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 300))).add_prefix("site")
    findings = analyse(finished(frame, outcome=None))
    page = render(findings)
    assert "Showing 30 of 300" in page and page.count("<tr") < 100
    assert len(findings.tables["table1"]) == 300
    assert all(f">{name}</th>" in page for name in findings.tables["overlap"].worst_feature)


def test_the_model_explains_itself_but_no_row_is_shown():
    result = finished()
    tables = {
        "blend": pd.DataFrame({"weight": [0.625]}, index=["wide trees"]),
        "components": pd.DataFrame({"component": [1], "chosen": [True], "loads on": ["age, sex"]}),
        "scores": pd.DataFrame({"private score": np.arange(800.0)}),
    }
    findings = analyse(with_fit(result, tables=tables))
    page = render(findings)
    assert all(text in page for text in ("wide trees", "0.625", "age, sex"))
    assert "private" not in page and not re.search(r"70,?\d{3}", page)
    assert max(map(len, findings.tables.values())) < 20


def test_the_figure_keeps_labels_as_text_and_global_settings_as_they_were(hostile):
    before = matplotlib.rcParams.copy()
    figure = propensity_histograms(hostile.first, hostile.study)
    figure.savefig(io.BytesIO(), format="png")  # "\bad" would fail as mathematics
    assert figure.subfigs[0].legends[0].get_texts()[0].get_text() == r"_cost_$_to_$ = $\bad$"
    assert len(figure.axes) == 3 and dict.__eq__(matplotlib.rcParams, before)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser(browser, hostile, width, tmp_path):
    path = tmp_path / "report.html"
    findings = analyse(hostile)
    path.write_text(render(findings), encoding="utf-8")
    tab, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.goto(path.as_uri())
    assert requests == [path.as_uri()] and not errors
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.locator("script, img").count() == 0
    assert all(name in tab.inner_text("#balance") for name in NAMES)

    # A point lies as far from the zero line as its estimate does from zero.
    points, zero = (
        tab.locator("#estimates .point").all(),
        tab.locator("#estimates .zero").first.bounding_box(),
    )
    boxes = [point.bounding_box() for point in points]
    offsets = np.array([box["x"] + box["width"] / 2 for box in boxes]) - zero["x"] - zero["width"] / 2
    values = findings.tables["estimates"].value
    assert offsets[0] > 100
    np.testing.assert_allclose(offsets, values / values[0] * offsets[0], atol=1)
    assert len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4"))) in range(2, 10)
