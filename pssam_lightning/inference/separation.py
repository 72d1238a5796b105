"""How well two groups of rows can be told apart, and how close their rows come."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import ThreadpoolController

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.balance import arm_shares

MOST_ROWS = 10_000
MOST_FEATURES = 200
FOLDS = 3
BINS = 32
COMMON_ROW = 20  # a row seen this often is a stratum of the data, not a copy
SEARCH_CELLS = 2**20  # distances that are held at once
THREADS = ThreadpoolController()  # finding the thread pools is slow, so it is done once


def classifier_auc(x: Floats, label: Ints, weight: Floats, seed: int) -> float | None:
    """The weighted out-of-fold AUC of small boosted trees: 0.5 if the groups look alike.

    Large tables are sampled. None if a group has too few rows to tell.
    """
    rng = np.random.default_rng(seed)
    groups = (np.flatnonzero((label == group) & (weight > 0)) for group in (0, 1))
    rows = np.concatenate([rng.permutation(group)[: MOST_ROWS // 2] for group in groups])
    x, label = x[np.ix_(rows, rng.permutation(x.shape[1])[:MOST_FEATURES])], label[rows]
    weight = arm_shares(label, weight[rows]).sum(axis=0) * len(rows) / 2
    ranks = rankdata(x, "min", axis=0).astype(int) - 1
    fold = _folds(ranks, label, rng)
    binned = ranks * BINS // len(rows)  # scikit-learn's own binning is slow with weights

    aucs, sizes = [], []
    with THREADS.limit(limits=1, user_api="openmp"):  # threads cost more than they save at this size
        for held in (fold == number for number in range(FOLDS)):
            if min(len(np.unique(label[part])) for part in (held, ~held)) < 2:
                continue
            trees = HistGradientBoostingClassifier(
                max_iter=25,
                learning_rate=0.3,
                max_depth=3,
                max_bins=BINS,
                early_stopping=False,
                random_state=seed,
            ).fit(binned[~held], label[~held], sample_weight=weight[~held])
            score = trees.decision_function(binned[held])
            aucs.append(roc_auc_score(label[held], score, sample_weight=weight[held]))
            sizes.append(held.sum())
    return float(np.average(aucs, weights=sizes)) if aucs else None


def _folds(ranks: Ints, label: Ints, rng: np.random.Generator) -> Ints:
    """Copies share a fold. Apart, each would teach the wrong label for the other and lower the AUC."""
    content = pd.factorize(ranks @ rng.integers(2**62, size=ranks.shape[1]))[0]  # a hash: it wraps round
    occurrence = pd.Series(content).groupby([content, label]).cumcount().to_numpy()
    return (content + occurrence * (np.bincount(content)[content] >= COMMON_ROW)) % FOLDS


def nearest_distances(x: Floats, synthetic: Floats, yardstick: Ints, seed: int) -> tuple[Floats, Floats]:
    """To the nearest row of `x`: from synthetic rows, and from its own `yardstick` rows to another.

    Both are sampled, more thinly the larger `x` is. The search is always over all of `x`.
    """
    rng = np.random.default_rng(seed)
    count = int(np.clip(5e9 / x.size, 200, 2000))
    generated = synthetic[rng.permutation(len(synthetic))[:count]]
    queries = np.concatenate([generated, x[rng.permutation(yardstick)[:count]]], dtype=x.dtype)
    distances = Neighbours(x).distances(queries, 2)
    return distances[: len(generated), 0], distances[len(generated) :, 1]


class Neighbours:
    """A search of every row, in the rows' own precision. That is four times as fast as scikit-learn's."""

    def __init__(self, x: Floats) -> None:
        self.x, self.halves = x, np.einsum("ij,ij->i", x, x) / 2

    def distances(self, queries: Floats, count: int = 1) -> Floats:
        """[query, count]: to the nearest rows, in order."""
        step, found = max(16, SEARCH_CELLS // len(self.x)), np.zeros((len(queries), count))
        for start in range(0, len(queries), step):
            own = queries[start : start + step].astype(self.x.dtype)
            nearness = own @ self.x.T
            nearness -= self.halves
            for column in found[start : start + step].T:
                nearest = nearness.argmax(1)
                nearness[np.arange(len(own)), nearest] = -np.inf
                # The search expands the square, which rounds a copy's distance away from 0.
                column[:] = np.linalg.norm(self.x[nearest] - own, axis=1)
        return np.sort(found, axis=1)
