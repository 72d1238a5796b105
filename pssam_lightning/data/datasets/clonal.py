"""A simulated clonal population, standing in for S. aureus isolates that can't be shipped."""

import numpy as np
from scipy.special import expit

from pssam_lightning.core.types import Ints

BASE_SHARES = (0.36, 0.14, 0.2, 0.3)  # A, C, G, T: the genome is rich in A and T
COMPLEXES = 15
ISOLATES_PER_TYPE = 6
FOUNDER_DISTANCE = 0.005  # the share of sites at which a complex's founder differs from its ancestor
MUTABLE = 1 / 3  # the share of sites that can change


def simulate(isolates: int, sites: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Bases from 0 to 3, [isolate, site], and whether each isolate is resistant.

    Sequence types form a tree: a few distant founders, each with variants a mutation or two away.
    The odds of resistance are inherited along it, so lineage predicts resistance without fixing it.
    """
    types = COMPLEXES + isolates // ISOLATES_PER_TYPE
    sequences = np.tile(rng.choice(4, sites, p=BASE_SHARES).astype(np.int8), (types, 1))
    mutable = rng.permutation(sites)[: round(MUTABLE * sites)]
    popularity = 1 / np.arange(1, types + 1)
    logits = rng.normal(-0.7, 1.5, types)
    for child in range(1, types):
        parent = rng.choice(child, p=popularity[:child] / popularity[:child].sum())
        founder = child < COMPLEXES
        changed = rng.choice(mutable, 1 + rng.poisson(FOUNDER_DISTANCE * sites if founder else 0.5))
        sequences[child] = sequences[parent]
        # Adding 2 is a transition (A and G, C and T), the commonest change.
        shifts = rng.choice([1, 2, 3], len(changed), p=[0.15, 0.7, 0.15])
        sequences[child, changed] = (sequences[child, changed] + shifts) % 4
        if not founder:
            logits[child] = rng.normal(logits[parent], 0.5)
    sampled = rng.choice(types, isolates, p=popularity / popularity.sum())
    return sequences[sampled], rng.binomial(1, expit(logits[sampled]))
