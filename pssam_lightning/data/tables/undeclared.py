"""Signs of a design that the user didn't declare: clusters, a survey, or a censored time.

Only the first rows of the unused columns are looked at, so this costs little however large the file is.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables import cells, limits
from pssam_lightning.data.tables.formats.grid import UNUSED_ROWS, Table
from pssam_lightning.data.tables.roles import Roles

MANY_GROUPS = 20
MOST_FEATURES = 50
TREND = 0.3  # a correlation that arbitrary group numbers seldom reach
INFLATION, BEYOND_CHANCE = 1.3, 4  # of the variance by clustering, and in its standard errors

# Each is searched for in a name whose words are in lower case, with one space between them.
_PSU = r"psu\b|\bclust"
_STRATA = r"\bstrat(a|um)?\b|stra\b|ststr\b"
_UNIT = (
    r"\b(id|[ph]id|hhid|subject|patient|person|participant|child|school|class|hospital|clinic|site|cent(er|re)|"
    r"practice|village|household|family)( ?(id|no|nr|num|number|code))?$"
)
_SURE_WEIGHT = (
    r"\b(sampl\w*|survey|svy|design|p) ?(weight|wgt|wt)|\bwt(mec|int|saf|fa|ss)|\b(final|per|hh|llcp)wg?t"
)
_WEIGHT = r"weight|wgt|\bwt|wts?\b|\bp?w$"
_BODY = r"kg|kilo|lb|gram|body|birth|loss|gain|change"
_TIME = (
    r"^(\w{0,4} ?time( to .*)?|(days|weeks|months|years) to .*|days|months|tte|tstop|"
    r"(os|pfs|dfs|rfs|surv(ival)?|follow ?up|fu|event)( ?(time|days|weeks|months|years))?)$"
)
_STATUS = (
    r"^(\w+ )?(event|death|dead|died|cens(or(ed|ing)?)?|recur(rence)?|relapse)$|"
    r"^(vital|os|pfs|dfs|rfs|surv(ival)?|event|death|fu?)? ?stat(us)?$"
)


def warnings(table: Table, roles: Roles, rows: Ints, cohort: Cohort) -> Iterator[str]:
    head = rows[: np.searchsorted(rows, UNUSED_ROWS)]
    if len(head) < limits.MIN_ROWS:
        return
    declared = {roles.treatment, roles.outcome, roles.id, roles.cluster, roles.weights, roles.strata}
    covariates = set(roles.covariates)
    tested = {condition.column for condition in roles.where} - declared - covariates
    unused = [table.frame[name].take(head) for name in sorted(tested)]
    unused += [column.take(head) for _, column in table.unused.items() if _is_plain(column)]
    # `covariates=all` sweeps a survey's columns up, so covariates are judged too, by their names alone.
    named = [*unused, *(table.frame[name].take(head) for name in roles.covariates if _is_survey_name(name))]

    clusters = [column.name for column in named if _is_cluster_name(column)]
    if roles.cluster is None and (cohort.cluster is None or roles.strata) and not clusters:
        first = cohort.take(slice(len(head)))
        clusters = list(_grouping(unused, first.x, first.t, first.y))
    weights = [column.name for column in named if _is_weight(column)]
    strata = [
        column.name for column in named if _matches(_STRATA, column.name) and (weights or roles.weights)
    ]
    for key, found, looks, harm in (
        ("cluster", clusters, "to group the rows", "the intervals may be too narrow"),
        (
            "weights",
            weights,
            "to hold sampling weights",
            "the effect is the sample's and not the population's",
        ),
        ("strata", strata, "to hold a survey's strata", "the intervals ignore them"),
    ):
        if found and getattr(roles, key) is None:
            yield (
                f"Column {cells.quote(found[:1])} seems {looks}"
                + (f", and so do {cells.quote(found[1:], 3)}" if found[1:] else "")
                + f". If so, name it in dataset.{key}; otherwise {harm}."
            )
    if roles.outcome is not None and roles.time is None:
        yield from _censoring(table.frame[roles.outcome].take(head), unused)


def _is_plain(column: pd.Series) -> bool:
    return column.dtype != object or pd.api.types.infer_dtype(column) == "string"


def _matches(pattern: str, name: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name)).lower().strip()
    return bool(re.search(pattern, words))


def _is_survey_name(name: str) -> bool:
    return _matches(f"{_PSU}|{_STRATA}|{_SURE_WEIGHT}", name)


def _is_cluster_name(column: pd.Series) -> bool:
    """A survey's units may be numbered within each stratum, so two values are enough."""
    fewest = 2 if _matches("psu", column.name) else limits.MIN_CLUSTERS
    return _matches(_PSU, column.name) and column.nunique() >= fewest


