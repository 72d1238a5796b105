"""The rows behind a DataLoader: each once and in a repeatable order, however it shuffles or drops them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from pssam_lightning.errors import InputError

COLUMNS = ("x", "t", "y", "mu0", "mu1")
BATCH = "A batch must be (x, t, y) or (x, t, y, mu0, mu1), or a dict with those keys."
Columns = dict[str, np.ndarray]


def read_loaders(loaders: Any, source: str) -> Columns:
    """From what a `*_dataloader` hook returns: a DataLoader, several, or any iterable of batches."""
    several = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    if not (isinstance(several, list | tuple) and all(isinstance(one, data.DataLoader) for one in several)):
        several = [loaders]
    return _joined([rows for loader in several if (rows := _read(loader, source))], source)


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Each row's bytes, which sort and compare even where a value is missing."""
    table = np.ascontiguousarray(np.column_stack([part.reshape(len(part), -1) for part in columns]), float)
    return table.view(f"V{table.strides[0]}").ravel()


def _read(loader: Any, source: str) -> Columns:
    if not isinstance(loader, Iterable):
        raise InputError(f"{source} returns a {type(loader).__name__}. It must return a DataLoader.")
    batches = _plain(loader, source) if isinstance(loader, data.DataLoader) else loader
    if iter(batches) is batches:  # a generator can be read only once
        batches = list(batches)
    first, second = (_joined([_columns(batch, source) for batch in batches], source) for _ in range(2))
    if not first or not second:
        return first
    keys, again = row_keys(first.values()), row_keys(second.values())
    if np.array_equal(keys, again):
        return first
    if not np.array_equal(np.sort(keys), np.sort(again)):
        raise InputError(f"{source} gives other rows on each pass. It must give every row once, as it is.")
    return {name: values[np.argsort(keys)] for name, values in first.items()}


def _plain(loader: data.DataLoader, source: str) -> data.DataLoader:
    """The same data set and collation, without sampling, `drop_last` or workers."""
    dataset, collate = loader.dataset, loader.collate_fn
    if isinstance(dataset, data.IterableDataset):
        return data.DataLoader(dataset, loader.batch_size, collate_fn=collate)
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    rows = _positions(sampler, source)
    if loader.batch_sampler is None and not isinstance(sampler, data.BatchSampler):
        return data.DataLoader(dataset, None, sampler=rows, collate_fn=collate)  # each item is a batch
    batches = data.BatchSampler(rows, 1024, drop_last=False)
    if loader.batch_sampler is None:
        return data.DataLoader(dataset, None, sampler=batches, collate_fn=collate)
    return data.DataLoader(dataset, batch_sampler=batches, collate_fn=collate)


def _positions(sampler: Any, source: str) -> Sequence[int]:
    """The items that a sampler draws from."""
    if type(sampler) is data.BatchSampler:
        return _positions(sampler.sampler, source)
    if isinstance(sampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero().ravel().tolist()
    first, second = (sorted(int(i) for drawn in sampler for i in np.ravel(drawn)) for _ in range(2))
    if first != second or len(set(first)) < len(first):
        raise InputError(
            f"{source} has a {type(sampler).__name__} that repeats or skips rows. Leave the sampler out: "
            "every row must count once."
        )
    return first


def _columns(batch: Any, source: str) -> Columns:
    if isinstance(batch, list | tuple) and len(batch) in (3, 5):
        batch = dict(zip(COLUMNS, batch, strict=False))
    if not (isinstance(batch, Mapping) and set(COLUMNS[:3]) <= batch.keys()):
        size = f" of {len(batch)}" if isinstance(batch, list | tuple | Mapping) else ""
        raise InputError(f"{source} yields a {type(batch).__name__}{size}. {BATCH}")
    columns = {name: _array(batch[name]) for name in COLUMNS if name in batch}
    single = columns["t"].ndim == 0  # a row that no loader has batched
    columns = {name: values[None] if single else np.atleast_1d(values) for name, values in columns.items()}
    rows = len(columns["t"])
    for name, values in columns.items():
        if len(values) != rows or values.ndim > 2 or (name != "x" and values.size != rows):
            raise InputError(
                f"{name} in {source} has shape {values.shape} in a batch of {rows} rows. "
                "x must be [row, covariate], and the others [row]."
            )
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} in {source} isn't numeric. For text, use dataset=table.")
    return {name: values.reshape(rows, -1).astype(float) for name, values in columns.items()} if rows else {}


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().double().numpy() if torch.is_tensor(values) else np.asarray(values)


def _joined(parts: Sequence[Columns], source: str) -> Columns:
    parts = [part for part in parts if part]
    if len({tuple((name, values.shape[1]) for name, values in part.items()) for part in parts}) > 1:
        raise InputError(f"The batches of {source} differ in their columns. {BATCH}")
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
