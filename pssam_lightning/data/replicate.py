"""One realisation or split of a data set."""

from dataclasses import dataclass

from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.types import Flags, Floats
from pssam_lightning.data.tables.encoding import Encoding


@dataclass(frozen=True)
class Truth:
    """What only a benchmark knows. It is for scores, and never reaches a fit."""

    effect: Floats | None = None  # mu1 - mu0 of the test rows
    noisy_effect: Floats | None = None  # y1 - y0 of the test rows
    randomised: Flags | None = None  # of the test rows
    train_ate: float | None = None  # of the training rows, which the intervals are about
    train_att: float | None = None
    sources: Floats | None = None  # hidden sources of the training rows


@dataclass(frozen=True)
class Replicate:
    number: int  # from 1
    encoding: Encoding  # fitted on the training rows
    train: Cohort
    test: Cohort | None = None
    truth: Truth = Truth()
