"""One order of rows and features, whatever order they came in, so that every stage sees the same arrays.

It is a hash of the covariates' ranks. So it looks random, and it survives other units and other column
names. Arms, clusters, outcomes and weights only break ties, in that order. Hashes are combined by sums
that wrap round, which are exact in any order.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pssam_lightning.core.sample import Cohort, Sample
from pssam_lightning.core.types import Ints
from pssam_lightning.data.replicate import Replicate
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.features import Numbers

type Hashes = NDArray[np.uint64]


def canonical(replicate: Replicate, keep_columns: bool = False) -> Replicate:
    """With its training rows and its features in the canonical order, and its clusters numbered afresh."""
    train, encoding = replicate.train, replicate.encoding
    columns = [
        ranks(cells.read_numbers(column)[0]) if isinstance(part, Numbers) else cells.read_labels(column)[0]
        for part, (_, column) in zip(encoding.parts, train.covariates.items(), strict=True)
    ]
    order = _column_order(replicate, columns)
    if order and not keep_columns:
        replicate = with_feature_order(replicate, order)
    rows, sample = canonical_rows(replicate.train, [columns[position] for position in order], train.ids)
    covariates = train.covariates.take(rows).reset_index(drop=True)
    cohort = Cohort(**vars(sample), covariates=covariates, ids=train.ids[rows], given_order=rows.argsort())
    return replace(replicate, train=cohort)


def with_feature_order(replicate: Replicate, order: Sequence[int]) -> Replicate:
    """`order` lists the columns as their features are to stand."""
    encoding = replace(replicate.encoding, order=tuple(order))
    features = replicate.encoding.given_order[encoding.given_order.argsort()]
    train, test = replicate.train, replicate.test
    if test is not None:
        test = replace(test, x=test.x.take(features, axis=1))
    return replace(
        replicate, encoding=encoding, train=replace(train, x=train.x.take(features, axis=1)), test=test
    )


def canonical_rows(sample: Sample, columns: Sequence[Ints], ids: np.ndarray) -> tuple[Ints, Sample]:
    """The rows in canonical order, as places and as a sample. `columns` are the covariates' ranks."""
    covariates = np.zeros(len(sample), np.uint64)
    for column in columns:
        covariates = _hash(covariates, column)
    results = [sample.y] if sample.time is None else [sample.y, *sample.follow_up]
    design = (
        [sample.weight] if sample.known_propensity is None else [sample.weight, *sample.known_propensity.T]
    )
    names = pd.util.hash_array(ids, categorize=False)

    outcomes = _hash(covariates, *map(ranks, results))
    arms = _number_groups(sample.t, [covariates, outcomes], sample.t.max() + 1)[sample.t]
    keys: list[np.ndarray] = [covariates, arms]
    if sample.cluster is not None:
        hashes = [_hash(covariates, arms), _hash(outcomes, arms), _hash(outcomes, arms, *map(ranks, design))]
        sample = _renumbered(sample, sample.cluster, [*hashes, names])
        keys.append(np.asarray(sample.cluster))
    rows = np.lexsort([*keys, *results, *design, names][::-1])

    # Rows with the same covariates now stand together, sorted by outcome. Hashing their turns scatters them.
    covariates = covariates[rows]
    turn = np.arange(len(rows)) - np.searchsorted(covariates, covariates)
    rows = rows[np.argsort(_hash(covariates, turn), kind="stable")]
    return rows, sample.take(rows)


def ranks(values: np.ndarray) -> Ints:
    """Dense ranks. Missing values share the last."""
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def _column_order(replicate: Replicate, columns: Sequence[Ints]) -> list[int]:
    """Columns of one kind stand together, so that replicates keep one layout and can train as a stack."""
    train, encoding = replicate.train, replicate.encoding
    rows = np.zeros(len(train), np.uint64)
    for column in columns:
        rows += _hash(column)
    arms = _number_groups(train.t, [rows], train.t.max() + 1)[train.t]
    outcomes = _hash(rows, arms, ranks(train.y))
    numeric, keys = set(encoding.layout.numeric), []
    for part, span, column in zip(encoding.parts, encoding.spans, columns, strict=True):
        kind = span.start not in numeric, span.stop - span.start
        hashed = _hash(column)
        largest = float(train.x[:, span].max(initial=0))  # tells a number from its logarithm
        keys.append(
            (kind, int(_mix(rows + hashed).sum()), largest, int(_mix(outcomes + hashed).sum()), part.name)
        )
    return sorted(range(len(keys)), key=keys.__getitem__)


def _renumbered(sample: Sample, cluster: Ints, hashes: Sequence[Hashes]) -> Sample:
    """With its clusters and strata numbered by the hashes of their rows."""
    if sample.strata is None:
        return replace(sample, cluster=_number_groups(cluster, hashes, cluster.max() + 1)[cluster])
    totals = [_totals(cluster, each, len(sample.strata)) for each in hashes]
    strata = ranks(sample.strata)
    strata = _number_groups(strata, totals, strata.max() + 1)[strata]
    order = np.lexsort([totals[0], strata, *totals[1:]][::-1])
    return replace(sample, cluster=order.argsort()[cluster], strata=strata[order])


def _number_groups(groups: Ints, hashes: Sequence[Hashes], count: int) -> Ints:
    """A new number for each group, from its members and not its label. Later hashes break ties."""
    return np.lexsort([_totals(groups, each, count) for each in reversed(hashes)]).argsort()


def _totals(groups: Ints, hashes: Hashes, count: int) -> Hashes:
    totals = np.zeros(count, np.uint64)
    np.add.at(totals, groups, _mix(hashes))
    return totals


def _hash(*columns: np.ndarray) -> Hashes:
    """Of whole numbers, row by row."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = _mix(hashes + column.astype(np.uint64))
    return hashes


def _mix(values: Hashes) -> Hashes:
    """A step of the generator SplitMix64."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))