def _amounts(column: pd.Series) -> Floats:
    """The column's numbers, if it is made of numbers that are never negative."""
    values, stray = cells.read_numbers(column)
    values = values[np.isfinite(values)]
    return values[:0] if stray.any() or (values < 0).any() else values


def _is_weight(column: pd.Series) -> bool:
    """A body's weight varies by a quarter of its mean or so, and a sampling weight by far more."""
    sure = _matches(_SURE_WEIGHT, column.name)
    if not sure and (not _matches(_WEIGHT, column.name) or _matches(_BODY, column.name)):
        return False
    values = _amounts(column)
    values = values[values > 0]
    return len(np.unique(values)) > 1 and (sure or bool(values.std() > 0.4 * values.mean()))


def _grouping(columns: list[pd.Series], x: Floats, t: Ints, y: Floats) -> Iterator[str]:
    """Columns that are named like a unit, or whose groups share an arm or would widen the interval."""
    scores = None
    for column in columns:
        groups = cells.read_groups(column)
        sizes = np.bincount(groups[groups >= 0], minlength=1)
        shared = np.flatnonzero((groups >= 0) & (sizes[groups] > 1))
        values = cells.read_numbers(column)[0]
        if (sizes > 1).sum() < limits.MIN_CLUSTERS or len(shared) < len(groups) / 4 or (values % 1 > 0).any():
            continue
        named = _matches(_UNIT, column.name) and len(sizes) >= MANY_GROUPS
        if named or _share_arms(groups[shared], t[shared]):
            yield str(column.name)
        elif not np.isnan(y).all():
            scores = _residuals(x, t, y) if scores is None else scores
            if _inflates(groups[shared], scores[shared], values[shared]):
                yield str(column.name)


def _share_arms(groups: Ints, t: Ints) -> bool:
    """Whether each group holds one arm, where chance would mix many of them."""
    arms = pd.Series(t).groupby(groups).agg(["nunique", "size"])
    shares = np.bincount(t) / len(t)
    expected = np.sum(1 - (shares ** arms["size"].to_numpy()[:, None]).sum(1))
    return bool(expected >= limits.MIN_CLUSTERS / 2 and (arms["nunique"] > 1).sum() <= expected / 20)


def _residuals(x: Floats, t: Ints, y: Floats) -> Floats:
    """Of the treatment and the outcome, by least squares. Their product is a row's influence."""
    seen = ~np.isnan(y)
    design = np.column_stack([np.ones(len(t)), x[:, :MOST_FEATURES]])[seen]
    targets = np.column_stack([t > 0, pd.Series(y).rank(pct=True)])[seen]
    left = np.zeros((len(t), 2))
    left[seen] = targets - design @ np.linalg.lstsq(design, targets, rcond=1e-6)[0]
    left[:, 1] -= left[:, 0] * (left[:, 0] @ left[:, 1]) / (left[:, 0] @ left[:, 0] + 1e-12)
    return left


def _inflates(groups: Ints, residuals: Floats, values: Floats) -> bool:
    # A measurement groups rows too. But it has a trend, or at least its near values act alike.
    if not np.isnan(values).any():
        ranks = pd.Series(values).rank().to_numpy() - (len(values) + 1) / 2
        if (
            np.abs(ranks @ residuals) > TREND * np.linalg.norm(ranks) * np.linalg.norm(residuals, axis=0)
        ).any():
            return False
        bands = np.searchsorted(np.quantile(values, np.linspace(0, 1, 6)[1:-1]), values)
        residuals = residuals - pd.DataFrame(residuals).groupby(bands).transform("mean").to_numpy()
    influence = residuals.prod(1) - residuals.prod(1).mean()
    squares = np.bincount(groups, influence**2)
    surplus = np.sum(np.bincount(groups, influence) ** 2) - squares.sum()
    noise = np.sqrt(2 * max(0, squares @ squares - np.sum(influence**4)))
    return bool(surplus > (INFLATION - 1) * squares.sum() and surplus > BEYOND_CHANCE * noise)


def _censoring(outcome: pd.Series, unused: list[pd.Series]) -> Iterator[str]:
    def is_time(column: pd.Series) -> bool:
        return _matches(_TIME, column.name) and len(np.unique(_amounts(column))) > 10

    def is_status(column: pd.Series) -> bool:
        return _matches(_STATUS, column.name) and 2 <= column.nunique() <= 5

    for role, partner, is_role, is_partner in (
        ("a follow-up time", "status", is_time, is_status),
        ("a status at the end of follow-up", "time", is_status, is_time),
    ):
        if is_role(outcome) and (beside := [column.name for column in unused if is_partner(column)]):
            yield (
                f"The outcome '{outcome.name}' looks like {role}, with its {partner} in "
                f"{cells.quote(beside, 3)}. If follow-up ended at different times, neither a censored time "
                "nor its status is a valid plain outcome, and even the effect's sign can be wrong. Name the "
                "time in dataset.time, and the status in dataset.outcome."
            )
