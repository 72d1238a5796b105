"""Learning a treatment rule, and judging it on rows that didn't shape it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pssam_lightning.analysis.conditions import conditions
from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.study import Study
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells
from pssam_lightning.errors import InputError
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.policy import (
    Split,
    Tree,
    TreeSearch,
    chosen_arms,
    gain_over_one_arm,
    leaf_shares,
)
from pssam_lightning.models.model import Model
from pssam_lightning.models.rule import Rule
from pssam_lightning.settings import Policy, Report

LEAF_NOISE = 30  # the variance of a leaf that a search picked, over that of the average effect


def arm_costs(policy: Policy, study: Study) -> Floats:
    """Of each arm, over the control's."""
    costs = np.zeros(len(study.arms))
    if not isinstance(policy.cost, Mapping):
        costs[1:] = policy.cost
        return costs
    for label, cost in policy.cost.items():
        if not (found := cells.Lookup(study.arms).positions(label)):
            raise InputError(f"policy.cost names '{label}', but the arms are {cells.quote(study.arms)}.")
        costs[found[0]] = cost
    return costs - costs[0]


def learn_rule(fit: Fit, model: Model, study: Study, report: Report, policy: Policy) -> Rule | None:
    """None without `report.better` or without cross-fitting.

    Each fold gives a tree of its own, from its model and its training rows, and the scores of the rows that
    it held out judge that tree. If they show a gain, the rule is the tree of all the folds and rows.
    """
    crossfit, uncertainty = fit.crossfit, model.uncertainty
    if report.better is None or crossfit is None or uncertainty is None or fit.each_fold is None:
        return None
    real, encoding, budget = fit.replicate.train, fit.replicate.encoding, policy.budget or 1.0
    rows, costs, scores = scan_rows(real), arm_costs(policy, study), crossfit.scores(crossfit.widest)
    benefits = replace(
        scores,
        values=report.sign * scores.values - np.outer(scores.weight, costs),
        residual_weights=report.sign * scores.residual_weights,
    )
    # Scores are unbiased but noisy, so they correct the model's effects only as far as those seem to err.
    error, noise = sum(uncertainty.shared), sum(uncertainty.average) * len(real) / len(rows)
    trust = error / (error + LEAF_NOISE * noise + 1e-300) / benefits.weight.mean()

    def search(rows: Ints, outcomes: Floats) -> TreeSearch:
        predicted, x, weight = report.sign * outcomes - costs, real.x[rows], real.weight[rows]
        missed = (benefits.values[rows] - benefits.weight[rows, None] * predicted) / weight[:, None]
        rewards = predicted + trust * missed
        offered = conditions(encoding, real.covariates.iloc[rows], x, predicted[:, 1:] - predicted[:, :1])
        return TreeSearch(x, offered, rewards - rewards[:, :1], weight)

    chosen = np.zeros(len(real), int)
    for fold, outcomes in enumerate(fit.each_fold):
        held_out = crossfit.folds == fold
        tree = search(rows[~held_out[rows]], outcomes[~held_out[rows]]).best(policy.depth, budget)
        chosen[held_out] = chosen_arms(tree, real.x[held_out])
    gain, single = gain_over_one_arm(benefits, chosen, budget)
    tree, shares = single, [budget if single else 1.0]
    if gain.low > 0:
        found = _within_budget(search(rows, fit.each_fold.mean(0)), fit, policy.depth, budget)
        if isinstance(found, Split):
            tree, shares = found, leaf_shares(found, real.x, real.weight / real.weight.sum())
    return Rule(tree, gain, single, budget, shares, study.treatment, list(study.arms), encoding)


def _within_budget(search: TreeSearch, fit: Fit, depth: int, budget: float) -> Tree:
    """The search sees a sample of a large table, and the budget is of all its rows."""
    real, allowed = fit.replicate.train, budget
    while True:
        tree = search.best(depth, max(allowed, 0))
        excess = np.average(chosen_arms(tree, real.x) > 0, weights=real.weight) - budget
        if excess <= 1e-9:
            return tree
        allowed -= max(excess, budget / 100)
