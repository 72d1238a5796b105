"""The classic doubly robust estimate: augmented inverse probability weighting with main-effects models.

Every model is fitted to all the rows, so no fold or seed plays a part.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import comb

import numpy as np
from scipy.special import expit, softmax

from pssam_lightning.core.outcome import Outcome
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import CENSORED, COMPETING, EVENT, TimeToEvent
from pssam_lightning.core.types import Flags, Floats, Ints
from pssam_lightning.inference.censoring import Hazards, PseudoOutcomes, pseudo_outcomes
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.main_effects import Design, blocks_of, cox, linear, linear_predictor, logistic
from pssam_lightning.inference.populations import OVERLAP, own_arm
from pssam_lightning.inference.scores import Scores

PER_COLUMN = 2  # the rows, events or clusters that a model needs for each column
MOST_WORK = 4e9  # products in one Newton step of a fit that nobody asked for: 63 columns at a million rows
EDGE = 1e-6  # how near to 0 or 1 a separated probability may come


def fit_classic(sample: Sample, outcome: Outcome, folds: Ints | None = None) -> ClassicFit:
    """Fits the nuisances once, for a sample without an `obstacle`. `.scores(estimand)` then gives any effect.

    The propensity is known, or is a multinomial logistic regression. Each arm has its own regression of the
    outcome, or Cox models for a time to event, and its own logistic regression of whether that is observed.
    No estimate reads the `folds`, which are kept for whatever ranks the rows.
    """
    arms = range(sample.t.max() + 1)
    designs = [_design(sample, (sample.t == arm) & sample.observed) for arm in arms]
    hazards = None
    if isinstance(outcome, TimeToEvent):
        hazards = CoxHazards.of(sample, outcome, designs)
        parts = [(outcome.value(risks), pseudo.of(outcome)) for risks, pseudo in hazards.in_blocks(sample)]
        outcomes, y = map(np.concatenate, zip(*parts, strict=True))
        sample = replace(sample, y=y)
    else:
        coefficients = np.column_stack([regress_outcome(own, sample.y, outcome) for own in designs])
        outcomes = linear_predictor(sample.x, coefficients)
        outcomes = outcomes if outcome.has_noise else expit(outcomes)
    folds = np.zeros(len(sample), int) if folds is None else folds
    propensity, observation = _propensity(sample), _observation(sample)
    return ClassicFit(
        sample, propensity, outcomes, folds, outcome, observation, designs=designs, hazards=hazards
    )


def obstacle(sample: Sample, outcome: Outcome) -> str:
    """Why main-effects models can't be fitted to these rows. Empty if they can."""
    seen, columns = sample.observed, sample.x.shape[1]
    rows = np.bincount(sample.t, seen)
    needs = [("rows with an outcome", rows, columns)]
    if isinstance(outcome, TimeToEvent) or not outcome.has_noise:
        events = np.bincount(sample.t, outcome.events(sample) * seen)
        needs.append(("events", events, columns))
        if not outcome.has_noise:
            needs.append(("rows without an event", rows - events, columns))
    for what, counts, width in needs:
        if counts.min() < PER_COLUMN * width:
            return _too_few(what, counts.min(), width, "encoded columns")
    if sample.cluster is not None:
        _, first, place = np.unique(sample.cluster, return_index=True, return_inverse=True)
        if (sample.t == sample.t[first][place]).all():  # then the clusters are what is compared
            width = sum(bool((column == column[first][place]).all()) for column in sample.x.T)
            if (clusters := int(np.bincount(sample.t[first]).min())) < PER_COLUMN * width:
                return _too_few("clusters", clusters, width, "columns that describe whole clusters")
    return ""


def _too_few(what: str, count: float, width: int, columns: str) -> str:
    return f"{width:,} {columns} need {PER_COLUMN * width:,} {what} in each arm, and one arm has {count:,.0f}"


