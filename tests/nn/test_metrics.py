import pytest
import torch

from pssam_lightning.nn.metrics import PEHE, ATEError, ATTError, NoisyMAE, PolicyRisk

EFFECT = [0.5, 0.1, -0.2, 0.3, -0.4, -0.1]
TRUTH = [0.2, 0.5, -0.2, 0.3, -0.4, 0.7]
T = [1, 1, 1, 0, 0, 0]
Y = [1, 0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("kind", "columns", "expected"),
    [
        (PEHE, (EFFECT, TRUTH), ((0.09 + 0.16 + 0.64) / 6) ** 0.5),
        (NoisyMAE, (EFFECT, TRUTH), 1.5 / 6),
        (ATEError, (EFFECT, TRUTH), 0.9 / 6),
        (ATTError, (EFFECT, T, [1, 0, 1, 0, 0, 1]), 1 / 3 - 0.4 / 3),
        (PolicyRisk, (EFFECT, T, Y), 1 - 0.5 * 0.5 - 0.5 * 1),
        (PolicyRisk, ([1, 1, 1, 1, 1, 1], T, Y), 1 / 3),
        (PolicyRisk, ([0, 0, 0, 1, 0, 0], T, Y), 1 / 6),  # no treated row is to be treated: an empty cell
    ],
)
def test_each_score_equals_a_worked_example_in_two_batches(kind, columns, expected):
    metric = kind()
    for batch in torch.tensor(columns, dtype=torch.float64).split([2, 4], 1):
        metric.update(*batch)
    assert metric.compute().item() == pytest.approx(expected, rel=1e-6)
