"""Comparing two methods that were scored on the same replicates."""

import numpy as np
from scipy.special import stdtr

from pssam_lightning.core.types import Floats


def paired_p_value(first: Floats, second: Floats, test_to_train: float = 0.0) -> float | None:
    """The two-sided p-value of a paired t test, or None where the differences have no spread.

    Splits of one data set share rows, so their scores agree more than independent ones would. For them,
    pass the number of test rows over the number of training rows: Nadeau and Bengio's correction (2003).
    """
    differences = np.asarray(first, float) - np.asarray(second, float)
    count = len(differences)
    if count < 2 or np.ptp(differences) == 0:
        return None
    variance = differences.var(ddof=1) * (1 / count + test_to_train)
    return float(2 * stdtr(count - 1, -abs(differences.mean()) / np.sqrt(variance)))
