"""Independent components of a table, and how many it may have."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import fastica
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from pssam_lightning.core.types import Floats, Ints

RANK_TOLERANCE = 1e-5  # an axis with this share of the first one's spread holds only rounding error
GAP = 2.0  # a fall in variance by this factor may be the step from signal down to noise
MOST_GAPS = 2
ITERATIONS = 150
STARTS = 40  # over the components, and at least three
# Weights of the odd and the even term in Hyvärinen's (1998) approximation of negentropy.
ODD, EVEN = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)


@dataclass(frozen=True)
class Axes:
    """A table's leading principal axes, as many as its rank allows."""

    whitening: Floats  # [feature, axis]: gives centred rows unit variance along each axis
    variances: Floats

    @classmethod
    def of(cls, centred: Floats, most: int) -> Axes:
        _, sizes, directions = randomized_svd(centred, min(most, *centred.shape), random_state=0)
        kept = sizes > RANK_TOLERANCE * sizes[0]
        spread = sizes[kept] / np.sqrt(len(centred))
        return cls(directions[kept].T / spread, spread**2)

    def likely_counts(self) -> list[int]:
        """Numbers of sources worth trying, in rising order: at the widest gaps in variance, and all."""
        falls = self.variances[:-1] / self.variances[1:]
        widest = np.argsort(-falls)[:MOST_GAPS]
        return [*sorted(int(place) + 1 for place in widest if falls[place] > GAP), len(self.variances)]


def unmix(centred: Floats, whitening: Floats, rng: np.random.Generator) -> tuple[Floats, bool]:
    """Weights from features to components, least Gaussian first, and whether FastICA converged.

    It can't converge on Gaussian sources. Its last step is still a rotation, which loses nothing.
    """
    white, count = centred @ whitening, whitening.shape[1]
    if count < 2:
        return whitening, True
    rotations = []
    for _ in range(max(3, STARTS // count)):  # sources with two modes give the contrast false peaks
        start = rng.standard_normal((count, count))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            _, rotation, _, steps = fastica(
                white, whiten=False, fun=_contrast, max_iter=ITERATIONS, w_init=start, return_n_iter=True
            )
        rotations.append((rotation.T, bool(steps < ITERATIONS)))
        if steps == ITERATIONS:
            break
    rotation, converged = max(rotations, key=lambda tried: _negentropy(white @ tried[0]).sum())
    weights = whitening @ rotation[:, np.argsort(-_negentropy(white @ rotation))]
    return weights, converged


def _departures(z: Floats, bell: Floats) -> tuple[Floats, Floats]:
    """How far each column is from a Gaussian, in asymmetry and in peakedness."""
    return (z * bell).mean(0), bell.mean(0) - 0.5**0.5


def _negentropy(z: Floats) -> Floats:
    odd, even = _departures(z, np.exp(-z * z / 2))
    return ODD * odd**2 + EVEN * even**2


def _contrast(components: Floats) -> tuple[Floats, Floats]:
    """The slope of each component's negentropy, and its mean derivative.

    FastICA's usual contrasts are even, and miss a source that is skewed but has Gaussian tails.
    """
    z = components.T
    square = z * z
    bell = np.exp(-square / 2)
    odd, even = _departures(z, bell)
    odd, even = ODD * odd, EVEN * even
    size = np.sqrt(np.hypot(odd, even)) + 1e-12
    slope = (odd * (1 - square) - even * z) * bell / size
    derivative = (-(2 * odd * z + even) * bell / size - z * slope).mean(0)
    return slope.T, derivative


def correlations(first: Floats, second: Floats) -> Floats:
    """Of each column of `first` with each of `second`; 0 for a constant one."""
    first, second = first - first.mean(0), second - second.mean(0)
    sizes = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return first.T @ second / sizes.clip(1e-12)


def pair_up(first: Floats, second: Floats) -> tuple[Ints, Ints, Floats]:
    """Columns of each that match one to one, and each pair's correlation."""
    correlation = correlations(first, second)
    ours, theirs = linear_sum_assignment(np.abs(correlation), maximize=True)
    return ours, theirs, correlation[ours, theirs]
