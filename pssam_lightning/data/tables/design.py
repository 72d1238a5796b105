"""How the rows were sampled and treated: clusters, strata, and known chances of treatment."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Design, Study
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.copies import find_copies
from pssam_lightning.data.tables.roles import Roles
from pssam_lightning.data.tables.source import Source
from pssam_lightning.errors import InputError

COPIES = "copies of a row"  # names the cluster where no column does


def add_design(
    study: Study, cohort: Cohort, source: Source, roles: Roles, rows: Ints, randomised: bool
) -> tuple[Study, Cohort]:
    name, notes, warnings = roles.cluster, [], []
    if name is None and roles.id is not None and _repeats(cells.read_groups(source.labels(roles.id, rows))):
        name = roles.id
        notes.append(f"Rows that share a value of '{name}' are one cluster, since dataset.cluster isn't set.")
    cluster, strata = _clusters(source, roles, name, rows)
    if cluster is None:
        name = None
        if (cluster := find_copies(cohort)) is not None:
            name = COPIES
            warnings.append(
                f"{len(rows) - cluster.max() - 1:,} of {len(rows):,} rows are exact copies of others, more "
                "than chance explains. Each set of copies counts as one cluster, and weighs as much as its "
                "rows. If a join repeated them, drop the copies."
            )
    cohort = replace(cohort, cluster=cluster, strata=strata)
    if name is not None:
        _refuse_few_clusters(study, cohort, name, declared=roles.cluster is not None)
    if roles.propensity:
        cohort = replace(cohort, known_propensity=_known_chances(source, roles.propensity, rows, study.arms))
        warnings += _misfit(cohort, study)
    elif randomised:
        totals = np.array([math.fsum(cohort.weight[cohort.t == arm]) for arm in range(len(study.arms))])
        shares = totals / totals.sum()
        cohort = replace(cohort, known_propensity=np.tile(shares, (len(rows), 1)))
    design = Design(name, roles.weights, roles.strata, ", ".join(roles.propensity) or None, bool(randomised))
    said = replace(study, notes=(*study.notes, *notes), warnings=(*study.warnings, *warnings))
    return replace(said, design=design), cohort


def _repeats(groups: Ints) -> bool:
    return bool(np.bincount(groups[groups >= 0], minlength=1).max() > 1)


def _clusters(source: Source, roles: Roles, name: str | None, rows: Ints) -> tuple[Ints | None, Ints | None]:
    """Each row's cluster, and each cluster's stratum. A survey's are numbered over the whole table."""
    if name is None and roles.strata is None:
        return None, None
    alone = np.arange(len(source.table.frame))
    unit = alone if name is None else _groups(source, name, rows, "cluster" if name == roles.cluster else "")
    unit = np.where((unit < 0) & (name != roles.cluster), len(alone) + alone, unit)  # a row without an id
    if roles.strata is None and not _repeats(unit[rows]):
        return None, None
    if roles.strata is None and roles.weights is None:
        return pd.factorize(unit[rows])[0], None
    # A cluster that holds no eligible row was sampled all the same, and its zero is part of the variance.
    stratum = np.zeros_like(alone) if roles.strata is None else _groups(source, roles.strata, rows, "stratum")
    sampled, cluster = (unit >= 0) & (stratum >= 0), np.full(len(alone), -1)
    cluster[sampled], pairs = pd.factorize((unit * (stratum.max() + 1) + stratum)[sampled])
    strata = pairs % (stratum.max() + 1)
    if roles.strata is not None:
        cells.refuse_cells(
            source.labels(roles.strata, rows),
            np.bincount(strata)[stratum[rows]] < 2,
            "a stratum with one cluster",
            "Its variance can't be estimated. Merge it with a like stratum. If the file is part of a survey, "
            "read the whole, and choose the part with dataset.where.",
        )
    return cluster[rows], strata


def _groups(source: Source, name: str, rows: Ints, required_as: str) -> Ints:
    column = source.labels(name)
    groups = cells.read_groups(column)
    if required_as:
        advice = f"Give every row its {required_as}, or add '{name}!=NA' to dataset.where."
        cells.refuse_cells(column.take(rows), groups[rows] < 0, f"a missing {required_as}", advice)
    return groups