def is_cheap(sample: Sample) -> bool:
    """Whether the fit is quick enough to stand beside another model's."""
    return len(sample) * sample.x.shape[1] ** 2 * comb(sample.t.max() + 1, 2) <= MOST_WORK


def regress_outcome(design: Design, y: Floats, outcome: Outcome) -> Floats:
    """Linear, or logistic for a binary outcome. `y` has an entry for each row of the table."""
    y = y[design.rows]
    return linear(design, y) if outcome.has_noise else logistic(design, np.column_stack([1 - y, y]))[:, 1]


def _design(sample: Sample, rows: Flags) -> Design:
    return Design.of(sample.x, np.flatnonzero(rows), sample.weight)


def _as_events_allow(design: Design, events: Flags) -> Design:
    """A rare loss, censoring or competing event is no reason to refuse. Its model takes no covariates."""
    return design if events.sum() >= PER_COLUMN * design.x.shape[1] else design.without_covariates()


def _propensity(sample: Sample) -> Floats:
    if sample.known_propensity is not None:
        return sample.known_propensity
    design, arms = _design(sample, np.ones(len(sample), bool)), np.eye(sample.t.max() + 1)[sample.t]
    return softmax(linear_predictor(sample.x, logistic(design, arms)), axis=1).clip(EDGE, 1 - EDGE)


def _observation(sample: Sample) -> Floats | None:
    """The probability that each row's outcome is observed. None if all are."""
    seen, probability = sample.observed, np.ones(len(sample))
    for arm in np.unique(sample.t[~seen]):
        rows = sample.t == arm
        design = _as_events_allow(_design(sample, rows), ~seen[rows])
        coefficients = logistic(design, np.column_stack([~seen[rows], seen[rows]]).astype(float))
        probability[rows] = expit(linear_predictor(sample.x, coefficients[:, 1]))[rows]
    return None if seen.all() else probability


@dataclass(frozen=True)
class CoxHazards:
    """A Cox model for each arm and cause: the event, any competing event, and censoring.

    An interval's hazard is Breslow's: exp(x b) times its events, over the risk set's sum of exp(x b).
    """

    outcome: TimeToEvent
    coefficients: Floats  # [cause, 1 + column, arm]
    baselines: Floats  # [cause, arm, interval]

    @classmethod
    def of(cls, sample: Sample, outcome: TimeToEvent, designs: list[Design]) -> CoxHazards:
        time, intervals = sample.follow_up[0], len(outcome.grid)
        last, status = outcome.intervals(sample)
        ended = status == EVENT, status == COMPETING, outcome.lost(sample) & (status == CENSORED)
        coefficients = np.zeros((len(ended), 1 + sample.x.shape[1], len(designs)))
        baselines = np.zeros((len(ended), len(designs), intervals))
        for arm, design in enumerate(designs):
            rows, place = design.rows, last[design.rows]
            forestalled = np.zeros(len(rows), bool)  # by an earlier cause, within the row's last interval
            for cause, event in enumerate(flags[rows] for flags in ended):
                if not event.any():
                    continue
                coefficients[cause, :, arm] = fitted = cox(_as_events_allow(design, event), time[rows], event)
                risk = design.weight * _ratios(sample.x, fitted)[rows]
                later = np.cumsum(np.bincount(place, risk, intervals + 1)[::-1])[::-1][1:]
                at_risk = later + np.bincount(place, risk * ~forestalled, intervals)
                events = np.bincount(place, design.weight * event, intervals)
                baselines[cause, arm] = events / np.where(events > 0, at_risk, 1)
                forestalled |= event
        return cls(outcome, coefficients, baselines)

    def in_blocks(self, sample: Sample) -> Iterator[tuple[Floats, PseudoOutcomes]]:
        """The rows' predicted risks, [row, arm, time of the grid], and their pseudo-outcomes."""
        for block in blocks_of(len(sample)):
            part = sample.take(block)
            causes = [
                (_ratios(part.x, coefficients)[..., None] * baseline).clip(max=1 - EDGE)
                for coefficients, baseline in zip(self.coefficients, self.baselines, strict=True)
            ]
            own = Hazards(*(own_arm(cause, part.t) for cause in causes))
            yield Hazards(*causes).risks, pseudo_outcomes(self.outcome, part, own)

    def curves(self, sample: Sample) -> tuple[Floats, PseudoOutcomes]:
        risks, pseudo = zip(*self.in_blocks(sample), strict=True)
        return np.concatenate(risks), PseudoOutcomes(*map(np.concatenate, zip(*pseudo, strict=True)))


