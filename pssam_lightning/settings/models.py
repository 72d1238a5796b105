"""Settings of the outcome models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import yaml

from pssam_lightning.errors import InputError
from pssam_lightning.settings.plugins import short_name, trusted
from pssam_lightning.settings.section import Section, option

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package. A checkout, installed or not, has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

MODELS: dict[str, type[ModelSettings]] = {}  # each class below that has a name enters itself


@dataclass
class ModelSettings(Section):
    prefix: ClassVar[str] = "model."
    phrase: ClassVar[str] = ""  # for the methods paragraph
    two_arms_only: ClassVar[bool] = False
    taught: ClassVar[bool] = True  # whether `auto` labels its synthetic rows by default
    name: str = ""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MODELS[cls.name] = cls

    def describe(self) -> str:
        return self.phrase or f"the model {self.name}"

    def parts(self) -> list[ModelSettings]:
        """Itself, and any models that it is made of."""
        return [self]


@dataclass
class Training(ModelSettings):
    """How any outcome network is trained."""

    inputs: str = option("standard", choices=("standard", "ranks", "steps", "plain"))
    standardise: bool = True  # scale the outcome, and limit the pull of wild values
    steps: int = option(200, 1)  # large tables take more
    batch: int | None = option(None, 2)  # every row of a small table, and mini-batches of a large one
    rate: float = option(0.04, 1e-9)
    anneal: bool = True  # the rate follows a cosine down to 0, and the penalties start gently
    log_error: bool = True  # minimise the log of the squared error, so that penalties follow the noise
    balance_arms: bool = False  # weight the arms equally
    decay: float = option(0.001)
    select: bool = True  # keep the step with the least held-out error
    patience: int | None = option(None, 1)  # stop after this many steps without a better one


@dataclass
class Network(Training):
    """A shared trunk and a head for each arm."""

    trunk: list[int] = option([24, 24], 1)
    head: list[int] = option([16], 1)
    linear_trunk: bool = False  # the trunk ends without an activation, so its outputs are indices
    activation: str = option("silu", choices=("silu", "relu", "elu"))
    tails: float = option(0.4, 0, 3)  # outputs pass through sinh(tails * output), for outcomes that multiply
    init: float = option(0.5, 1e-6)  # the first weights' SD, times the root of the fan-in
    twin_heads: bool = True  # the heads start from the same weights
    sparsity: float = option(0.1)  # drops covariates that don't matter
    concavity: float = option(100.0, 1e-6)  # a covariate's larger weights are hardly penalised more
    similarity: float = option(0.05)  # pulls the heads together, and so the effect toward a constant
    head_l2: float = option(0.0)  # unlike the other penalties, it doesn't fade with more rows


@dataclass
class TARNet(Network):
    phrase: ClassVar[str] = "a treatment-agnostic representation network (TARNet)"
    name: str = "tarnet"


@dataclass
class CFR(Network):
    """TARNet with a penalty on the distance between the arms' representations."""

    phrase: ClassVar[str] = "a counterfactual regression network (CFR)"
    name: str = "cfr"
    distance: str = option("mmd", choices=("mmd", "wasserstein"))
    alpha: float = option(0.1)


@dataclass
class Dragonnet(Network):
    """TARNet with a third head for the propensity, and targeted regularisation."""

    phrase: ClassVar[str] = "a Dragonnet with targeted regularisation"
    two_arms_only: ClassVar[bool] = True
    name: str = "dragonnet"
    alpha: float = option(0.1)  # weight of the propensity head's loss
    beta: float = option(0.1)  # weight of the targeted loss


@dataclass
class DCN(Network):
    """Trains on one arm at each step, the controls first."""

    phrase: ClassVar[str] = "a deep counterfactual network (DCN)"
    name: str = "dcn"
    steps: int = option(400, 2)
    rate: float = option(0.02, 1e-9)


@dataclass
class DroppingDCN(DCN):
    passes: int = option(32, 0, 1000)  # masked ones, that a prediction averages; 0 takes the masks' mean


@dataclass
class DCNDropout(DroppingDCN):
    phrase: ClassVar[str] = "a deep counterfactual network (DCN) with dropout"
    name: str = "dcn_dropout"
    dropout: float = option(0.05, 0, 0.95)


