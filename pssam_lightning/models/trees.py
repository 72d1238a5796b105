"""scikit-learn's trees as tensors, which can be saved without a pickle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pssam_lightning.models.base import State

NODE_PARTS = {"feature": np.int32, "left": np.int32, "right": np.int32, "threshold": float, "value": float}


def tensors(trees: Sequence[Any]) -> State:
    """Each is [tree, node]. A leaf leads to itself, so that every path can take the same number of steps."""
    shape = len(trees), max(tree.node_count for tree in trees)
    arrays: dict[str, np.ndarray] = {name: np.zeros(shape, kind) for name, kind in NODE_PARTS.items()}
    for index, tree in enumerate(trees):
        nodes, leaf = np.arange(tree.node_count), tree.children_left < 0
        arrays["feature"][index, nodes] = np.where(leaf, 0, tree.feature)
        arrays["left"][index, nodes] = np.where(leaf, nodes, tree.children_left)
        arrays["right"][index, nodes] = np.where(leaf, nodes, tree.children_right)
        arrays["threshold"][index, nodes] = tree.threshold
        arrays["value"][index, nodes] = tree.value[:, 0, 0]
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def leaves(state: State, output: int, x: Tensor, depth: int) -> Tensor:
    """[fold, tree, row], from nodes [fold, output, tree, node] and x [fold, row, feature]."""
    feature, threshold = state["feature"][:, output].long(), state["threshold"][:, output]
    children = torch.stack([state[side][:, output] for side in ("right", "left")], 3).flatten(2).long()
    columns = x.mT.to(threshold.dtype, memory_format=torch.contiguous_format)
    node = torch.zeros(*feature.shape[:2], x.shape[1], dtype=torch.long)  # [fold, tree, row]
    for _ in range(depth):
        below = columns.gather(1, feature.gather(2, node)) <= threshold.gather(2, node)
        node = children.gather(2, node.mul_(2).add_(below))
    return state["value"][:, output].gather(2, node)
