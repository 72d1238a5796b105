"""The tables in which a prognostic model explains itself."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pssam_lightning.core.folds import Fold
from pssam_lightning.core.sample import at_most
from pssam_lightning.core.study import Task
from pssam_lightning.core.types import Floats
from pssam_lightning.models.base import State
from pssam_lightning.models.prognostic.ica import correlations, pair_up
from pssam_lightning.models.prognostic.prognosis import SEARCH_ROWS
from pssam_lightning.models.prognostic.relevance import information

LOADINGS = 3  # covariates named for each component


def components(state: State, fold: int, x: Floats) -> Floats:
    """[row, component]: all that a fold found, chosen or not."""
    unmixing = state["unmixing"][fold].numpy()
    return (x - state["mean"][fold].numpy()) @ unmixing[:, unmixing.any(0)]


def describe(state: State, first: Fold, task: Task) -> dict[str, pd.DataFrame]:
    """The first fold's components, since each fold finds its own, and how often the others agree."""
    real, arms = (
        first.sample,
        ["control", "treated"] if task.arms == 2 else [f"arm {a}" for a in range(task.arms)],
    )
    scores = pd.DataFrame(components(state, 0, real.x)).rename(columns=lambda i: f"component_{i + 1}")
    names, sample, rng = list(scores), first.covariates(), first.rng("describe")
    tables = []
    for arm, label in enumerate(arms):
        chosen = state["chosen"][0, arm, : len(names)].tolist()
        table = pd.DataFrame(
            {"component": names, "chosen": chosen, "folds_choosing": _agreement(state, arm, sample)}
        )
        remainders = state["remainder"][:, :, arm]
        if remainders[0].any():
            scores[f"remainder_{label}"] = (real.x - state["mean"][0].numpy()) @ remainders[0].numpy()
            table.loc[len(table)] = f"remainder_{label}", True, int(remainders.any(1).sum())
        rows = at_most(first.train[real.t[first.train] == arm], SEARCH_ROWS, rng)
        own = scores.loc[rows, table.component].to_numpy()
        table.insert(1, "information", information(own, real.y[rows], not task.outcome.has_noise, rng))
        table.insert(0, "arm", label)
        tables.append(table.assign(k=sum(chosen)))
    both = pd.concat(tables).sort_values(["chosen", "arm", "information"], ascending=[False, True, False])
    rows = at_most(first.train, SEARCH_ROWS, rng)
    loadings = correlations(scores.loc[rows, both.component].to_numpy(), real.x[rows])
    both["covariates"] = [_strongest(own, task.layout.names) for own in loadings]
    both["converged"] = bool(state["converged"][0])
    return {"components": both.reset_index(drop=True), "scores": scores}


def _agreement(state: State, arm: int, x: Floats) -> np.ndarray:
    """For each of the first fold's components, how many folds chose their nearest one."""
    ours = components(state, 0, x)
    counts = np.zeros(ours.shape[1], int)
    for fold, chosen in enumerate(state["chosen"][:, arm].numpy()):
        mine, theirs, _ = pair_up(ours, components(state, fold, x))
        counts[mine] += chosen[theirs]
    return counts


def _strongest(loadings: Floats, names: Sequence[str]) -> str:
    return ", ".join(f"{names[j]} ({loadings[j]:+.2f})" for j in np.argsort(-np.abs(loadings))[:LOADINGS])
