"""Regions of the covariates whose outcomes are never seen, such as a site that returned none.

No weight makes other rows stand for these, so positivity fails there as it does where an arm is lacking.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from pssam_lightning.core.outcome import Outcome
from pssam_lightning.core.privacy import RARE
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.inference.incidence import Incidence
from pssam_lightning.inference.populations import POOR_OVERLAP
from pssam_lightning.inference.regions import EVIDENCE, SMALLEST, Box, RegionSearch, in_box


@dataclass(frozen=True)
class Unseen:
    arm: int | None  # whose outcomes; None for every arm's
    box: Box

    def holds(self, x: Floats) -> Flags:
        return in_box(x, self.box)


def seen_to_the_end(sample: Sample, outcome: Outcome) -> Flags:
    """The rows that have an outcome or, for a time to event, that were still followed at the horizon."""
    if isinstance(outcome, TimeToEvent):
        return sample.observed & (sample.follow_up[0] >= outcome.horizon)
    return sample.observed


def find_unseen(sample: Sample, outcome: Outcome) -> list[Unseen]:
    """In all the arms together, and then in each. Small regions count only if together they are not small."""
    found: list[Unseen] = []
    inside = np.zeros(len(sample), bool)
    for arm in (None, *range(sample.t.max() + 1)):
        rows = ~inside if arm is None else ~inside & (sample.t == arm)
        for box in _boxes(sample.take(rows), outcome):
            found.append(Unseen(arm, box))
            inside |= in_box(sample.x, box)
    return found if inside.mean() >= SMALLEST else []


def _boxes(sample: Sample, outcome: Outcome) -> list[Box]:
    """The search is against the share of rows that are seen, since a trend would learn the region itself.

    Clusters get no allowance, since the loss of a whole site is what is sought.
    """
    seen, lost = seen_to_the_end(sample, outcome), ~sample.observed
    if isinstance(outcome, TimeToEvent):
        lost |= outcome.lost(sample)
    searched, boxes = seen | lost, []  # an early event doesn't tell how long its row would have been followed
    for _ in range(round(1 / SMALLEST)):
        if np.sum(lost & searched) < RARE:
            break
        x, own = sample.x[searched], seen[searched]
        search = RegionSearch(x, own, None, RARE)
        box = search.best(np.full(len(x), own.mean()))
        if box is None:
            break
        inside = in_box(sample.x, box)
        # The far end of a steady rise in loss is ordinary, unless it holds many rows.
        counts = inside.mean() > POOR_OVERLAP or search.pays(box, _trend_outside(x, own, box))
        if isinstance(outcome, TimeToEvent):
            counts = counts and _due(sample, outcome, inside) - search.cost(box) > EVIDENCE
        if counts:
            boxes.append(box)
        searched &= ~inside
    return boxes


def _trend_outside(x: Floats, seen: Flags, box: Box) -> Floats:
    """Each row's chance of being seen, by a logistic regression on the box's columns in the rows outside."""
    outside, columns = ~in_box(x, box), x[:, sorted(box)]
    if not np.ptp(1 * seen[outside]):
        return np.full(len(x), seen[outside].mean())
    return LogisticRegression().fit(columns[outside], seen[outside]).predict_proba(columns)[:, 1]


def _due(sample: Sample, outcome: TimeToEvent, inside: Flags) -> float:
    """How many rows inside would be at risk at the horizon, had they been followed as the others were.

    It is next to none where events took nearly all, and then little is left unseen.
    """

    def event_free(rows: Flags) -> float:
        own = sample.take(rows & sample.observed)
        return float(Incidence.of(own, outcome.horizon).hazards.survival[-1]) if len(own) else 1.0

    seen = seen_to_the_end(sample, outcome)[~inside].mean()
    return float(inside.sum() * event_free(inside) * seen / max(event_free(~inside), seen, 1e-300))
