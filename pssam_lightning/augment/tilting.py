"""The least change of weights that balances what matching and the partners left.

A row that many others match can unbalance a rare feature all by itself, and no partner cancels that.
"""

from dataclasses import replace

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.balance import Gaps, pooled_sd, smd
from pssam_lightning.inference.basis import Basis
from pssam_lightning.inference.calibration import calibrated

MOST_ROWS = 50_000
ROUNDS = 4  # balancing some features can unbalance others
FEATURES_A_ROUND = 32
SPREAD = 10.0  # so weak a prior that balance is all but exact


def tilted(real: Sample, weight: Floats, partners: Sample, missing: Gaps, tolerance: float) -> list[Floats]:
    """The real rows' weights and the partners'. Each arm keeps its total.

    They stay as they are if no SMD passes `tolerance`, and on a table too large for one row to matter.
    """
    if len(real) > MOST_ROWS:
        return [weight, partners.weight]
    rows, scale = (
        Sample.join([replace(real, weight=weight), partners]),
        pooled_sd(real.x, real.t, real.weight, missing),
    )
    totals, chosen = np.bincount(rows.t, rows.weight), np.zeros(len(scale), bool)
    tried = [rows.weight]
    gaps = [np.abs(smd(rows.x, rows.t, rows.weight, scale, missing)).max(0)]
    while len(tried) <= ROUNDS and (left := gaps[-1] * ~chosen).max() > tolerance:
        worst = np.argsort(-left)[:FEATURES_A_ROUND]
        chosen[worst[left[worst] > tolerance / 2]] = True
        shares = calibrated(Basis.of(rows.x[:, chosen]), rows.t, rows.weight, rows.weight, SPREAD)
        tried.append(shares * totals[rows.t] / totals.sum())
        gaps.append(np.abs(smd(rows.x, rows.t, tried[-1], scale, missing)).max(0))
    return np.split(tried[np.max(gaps, axis=1).argmin()], [len(real)])
