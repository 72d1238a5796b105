import numpy as np
import pytest

from pssam_lightning.inference import sensitivity
from pssam_lightning.inference.variance import normal_interval


def test_e_value_worked_example():
    assert [sensitivity.e_value(3.9), sensitivity.e_value(1 / 3.9)] == pytest.approx([7.263] * 2, abs=1e-3)
    assert sensitivity.e_value(1) == 1


def test_the_nearest_point_of_an_interval():
    points = [sensitivity.nearest_to_null(normal_interval(value, 1)) for value in (-3, 1, 3)]
    assert points == pytest.approx([-1.04, 0, 1.04], abs=1e-3)


def test_a_confounder_as_strong_as_the_robustness_value_makes_the_whole_effect():
    """Treatment does nothing here, and the confounder explains a fifth of its variance."""
    rng = np.random.default_rng(0)
    hidden, first, second = rng.normal(size=(3, 200_000))
    dose, y = 0.5 * hidden + first, 0.5 * hidden + second
    slope = dose @ y / (dose @ dose)
    value = sensitivity.robustness_value(slope, np.mean((y - slope * dose) ** 2), 1 / dose.var())
    # Given the dose, the confounder explains a sixth of the outcome; the value lies between the two shares.
    assert 1 / 6 < value < 0.2
    assert value**2 / (1 - value) == pytest.approx(1 / 6 * 0.2 / 0.8, rel=0.05)
