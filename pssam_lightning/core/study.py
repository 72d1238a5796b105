"""What a data set is. Nothing here holds a row."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pssam_lightning.core.outcome import Binary, Continuous, Outcome
from pssam_lightning.core.privacy import RARE_LEVEL, shareable
from pssam_lightning.core.survival import TimeToEvent

OUTCOMES: dict[str, Any] = {kind.__name__: kind for kind in (Continuous, Binary, TimeToEvent)}
NO_COVARIATES = "(no covariates)"  # the name of a constant feature, since every stage needs at least one


@dataclass(frozen=True)
class Layout:
    """What each feature of an encoded table is. Every feature is numeric, binary or in one category."""

    names: tuple[str, ...]
    numeric: tuple[int, ...] = ()  # standardised
    binary: tuple[int, ...] = ()  # 0 or 1, missing-value indicators among them
    categories: tuple[tuple[int, ...], ...] = ()  # one-hot blocks with exactly one 1 a row
    missing: tuple[tuple[int, int], ...] = ()  # (indicator, the numeric feature that is 0 where it is 1)

    @property
    def has_covariates(self) -> bool:
        return self.names != (NO_COVARIATES,)


@dataclass(frozen=True)
class Task:
    """The shape of what a model learns: from which features, which kind of outcome, in how many arms."""

    layout: Layout
    outcome: Outcome = field(default_factory=Continuous)
    arms: int = 2

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"outcome": self.outcome.to_dict()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Task:
        return cls(Layout(**saved["layout"]), _outcome(saved["outcome"]), saved["arms"])


@dataclass(frozen=True)
class Exclusion:
    """Rows left out for one reason."""

    reason: str
    by_arm: tuple[int, ...] = ()  # the control first; empty if the rows are in no arm
    neither: int = 0

    @property
    def total(self) -> int:
        return sum(self.by_arm) + self.neither


@dataclass(frozen=True)
class Design:
    """How the rows were sampled and treated. Each text names the column that says so."""

    cluster: str | None = None
    weights: str | None = None
    strata: str | None = None
    propensity: str | None = None
    randomised: bool = False


@dataclass(frozen=True)
class Study:
    """A data set in its owner's words."""

    name: str
    treatment: str
    outcome: str | None
    arms: tuple[str, ...] = ("0", "1")  # their labels, the control first
    kind: Outcome = field(default_factory=Continuous)
    design: Design = Design()
    id: str | None = None
    rows_read: int = 0
    exclusions: tuple[Exclusion, ...] = ()
    lost: tuple[int, ...] = ()  # by arm: the rows that were kept without an outcome
    missing: dict[str, int] = field(default_factory=dict)  # by covariate, among the rows used
    labels: dict[str, str] = field(default_factory=dict)  # by column, a file's variable labels
    rare_statuses: tuple[str, ...] = ()  # the labels of competing events that very few rows had
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    sha256: str = ""
    credit: str = ""
    simulated: bool = False
    independent_replicates: bool = False  # new draws, as opposed to new splits of the same rows
    estimand: str | None = None  # "ate", "att" or "overlap", if the leading effect was fixed in advance

    @property
    def arm_names(self) -> tuple[str, ...]:
        """What each arm is called after a count of rows."""
        if len(self.arms) == 2:
            return "control", "treated"
        return tuple(f"with {self.treatment} = {arm}" for arm in self.arms)

    def counted(self, by_arm: Iterable[int], neither: int = 0) -> str:
        counts = [f"{count:,} {arm}" for count, arm in zip(by_arm, self.arm_names, strict=False)]
        return ", ".join(counts[1:] + counts[:1] + [f"{neither:,} in neither arm"] * bool(neither))

    @property
    def loss(self) -> str:
        return (
            f"Rows without an outcome: {self.counted(self.lost)}. They stay in the population, on the "
            "assumption that they fared as like rows of their arm did."
        )

    @property
    def left_out(self) -> list[str]:
        """A sentence for each exclusion, and one for lost outcomes unless it is among the warnings."""
        said = [
            f"Rows left out ({gone.reason}): {self.counted(gone.by_arm, gone.neither)}."
            for gone in self.exclusions
        ]
        return said + [self.loss] * (any(self.lost) and self.loss not in self.warnings)

    def shareable(self) -> Study:
        """As a report or a saved model may have it."""
        kind = self.kind.renamed(str, lambda label: RARE_LEVEL if label in self.rare_statuses else label)
        notes, warnings = shareable(self.notes), shareable(self.warnings)
        return replace(self, kind=kind, rare_statuses=(), notes=notes, warnings=warnings)

    def task(self, layout: Layout) -> Task:
        return Task(layout, self.kind, len(self.arms))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"kind": self.kind.to_dict()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Study:
        values = _with_tuples(saved)
        values["exclusions"] = tuple(Exclusion(**_with_tuples(gone)) for gone in saved["exclusions"])
        values["kind"], values["design"] = _outcome(saved["kind"]), Design(**saved["design"])
        return cls(**values)


def _outcome(saved: Mapping[str, Any]) -> Outcome:
    values = dict(saved)
    return OUTCOMES[values.pop("kind")](**values)


def _with_tuples(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
