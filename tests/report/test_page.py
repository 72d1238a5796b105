import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pssam_lightning.analysis.findings import analyse
from pssam_lightning.report import render
from pssam_lightning.settings import Augment, Matching, Report
from tests.analysis.fits import NAMES, finished, table, with_fit, with_outcome

PARTS = [
    "answer",
    "estimates",
    "rows",
    "table1",
    "balance",
    "overlap",
    "benefit",
    "sensitivity",
    "synthetic",
    "methods",
]


def words(page):
    return re.sub(r"<style.*?</style>|<[^>]*>", "", page, flags=re.DOTALL)


def parts(page):
    return re.findall(r'<(?:header|section) id="(\w+)"', page)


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
    assert not re.search(r"\b(nan|inf|None)\b|anonym", words(page))


def test_a_wide_table_is_capped_and_says_so():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 300))).add_prefix("site")
    findings = analyse(finished(frame, outcome=None))
    page = render(findings)
    assert "Showing 30 of 300" in page and page.count("<tr") < 100
    assert len(findings.tables["table1"]) == 300
    assert all(f">{name}, mean (SD)</th>" in page for name in findings.tables["overlap"].worst_feature)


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
    assert "private" not in page and not re.search(r"70,?\d{3}", words(page))
    assert max(map(len, findings.tables.values())) < 20


@pytest.fixture
def visit(browser, tmp_path):
    def call(findings, charts=None, width=375):
        path = tmp_path / "report.html"
        path.write_text(render(findings, charts), encoding="utf-8")
        tab, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto(path.as_uri())
        assert requests == [path.as_uri()] and not errors
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(CLASHES) == []
        return tab

    return call


# Text of a chart that overprints other text or leaves the chart, and numbers that overflow their cells.
CLASHES = """() => [...document.querySelectorAll("figure > svg")].flatMap(chart => {
    const edge = chart.getBoundingClientRect();
    const texts = [...chart.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
    const before = (a, b) => a.left < b.right - 1 && a.top < b.bottom - 4;
    return texts.filter(([_, box], place) => box.left < edge.left - 1 || box.right > edge.right + 1
        || texts.slice(place + 1).some(([_, other]) => before(box, other) && before(other, box)))
        .map(([text]) => text);
}).concat([...document.querySelectorAll(".printed td")]
    .filter(cell => cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.innerText))"""


@pytest.mark.parametrize("width", [1280, 375])
def test_in_a_browser_names_stay_text_and_a_chart_can_be_saved(visit, hostile, width):
    tab = visit(*hostile, width)
    assert tab.locator("script, img").count() == 0
    assert all(name in tab.inner_text("#table1") for name in NAMES)
    assert tab.locator("figure").count() == len(hostile[1])
    methods = tab.locator("#figure-estimates text", has_text="Doubly")
    weights = methods.evaluate_all("texts => texts.map(text => getComputedStyle(text).fontWeight)")
    assert weights == ["400", "400", "700", "400", "400", "400"]  # the ATE with augmentation, and no other
    with tab.expect_download() as saving:
        tab.click("#figure-estimates a")
    assert saving.value.suggested_filename == "estimates.svg"
    assert saving.value.path().read_text("utf-8") == hostile[1][1].svg


def test_six_digit_effects_years_and_many_subgroups_read_on_a_phone_and_on_paper(visit):
    frame = table(1200)
    frame = frame.assign(
        ward="ward " + (frame.index % 12).astype(str),
        income=frame.age * 12_345 + frame.sex * 99_999,
        year=2010 + frame.index % 15,
    )
    result = finished(frame, report=Report(["ward", "site", "year", "income"], "dollars"))
    result = with_outcome(result, result.first.replicate.train.y * 150_000)
    tab = visit(analyse(with_fit(result, outcomes=result.first.outcomes * 150_000, unaugmented=None)))
    boxes = [cell.bounding_box() for cell in tab.locator("#table1 td:visible, #table1 th:visible").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 375 for box in boxes)
    assert "2017." in tab.inner_text("#table1") and "up to 2013" in tab.text_content("#benefit")
    assert not re.search(r"(?<![\d,])2,0[12]\d(?![\d,])", tab.text_content("main"))
    assert tab.inner_text("#benefit h2") == "How the effect varies"  # nothing says which outcomes are better
    assert "benefit" not in tab.text_content("#benefit")

    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins
    parts = tab.locator("figure[id^=figure-subgroups]").all()
    assert len(parts) == 2 and tab.evaluate(CLASHES) == []
    for part in parts:
        assert (
            "Difference in result (dollars)" in part.text_content() and part.bounding_box()["height"] < 1000
        )
    assert len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4"))) in range(4, 16)


def test_without_an_outcome_the_page_speaks_of_no_effect_and_omits_no_imbalance_or_covariate(visit):
    rng = np.random.default_rng(0)
    confounders = rng.normal(size=(800, 1)) + rng.normal(size=(800, 55))
    frame = pd.DataFrame(confounders).add_prefix("x").assign(sex=np.arange(800) % 2)
    findings = analyse(finished(frame, outcome=None, logit=lambda x: 5 * x, report=Report(["sex"])))
    tab, failing = visit(findings), set(findings.tables["table1"].query("abs(smd_before) > 0.1").feature)
    assert len(failing) > 50 and failing <= set(tab.locator("#balance svg text").all_text_contents())
    described = tab.locator("#table1 th[scope=row]").all_inner_texts()
    assert [re.split(",| =", name)[0] for name in described] == list(frame)
    assert tab.locator("#balance figure").count() == 2

    text = tab.text_content("main")
    for said in (
        "There is no outcome, so no effect is estimated.",
        "report.subgroups is left unused, since effects in subgroups need an outcome.",
    ):
        assert said in text
        text = text.replace(said, "")
    assert "The arms overlap poorly" in text and not re.search(r"AT[ET]\b|outcome|\beffects?\b", text)


@pytest.mark.parametrize("outcome", ["binary", None])
def test_in_a_trial_balance_never_fails(visit, outcome):
    result = finished(table(150), outcome, logit=lambda x: 0 * x, augment=Augment("none"))
    replicate = result.first.replicate
    real = replace(replicate.train, known_propensity=np.full((150, 2), 0.5))
    text = visit(analyse(with_fit(result, replicate=replace(replicate, train=real)))).inner_text("main")
    assert "over the limit" in text and "luck" in text and "balance fails" not in text.lower()
    assert "random splits" not in text  # a trial's model of the chances has only one


def test_an_smd_is_red_just_where_it_reads_as_over_the_limit_and_a_missing_test_has_its_reason(visit):
    result = finished(outcome="binary", report=Report(["sex"], better="lower"))
    real = result.first.replicate.train
    findings = analyse(with_outcome(result, real.y * real.x[:, 1]))
    findings.contrasts[0].balance.features.loc[:3, "smd_before"] = [0.1004, 0.0996, -0.104, 0.1]
    tab = visit(findings)
    red, black = (tab.locator(f"#table1 td{kind}").all_inner_texts() for kind in (".fails", ":not(.fails)"))
    assert red[:2] == ["0.1004", "\N{MINUS SIGN}0.104"] and black.count("0.10") >= 2 and "0.10" not in red
    text = tab.text_content("#benefit")
    assert "sex: no test, since a group has too few events" in text
    assert "1 (most benefit)" in text and "Values below 0 favour new" in text
