"""The default model: candidates blended by out-of-fold error, their effect pulled toward a constant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.study import Task
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.balance import pair_propensity
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.models.additive.learner import AdditiveLearner, FittedAdditive
from pssam_lightning.models.base import (
    Fitted,
    Learner,
    State,
    apply,
    effects_of,
    held_out_predictions,
    learner_for,
    under,
    with_effects,
)
from pssam_lightning.models.blending import (
    CANDIDATE,
    HAZARDS,
    SHRUNK,
    STRETCH,
    TIMED,
    TREES,
    Prior,
    effect_mix,
    information,
    outcome_weights,
)
from pssam_lightning.models.boosting import MOST_ROWS, Boosted, grow, patterned_columns
from pssam_lightning.models.hazards import FittedHazards, HazardLearner
from pssam_lightning.models.pursuit.learner import FittedPursuit, PursuitLearner
from pssam_lightning.models.screening import narrowed, narrowed_task, screen
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import Additive, Auto, Network, Pursuit

IN_TURN = 300_000  # rows from which a second thread would save little time, and raise the peak of memory
NO_WEIGHT = 1e-17  # lost in rounding


@learner_for.register(Auto)
@dataclass(frozen=True)
class BlendLearner(Learner):
    settings: Auto
    task: Task

    @property
    def timed(self) -> bool:
        return isinstance(self.task.outcome, TimeToEvent)

    def screened(self) -> frozenset[str]:
        """The candidates that a wide table would slow down most, and whose noise it would raise most."""
        return frozenset(
            label
            for label, model in self.settings.chosen().items()
            if isinstance(model, Pursuit | Additive) or (isinstance(model, Network) and model.trunk)
        )

    def candidates(self, features: Tensor | None) -> dict[str, Learner]:
        """`features` are those that each fold keeps of a wide table."""
        narrow, screened = (
            self.task if features is None else narrowed_task(self.task, features),
            self.screened(),
        )
        chosen = {
            label: learner_for(model, narrow if label in screened else self.task)
            for label, model in self.settings.chosen().items()
        }
        return chosen | ({"hazards": HazardLearner(self.task)} if self.timed else {})

    def fit(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None) -> Blend:
        return self.cross_fit(folds, runner, start)[0]

    def cross_fit(
        self, folds: Sequence[Fold], runner: Runner, start: Fitted | None = None
    ) -> tuple[Blend, list[Floats]]:
        """The candidates predict the held-out rows once, both to be weighed and to be blended."""
        blend = self._evenly_mixed(folds, runner, start)
        each = held_out_predictions(blend.each_candidate, folds)
        if self.settings.select:
            seen = [own[fold.sample.observed[fold.held_out]] for fold, own in zip(folds, each, strict=True)]
            observed = [fold.observed() for fold in folds]
            blend = self._mixed(blend, observed, seen, start if isinstance(start, Blend) else None)
        return blend, held_out_predictions(blend.blended, folds, each)

    def _evenly_mixed(self, folds: Sequence[Fold], runner: Runner, start: Fitted | None) -> Blend:
        starts, screened = start.candidates if isinstance(start, Blend) else {}, self.screened()
        features = start.features if isinstance(start, Blend) else screen(folds, self.task.outcome)
        narrow = folds if features is None else list(map(narrowed, folds, features, strict=True))
        learners = {
            label: learner
            for label, learner in self.candidates(features).items()
            # The hazards have a network, and more of them on the noisy pseudo-outcomes only add noise.
            if not (self.timed and self.settings.is_stock_network(label))
        }

        def fit(label: str, runner: Runner) -> Fitted:
            rows = narrow if label in screened else folds
            return learners[label].fit(rows, runner.stage(label), starts.get(label))

        # These need no Trainer and draw from no global generator, so a second thread can take them.
        aside = [
            label
            for label, one in learners.items()
            if isinstance(one, PursuitLearner | AdditiveLearner) and len(folds[0].sample) < IN_TURN
        ]
        fitted = runner.side_by_side(fit, list(learners), aside, len(folds))
        weights = np.full((len(folds), len(fitted)), 1 / len(fitted))
        effect_weights = np.repeat(weights[:, None], self.task.arms - 1, 1)
        mixes = Mixes.alike(
            *map(torch.from_numpy, (weights, effect_weights, np.zeros(effect_weights.shape[:2])))
        )
        return Blend(self.task, fitted, mixes, screened, features)

    def _mixed(
        self, blend: Blend, folds: Sequence[Fold], predicted: list[Floats], start: Blend | None
    ) -> Blend:
        """Held-out rows weigh the candidates, then any trees, then the candidates' effects and a constant."""
        places = by_replicate(folds)
        held_out, blended, each = [self._held_out(folds[place]) for place in places], [], []
        prior = tuple(
            HAZARDS if isinstance(one, FittedHazards) else CANDIDATE for one in blend.candidates.values()
        )
        for place, rows in zip(places, held_out, strict=True):
            outcomes = np.concatenate(predicted[place])
            weights = outcome_weights(outcomes, rows.t, rows.y, rows.weight, prior)
            blend.mixes.weights[place] = torch.from_numpy(weights)
            blended.append(outcomes @ weights)
            self._weigh_for_rare_arm(blend, place, outcomes, rows, prior)
            if start is None and self.settings.trees:
                each += self._trees(blend.take(place), folds[place], rows.y - own_arm(blended[-1], rows.t))
        trees = Boosted.stack(each) if start is None else start.trees
        if trees is not None:
            trees = replace(trees, share=torch.zeros_like(trees.share))
            added = apply(trees.predict, [fold.sample.x[fold.held_out] for fold in folds])
        for place, rows, outcomes in zip(places, held_out, blended, strict=True):
            if trees is not None and (extra := np.concatenate(added[place])).any():
                both = np.stack([outcomes, outcomes + extra], 2)
                share = outcome_weights(both, rows.t, rows.y, rows.weight, (TREES, TREES))[1]
                trees.share[place], outcomes = share, outcomes + share * extra
            self._mix_effects(blend, place, predicted[place], rows, outcomes)
        return replace(blend, trees=trees)

    def _held_out(self, folds: Sequence[Fold]) -> Sample:
        """One replicate's rows in the order of its folds, without covariates."""
        rows = Sample.join([replace(f.sample, x=f.sample.x[:, :0]).take(f.held_out) for f in folds])
        return replace(rows, y=self.task.outcome.capped(rows.y, rows.t))

    def _weigh_for_rare_arm(
        self, blend: Blend, place: slice, each: Floats, rows: Sample, prior: tuple[Prior, ...]
    ) -> None:
        """Sets one replicate's weights for the rows that have few counterparts, from [row, arm, candidate].

        Such a row's effect is only as good as the model of the arm that it lacks, which is mostly the smaller
        one. The larger arm drowns that out in the blend's weights, so here the smaller judges alone.
        """
        counts, told = (
            np.bincount(rows.t, minlength=self.task.arms),
            information(torch.from_numpy(rows.chances)),
        )
        overlap_weight = torch.from_numpy(rows.weight)[:, None] * told
        blend.mixes.information[place] = (overlap_weight * told).sum(0) / overlap_weight.sum(0)
        for arm in range(1, self.task.arms):
            smaller = rows.t == (arm if counts[arm] <= counts[0] else 0)
            judges = smaller if smaller.any() else slice(None)  # a single fold may hold out none of it
            weights = outcome_weights(
                each[judges], rows.t[judges], rows.y[judges], rows.weight[judges], prior
            )
            blend.mixes.rare_weights[place, arm - 1] = torch.from_numpy(weights)

    def _trees(self, blend: Blend, folds: Sequence[Fold], residuals: Floats) -> list[State | None]:
        """They serve every arm alike, so they sharpen the outcome and leave the effect to the candidates."""
        places = at_most(np.arange(len(residuals)), MOST_ROWS, folds[0].rng("patterns"))
        rows = folds[0].sample.take(np.concatenate([fold.held_out for fold in folds])[places])
        if not (columns := patterned_columns(rows, residuals[places, None])):
            return [None] * len(folds)
        training = [fold.sample.take(at_most(fold.train, MOST_ROWS, fold.rng("trees"))) for fold in folds]
        fitted = apply(blend.predict, [own.x for own in training], [own.chances for own in training])
        left = [
            self.task.outcome.capped(s.y, s.t) - own_arm(mu, s.t)
            for s, mu in zip(training, fitted, strict=True)
        ]
        jobs = [(own.x, rest[:, None], own.weight[:, None]) for own, rest in zip(training, left, strict=True)]
        return [*grow(jobs, columns, self.settings.trees)]

    def _mix_effects(
        self, blend: Blend, place: slice, predicted: list[Floats], rows: Sample, outcomes: Floats
    ) -> None:
        """Sets one replicate's, from its folds' [row, arm, candidate] and their blended `outcomes`."""
        each = np.concatenate(predicted)
        numbers = np.repeat(np.arange(len(predicted)), list(map(len, predicted)))
        kinds, prior = ((FittedHazards, FittedPursuit), TIMED) if self.timed else ((FittedAdditive,), SHRUNK)
        shrunk = [isinstance(one, kinds) for one in blend.candidates.values()]
        parts = np.vstack([blend.mixes.weights[place.start].numpy(), STRETCH * np.eye(len(shrunk))[shrunk]])
        for arm in range(1, self.task.arms):
            pair = (rows.t == 0) | (rows.t == arm)
            rivals = (each[pair, arm] - each[pair, 0]) @ parts[1:].T
            chance = pair_propensity(rows.chances[pair].astype(float), arm)
            columns = rows.t[pair] == arm, rows.y[pair], chance, numbers[pair], rows.weight[pair]
            mix, constant = effect_mix(outcomes[pair][:, [0, arm]], rivals, (prior,) * sum(shrunk), *columns)
            blend.mixes.effect_weights[place, arm - 1] = torch.from_numpy(mix @ parts)
            blend.mixes.constants[place, arm - 1] = constant

    def restore(self, state: State) -> Blend:
        features, mixes = state.get("features"), Mixes(*(state[name] for name in Mixes._fields))
        fitted = {
            label: learner.restore(own)
            for label, learner in self.candidates(features).items()
            if (own := under(state, label))
        }
        return Blend(self.task, fitted, mixes, self.screened(), features, Boosted.restore(state))


