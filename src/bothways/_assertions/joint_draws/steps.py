"""The axes along which the Stein test offers steps: all of them or, in many dimensions, a telling few.

Axes that were fitted to some draws suit those too well. The variance along each is then too high by about the
dimension over the ESS, which right draws would be blamed for. So the axes are cross-fitted: each third of a
chain steps along those of the third before it. An axis of a wide space is fitted to nothing but its length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._assertions.joint_draws.frames import axes_of, robust_scales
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
_MOST_Z = 1e30  # It keeps a wild draw finite in single precision.


@dataclass(frozen=True)
class Steps:
    """Some axes to step along, and where the draws lie.

    Attributes
    ----------
    axes
        Shaped (fold, axis, coordinate), each about one sd long. That of an integer is a step of one.
    folds
        The fold of each draw.
    z_scores
        The draws in sds from their median, shaped (draw, coordinate).
    is_moved
        Shaped (axis, coordinate): which z-scores a step changes.
    names
        One for each axis.
    candidates
        How many axes these were chosen from.
    """

    axes: np.ndarray
    folds: np.ndarray
    z_scores: np.ndarray
    is_moved: np.ndarray
    names: Sequence[str]
    candidates: int


def steps_for(space: Unconstrained, vectors: np.ndarray, is_inside: np.ndarray, draws: Draws) -> Steps:
    """Return the steps for the draws that are inside the support, whose coordinates are ``vectors``."""
    weights = flat_weights(draws)[is_inside]
    if len(space.names) > MOST_DIMENSIONS:
        return _few_axes(space, vectors, resampled_rows(weights, min(_SCORED, len(vectors))))
    # A nested run is sorted by its density, so a stretch of it does not follow the posterior.
    is_sorted = live_points(draws.weights) is not None
    length = draws.shape[1]
    times = np.arange(draws.count) % length
    folds = times % _FOLDS if is_sorted else times * _FOLDS // length
    return _all_axes(space, vectors, folds[is_inside], resampled_rows(weights, len(vectors)))


def flat_weights(draws: Draws) -> np.ndarray:
    """Return the weight of each draw, chain after chain. Their mean is 1."""
    return np.ones(draws.count) if draws.weights is None else draws.weights.ravel()


def resampled_rows(weights: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of ``count`` rows of equal weight, by systematic resampling."""
    rows = weights.cumsum().searchsorted((np.arange(count) + 0.5) / count * weights.sum())
    return rows.clip(max=len(weights) - 1)


def _all_axes(space: Unconstrained, vectors: np.ndarray, folds: np.ndarray, resampled: np.ndarray) -> Steps:
    """Return an axis near each coordinate, along which the ``resampled`` rows are uncorrelated."""
    is_integer = space.is_integer
    size = len(is_integer)
    median = np.median(vectors[resampled], axis=0)
    axes = []
    z_scores = np.zeros(vectors.shape, np.float32)
    for fold in range(_FOLDS):
        fold_before = resampled[folds[resampled] == (fold - 1) % _FOLDS]
        if len(np.unique(fold_before)) > _DRAWS_PER_AXIS * size:
            axes.append(axes_of(vectors[fold_before], is_integer))
        else:
            axes.append(axes_of(vectors[resampled], is_integer, correlated=False))
        rows = folds == fold
        z_scores[rows] = np.linalg.solve(axes[-1].T, (vectors[rows] - median).T).T.clip(-_MOST_Z, _MOST_Z)
    z_scores /= np.where(is_integer, z_scores.std(axis=0).clip(LEAST_SD), 1)
    return Steps(np.array(axes), folds, z_scores, np.eye(size, dtype=bool), space.names, size)


def _few_axes(space: Unconstrained, vectors: np.ndarray, resampled: np.ndarray) -> Steps:
    """Return a few axes of a wide space.

    They are the coordinates whose scores look worst, those of the smallest variables, some integers, and a
    shift of all the elements of each of the largest variables.
    """
    is_integer = space.is_integer
    size = len(space.names)
    sample = vectors[resampled]
    median, scales = robust_scales(sample)
    reals = [(name, columns) for name, columns in space.variables.items() if not is_integer[columns].any()]
    reals.sort(key=lambda variable: len(variable[1]))
    smallest_first = [i for _, columns in reals for i in columns]
    if not smallest_first:
        smallest_first = np.flatnonzero(~is_integer).tolist()
    integers = np.flatnonzero(is_integer & (np.ptp(sample, axis=0) > 0))
    spaced_integers = integers[:: 1 + len(integers) // _INTEGERS]
    singles = list(dict.fromkeys([*_suspects(space, sample), *smallest_first[:_SCALARS], *spaced_integers]))
    if not singles:
        singles = [0]
    sums = [(name, columns) for name, columns in reals[-_SUMS:] if len(columns) > 1]

    groups = [np.array([i]) for i in singles] + [columns for _, columns in sums]
    axes = np.zeros((len(groups), size))
    for axis, columns in zip(axes, groups, strict=True):
        axis[columns] = 1 if is_integer[columns].all() else np.median(scales[columns])
    z_scores = np.empty(vectors.shape, np.float32)
    for row, vector in zip(z_scores, vectors, strict=True):  # Row by row, to save memory.
        row[:] = ((vector - median) / scales).clip(-_MOST_Z, _MOST_Z)
    names = [space.names[i] for i in singles] + [f"all of {name}" for name, _ in sums]
    return Steps(axes[None], np.zeros(len(vectors), int), z_scores, axes != 0, names, size + len(sums))


def _suspects(space: Unconstrained, vectors: np.ndarray) -> np.ndarray:
    """Return the real coordinates at which E[s] = 0 or E[s (x - mean)] = -1 fails most, for the score s.

    These identities need a smooth density and light tails, so they only say where to look. With no gradient,
    the coordinates are evenly spaced.
    """
    reals = np.flatnonzero(~space.is_integer)
    if not len(reals) or (scores := space.gradient(vectors)) is None:
        return reals[:: 1 + len(reals) // _SUSPECTS]
    scores = np.nan_to_num(scores, posinf=0, neginf=0)
    x = vectors[:, reals]
    residuals = scores, scores * (x - x.mean(axis=0)) + 1
    surprises = [np.abs(residual.mean(axis=0)) / residual.std(axis=0) for residual in residuals]
    return reals[np.argsort(-np.nan_to_num(np.fmax(*surprises)), kind="stable")[:_SUSPECTS]]
