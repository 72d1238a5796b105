"""What each release stored. Users have such files, so make the code read these. Never save them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pssam_lightning import EffectEstimator
from pssam_lightning.core.study import Exclusion
from pssam_lightning.runs import reuse
from pssam_lightning.runs.storage import load_models

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format_{version}" for version in (1, 2))
PREDICTIONS = json.loads((FORMAT_2 / "predictions.json").read_text())


def test_an_auto_model_of_format_1_still_predicts_the_same():
    outcomes = (
        load_models(FORMAT_1 / "auto").models[0].predict_outcomes(pd.read_csv(FORMAT_1 / "auto/rows.csv"))
    )
    np.testing.assert_allclose(outcomes, pd.read_csv(FORMAT_1 / "auto/effects.csv")[["y0", "y1"]], atol=1e-4)


@pytest.mark.filterwarnings("ignore:Column 'dose' is missing")
@pytest.mark.parametrize("name", pd.read_csv(FORMAT_1 / "outcomes.csv").model.unique())
def test_every_kind_of_format_1_predicts_the_same_and_can_be_saved_again(name, tmp_path):
    rows, expected = (
        pd.read_csv(FORMAT_1 / "rows.csv"),
        pd.read_csv(FORMAT_1 / "outcomes.csv").query("model == @name"),
    )
    old = EffectEstimator.load(FORMAT_1 / name)
    old.save(tmp_path)
    stored = json.loads((FORMAT_1 / name / "model/model.json").read_text())["content"]
    for loaded in (old, EffectEstimator.load(tmp_path)):
        np.testing.assert_allclose(loaded.predict_outcomes(rows), expected[["y0", "y1"]], atol=1e-4)
        assert loaded.metrics_ == stored["metrics"]
        bounds = loaded.predict_interval(rows)
        np.testing.assert_allclose(bounds.mean(1), expected.y1 - expected.y0, atol=1e-4)
        assert (np.diff(bounds) > loaded.ate_.high - loaded.ate_.low).all()
        assert loaded.study_.exclusions[:1] == tuple(
            Exclusion(gone["reason"], (gone["control"], gone["treated"]))
            for gone in stored["study"]["exclusions"]
        )
        assert not hasattr(loaded, "warnings_")  # rather than an empty list, which would be false comfort


@pytest.mark.filterwarnings("ignore:Column 'dose' is missing")
@pytest.mark.parametrize("name", PREDICTIONS)
def test_every_kind_of_format_2_predicts_the_same_and_can_be_saved_again(name, tmp_path):
    rows, expected = pd.read_csv(FORMAT_2 / "rows.csv"), PREDICTIONS[name]
    stored = json.loads((FORMAT_2 / name / "model.json").read_text())["content"]
    old = EffectEstimator.load(FORMAT_2 / name)
    old.save(tmp_path)
    for loaded in (old, EffectEstimator.load(tmp_path)):
        np.testing.assert_allclose(loaded.predict_outcomes(rows), expected["outcomes"], atol=1e-4)
        np.testing.assert_allclose(loaded.predict_interval(rows), expected["intervals"], atol=1e-4)
        assert (loaded.metrics_, list(loaded.warnings_)) == (stored["metrics"], stored["warnings"])
        if "curves" in expected:
            np.testing.assert_allclose(loaded.predict_curves(rows, [1, 3, 5]), expected["curves"], atol=1e-4)
        if "rule" in expected:
            assert list(map(str, loaded.rule_.predict(rows))) == expected["rule"]


def test_a_run_of_format_2_scores_its_test_rows_as_it_did():
    stored = pd.read_csv(FORMAT_2 / "run/replicates.csv")
    scores, source = reuse.score_again(FORMAT_2 / "run", (), lambda config: config)
    assert source.startswith("Scored again from the saved models: pehe")
    np.testing.assert_allclose(scores.reset_index()[stored.columns], stored, atol=1e-4)
