import shutil
from dataclasses import replace

import pytest

from pssam_lightning.analysis.findings import analyse
from pssam_lightning.report import charts_of
from pssam_lightning.settings import Report
from tests.analysis.fits import NAMES, finished, table


@pytest.fixture(scope="module")
def hostile():
    """The findings of a study whose every name is awkward, and their charts."""
    result = finished(table().set_axis(NAMES, axis=1), "binary", report=Report(NAMES[:3]))
    labels = {
        "name": NAMES[0],
        "treatment": "_" + NAMES[1],
        "arms": ("old\x07", r"$\bad$"),
        "outcome": NAMES[3],
    }
    study = replace(result.study, notes=(NAMES[0],), warnings=(NAMES[3],), **labels)
    findings = analyse(replace(result, study=study))
    return findings, charts_of(findings)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)