@dataclass
class DCNPropensityDropout(DroppingDCN):
    """A row drops hidden units with probability 1 - gamma/2 - H(propensity)/2."""

    phrase: ClassVar[str] = "a deep counterfactual network with propensity dropout (DCN-PD)"
    name: str = "dcn_pd"
    gamma: float = option(1.0, 0.1, 1)


@dataclass
class Prognostic(Network):
    """A regression on the independent components that each arm's outcome depends on."""

    phrase: ClassVar[str] = "a regression on a prognostic score made of independent components"
    taught: ClassVar[bool] = False  # it is chosen for a structure that `auto` misses, and would unteach
    name: str = "prognostic"
    components: int | None = option(None, 1)  # from the data by default; never more than its rank
    k: int | None = option(None, 1)  # keep this many by mutual information; by default, search for them
    regressor: str = option("network", choices=("network", "forest"))
    trees: int = option(100, 1, 1000)
    depth: int = option(5, 1, 12)  # of a tree
    trunk: list[int] = option([], 1)
    head: list[int] = option([64, 64], 1)
    tails: float = option(0.0, 0, 3)
    steps: int = option(300, 1)
    rate: float = option(0.03, 1e-9)
    sparsity: float = option(0.0)  # the components are chosen already

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k and self.components and self.k > self.components:
            raise InputError(f"model.k is {self.k}, more than model.components, {self.components}. Lower it.")


@dataclass
class Pursuit(ModelSettings):
    """Boosted paths of trees, with hinges and lines beside the steps."""

    phrase: ClassVar[str] = "fully corrective boosting of products of steps, hinges and lines"
    name: str = "pursuit"
    inputs: str = option("ranks", choices=("standard", "ranks"))
    rounds: int = option(60, 1, 1000)
    strictness: float = option(1.3)  # scales the evidence that a new term needs
    pruning: float = option(10.0)  # the squared t statistic that a term needs to stay


@dataclass
class Additive(ModelSettings):
    """A curve for each covariate and a surface for the strongest pairs, in the outcome and in the effect."""

    phrase: ClassVar[str] = "a Bayesian additive model with a shrinkage prior on each covariate"
    name: str = "additive"
    features: int = option(100, 1, 1000)  # a wider table is screened to this many


@dataclass
class Classic(ModelSettings):
    """Main-effects models, for a plan fixed in advance. It also replaces the estimator, and has no keys."""

    phrase: ClassVar[str] = "a main-effects regression in each arm"
    taught: ClassVar[bool] = False  # it is chosen for being the textbook's
    name: str = "classic"


def _values(settings: ModelSettings) -> dict[str, Any]:
    return {entry.name: getattr(settings, entry.name) for entry in fields(settings)}


def _candidates() -> dict[str, Any]:
    sparse = TARNet(rate=0.05, sparsity=0.4, concavity=0.1)
    index = replace(
        sparse, trunk=[1], linear_trunk=True, init=1.0, sparsity=0.15, similarity=0.0, decay=0.002
    )
    linear = TARNet(trunk=[], head=[], inputs="ranks", steps=60, rate=0.1, tails=0.0)
    candidates = {
        "tarnet": TARNet(steps=130, rate=0.05),
        "narrow": replace(index, tails=0.6),
        "steps": replace(sparse, trunk=[8], head=[8], inputs="steps", steps=100, rate=0.07, tails=0.0),
        "linear": replace(linear, sparsity=0.0, decay=0.02, similarity=0.1),
        "pursuit": Pursuit(),
        "additive": Additive(),
    }
    # In full, so that a saved model doesn't depend on a later release's defaults.
    return {label: _values(settings) for label, settings in candidates.items()}


