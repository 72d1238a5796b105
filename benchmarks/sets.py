"""The sets that every method is given, and the cache of what each answered."""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import cohorts, confounders, grammar

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / "benchmarks" / "cache"
FIRST_SEED = 1000  # lower seeds are for development

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Benchmark:
    """Training and test arrays in the format of `dataset=npz`: the replicate is the last axis."""

    name: str
    train: Arrays
    test: Arrays
    labelled: bool = False  # the first covariate is a category's code

    @classmethod
    def load(cls, folder: Path, name: str) -> Benchmark:
        return cls(name, *(dict(np.load(folder / f"{name}.{part}.npz")) for part in ("train", "test")))

    @classmethod
    def simulate(
        cls,
        kind: str,
        rows: int,
        count: int,
        covariates: int = 15,
        first: int = FIRST_SEED,
        variation: float = 1,
    ) -> Benchmark:
        draws = [cohorts.draw(kind, rows, first + i, covariates, variation) for i in range(count)]

        def stack(field: str) -> np.ndarray:
            return np.stack([getattr(draw, field) for draw in draws], axis=-1)

        train = {"yf": stack("y"), **{key: stack(key) for key in ("x", "t", "mu0", "mu1")}}
        effect = stack("effect_test")
        return cls(f"{kind}-{rows}", train, {"x": stack("x_test"), "mu0": 0 * effect, "mu1": effect})

    @classmethod
    def confounded(cls, kind: str, count: int) -> Benchmark:
        draws = [confounders.draw(kind, FIRST_SEED + i) for i in range(count)]
        x, t, y = (np.stack(arrays, axis=-1) for arrays in zip(*draws, strict=True))
        train = {"x": x.astype(np.float32), "t": t, "yf": y, "mu0": 0 * y, "mu1": 0 * y}
        return cls(kind, train, {"x": train["x"][:0]}, confounders.CONFOUNDERS[kind].labelled)

    @classmethod
    def of_grammar(cls, count: int, first: int = FIRST_SEED) -> Benchmark:
        draws = [grammar.draw(first + i) for i in range(count)]
        x, t, y, effect = (np.stack(arrays, axis=-1) for arrays in zip(*draws, strict=True))
        train = {"x": x.astype(np.float32), "t": t, "yf": y, "mu0": 0 * y, "mu1": effect}
        return cls("grammar", train, {"x": train["x"][:0]})

    @property
    def count(self) -> int:
        return self.train["t"].shape[-1]

    def part(self, start: int, stop: int | None) -> Benchmark:
        train, test = (
            {key: values[..., start:stop] for key, values in half.items() if values.ndim > 1}
            for half in (self.train, self.test)
        )
        return Benchmark(self.name, train, test, self.labelled)

    def with_dummies(self) -> np.ndarray:
        """The training covariates, with a 0/1 column for each level of a category."""
        x = self.train["x"]
        if not self.labelled:
            return x
        return np.concatenate([x[:, :1] == np.unique(x[:, 0])[:, None], x[:, 1:]], axis=1)

    def cached(self, method: str) -> Path:
        """Keyed by the outcomes too, so that an answer is never scored against other data."""
        digest = hashlib.sha256(self.train["yf"].astype(np.float32).tobytes()).hexdigest()[:8]
        return CACHE / method / f"{self.name}-{digest}.npz"

    def answers(self, method: str) -> np.ndarray | None:
        """What the method answered, NaN where it failed or refused. None if it hasn't run."""
        path = self.cached(method)
        return np.load(path)["answers"] if path.exists() else None


def run_peer(python: Path, method: str, sets: Sequence[Benchmark], timeout: float | None = None) -> None:
    """The peer is given no truth. One process serves all the sets, since a peer takes seconds to import."""
    if not sets:
        return
    if not python.exists():
        sys.exit(f"There is no {python}. Install benchmarks/requirements.txt there, or give --peers.")
    command = [python.absolute(), "-m", "benchmarks.peers", method]
    with tempfile.TemporaryDirectory() as folder:
        for one in sets:
            path = Path(folder, f"{one.name}.npz")
            np.savez(path, x=one.with_dummies(), t=one.train["t"], y=one.train["yf"], x_test=one.test["x"])
            command += [path, one.cached(method)]
        subprocess.run(command, cwd=ROOT, check=True, timeout=timeout)


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every benchmark has."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--peers", type=Path, default=ROOT / ".venv-peers/bin/python", help="their Python")
    options.add_argument("--rscript", type=Path, default="Rscript", help="of an R that has grf")
    options.add_argument("--no-write", dest="write", action="store_false", help="leave the docs as they are")
    return options
