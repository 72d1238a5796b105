"""Whether the effect varies, and how well the out-of-fold predictions rank the rows by it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pssam_lightning.core.types import Floats
from pssam_lightning.inference import heterogeneity
from pssam_lightning.inference.basis import scan_rows
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.modifiers import Modifiers
from pssam_lightning.inference.populations import OVERLAP
from pssam_lightning.inference.ranking import Ranking
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate

SHARES = np.r_[5:50:5, 50:101:10] / 100  # of the rows, at which the curves are given


@dataclass(frozen=True)
class Targeting:
    """Of one arm against the control. With a `sign` of -1 the lowest effect is the best, and comes first."""

    crossfit: CrossFit
    arm: int
    sign: int

    @cached_property
    def ranks(self) -> Floats:
        return heterogeneity.fold_ranks(self.crossfit.outcomes[:, [0, self.arm]], self.crossfit.folds)

    @cached_property
    def _noise(self) -> float:
        each = self.crossfit.each_fold
        return 1.0 if each is None else heterogeneity.rank_noise(each[..., self.arm] - each[..., 0])

    @cached_property
    def _ranking(self) -> Ranking:
        scores = self.crossfit.scores(self.crossfit.widest)
        arms = self.sign * scores.against_control(self.arm)
        # These scores weight the rows unlike the model does, which leaves about half the shared noise.
        return Ranking(scores, arms, self.sign * self.ranks, 1 + self._noise / 2)

    @cached_property
    def areas(self) -> dict[str, Estimate]:
        return {"autoc": self._ranking.autoc(), "qini": self._ranking.qini()}

    def curves(self) -> pd.DataFrame:
        points = [self._ranking.toc(share) for share in SHARES]
        toc = pd.DataFrame([(p.value, p.low, p.high) for p in points], columns=["toc", "toc_low", "toc_high"])
        qini = toc.mul(SHARES, axis=0).set_axis(["qini", "qini_low", "qini_high"], axis=1)
        return pd.concat([pd.DataFrame({"share": SHARES}), toc, qini], axis=1)

    @cached_property
    def variation_p_value(self) -> float:
        """Simes' combination of two tests: by the model's ranking, and by each covariate without a model."""
        crossfit = self.crossfit
        # Any weighting of a constant effect is that effect, and these scores have the least noise.
        scores, rows = crossfit.scores(OVERLAP), scan_rows(crossfit.sample)
        by_rank = heterogeneity.rank_p_value(scores, self.ranks, self.arm, 1 + self._noise)
        sample, expected = crossfit.sample.take(rows), crossfit.expected_outcomes[rows]
        columns = np.column_stack([sample.x, expected])
        modifiers = Modifiers(columns, scores.influence(self.arm)[rows], scores.weight[rows], sample.cluster)
        # The ranking has more power but no larger share, since held-out rows chose its steps and weights.
        least, most = sorted([by_rank, max(modifiers.p_value(), _least_flip_p_value(scores, self.arm))])
        return min(2 * least, most)


def _least_flip_p_value(scores: Scores, arm: int) -> float:
    """Flips of G clusters' signs can't give less than 2^(1 - G). Only those that carry weight count."""
    weights = scores.residual_weights @ scores.against_control(arm)
    return 2 ** (1 - scores.sampling.effective_clusters(weights))
