"""What a fit's own rows say of the error of each row's effect."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.tree import DecisionTreeRegressor

from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.modifiers import Modifiers
from pssam_lightning.inference.populations import OVERLAP
from pssam_lightning.models.base import effects_of
from pssam_lightning.models.model import Model
from pssam_lightning.models.uncertainty import JACKKNIFE_WEIGHT, Uncertainty, information, jackknife

MOST_EXACT_ROWS = 100_000  # past this, running every fold on every row would slow a run by a sixth
LEAF_ROWS = 10


def with_uncertainty(fit: Fit) -> Model:
    """The fit's model, able to give intervals if it was cross-fitted."""
    if (crossfit := fit.crossfit) is None or fit.each_fold is None:
        return fit.model
    scores, rows = crossfit.scores(OVERLAP), scan_rows(crossfit.sample)
    sample, outcomes = crossfit.sample.take(rows), crossfit.outcomes
    expected = crossfit.expected_outcomes[rows]
    shared = JACKKNIFE_WEIGHT * jackknife(effects_of(torch.from_numpy(fit.each_fold))).mean(0).numpy()
    for arm in range(1, crossfit.arms):
        effect = outcomes[:, arm] - outcomes[:, 0]
        missed = scores.values @ scores.against_control(arm) - scores.weight * effect
        bias = missed.sum() / scores.weight.sum()
        columns = np.column_stack([sample.x, expected, effect[rows]])
        misfit = Modifiers(columns, missed[rows], scores.weight[rows], sample.cluster).explained_variance()
        shared[arm - 1] += bias**2 + misfit
    average = [scores.contrast(arm).se ** 2 for arm in range(1, crossfit.arms)]
    usual = information(torch.from_numpy(fit.propensity[rows])).mean(0)
    return replace(fit.model, uncertainty=Uncertainty(shared.tolist(), average, usual.tolist()))


def out_of_fold_intervals(fit: Fit, model: Model) -> Floats | None:
    """[row, arm - 1, low or high], around the fit's out-of-fold effects.

    On a large table a regression tree carries the variances of some rows over to the rest.
    """
    if fit.outcomes is None or model.uncertainty is None:
        return None
    x = fit.replicate.train.x
    if len(x) <= MOST_EXACT_ROWS:
        return model.intervals(fit.outcomes, model.outcomes_and_variances(x, one_fold=True)[1])
    rows, columns = scan_rows(fit.replicate.train), np.hstack([x, fit.propensity], dtype=np.float32)
    logs = np.log(model.outcomes_and_variances(x[rows], one_fold=True)[1].clip(1e-300))
    tree = DecisionTreeRegressor(min_samples_leaf=LEAF_ROWS, random_state=0).fit(columns[rows], logs)
    return model.intervals(fit.outcomes, np.exp(tree.predict(columns)).reshape(len(x), -1))