class Mixes(NamedTuple):
    weights: Tensor  # [fold, candidate]
    effect_weights: Tensor  # [fold, arm - 1, candidate]; what they lack of 1 is a constant effect's
    constants: Tensor  # [fold, arm - 1]: added to each effect
    rare_weights: Tensor  # [fold, arm - 1, candidate]: of the effect where an arm is rare
    information: Tensor  # [fold, arm - 1]: the mean of the rows that the R-loss judged, by overlap weights

    @classmethod
    def alike(cls, weights: Tensor, effect_weights: Tensor, constants: Tensor) -> Mixes:
        """One mix of effects for every row, however rare an arm is."""
        return cls(
            weights, effect_weights, constants, torch.zeros_like(effect_weights), torch.zeros_like(constants)
        )

    def effects(self, each: Tensor, propensity: Tensor) -> Tensor:
        """[fold, row, arm - 1], from the candidates' outcomes.

        The R-loss weighs a row by its information h (Nie and Wager, 2021), so it says nothing of rows whose h
        is near 0. A row takes its mix for the share min(1, h / H), where H is that of the rows judged.
        """
        candidates, told, usual = effects_of(each.mT).mT, information(propensity), self.information[:, None]
        judged = (candidates * self.effect_weights[:, None]).sum(3) + self.constants[:, None]
        extrapolated = (candidates * self.rare_weights[:, None]).sum(3)
        share = torch.where(told < usual, told / usual, 1.0)
        return share * judged + (1 - share) * extrapolated


