"""Which metrics the tables show, and how one is summed up over replicates."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pssam_lightning.errors import InputError
from pssam_lightning.runs.folder import REPLICATES

ERRORS = ("pehe", "ate_error", "noisy_mae", "att_error", "policy_risk")  # on test rows; lower is better
SCORES = (
    *("pehe", "ate_error", "noisy_mae"),
    *("att_error", "att_error_none"),
    *("policy_risk", "policy_risk_all", "policy_risk_none"),
)
PLUG_IN = ("att_plugin", "att_weighted", "true_att")
EFFECTS = ("att", "ate", "overlap_effect")  # the ATT first, since poor overlap can rule out the ATE
BALANCE = ("smd_before", "smd_weighted", "smd_matched", "smd_augmented", "ks_before", "ks_augmented")
OWN_ERROR = "The standard error of an effect is the estimator's own, averaged over the replicates."


@dataclass(frozen=True)
class Cell:
    mean: float
    se: float | None
    p: float | None = None
    interval: tuple[float, float] | None = None
    supported: bool = True  # by the arms' overlap, and by the check for confounding that is left

    @classmethod
    def of(cls, scores: pd.DataFrame, key: str) -> Cell | None:
        if key not in scores or scores[key].isna().all():
            return None
        means = scores.mean()
        if key in PLUG_IN and "true_att" not in scores:
            return cls(means[key], None)  # refits on the same rows say nothing of its sampling error
        if f"{key}_se" not in scores:
            return cls(means[key], scores[key].sem() if scores[key].count() > 1 else None)
        # An effect keeps its own standard error: replicates that share rows agree far more closely than that.
        return cls(
            means[key],
            means[f"{key}_se"],
            interval=(means[f"{key}_low"], means[f"{key}_high"]) if len(scores) == 1 else None,
            supported=means.get(f"{key.partition('[')[0]}_supported", 1) == 1,
        )

    def __str__(self) -> str:
        text = number(self.mean) if self.se is None else f"{number(self.mean)} ± {number(self.se)}"
        if self.interval is not None:
            text += f" (95% interval {number(self.interval[0])} to {number(self.interval[1])})"
        if self.p is not None:
            text += " (p<0.001)" if self.p < 0.001 else f" (p={self.p:.3f})"
        return text if self.supported else f"{text}, not supported"


def effect_keys(scores: Collection[str], estimand: str | None = None) -> list[str]:
    """A fixed `estimand` comes first. With several arms, an effect has a key for each, such as ate[LABEL]."""
    effects = sorted(EFFECTS, key=lambda effect: effect.removesuffix("_effect") != estimand)
    estimated = [key for key in scores if f"{key}_se" in scores]
    return [key for effect in effects for key in estimated if key.partition("[")[0] == effect]


def number(value: float) -> str:
    size = abs(value)
    return f"{value:.1e}" if 0 < size < 0.001 else f"{value:,.{3 if size < 100 else 1}f}"


def read_scores(folder: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(folder / REPLICATES, index_col="replicate")
        return table.astype(float)
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{folder / REPLICATES} is missing or damaged.") from error
