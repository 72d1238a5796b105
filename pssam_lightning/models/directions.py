"""The few directions in which the outcome and the treatment bend: a prognostic score of several dimensions.

They are the leading eigenvectors of a network's mean gradient outer product (Xia and others, 2002;
Radhakrishnan and others, 2024). Each fold learns its own, from its training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from pssam_lightning.core.folds import Fold, by_replicate
from pssam_lightning.core.sample import Sample, at_most
from pssam_lightning.core.study import Layout, Task
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.correction import Coordinates
from pssam_lightning.models.base import apply
from pssam_lightning.models.held_out import check_finite
from pssam_lightning.models.screening import SCREENING_ROWS, promising
from pssam_lightning.nn.inputs import Inputs
from pssam_lightning.nn.modules.directions import DirectionsModule
from pssam_lightning.nn.runner import Runner

DIRECTIONS = 8
MOST_FEATURES = 100  # a wider table is screened
MOST_ROWS = 50_000  # that a fold learns from
GRADIENT_ROWS = 1024
JITTER = 1e-3  # keeps collinear columns invertible


def fit_directions(folds: Sequence[Fold], task: Task, runner: Runner) -> list[list[Coordinates]]:
    """For each replicate and each of its folds, the rows' coordinates along that fold's directions."""
    problems = [_Problem.of(fold, task) for fold in folds]
    width = problems[0].expansion.shape[1]
    module = DirectionsModule()
    inputs = replace(task, layout=Layout(tuple(map(str, range(width)))))
    # It is part of the estimate, so a callback that was meant for the user's model mustn't stop it.
    runner = replace(runner, logger=None, options=replace(runner.options, callbacks={}))
    runner.fit(module, [problem.residuals for problem in problems], inputs)
    x = np.array([np.resize(problem.residuals.sample.x, (GRADIENT_ROWS, width)) for problem in problems])
    metrics = module.gradient_outer_products(torch.from_numpy(x)).double().numpy()
    check_finite("network of directions", folds, list(metrics))
    coordinates = [
        problem.coordinates(fold, metric)
        for problem, fold, metric in zip(problems, folds, metrics, strict=True)
    ]
    return [coordinates[place] for place in by_replicate(folds)]


@dataclass(frozen=True)
class _Problem:
    """What one fold's network learns from."""

    train: Ints  # the rows, shuffled
    features: Ints
    normal_scores: Inputs
    expansion: Floats  # [feature, input]: from normal scores to the network's inputs
    residuals: Fold

    @classmethod
    def of(cls, fold: Fold, task: Task) -> _Problem:
        rng = fold.rng("directions")
        train = rng.permutation(at_most(fold.observed().train, MOST_ROWS, rng))
        rows = fold.sample.take(train)
        rows = replace(rows, y=task.outcome.capped(rows.y, rows.t))
        features = np.array(promising(rows.take(slice(SCREENING_ROWS)), MOST_FEATURES))
        numeric = np.flatnonzero(np.isin(features, task.layout.numeric))
        normal_scores = Inputs(1, Layout(tuple(map(str, features)), tuple(numeric)), "ranks")
        normal_scores.learn([rows.x[:, features]])
        z = apply(normal_scores, [rows.x[:, features]])[0].astype(float)

        # Flags span -1 to 1. Whitened numbers show a thin direction, such as a change, at full size.
        plain = np.diag(np.where(np.isin(features, task.layout.numeric), 1.0, 2.0))
        whitening = np.zeros((len(features), min(len(task.layout.numeric), MOST_FEATURES)))
        whitening[numeric, : len(numeric)] = _inverse_root(z[:, numeric].T @ z[:, numeric] / len(z))
        slopes, residuals = _linear_fits(z, rows, task.arms)
        expansion = np.hstack([plain, whitening, slopes / (z @ slopes).std(0).clip(1e-12)])

        x, residuals = (z @ expansion).astype(np.float32), residuals / residuals.std(0).clip(1e-12)
        sample = Sample(x, np.zeros_like(rows.t), residuals[:, 0], propensity=residuals[:, 1:])
        everyone = np.arange(len(train))
        own = Fold(fold.key, sample, everyone, np.ones(len(train), np.float32), everyone[:GRADIENT_ROWS])
        return cls(train, features, normal_scores, expansion, own)

    def coordinates(self, fold: Fold, metric: Floats) -> Coordinates:
        """Each direction is scaled by the root of its eigenvalue, and together they have a variance of 1."""
        values, vectors = np.linalg.eigh(metric / max(np.trace(metric), 1e-300))
        directions = (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :DIRECTIONS]
        train = self.residuals.sample.x @ directions
        scale = max(np.sqrt(train.var(0).sum()), 1e-12)
        projection = torch.from_numpy(self.expansion @ directions / scale).float()
        x = fold.sample.x[np.ix_(fold.held_out, self.features)]
        (held_out,) = apply(lambda rows: self.normal_scores(rows) @ projection, [x])
        return Coordinates(
            self.train, (train / scale).astype(np.float32), fold.held_out, held_out, self.features
        )


def _inverse_root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return vectors / np.sqrt(values + JITTER) @ vectors.T


def _linear_fits(z: Floats, rows: Sample, arms: int) -> tuple[Floats, Floats]:
    """The slopes and residuals of the outcome given the arm, and then of each arm but the control."""
    indicators = np.eye(arms)[rows.t]
    slopes, residuals = [], []
    for levels, target in ((indicators, rows.y[:, None]), (np.ones((len(z), 1)), indicators[:, 1:])):
        design, target = np.hstack([z, levels]), target - target.mean(0)
        coefficients = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ target)
        slopes.append(coefficients[: z.shape[1]])
        residuals.append(target - design @ coefficients)
    return np.hstack(slopes), np.hstack(residuals)