@dataclass(frozen=True)
class Blend(Fitted):
    task: Task
    candidates: dict[str, Fitted]
    mixes: Mixes
    screened: frozenset[str]  # the candidates that see only `features`
    features: Tensor | None  # [fold, feature]; None unless the table is wide
    trees: Boosted | None = None

    def each_candidate(self, x: Tensor, propensity: Tensor) -> Tensor:
        """[fold, row, arm, candidate]. One that has no weight in any fold isn't run, and gives 0."""
        narrow = x if self.features is None else x.take_along_dim(self.features[:, None], 2)
        mixes = self.mixes
        weights = torch.cat([mixes.weights[:, None], mixes.effect_weights, mixes.rare_weights], 1).amax(
            (0, 1)
        )
        each = [
            propensity.new_zeros(propensity.shape)
            if weight < NO_WEIGHT
            else model.predict(narrow if label in self.screened else x, propensity)
            for (label, model), weight in zip(self.candidates.items(), weights, strict=True)
        ]
        return torch.stack(each, 3)

    def predict(self, x: Tensor, propensity: Tensor) -> Tensor:
        return self.blended(x, propensity, self.each_candidate(x, propensity))

    def blended(self, x: Tensor, propensity: Tensor, each: Tensor) -> Tensor:
        """The prediction, from what `each_candidate` gave for these rows."""
        outcomes = (each * self.mixes.weights[:, None, None]).sum(3)
        if self.trees is not None:
            outcomes = outcomes + self.trees.share[:, None, None] * self.trees.predict(x)
        changes = self.mixes.effects(each, propensity) - effects_of(outcomes)
        return self.task.outcome.bounded(with_effects(outcomes, changes, propensity))

    def take(self, folds: slice) -> Blend:
        candidates = {label: model.take(folds) for label, model in self.candidates.items()}
        trees = self.trees and self.trees.take(folds)
        features = None if self.features is None else self.features[folds]
        mixes = Mixes(*(part[folds] for part in self.mixes))
        return Blend(self.task, candidates, mixes, self.screened, features, trees)

    def state(self) -> State:
        parts = {
            f"{label}/{key}": part
            for label, model in self.candidates.items()
            for key, part in model.state().items()
        }
        parts |= self.trees.state() if self.trees else {}
        parts |= {} if self.features is None else {"features": self.features}
        return parts | self.mixes._asdict()

    def tables(self, folds: Sequence[Fold]) -> dict[str, pd.DataFrame]:
        weights, effect_weights = self.mixes.weights[0].numpy(), self.mixes.effect_weights[0].numpy().mean(0)
        table = {
            "Candidate": [*self.candidates, "constant effect"],
            "Weight in the outcome": [*weights, 0.0],
            "Weight in the effect": [*effect_weights, max(1 - effect_weights.sum(), 0)],
        }
        if self.mixes.information[0].any():
            table["Weight where an arm is rare"] = [*self.mixes.rare_weights[0].numpy().mean(0), 0.0]
        blend = pd.DataFrame(table)
        if self.trees is not None:
            blend.loc[len(blend)] = ["trees, on top", float(self.trees.share[0]), *[0.0] * (len(table) - 2)]
        return {"blend": blend}
