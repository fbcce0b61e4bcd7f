"""The axes along which draws are offered steps: all of them or, in many dimensions, a telling few.

Axes that were fitted to some draws suit those too well. The variance along each is then too high by about the
dimension over the ESS, which right draws would be blamed for. So each third of a chain steps along the axes
of the third before it, and an axis of a wide space is fitted to nothing but its length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._assertions.joint_draws.frames import axes_of
from bothways._core.draws import Draws
from bothways._core.quantities import LEAST_SD
from bothways._core.target import Unconstrained
from bothways._judge.weights import live_points

MOST_DIMENSIONS = 200  # Each costs two evaluations of the density at every draw.
_FOLDS = 3  # With two, the errors of each would feed the other's axes, and so be alike.
_DRAWS_PER_AXIS = 3  # With fewer in a fold, correlations are not fitted.
# Of a wide space, so many axes of each kind are tested.
_SUSPECTS, _SCALARS, _SUMS, _INTEGERS = 12, 8, 6, 8
_SCORED = 1000  # Draws, at which the gradient is taken.


@dataclass(frozen=True)
class Steps:
    """Some axes, and where the draws lie.

    Attributes
    ----------
    axes
        Shaped (fold, axis, coordinate), each about one sd long. That of an integer is a step of one.
    folds
        The fold of each draw.
    places
        Shaped (draw, coordinate), in sds from the middle.
    moved
        Shaped (axis, coordinate): which places a step changes.
    names
        One for each axis.
    candidates
        How many axes these were chosen from.
    """

    axes: np.ndarray
    folds: np.ndarray
    places: np.ndarray
    moved: np.ndarray
    names: Sequence[str]
    candidates: int


def steps_for(space: Unconstrained, vectors: np.ndarray, inside: np.ndarray, draws: Draws) -> Steps:
    """Return the steps for the draws that are ``inside`` the support, whose coordinates are ``vectors``."""
    weights = np.ones(len(vectors)) if draws.weights is None else draws.weights.ravel()[inside]
    if len(space.names) > MOST_DIMENSIONS:
        return _telling(space, vectors, evenly(weights, min(_SCORED, len(vectors))))
    # A nested run is sorted by its density, so a stretch of it does not follow the posterior.
    is_sorted = live_points(draws.weights) is not None
    times = np.arange(draws.count) % draws.shape[1]
    folds = (times % _FOLDS if is_sorted else times * _FOLDS // draws.shape[1])[inside]
    return _whitened(space, vectors, folds, evenly(weights, len(vectors)))


def evenly(weights: np.ndarray, count: int) -> np.ndarray:
    """Return so many rows of equal weight, by systematic resampling."""
    rows = weights.cumsum().searchsorted((np.arange(count) + 0.5) / count * weights.sum())
    return rows.clip(max=len(weights) - 1)


def _whitened(space: Unconstrained, vectors: np.ndarray, folds: np.ndarray, even: np.ndarray) -> Steps:
    """An axis near each coordinate, along which the draws are uncorrelated."""
    whole, middle = space.whole, np.median(vectors[even], axis=0)
    axes, places = [], np.zeros(vectors.shape, np.float32)
    for fold in range(_FOLDS):
        rows = even[folds[even] == (fold - 1) % _FOLDS]
        is_enough = len(np.unique(rows)) > _DRAWS_PER_AXIS * len(whole)
        axes.append(axes_of(vectors[rows if is_enough else even], whole, slanted=is_enough))
        own = folds == fold
        places[own] = np.linalg.solve(axes[-1].T, (vectors[own] - middle).T).T.clip(-1e30, 1e30)
    places /= np.where(whole, places.std(axis=0).clip(LEAST_SD), 1)
    return Steps(np.array(axes), folds, places, np.eye(len(whole), dtype=bool), space.names, len(whole))


def _telling(space: Unconstrained, vectors: np.ndarray, even: np.ndarray) -> Steps:
    """The coordinates whose scores look worst, those of the smallest variables, and the largest as wholes."""
    whole, some, size = space.whole, vectors[even], len(space.names)
    low, middle, high = np.quantile(some, [0.16, 0.5, 0.84], axis=0)
    scales = np.where(high > low, (high - low) / 2, 1)
    real = [(name, at) for name, at in space.variables.items() if not whole[at].any()]
    real.sort(key=lambda each: len(each[1]))
    scalars = [i for _, at in real for i in at] or np.flatnonzero(~whole).tolist()
    integers = np.flatnonzero(whole & (np.ptp(some, axis=0) > 0))
    spaced = integers[:: 1 + len(integers) // _INTEGERS]
    singles = list(dict.fromkeys([*_suspects(space, some), *scalars[:_SCALARS], *spaced])) or [0]
    sums = [(name, at) for name, at in real[-_SUMS:] if len(at) > 1]

    groups = [*(np.array([i]) for i in singles), *(at for _, at in sums)]
    axes = np.zeros((len(groups), size))
    for axis, at in zip(axes, groups, strict=True):
        axis[at] = 1 if whole[at].all() else np.median(scales[at])
    places = np.empty(vectors.shape, np.float32)
    for row, vector in zip(places, vectors, strict=True):
        row[:] = ((vector - middle) / scales).clip(-1e30, 1e30)
    names = [*(space.names[i] for i in singles), *(f"all of {name}" for name, _ in sums)]
    return Steps(axes[None], np.zeros(len(vectors), int), places, axes != 0, names, size + len(sums))


def _suspects(space: Unconstrained, vectors: np.ndarray) -> np.ndarray:
    """The real coordinates at which E[s] = 0 or E[s (x - mean)] = -1 seems to fail most, for the score s.

    These identities need a smooth density and light tails, so they only say where to look.
    """
    real = np.flatnonzero(~space.whole)
    if not len(real) or (scores := space.gradient(vectors)) is None:
        return real[:: 1 + len(real) // _SUSPECTS]
    scores, x = np.nan_to_num(scores, posinf=0, neginf=0), vectors[:, real]
    surprise = [np.abs(s.mean(axis=0)) / s.std(axis=0) for s in (scores, scores * (x - x.mean(axis=0)) + 1)]
    return real[np.argsort(-np.nan_to_num(np.fmax(*surprise)), kind="stable")[:_SUSPECTS]]
