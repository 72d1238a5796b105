"""A treatment rule, in its owner's words."""

import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pssam_lightning.core.types import Floats, Ints
from pssam_lightning.data.tables.cells import as_labels
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.inference.policy import Split, Tree, chosen_arms, tree_from_dict
from pssam_lightning.inference.variance import Estimate


@dataclass(frozen=True, repr=False)
class Rule:
    """A tree that gives each row an arm. Where no tree is shown to gain, it is the best single arm."""

    tree: Tree
    gain: Estimate  # of the trees that were tried, on rows that didn't shape them, net of the cost
    single: int  # the best single arm
    budget: float
    shares: list[float]  # of the training rows, in each leaf
    treatment: str
    arms: list[str]
    encoding: Encoding = field(compare=False)

    @property
    def has_splits(self) -> bool:
        return isinstance(self.tree, Split)

    @property
    def by_lot(self) -> bool:
        """Whether the budget won't stretch to everybody, and nothing shows who should come first."""
        return not self.has_splits and self.single > 0 and self.budget < 1

    def predict(self, X: Any) -> np.ndarray:
        """Each row's arm, by its label."""
        for note in self.encoding.notes(X):
            warnings.warn(note, stacklevel=2)
        return self.labels(self.encoding.transform(X))

    def labels(self, x: Floats) -> np.ndarray:
        """The same from encoded rows."""
        return as_labels(self._arms(x), self.arms).to_numpy()

    def _arms(self, x: Floats) -> Ints:
        if self.by_lot:
            # The last place goes by chance too, or a row that is asked about alone would never be treated.
            rng = np.random.default_rng(zlib.crc32(x.tobytes()))
            return self.single * (rng.permutation(len(x)) + rng.random() < self.budget * len(x))
        return chosen_arms(self.tree, x)

    @property
    def alternative(self) -> str:
        """What the gain is measured against."""
        given = f"{self.treatment} = {self.arms[self.single]}"
        if self.single and self.budget < 1:
            return f"{given} for {100 * self.budget:.3g}% of rows, drawn by lot"
        return f"{given} for everybody"

    def table(self) -> pd.DataFrame:
        """A row for each leaf."""
        leaves = [
            (" and ".join(path) or ("drawn by lot" if self.by_lot else "everybody"), self.arms[node])
            for path, node in _nodes(self.tree)
            if isinstance(node, int)
        ]
        return pd.DataFrame(leaves, columns=["rows", "arm"]).assign(share=self.shares)

    def __repr__(self) -> str:
        gain = f"{self.gain.value:z.3g} a row (95% interval {self.gain.low:z.3g} to {self.gain.high:z.3g})"
        if not self.has_splits:
            return f"{self.alternative}.\nNo tree was shown to do better: the held-out gain is {gain}."
        shares, lines = iter(self.shares), []
        for path, node in list(_nodes(self.tree))[1:]:
            lines.append(f"{'    ' * (len(path) - 1)}if {path[-1]}:")
            if isinstance(node, int):
                lines[-1] += f" {self.treatment} = {self.arms[node]} ({next(shares):.0%} of rows)"
        return "\n".join([*lines, f"The held-out gain is {gain}, against {self.alternative}."])

    def to_dict(self) -> dict[str, Any]:
        """Without the encoding, which the model holds."""
        return {
            key: value
            for key, value in asdict(replace(self, encoding=Encoding(()))).items()
            if key != "encoding"
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], encoding: Encoding) -> Rule:
        parts = {"tree": tree_from_dict(saved["tree"]), "gain": Estimate(**saved["gain"])}
        return cls(**{**saved, **parts, "encoding": encoding})


def _nodes(tree: Tree, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tree]]:
    """Each with the conditions that lead to it."""
    yield path, tree
    if isinstance(tree, Split):
        for words, branch in zip(tree.condition.words, (tree.yes, tree.no), strict=True):
            yield from _nodes(branch, (*path, words))
