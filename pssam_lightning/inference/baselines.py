"""Effects that need no outcome model: crude, weighted and matched."""

from collections.abc import Sequence

import numpy as np

from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.inference.balance import arm_shares
from pssam_lightning.inference.matching import Matches
from pssam_lightning.inference.populations import own_arm
from pssam_lightning.inference.variance import Estimate, Sampling, normal_interval


def weighted_effect(sample: Sample, weight: Floats, arm: int = 1) -> Estimate:
    """An arm's weighted mean of observed outcomes, less the control's. The weights are taken as known."""
    t, y = sample.t, np.nan_to_num(sample.y)
    shares = arm_shares(t, weight * sample.observed)
    means = shares @ y
    influence = len(t) * (shares[arm] - shares[0]) * (y - means[t])
    return Sampling.of(sample).interval(float(means[arm] - means[0]), influence)


def matched_effect(
    t: Ints,
    y: Floats,
    outcomes: Floats,
    directions: Sequence[Matches],
    replace: bool,
    strata: Ints | None = None,
) -> Estimate | None:
    """The mean effect over the matched focal rows of one or both arms; None with fewer than two.

    Predicted `outcomes`, [row, arm], correct for what still differs between partners (Abadie and Imbens,
    2011). The variance is theirs (2006), for the population's effect, with shared ties.
    """
    pairs = [(m, y - outcomes[:, 1 - m.focal]) for m in directions]
    gaps = np.concatenate([(2 * m.focal - 1) * (rest[m.rows] - m.partner_mean(rest)) for m, rest in pairs])
    if len(gaps) < 2:
        return None
    # Each outcome's noise enters the estimate with weight `total` squared. The spread of the gaps
    # already holds `counted` of that, and the rest comes from rows that are used more than once.
    total = sum(m.weight for m in directions)
    counted = sum(m.received(1 / m.sizes**2) + np.bincount(m.rows, minlength=len(t)) for m in directions)
    repeats = 1 if replace else len(directions)  # without replacement both directions find the same pairs
    variance = repeats * np.sum((gaps - gaps.mean()) ** 2)
    groups = np.zeros(len(t), int) if strata is None else strata
    residuals = y - own_arm(outcomes, t)
    for arm in (t == 0, t == 1):
        noise = _local_variance(residuals[arm], directions[0].score[arm], groups[arm])
        variance += np.maximum(np.square(total) - repeats * counted, 0)[arm] @ noise
    return normal_interval(gaps.mean(), np.sqrt(variance) / len(gaps))


def _local_variance(y: Floats, score: Floats, groups: Ints) -> Floats:
    """Each outcome's variance given its score, from the rows that tie with it or else lie nearest."""
    order = np.lexsort((score, groups))
    y, score, groups = y[order] - y.mean(), score[order], groups[order]
    opens = np.append(True, (np.diff(score) != 0) | (np.diff(groups) != 0))
    run = np.cumsum(opens) - 1
    sizes = np.bincount(run)
    means = np.bincount(run, y) / sizes
    gaps = np.where(np.diff(groups[opens]) == 0, np.diff(score[opens]), np.finfo(float).max)
    nearest = np.where(np.append([np.inf], gaps)[run] <= np.append(gaps, [np.inf])[run], run - 1, run + 1)
    tied = sizes[run] > 1
    partner = np.where(tied, run, nearest)
    variance = np.empty(len(y))
    variance[order] = (y - means[partner]) ** 2 * sizes[partner] / (sizes[partner] + np.where(tied, -1, 1))
    return variance
