"""What the real rows of a fit support, and the doubly robust scores that every summary reuses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pssam_lightning.inference import effects
from pssam_lightning.records import Estimate, Fit, Floats, Ints

ATE, ATT, OVERLAP = "ATE", "ATT", "Overlap-weighted effect"
SCORES = {ATE: effects.ate_scores, ATT: effects.att_scores, OVERLAP: effects.overlap_scores}


@dataclass(frozen=True)
class Support:
    """Which effects the overlap of the arms allows. It needs no outcome."""

    t: Ints
    propensity: Floats

    @classmethod
    def of(cls, fit: Fit) -> "Support":
        return cls(fit.replicate.train.t, fit.propensity)

    @cached_property
    def clipped(self) -> float:
        return effects.clipped_share(self.t, self.propensity)

    @cached_property
    def treated_clipped(self) -> float:
        """The share of treated rows that have next to no controls like them."""
        return float(np.mean(self.propensity[self.t == 1] > effects.clip_bounds(self.t)[1]))

    def allows(self, estimand: str) -> bool:
        return {ATE: self.clipped, ATT: self.treated_clipped}.get(estimand, 0) <= effects.POOR_OVERLAP

    @property
    def estimands(self) -> list[str]:
        """Those to show, with the one to lead with first."""
        shown = [ATE, ATT] if self.allows(ATE) and self.allows(ATT) else [ATE, ATT, OVERLAP]
        return sorted(shown, key=lambda estimand: not self.allows(estimand))

    @property
    def lead(self) -> str:
        return self.estimands[0]

    def weights(self, estimand: str) -> Floats:
        """Each row's inverse propensity weight: what a residual of 1 adds to the estimate's mean."""
        scores = SCORES[estimand](self.t, np.ones(len(self.t)), np.zeros((len(self.t), 2)), self.propensity)
        return scores.arms.sum(axis=1) / scores.weight.mean()


@dataclass(frozen=True)
class Evidence(Support):
    """Real rows with an outcome and out-of-fold predictions of it."""

    y: Floats
    outcomes: Floats
    folds: Ints
    binary: bool

    def scores(self, estimand: str) -> effects.Scores:
        return SCORES[estimand](self.t, self.y, self.outcomes, self.propensity)

    def effect(self, estimand: str) -> Estimate:
        return self.scores(estimand).effect()

    @property
    def events(self) -> Ints:
        """The count of a binary outcome in each arm."""
        return np.bincount(self.t[self.y == 1], minlength=2)

    def risks(self, estimand: str) -> dict[str, Estimate]:
        """Without an event in each arm, a ratio would be the model's invention, so there is none."""
        scores = self.scores(estimand)
        ratio = scores.risk_ratio() if self.events.all() else None
        risks = {"risk_treated": scores.risk(1), "risk_control": scores.risk(0)}
        return risks | ({"risk_ratio": ratio} if ratio else {})


def evidence_of(fit: Fit) -> Evidence | None:
    """None without an outcome or without cross-fitting."""
    real = fit.replicate.train
    if real.y is None or fit.outcomes is None or fit.folds is None:
        return None
    y, outcomes = real.y.astype(float), fit.outcomes.astype(float)
    return Evidence(real.t, fit.propensity, y, outcomes, fit.folds, fit.model.binary)
