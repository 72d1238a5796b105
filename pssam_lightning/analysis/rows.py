"""Which rows were used, and what was missing in them."""

import numpy as np
import pandas as pd

from pssam_lightning.core.study import Study
from pssam_lightning.data.replicate import Replicate


def rows_table(study: Study, replicate: Replicate) -> pd.DataFrame:
    arms = len(study.arms)
    parts = [
        (f"Left out: {gone.reason}", *(gone.by_arm or [0] * arms), gone.neither) for gone in study.exclusions
    ]
    for name, cohort in (("Held out for testing", replicate.test), ("Used", replicate.train)):
        if cohort is not None:
            parts.append((name, *np.bincount(cohort.t, minlength=arms), 0))
    names = [name.removeprefix("with ") for name in study.arm_names]
    table = pd.DataFrame(parts, columns=["rows", *names, "neither"]).set_index("rows")
    table = table[[*names[1:], names[0], "neither"]]
    table = pd.concat([table.sum().to_frame("Read").T, table])
    return table.assign(total=table.sum(axis=1)).reset_index(names="rows")


def missing_table(study: Study, replicate: Replicate) -> pd.DataFrame:
    """The covariates that have gaps, most first."""
    rows = sum(len(cohort.t) for cohort in (replicate.train, replicate.test) if cohort is not None)
    gaps = sorted(study.missing.items(), key=lambda gap: -gap[1])
    return pd.DataFrame(
        [(name, count, count / rows) for name, count in gaps if count],
        columns=["covariate", "missing", "share"],
    )
