"""Rows whose outcome is lost: how many, and what it would mean if they fared otherwise."""

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.study import Study
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.inference.support import Support

SHIFTS = (-0.5, -0.25, 0.25, 0.5)  # in standard deviations of the outcome


def loss_table(study: Study, real: Sample) -> pd.DataFrame:
    rows, lost = np.bincount(real.t), np.bincount(real.t, ~real.observed).astype(int)
    table = pd.DataFrame({"arm": study.arms, "rows": rows, "lost": lost, "share": lost / rows})
    return table if lost.any() and study.outcome is not None else table[:0]


def loss_scenarios(crossfit: CrossFit, arm: int = 1) -> pd.DataFrame:
    """The leading effect if the arm's lost outcomes were `shift` above like rows', and the control's below.

    A shifted outcome stays within its range. The interval moves with the estimate, and keeps its width.
    """
    real, lost = crossfit.sample, ~crossfit.sample.observed
    if not lost[np.isin(real.t, [0, arm])].any():
        return pd.DataFrame()
    complete = Support(real, crossfit.propensity, overlap=crossfit.overlap)  # as if none were lost
    weights = complete.weights(crossfit.lead)
    signs = ((real.t == arm) * 1.0 - (real.t == 0)) * lost
    shares = weights / np.bincount(real.t, weights)[real.t]
    expected, estimate = own_arm(crossfit.outcomes, real.t), crossfit.effect(crossfit.lead, arm)
    rows = []
    for shift in np.multiply(SHIFTS, np.nanstd(real.y)):
        shifted = (expected + shift * signs).clip(*crossfit.outcome.limits)
        move = float((signs * shares) @ (shifted - expected))
        ends = {part: getattr(estimate, part) + move for part in ("value", "low", "high")}
        rows.append({"effect": crossfit.lead, "shift": shift, **ends})
    return pd.DataFrame(rows)
