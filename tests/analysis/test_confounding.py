import pytest

from pssam_lightning.analysis.confounding import sensitivity_table
from tests.inference.test_scores import crossfit, seeded


def test_robustness_values_equal_doublemls():
    """From DoubleML 0.11.4's sensitivity_analysis of the ATE and the ATT, on the same predictions."""
    table = sensitivity_table(crossfit(*seeded()))
    assert table.robustness_value.tolist() == pytest.approx([0.22461, 0.24320], abs=1e-4)
