"""This project on a benchmark. It is given x, t and y of the training rows, and nothing else."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.peers import save
from benchmarks.sets import Benchmark
from pssam_lightning import pipeline
from pssam_lightning.analysis.results import Result
from pssam_lightning.data.datasets.arrays import numbered
from pssam_lightning.data.datasets.npz import REQUIRED, NpzDataModule
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import DivergedError, InputError
from pssam_lightning.models.model import Model
from pssam_lightning.settings import Augment, Settings, model_settings

Answer = Callable[[Model, dict[str, float], np.ndarray], np.ndarray]
"""From one replicate's model, metrics and test covariates."""


def effects(model: Model, metrics: dict[str, float], x_test: np.ndarray) -> np.ndarray:
    return np.diff(model.predict_outcomes(numbered(x_test))).ravel()


def estimates(model: Model, metrics: dict[str, float], x_test: np.ndarray) -> np.ndarray:
    """[ATE or ATT; value, standard error, low, high, and 1 if supported]."""
    rows = [
        [effect + part for part in ("", "_se", "_low", "_high", "_supported")] for effect in ("ate", "att")
    ]
    return np.array([[metrics.get(key, np.nan) for key in keys] for keys in rows])


def fit(method: str, benchmark: Benchmark) -> Result:
    """`method` is a model and an augmentation, such as auto+pssam. The replicates train as one stack."""
    model, augment = method.split("+")
    settings = Settings(model=model_settings(model), augment=Augment(name=augment))
    if benchmark.labelled:
        x, t, y = (benchmark.train[key][..., 0] for key in ("x", "t", "yf"))
        return pipeline.run(TableDataModule.from_arrays(numbered(x), y, t, categorical=["x1"]), settings)
    with as_file(benchmark) as data:
        return pipeline.run(data, settings)


@contextmanager
def as_file(benchmark: Benchmark) -> Iterator[NpzDataModule]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.npz")
        np.savez(path, **{key: benchmark.train[key] for key in REQUIRED})
        yield NpzDataModule(path)


def _answers(method: str, benchmark: Benchmark, answer: Answer) -> list[np.ndarray | float]:
    if benchmark.labelled and benchmark.count > 1:  # each has levels of its own, so they can't stack
        parts = (benchmark.part(index, index + 1) for index in range(benchmark.count))
        return [one for part in parts for one in _answers(method, part, answer)]
    answers: list[np.ndarray | float] = [np.nan] * benchmark.count
    try:
        result = fit(method, benchmark)
    except (InputError, DivergedError) as error:
        if benchmark.count == 1:
            print(f"{method} gave no answer: {error}", flush=True)
            return answers
        # One replicate's refusal stops its whole stack, so look for it by halves.
        middle = benchmark.count // 2
        halves = benchmark.part(0, middle), benchmark.part(middle, benchmark.count)
        return [one for half in halves for one in _answers(method, half, answer)]
    for (number, metrics), model in zip(result.scores.iterrows(), result.models, strict=True):
        answers[number - 1] = answer(model, metrics.to_dict(), benchmark.test["x"][..., number - 1])
    return answers


def run(method: str, benchmark: Benchmark, answer: Answer, target: Path) -> None:
    start = time.perf_counter()
    answers = _answers(method, benchmark, answer)
    seconds = time.perf_counter() - start
    save(target, answers, [seconds / benchmark.count] * benchmark.count)
    print(f"{method} {target.stem}: {seconds:.1f} s", flush=True)