@dataclass
class Auto(ModelSettings):
    """Candidates blended by out-of-fold error."""

    phrase: ClassVar[str] = "a blend of candidate models, weighted by out-of-fold error"
    name: str = "auto"
    candidates: dict[str, Any] = field(
        default_factory=_candidates
    )  # a model's name or settings; None for off
    select: bool = True  # choose steps and weights by held-out error
    trees: int = option(30, 0, 1000)  # boosted on any curve or product that the blend's held-out errors show

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.chosen():
            raise InputError("model.candidates is empty. Give auto one candidate or more.")
        self.candidates = {
            label: model if model is None else _values(model_settings(model))
            for label, model in self.candidates.items()
        }

    def chosen(self) -> dict[str, ModelSettings]:
        models = {
            label: model_settings(model) for label, model in self.candidates.items() if model is not None
        }
        if self.select:
            return models
        return {
            label: replace(m, select=False) if isinstance(m, Training) else m for label, m in models.items()
        }

    def is_stock_network(self, label: str) -> bool:
        """Whether a candidate has hidden layers, and the user has left it as it comes."""
        stock = _candidates().get(label, {})
        return bool(stock.get("trunk")) and self.candidates[label] == stock

    def parts(self) -> list[ModelSettings]:
        return [self, *(part for candidate in self.chosen().values() for part in candidate.parts())]


def observation_model() -> Auto:
    """For the chance that an outcome is observed."""
    candidates = _candidates()
    return Auto(candidates={"linear": candidates["linear"], "tarnet": TARNet(steps=80, tails=0.0)})


def hazard_networks(in_detail: bool) -> dict[str, TARNet]:
    """The candidates for one cause's hazard. Only the event of interest needs them `in_detail`.

    A saved model doesn't hold these settings, so a change of their names or shapes needs a migration.
    """
    base = TARNet(standardise=False, log_error=False, tails=0.0, concavity=0.1, similarity=0.03)
    linear = replace(base, trunk=[], head=[], steps=60, rate=0.1, sparsity=0.05, decay=0.005)
    network = replace(base, trunk=[16], head=[8], steps=100, rate=0.05, sparsity=0.4)
    if not in_detail:
        return {"linear": linear, "network": replace(network, steps=60, sparsity=0.2)}
    sparse = replace(linear, steps=80, sparsity=0.22, concavity=0.08, select=False)
    return {"sparse": sparse, "steps": replace(sparse, inputs="steps"), "linear": linear, "network": network}


@dataclass
class Custom(Training):
    """An ordinary torch module, made once for each fold as `network(features=..., outputs=...)`."""

    name: str = "custom"
    network: Any = None  # the class, or a functools.partial of it
    description: str = ""  # for the methods paragraph
    steps: int = option(300, 1)
    rate: float = option(0.02, 1e-9)
    decay: float = option(0.03)

    def describe(self) -> str:
        return self.description or f"the network {short_name(self.network)}"


@dataclass
class OwnLearner(ModelSettings):
    """A scikit-learn regressor or classifier, or an EconML estimator of the effect."""

    name: str = "learner"
    estimator: Any = None

    @property
    def estimates_effects(self) -> bool:
        return hasattr(self.estimator, "effect")

    def describe(self) -> str:
        if self.estimates_effects:
            return f"a {short_name(self.estimator)} for the effect, and a TARNet for the outcome's level"
        return f"a {short_name(self.estimator)} for each arm"


def model_settings(value: Any) -> ModelSettings:
    """Settings from a model's name, a mapping with a name, a learner, a network's class, or settings."""
    if isinstance(value, ModelSettings):
        return value
    if hasattr(value, "fit"):
        return OwnLearner(estimator=value)
    if callable(value):
        return Custom(network=value)
    values = dict(value) if isinstance(value, Mapping) else {"name": value}
    if "estimator" not in values and "network" not in values and str(values.get("name")) not in MODELS:
        values = _preset(values.get("name")) | values
    kind = OwnLearner if "estimator" in values else Custom if "network" in values else MODELS[values["name"]]
    if unknown := values.keys() - {entry.name for entry in fields(kind)}:
        raise InputError(f"The model {kind.name} has no setting {', '.join(sorted(unknown))}.")
    return kind(**values)


def _preset(name: Any) -> dict[str, Any]:
    """A built-in network that has a YAML file and no class here."""
    files = {path.stem: path for path in sorted(CONF.glob("model/*.yaml"))}
    if str(name) not in files:
        raise InputError(f"There is no model {name!r}. Choose from: {', '.join(files)}.")
    values = yaml.safe_load(files[name].read_bytes())
    del values["defaults"]
    return values | {"network": trusted(values["network"], ())}