def _ratios(x: Floats, coefficients: Floats) -> Floats:
    """Hazard ratios against the arm's mean row. Under separation they would overflow."""
    return np.exp(linear_predictor(x, coefficients).clip(-300, 300))


@dataclass(frozen=True)
class ClassicFit(CrossFit):
    """Its predictions are in sample, so its scores allow for the fit's pull toward each row."""

    designs: list[Design] = field(kw_only=True)  # of each arm's rows that have an outcome
    hazards: CoxHazards | None = field(kw_only=True)

    def out_of_fold(self, outcomes: Floats, each_fold: Floats | None) -> CrossFit:
        """The same weights, with predictions that didn't see their rows, as a ranking of the rows needs."""
        predictions = outcomes, self.folds, self.outcome, self.observation, each_fold
        return CrossFit(self.sample, self.propensity, *predictions, overlap=self.overlap)

    @cached_property
    def _textbook(self) -> CrossFit:
        """Without the regions. A plan names the ATE's and the ATT's weights, so no search may move them."""
        predictions = self.outcomes, self.folds, self.outcome, self.observation
        return CrossFit(self.sample, self.propensity, *predictions)

    @cached_property
    def clipped(self) -> float:
        return self._textbook.clipped

    def inverse_weights(self, population: str) -> tuple[Floats, Floats]:
        if population == OVERLAP:
            return super().inverse_weights(population)
        return self._textbook.inverse_weights(population)

    @cached_property
    def _corrections(self) -> list[Floats]:
        y, cluster = self.sample.y, self.sample.cluster
        return [
            design.leave_out_correction(
                y[design.rows] - self.outcomes[design.rows, arm],
                None if cluster is None else cluster[design.rows],
            )
            for arm, design in enumerate(self.designs)
        ]

    @cached_property
    def _jackknifed(self) -> dict[str, Scores]:
        return {}

    def scores(self, population: str) -> Scores:
        if population not in self._jackknifed:
            self._jackknifed[population] = self._with_jackknife(super().scores(population))
        return self._jackknifed[population]

    def _with_jackknife(self, plain: Scores) -> Scores:
        """Each arm's mean is the textbook's, for target weights m, inverse weights w and residuals e:

            sum(m mu) / sum(m) + sum(w e) / sum(w).

        In-sample residuals are too small, most of all in heavy rows and large clusters. So about that mean
        the scores spread as the jackknife's would, were mu from least squares: each row has the residual of a
        fit without it or its cluster, and w gains the row's sway on the mean through the coefficients.
        """
        target, everyone = plain.weight, np.arange(len(self.sample))
        values, weights = target[:, None] * self.outcomes, np.zeros(self.outcomes.shape)
        for arm, (design, correction) in enumerate(zip(self.designs, self._corrections, strict=True)):
            rows = design.rows
            weight, residuals = (
                plain.residual_weights[rows, arm],
                self.sample.y[rows] - self.outcomes[rows, arm],
            )
            weight = weight * target.sum() / weight.sum()
            total = values[:, arm].sum() + weight @ residuals
            imbalance = design.totals(target, everyone) - design.totals(weight)
            weights[rows, arm] = weight + design.weight * design.times(imbalance)
            values[rows, arm] += weights[rows, arm] * (residuals + correction) - target[rows] * correction
            values[:, arm] += target * (total - values[:, arm].sum()) / target.sum()
        return replace(plain, values=values, residual_weights=weights)
