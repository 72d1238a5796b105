"""The synthetic rows beside the real rows that they imitate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pssam_lightning.analysis.features import Features
from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.privacy import inner_range
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.balance import arm_means, pooled_sd, smd
from pssam_lightning.inference.separation import classifier_auc, nearest_distances

NEAR = 0.05  # a near copy is closer to a real row than all but this share of real rows are to another
MOST_HISTOGRAMS = 6
BINS = 16


@dataclass(frozen=True)
class Likeness:
    rows: int
    fresh: int  # of those; the figures below are of the others, the partners
    arms: list[int]  # that got them
    imitated: int  # real rows
    auc: float | None
    checked: int  # synthetic rows whose nearest real row was sought
    exact_copies: float  # shares of those
    near_copies: float
    real_duplicates: float  # the share of the imitated rows that equal another real row
    features: pd.DataFrame
    histograms: list[tuple[str, pd.DataFrame]]  # of the numeric features that differ most


def likeness(fit: Fit, synthetic: Sample) -> Likeness:
    real, seed, rows = fit.replicate.train, fit.model.settings.seed, len(synthetic)
    synthetic = synthetic.take(slice(rows - fit.balanced.fresh))
    arms, imitated = np.unique(synthetic.t).tolist(), np.sort(np.concatenate(fit.balanced.unmatched))
    synthetic = synthetic.take(synthetic.t == fit.balanced.matches[0].focal)  # it has each partner once
    x = np.concatenate([real.x[imitated], synthetic.x])
    generated, ones = np.repeat([0, 1], [len(imitated), len(synthetic.t)]), np.ones(len(x))

    features = Features.of(fit.replicate.encoding)
    means = arm_means(x, generated, ones) * features.scale + features.centre
    scale = pooled_sd(x, generated)
    gaps = smd(x, generated, ones, scale)[0]
    table = pd.DataFrame(
        {
            "feature": features.names,
            "kind": features.kinds,
            "real": means[0],
            "synthetic": means[1],
            "smd": gaps,
        }
        | {"pooled_sd": scale * features.scale}
    )
    histograms = []
    numeric = sorted(fit.replicate.encoding.layout.numeric, key=lambda feature: -abs(gaps[feature]))
    for feature in numeric[:MOST_HISTOGRAMS]:
        values = x[:, feature].astype(float) * features.scale[feature] + features.centre[feature]
        histograms.append((features.names[feature], _histogram(*np.split(values, [len(imitated)]))))

    apart, yardstick = nearest_distances(real.x, synthetic.x, imitated, seed)
    exact = 1e-4  # standard deviations: above the rounding of single precision
    return Likeness(
        rows=rows,
        fresh=fit.balanced.fresh,
        arms=arms,
        imitated=len(imitated),
        auc=classifier_auc(x, generated, ones, seed),
        checked=len(apart),
        exact_copies=float(np.mean(apart <= exact)),
        near_copies=float(np.mean(apart <= max(exact, float(np.quantile(yardstick, NEAR))))),
        real_duplicates=float(np.mean(yardstick <= exact)),
        features=table,
        histograms=histograms,
    )


def _histogram(real: Floats, synthetic: Floats) -> pd.DataFrame:
    """Shares of rows. The end bins take in the tails, so that no axis gives away an extreme value."""
    low, high = np.percentile(real, [2, 98], method="nearest").clip(*inner_range(real))
    steps = len(np.unique(real.clip(low, high))) - 1
    half = (high - low) / steps / 2 if 0 < steps < 2 * BINS else 0  # a bin for each of a few values
    edges = np.histogram_bin_edges([low - half, high + half], steps + 1 if half else BINS)
    shares = {
        name: np.histogram(values.clip(low, high), edges)[0] / len(values)
        for name, values in (("real", real), ("synthetic", synthetic))
    }
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], **shares})
