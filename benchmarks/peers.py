"""The peers, at their defaults. This runs in their own interpreter, so it imports nothing of the package.

Its arguments are a method and some (input, output) pairs of .npz files.
"""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

# On a busy machine LightGBM's threads spin, and take far longer than one thread for the same trees.
LIGHTGBM = {"verbose": -1, "random_state": 0, "n_jobs": 1}

Task = Callable[..., np.ndarray]
"""From one replicate's x, t, y and x_test to the answer."""


def is_binary(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all())


def causal_forest() -> Task:
    from econml.dml import CausalForestDML

    def effects(x, t, y, x_test):
        forest = CausalForestDML(discrete_treatment=True, discrete_outcome=is_binary(y), random_state=0)
        return forest.fit(y, t, X=x).effect(x_test).ravel()

    return effects


def x_learner() -> Task:
    from econml.metalearners import XLearner
    from lightgbm import LGBMRegressor

    def effects(x, t, y, x_test):
        return XLearner(models=LGBMRegressor(**LIGHTGBM)).fit(y, t, X=x).effect(x_test)

    return effects


def bcf() -> Task:
    from stochtree import BCFModel

    def effects(x, t, y, x_test):
        model = BCFModel()
        model.sample(X_train=x, Z_train=t.astype(float), y_train=y, general_params={"random_seed": 0})
        return model.predict(X=x_test, Z=np.ones(len(x_test)), type="mean", terms="cate")

    return effects


def catenets() -> Task:
    from catenets.models.jax import TARNet

    def effects(x, t, y, x_test):
        model = TARNet(binary_y=is_binary(y))
        model.fit(x, y, t)
        return np.asarray(model.predict(x_test)).ravel()

    return effects


def doubleml() -> Task:
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier, LGBMRegressor

    def intervals(x, t, y, x_test):
        """[ATE or ATT, part], as in `ours.estimates`. The ATT reuses the ATE's predictions."""
        np.random.seed(0)  # noqa: NPY002 (DoubleML draws its folds from the global generator)
        data = DoubleMLData.from_arrays(x, y, t)
        outcome = LGBMClassifier if is_binary(y) else LGBMRegressor
        learners = outcome(**LIGHTGBM), LGBMClassifier(**LIGHTGBM)
        ate = DoubleMLIRM(data, *learners).fit()
        predictions = {name: values[:, :, 0] for name, values in ate.predictions.items()}
        att = DoubleMLIRM(data, *learners, score="ATTE").set_sample_splitting(ate.smpls)
        att.fit(external_predictions={"d": predictions})
        return np.array([[*fit.coef, *fit.se, *fit.confint().iloc[0], 1] for fit in (ate, att)])

    return intervals


def least_squares() -> Task:
    from statsmodels.api import OLS

    def intervals(x, t, y, x_test):
        """The treatment's coefficient, with the classical interval, stands for the ATE and the ATT."""
        fit = OLS(y, np.column_stack([t, np.ones(len(t)), x])).fit()
        return np.tile([fit.params[0], fit.bse[0], *fit.conf_int()[0], 1], (2, 1))

    return intervals


def causalml(replace: bool) -> Task:
    import pandas as pd
    from causalml.match import NearestNeighborMatch

    def matched_rows(x, t, y, x_test):
        """The first covariate is the score to match on."""
        frame = pd.DataFrame({"t": t, "score": x[:, 0]})
        matcher = NearestNeighborMatch(replace=replace, random_state=0)
        return np.array(len(matcher.match(frame, "t", ["score"])))

    return matched_rows


PEERS: dict[str, Callable[[], Task]] = {
    "causal_forest": causal_forest,
    "x_learner": x_learner,
    "bcf": bcf,
    "catenets": catenets,
    "doubleml": doubleml,
    "least_squares": least_squares,
    "causalml_replace": lambda: causalml(replace=True),
    "causalml_no_replace": lambda: causalml(replace=False),
}


def save(path: Path, answers: Sequence[np.ndarray | float], seconds: Sequence[float]) -> None:
    """Write and then rename, so that an interrupted run leaves nothing that passes for a result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, answers=np.stack(np.broadcast_arrays(*answers), axis=-1), seconds=seconds)
    partial.replace(path)


def main(method: str, *paths: str) -> None:
    """Inputs hold x, t, y and x_test, and outputs `answers` and `seconds`. The replicate is the last axis."""
    task = PEERS[method]()
    warnings.simplefilter("ignore")
    for source, target in zip(paths[::2], paths[1::2], strict=True):
        with np.load(source) as file:
            x, t, y, x_test = (np.moveaxis(file[key], -1, 0) for key in ("x", "t", "y", "x_test"))
        answers, seconds = [], []
        for arrays in zip(x.astype(float, order="C"), t.astype(int), y, x_test, strict=True):
            start = time.perf_counter()
            try:
                answers.append(task(*arrays))
            except (ValueError, UnboundLocalError) as error:  # a fold with no event; CATENets diverging
                print(f"{method} failed: {error}", flush=True)
                answers.append(np.nan)
            seconds.append(time.perf_counter() - start)
        save(Path(target), answers, seconds)
        print(f"{method} {Path(target).stem}: {sum(seconds):.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
