"""The training rows under each weighting whose balance is judged."""

from dataclasses import replace

from pssam_lightning.analysis.results import Fit
from pssam_lightning.core.sample import Sample
from pssam_lightning.core.types import Floats
from pssam_lightning.inference.populations import ATT


def smd_scale(fit: Fit, population: str) -> Floats:
    return fit.treated_sd if population == ATT else fit.pooled_sd


def samples(fit: Fit) -> dict[str, Sample]:
    """Before, matched (if any row found a partner) and augmented (unless augmentation is off).

    Where augmentation was skipped, the last is the table as exported, which has real rows only.
    """
    balanced = fit.balanced
    real = balanced.fold.sample
    found = {"before": real}
    if balanced.matched_weight.any():
        found["matched"] = replace(real, weight=balanced.matched_weight)
    if balanced.synthetic is not None:
        found["augmented"] = Sample.join([replace(real, weight=balanced.weight), balanced.synthetic])
    elif balanced.skipped:
        found["augmented"] = replace(real, weight=balanced.weight)
    return found
