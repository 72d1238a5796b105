"""A result's rows as tables, in the user's own names, labels and units."""

from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.analysis.intervals import out_of_fold_intervals
from pssam_lightning.analysis.metrics import arm_key
from pssam_lightning.analysis.results import Result
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import COMPETING, TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables import cells
from pssam_lightning.inference.balance import pair_propensity
from pssam_lightning.models.curves import draw_follow_up


def beside(theirs: pd.DataFrame, ours: dict[str, Any]) -> pd.DataFrame:
    """The user's columns, then ours. Scripts rely on our names, so in a clash theirs gains `_original`."""
    renamed = {}
    for name in ours.keys() & set(theirs.columns):
        renamed[name] = f"{name}_original"
        while renamed[name] in theirs.columns:
            renamed[name] += "_"
    return pd.concat([theirs.rename(columns=renamed), pd.DataFrame(ours, index=theirs.index)], axis=1)


def effect_columns(study: Study, outcomes: Floats, intervals: Floats | None) -> dict[str, Floats]:
    """Each arm's predicted outcome, and its effect against the control with any interval."""
    names = [f"y[{arm}]" for arm in study.arms] if study.arms[2:] else ["y0", "y1"]
    columns = dict(zip(names, outcomes.T, strict=True))
    for arm in range(1, len(study.arms)):
        name = arm_key("effect", study, arm)
        columns[name] = outcomes[:, arm] - outcomes[:, 0]
        if intervals is not None:
            columns[f"{name}_low"], columns[f"{name}_high"] = intervals[:, arm - 1].T
    return columns


def effects_table(result: Result) -> pd.DataFrame:
    """Each real row's id, propensity and, with an outcome, the predicted outcomes and effects."""
    study, fit = result.study, result.first
    ours = {"propensity": fit.propensity[:, 1]}
    if len(study.arms) > 2:
        ours = {
            f"propensity[{arm}]": column for arm, column in zip(study.arms, fit.propensity.T, strict=True)
        }
    if fit.outcomes is not None:
        intervals = None if fit.folds is None else out_of_fold_intervals(fit, result.models[0])
        ours |= effect_columns(study, fit.outcomes, intervals)
    if result.rule:
        ours["rule"] = result.rule.labels(fit.replicate.train.x)
    return _as_given(beside(pd.DataFrame({study.id or "row": fit.replicate.train.ids}), ours), result)


def model_tables(result: Result) -> dict[str, pd.DataFrame]:
    """What the model says of itself. Its scores have a line for each real row."""
    tables = result.first.tables
    return {name: _as_given(table, result) if name == "scores" else table for name, table in tables.items()}


def _as_given(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    """With the real rows, which come first, back in the user's order."""
    real = result.first.replicate.train.given_order
    return table.take(np.concatenate([real, np.arange(len(real), len(table))])).reset_index(drop=True)


def balanced_table(result: Result) -> pd.DataFrame:
    """The real rows, then the synthetic ones, with the weights that balance the arms."""
    study, replicate, balanced = result.study, result.first.replicate, result.first.balanced
    real, made = replicate.train, balanced.synthetic
    table, t, y, weight = real.covariates, real.t, real.y, balanced.weight
    if made is not None:
        table = pd.concat([table, replicate.encoding.decode(made.x, real.covariates)], ignore_index=True)
        rng = np.random.default_rng([result.settings.seed, replicate.number, *b"outcomes"])
        labels = np.where(made.observed, study.kind.realised(made.y, rng), np.nan)
        t, y, weight = np.append(t, made.t), np.append(y, labels), np.append(weight, made.weight)
    roles = {study.treatment: cells.as_labels(t, study.arms)}
    if isinstance(study.kind, TimeToEvent):
        roles |= _follow_up(result, study.kind)
    elif study.outcome is not None:
        classes = study.kind.classes
        roles[study.outcome] = cells.as_labels(y, classes) if classes else pd.Series(y)
    parts = [table, pd.DataFrame(roles)]
    if study.id is not None:
        # A nullable dtype keeps long integer ids exact beside the synthetic rows' blanks.
        parts.insert(0, pd.Series(real.ids, name=study.id).convert_dtypes().reindex(table.index))
    synthetic = (np.arange(len(t)) >= len(real)).astype(int)
    table = beside(pd.concat(parts, axis=1), {"synthetic": synthetic, "weight": weight})
    return _as_given(table, result)


def _follow_up(result: Result, kind: TimeToEvent) -> dict[str, pd.Series]:
    """Synthetic rows are followed no further than the horizon."""
    fit, rng = result.first, np.random.default_rng([result.settings.seed, *b"follow-up"])
    time, status = fit.replicate.train.follow_up
    if fit.balanced.synthetic is not None:
        made_time, made = draw_follow_up(fit.model, fit.balanced.synthetic, rng)
        made[made == COMPETING] = rng.choice(status[status >= COMPETING], np.sum(made == COMPETING))
        time, status = np.append(time, made_time), np.append(status, made)
    status = np.where(np.isnan(time), np.nan, status)
    return {kind.time: pd.Series(time), str(result.study.outcome): cells.as_labels(status, kind.labels)}


def pairs_table(result: Result) -> pd.DataFrame:
    """The matched pairs, by id or row number. The distance is in logits of the propensity.

    With several arms, the earlier arm of a pair stands as its control.
    """
    study, balanced, ids = result.study, result.first.balanced, result.first.replicate.train.ids
    name, tables = study.id or "row", []
    places = result.first.replicate.train.given_order.argsort()
    for matches in balanced.matches:
        focal, partner, weight, distance = matches.pairs()
        treated, control = (focal, partner) if matches.focal > matches.other else (partner, focal)
        arms = sorted([matches.focal, matches.other])
        propensity = pair_propensity(balanced.fold.sample.chances[:, arms], 1)
        columns = {
            **(
                {"treated_arm": study.arms[arms[1]], "control_arm": study.arms[arms[0]]}
                if study.arms[2:]
                else {}
            ),
            f"treated_{name}": ids[treated],
            f"control_{name}": ids[control],
            "treated_propensity": propensity[treated],
            "control_propensity": propensity[control],
            "distance": distance,
            "weight": weight,
        }
        tables.append(pd.DataFrame(columns).take(np.argsort(places[focal], kind="stable")))
    return pd.concat(tables, ignore_index=True)
