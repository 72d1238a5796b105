"""Which column of a user's table plays which part."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pssam_lightning.data.tables import cells, eligibility
from pssam_lightning.errors import InputError
from pssam_lightning.settings.datasets import UserTable

Name = str | int | float | bool  # Hydra turns names and labels such as 2020 or true into other types

DESIGN = ("cluster", "weights", "strata")
SINGLE = ("treatment", "outcome", "time", "id", *DESIGN)  # the roles of one column


@dataclass(frozen=True)
class Roles:
    """Real column names."""

    treatment: str
    outcome: str | None
    time: str | None
    id: str | None
    covariates: tuple[str, ...]
    categorical: frozenset[str]
    allowed: frozenset[str]  # not checked for leaks
    where: tuple[eligibility.Criterion, ...]
    missing: dict[str, tuple[str, ...]]
    cluster: str | None
    weights: str | None
    strata: str | None
    propensity: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        tested = (condition.column for condition in self.where)
        design = (self.cluster, self.weights, self.strata, *self.propensity)
        names = (self.treatment, self.outcome, self.time, self.id, *self.covariates, *design, *tested)
        return [name for name in dict.fromkeys(names) if name is not None]


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [cells.spell(name) for name in (names if several else [names])]


def _is_all(names: object) -> bool:
    return isinstance(names, str) and cells.fold(names) == "all"


def named_columns(options: UserTable) -> list[str]:
    """The columns that the user named."""
    lists = [getattr(options, key) for key in (*SINGLE, "propensity", "exclude", "categorical")]
    covariates = () if _is_all(options.covariates) else options.covariates
    tested = [eligibility.parse(text).column for text in _listed(options.where)]
    return [name for names in (*lists, covariates, tested) for name in _listed(names)]


def for_hydra(text: str, numbers: bool = False) -> str:
    """An item of a list in an override."""
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", text) and text.lower() not in {"null", "inf", "nan"}
    return (
        text
        if plain or (numbers and cells.as_number(text) is not None)
        else '"' + text.replace('"', '\\"') + '"'
    )


def to_paste(key: str, names: Iterable[str]) -> str:
    """An override that a POSIX shell and Hydra both pass on as it is."""
    return shlex.quote(f"dataset.{key}=[{','.join(map(for_hydra, names))}]")


def assign_roles(header: list[str], options: UserTable) -> Roles:
    lookup = cells.Lookup(header)

    def find(key: str) -> list[str]:
        try:
            return [header[lookup.column(name)] for name in _listed(getattr(options, key))]
        except InputError as error:
            raise InputError(f"dataset.{key}: {error}") from None

    single = {key: find(key) for key in SINGLE}
    for key, names in single.items():
        if len(names) > 1 or (key == "treatment" and not names):
            raise InputError(f"Set dataset.{key} to one of the columns: {cells.quote(header, 30)}.")
    excluded, propensity = find("exclude"), find("propensity")
    # A column without a name is the row index that pandas or R wrote.
    taken = {"", *excluded, *propensity, *(name for names in single.values() for name in names)}
    others = [name for name in header if name not in taken]
    if _is_all(options.covariates):
        covariates = [header[lookup.column(name)] for name in others]
    else:
        covariates = find("covariates")
        if both := set(covariates) & set(excluded):
            raise InputError(
                f"{cells.quote(sorted(both))} is in both dataset.covariates and dataset.exclude."
            )
    if not covariates and not (options.randomised and single["outcome"]):
        raise InputError(
            "Name the confounders in dataset.covariates, unless this is a trial with an outcome and "
            "dataset.randomised=true. Keep only columns that were settled before the treatment: a later one "
            f"can hide the effect. The columns are\n{to_paste('covariates', others)}"
        )
    # A hospital may be both the cluster and a confounder, and an id both a name and the cluster.
    measured = {key: single[key] for key in ("treatment", "outcome", "time")}
    _refuse_double_use({**measured, "id": single["id"], "covariates": covariates})
    _refuse_double_use({**measured, **{key: single[key] for key in DESIGN}, "propensity": propensity})

    categorical = find("categorical")
    if stray := set(categorical) - set(covariates):
        raise InputError(f"dataset.categorical has {cells.quote(sorted(stray))}, which is not a covariate.")
    allowed = covariates if _listed(options.allow_leaks) == ["all"] else find("allow_leaks")
    missing = options.missing or {}
    if not isinstance(missing, Mapping):
        raise InputError(f"dataset.missing is {missing!r}. Give codes by column, as in {{'sbp': [999]}}.")
    only = {key: next(iter(names), None) for key, names in single.items()}
    return Roles(
        treatment=single["treatment"][0],
        outcome=only["outcome"],
        time=only["time"],
        id=only["id"],
        covariates=tuple(covariates),
        categorical=frozenset(categorical),
        allowed=frozenset(allowed),
        where=tuple(eligibility.parse(text, header) for text in _listed(options.where)),
        missing=dict(
            zip(find("missing"), (tuple(_listed(codes)) for codes in missing.values()), strict=True)
        ),
        cluster=only["cluster"],
        weights=only["weights"],
        strata=only["strata"],
        propensity=tuple(propensity),
    )


def _refuse_double_use(uses: dict[str, list[str]]) -> None:
    for name, count in Counter(name for names in uses.values() for name in names).items():
        if count > 1:
            keys = " and ".join(f"dataset.{key}" for key, names in uses.items() if name in names)
            raise InputError(f"Column '{name}' is used twice, in {keys}. Give it one role.")
