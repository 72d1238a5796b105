"""Every setting of a run, with its default and limits. Nothing here imports torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

from pssam_lightning.errors import InputError
from pssam_lightning.settings.models import MODELS, Auto, Classic, ModelSettings, TARNet, model_settings
from pssam_lightning.settings.section import Section, option
from pssam_lightning.settings.stages import AUGMENTS, FRESH, Augment, Matching, Propensity

__all__ = [
    "AUGMENTS",
    "FRESH",
    "MODELS",
    "Augment",
    "Matching",
    "Policy",
    "Propensity",
    "Report",
    "Settings",
    "TARNet",
    "Trainer",
]


@dataclass
class Trainer(Section):
    prefix: ClassVar[str] = "trainer."
    accelerator: str = option("auto", choices=("auto", "cpu", "gpu"))
    device: int = option(0)  # which GPU
    graphs: bool = True  # replay steps as CUDA graphs on a GPU
    threads: int | None = option(None, 1)  # the most to use; every core by default
    precision: str = option("32-true", choices=("32-true", "64-true", "bf16-mixed"))
    max_steps: int | None = option(None, 1)  # of each stage, as Lightning counts them
    fast_dev_run: bool = False  # one step of each stage, to try the code
    callbacks: dict[str, Any] = field(default_factory=dict)  # Lightning's, by label; each stage gets them
    checkpoint_seconds: float = option(30.0)  # between the checkpoints that a killed run resumes from
    sharing: int = option(1, 1)  # how many jobs share the GPU

    def __post_init__(self) -> None:
        aliases = {"32": "32-true", "64": "64-true"}
        # float16 needs a gradient scaler, through which one diverging fold would stall the whole stack.
        aliases |= dict.fromkeys(("bf16", "16", "16-mixed"), "bf16-mixed")
        self.precision = aliases.get(str(self.precision), self.precision)
        if isinstance(self.callbacks, list | tuple):
            self.callbacks = {str(place): callback for place, callback in enumerate(self.callbacks)}
        super().__post_init__()

    @property
    def cautions(self) -> list[str]:
        """What a reader of the results must know of these options."""
        if self.fast_dev_run:
            return [
                "trainer.fast_dev_run trained each network for one step. Don't quote any number of this run."
            ]
        if self.max_steps:
            return [
                f"trainer.max_steps cut each stage at {self.max_steps:,} steps, which may leave confounding."
            ]
        return []


@dataclass
class Report(Section):
    prefix: ClassVar[str] = "report."
    subgroups: list[str] = field(default_factory=list)  # covariates to give effects by
    unit: str = ""  # of the outcome, such as kg
    better: str | None = option(None, choices=("higher", "lower"))  # outcomes; with it a rule is learned
    projection: list[str] = field(default_factory=list)  # covariates to summarise the effect by
    labels: dict[str, str] = field(default_factory=dict)  # for a column, or for a value as in sex=1
    manuscript: bool = True  # whether a run writes report.docx and figures/

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            isinstance(self.labels, Mapping) and all(isinstance(one, str) for one in self.labels.values())
        ):
            raise InputError(f"report.labels is {self.labels!r}. Give a text for each column that it names.")
        self.labels = {str(key): label for key, label in self.labels.items()}

    @property
    def sign(self) -> int:
        """What turns an effect into a benefit."""
        return -1 if self.better == "lower" else 1


@dataclass
class Policy(Section):
    prefix: ClassVar[str] = "policy."
    depth: int = option(2, 1, 3)
    cost: Any = 0.0  # of treating a row, in the outcome's units; or one for each arm, by its label
    budget: float | None = option(None, 0.001, 1)  # the largest share of the rows that may be treated

    def __post_init__(self) -> None:
        super().__post_init__()
        costs = self.cost.values() if isinstance(self.cost, Mapping) else [self.cost]
        if not all(
            isinstance(one, Real) and not isinstance(one, bool) and math.isfinite(one) for one in costs
        ):
            raise InputError(
                f"policy.cost is {self.cost!r}. Give a number, or one for each arm as in {{low:1,high:2}}."
            )


@dataclass
class Settings(Section):
    model: ModelSettings = field(default_factory=Auto)
    augment: Augment = field(default_factory=Augment)
    propensity: Propensity = field(default_factory=Propensity)
    matching: Matching = field(default_factory=Matching)
    trainer: Trainer = field(default_factory=Trainer)
    report: Report = field(default_factory=Report)
    policy: Policy = field(default_factory=Policy)
    seed: int = option(0, 0, 2**32 - 1)
    replicates: int | None = option(None, 1)  # the data set's own default: 1, or all of an npz file
    first_replicate: int = option(1, 1)
    folds: int = option(5, 1, 20)  # 1 keeps a tenth of the rows for validation, and gives no intervals

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy != Policy() and self.report.better is None:
            raise InputError(
                "A rule needs to know which outcomes are better. Set report.better to higher or lower."
            )
        if self.folds == 1 and (self.report.projection or self.policy != Policy()):
            raise InputError("A projection or a rule needs cross-fitting. Set folds to 2 or more.")
        if self.folds == 1 and self.is_classic:
            raise InputError(
                "model=classic needs folds for the rows' effects, though its average effects don't depend on "
                "them. Set folds to 2 or more."
            )

    @property
    def is_classic(self) -> bool:
        """Whether the classic doubly robust estimates are the run's own, and no mere comparison."""
        return isinstance(self.model, Classic)

    @property
    def labeller(self) -> ModelSettings:
        """`auto` is the final model if that is an `auto`. Otherwise it follows that model's `select`."""
        if self.augment.self_labelled or self.augment.labeller == self.model.name == Auto.name:
            return self.model
        if self.augment.labeller == Auto.name:
            return Auto(select=getattr(self.model, "select", True)) if self.model.taught else self.model
        return model_settings(self.augment.labeller)

    @property
    def learns_from_synthetic(self) -> bool:
        """`auto` and `classic` would learn nothing from their own labels, so they keep to the real rows."""
        augment = self.augment
        plain = augment.label_from == "all" and not augment.reuse
        if self.is_classic:
            return augment.active and not (plain and self.labeller == self.model)
        return augment.active and not (plain and augment.labeller == self.model.name == Auto.name)

    @property
    def fresh(self) -> float:
        """By default there are fresh rows only where one model teaches another."""
        if self.augment.fresh is not None:
            return self.augment.fresh
        return 0.0 if self.labeller == self.model else FRESH

    def models(self) -> list[ModelSettings]:
        """Every outcome model that a run may fit."""
        return [*self.model.parts(), *(self.labeller.parts() if self.labeller is not self.model else ())]

    def propensity_splits(self, rows: int, features: int) -> int:
        """More where one split's noise would move the estimate, as far as that is cheap."""
        if self.folds == 1:
            return 1
        wanted = 6 if rows < 1000 else 3 if rows < 20_000 else 1
        return self.propensity.splits or max(1, min(wanted, 2_000_000 // max(rows * features, 1)))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Settings:
        """The inverse of `dataclasses.asdict`. A key that is absent takes its default."""
        kinds = {
            "augment": Augment,
            "propensity": Propensity,
            "matching": Matching,
            "trainer": Trainer,
            "report": Report,
            "policy": Policy,
        }
        sections = {key: kind(**values.get(key, {})) for key, kind in kinds.items()}
        return cls(**{**values, **sections, "model": model_settings(values["model"])})
