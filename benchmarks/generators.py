"""The peers that generate rows, at their defaults. This runs in their own interpreter.

Its arguments are a method, an .npz file of the rows to imitate, and one to write.
"""

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

Draw = Callable[[pd.DataFrame, int], pd.DataFrame]


def arf() -> Draw:
    from arfpy.arf import arf as forests

    np.in1d = np.isin  # noqa: NPY201 (arfpy calls it by the name that numpy 2.4 removed)

    def draw(real: pd.DataFrame, count: int) -> pd.DataFrame:
        model = forests(real, verbose=False)
        model.forde()
        return model.forge(count)

    return draw


def smote() -> Draw:
    from imblearn.over_sampling import SMOTENC

    def draw(real: pd.DataFrame, count: int) -> pd.DataFrame:
        """It insists on a second class, which plays no part in the rows that it makes."""
        rows, classes = pd.concat([real, real.head(1)], ignore_index=True), np.r_[np.ones(len(real), int), 0]
        sampler = SMOTENC("auto", sampling_strategy={1: len(real) + count})
        return sampler.fit_resample(rows, classes)[0].tail(count)

    return draw


GENERATORS = {"arf": arf, "smote": smote}


def main(method: str, source: str, target: str) -> None:
    draw = GENERATORS[method]()
    warnings.simplefilter("ignore")
    np.random.seed(0)  # noqa: NPY002 (both draw from the global generator)
    with np.load(source) as file:  # arfpy looks columns up by number, so they get no names
        real, count = pd.DataFrame(file["x"]), int(file["count"])
        real = real.astype(dict.fromkeys(real.columns[file["numbers"] :], "category"))
    start = time.process_time()
    rows = draw(real, count)
    np.savez(target, x=rows.to_numpy(float), seconds=time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