def _refuse_few_clusters(study: Study, cohort: Cohort, name: str, declared: bool) -> None:
    assert cohort.cluster is not None
    known = cohort.observed | (study.outcome is None)
    total = len(np.unique(cohort.cluster[known]))
    by_arm = [len(np.unique(cohort.cluster[known & (cohort.t == arm)])) for arm in range(len(study.arms))]
    if total < limits.MIN_CLUSTERS or min(by_arm) < limits.MIN_ARM_CLUSTERS:
        shown = ", ".join(f"'{label}' in {count:,}" for label, count in zip(study.arms, by_arm, strict=True))
        advice = (
            "A few sites that each hold every arm can be a categorical covariate instead. If a survey's "
            "cluster numbers repeat across strata, set dataset.strata too."
            if declared
            else "Rows that repeat are taken for one cluster; check that they should."
        )
        raise InputError(
            f"Too few clusters: '{name}' gives {total:,}, with arm {shown}. An interval needs "
            f"{limits.MIN_CLUSTERS} clusters, with each arm in {limits.MIN_ARM_CLUSTERS}. {advice}"
        )


def _known_chances(source: Source, names: tuple[str, ...], rows: Ints, arms: tuple[str, ...]) -> Floats:
    if len(names) != len(arms) and (len(names), len(arms)) != (1, 2):
        raise InputError(
            f"dataset.propensity needs a column for each of the arms {cells.quote(arms, limits.MAX_ARMS)}, "
            f"in that order, and has {len(names)}. With two arms, the treated arm's alone will do."
        )
    columns = []
    for name in _in_arm_order(names, arms):
        column, values = source.plain_numbers(name, rows)
        advice = "A row that had no chance of some arm has no counterpart; leave it out with dataset.where."
        cells.refuse_cells(
            column, ~((values > 0) & (values < 1)), "no chance strictly between 0 and 1", advice
        )
        columns.append(values)
    chances = np.column_stack(columns if len(columns) > 1 else [1 - columns[0], columns[0]])
    totals = chances.sum(1, keepdims=True)
    wrong = np.abs(totals[:, 0] - 1) > 0.005 * len(arms) + 1e-9  # as if rounded to whole percents
    if wrong.any():
        raise InputError(
            f"dataset.propensity: the arms' chances sum to {totals[wrong][0, 0]:.3g} in row "
            f"{rows[wrong][0] + 1}. They must sum to 1."
        )
    return chances / totals


def _in_arm_order(names: tuple[str, ...], arms: tuple[str, ...]) -> list[str]:
    """By their names, if each is or ends in its own arm's label, as p_placebo does."""
    endings = [rf"(.*[_ .:\[(]|p)?{re.escape(cells.fold(arm))}[\])]?" for arm in arms]
    matches = [[name for name in names if re.fullmatch(ending, cells.fold(name))] for ending in endings]
    ordered = [name for found in matches if len(found) == 1 for name in found]
    return ordered if len(set(ordered)) == len(arms) else list(names)


def _misfit(cohort: Cohort, study: Study) -> list[str]:
    """Chances that belong to another arm, or to the arm that each row got, miss the arms' shares."""
    assert cohort.known_propensity is not None
    unit = np.arange(len(cohort)) if cohort.cluster is None else cohort.cluster
    for arm, chance in enumerate(cohort.known_propensity.T):
        for rows in (chance >= np.median(chance), chance <= np.median(chance)):
            weight, got = cohort.weight * rows, cohort.t == arm
            surplus = np.bincount(unit, weight * (got - chance))
            if abs(surplus.sum()) > 5 * np.linalg.norm(surplus):
                return [
                    f"The chances in dataset.propensity don't fit the arms: among rows with a mean chance "
                    f"of {np.average(chance, weights=weight):.0%} for '{study.arms[arm]}', "
                    f"{np.average(got, weights=weight):.0%} got it. They are used as given, so check them."
                ]
    return []
