import pytest

from pssam_lightning.analysis.confounding import sensitivity_table
from pssam_lightning.analysis.evidence import Evidence
from tests.inference.test_effects import seeded


def test_robustness_values_equal_doublemls():
    """From DoubleML 0.11.4's sensitivity_analysis of the ATE and the ATT, on the same predictions."""
    t, y, outcomes, p = seeded()
    table = sensitivity_table(Evidence(t, p, y, outcomes, folds=t * 0, binary=False))
    assert table.robustness_value.tolist() == pytest.approx([0.22461, 0.24320], abs=1e-4)
