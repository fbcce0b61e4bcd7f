"""Newton's method from many points at once, on finite differences.

Each point carries a *frame*: a matrix whose columns are steps of about one sd. The differences are taken in
the frame, and the curvature that they show corrects it. So the scale of the problem does not matter.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from bothways._exact.graph.laplace import tails

# Differences are taken this many sds apart, so that a kink at the mode still has a scale.
_STENCIL = 0.7
# Newton's step is tried at each of these multiples.
_MULTIPLES = np.array([16, 4, 2, 1, 0.5, 0.1, 0.01])
_MOST_STEPS = 60
# A first frame has this size on a logarithmic axis. On another it is this share of the prior's spread.
_FIRST_LOG_STEP, _FIRST_SHARE = 0.3, 0.1
# On a logarithmic axis, neither a move nor a frame may be longer than this.
_LONGEST_MOVE, _LONGEST_FRAME = 4, 30
# The curvature in a frame is kept within these limits, which bound how fast the frame changes.
_LEAST_CURVATURE, _MOST_CURVATURE = 1 / 25, 1e4
# A frame fits when its curvatures are within this factor of 1.
_FIT = 2
# A gain of fewer nats is none. A point that has had none for so many steps has settled.
_NO_GAIN, _MOST_IDLE, _STILL_GROWING = 0.01, 8, 0.1
# After this many steps, a point that could not come near the best at its present pace is dropped.
_GRACE = 6
# Points within this many sds are the same mode, unless one is higher by this many nats.
_SAME_MODE, _HIGHER = 2.5, 0.1
# A wide mode is the same as a narrow one only if it is this many times nearer than that, in its own sds.
_WIDE_ALLOWANCE = 4
# A fall more than this many times the opposite one is a cliff, and no measure of the peak's width.
_CLIFF, _CLIFF_SLACK = 8, 0.25
# Rounding that moves the log density by more than this can make peaks of its own.
_MOST_NOISE = 0.01
# A frame with a greater condition number leans on the limits of double precision.
_MOST_CONDITION = 1e8
_HUGE = 1e100


class Heights(Protocol):
    """A log density of points shaped (..., axis), as a ``Box`` is."""

    @property
    def is_logarithmic(self) -> np.ndarray: ...

    @property
    def starts(self) -> np.ndarray: ...

    def __call__(self, points: np.ndarray, /) -> np.ndarray: ...

    def heights(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Mode:
    """A peak, in the coordinates that were climbed."""

    point: np.ndarray
    frame: np.ndarray
    height: float
    is_settled: bool

    @cached_property
    def log_mass(self) -> float:
        return self.height + np.linalg.slogdet(self.frame)[1]

    @cached_property
    def sds(self) -> np.ndarray:
        return np.linalg.norm(self.frame, axis=1)

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Return how many sds away some points lie."""
        return np.sqrt((((points - self.point) @ self._whitening.T) ** 2).sum(axis=-1))

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.pinv(self.frame / self.sds[:, None], rcond=1 / _HUGE) / self.sds


def climb(
    density: Heights, points: np.ndarray, known: list[Mode], frames: np.ndarray | None = None
) -> list[Mode]:
    """Return the known modes and those that some points lead to, the heaviest first."""
    frames = first_frames(density, points) if frames is None else frames
    heights, idle = density.heights(points), np.zeros(len(points))
    modes: list[Mode] = []
    is_active = heights > -np.inf
    for step in range(_MOST_STEPS):
        for mode in [*known, *modes]:
            is_active &= (mode.distance(points) > _SAME_MODE) | (heights > mode.height + _HIGHER)
        points, frames, heights, idle = (x[is_active] for x in (points, frames, heights, idle))
        if not len(points):
            break
        points, frames, raised, curvatures = _newton_step(density, points, frames, heights)
        gains, heights = raised - heights, raised
        # On a flat top, or a step, the frame never comes to rest; it is enough that it has stopped growing.
        idle = np.where(gains < _NO_GAIN, idle + (curvatures.min(axis=1) > _STILL_GROWING), 0)
        is_settled = (_fits(curvatures) & (gains < _NO_GAIN)) | (idle > _MOST_IDLE)
        is_done = is_settled | (step + 1 == _MOST_STEPS)
        modes += [Mode(points[i], frames[i], heights[i], is_settled[i]) for i in np.flatnonzero(is_done)]
        top = max([mode.height for mode in [*known, *modes]], default=-np.inf)
        is_hopeless = heights + gains * (_MOST_STEPS - step) < top - 3 * tails.NEGLIGIBLE
        is_active = ~is_done & ~(is_hopeless & (step >= _GRACE))
    return distinct([*known, *filter(None, (_checked(density, mode) for mode in modes))], known)


def distinct(modes: list[Mode], known: list[Mode]) -> list[Mode]:
    """Return those that hold any mass, the heaviest first. Of two that are the same, a known one is kept."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.height - _HIGHER * (mode in known)):
        gaps = (max(k.distance(mode.point), mode.distance(k.point) / _WIDE_ALLOWANCE) for k in kept)
        if all(gap > _SAME_MODE for gap in gaps):
            kept.append(mode)
    kept.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in kept if mode.log_mass > kept[0].log_mass - tails.NEGLIGIBLE]


def pooled(modes: list[Mode]) -> Mode:
    """Return one mode with the mean and the covariance of the mixture of several."""
    weights = special.softmax([mode.log_mass for mode in modes])
    centre = modes[0].point + weights @ [mode.point - modes[0].point for mode in modes]
    roots = [
        np.sqrt(weight) * np.vstack([mode.frame.T, mode.point - centre])
        for weight, mode in zip(weights, modes, strict=True)
    ]
    return replace(modes[0], point=centre, frame=np.linalg.qr(np.vstack(roots), mode="r").T)


def hessians(density: Heights, points: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return the negative Hessian at each point, in a frame."""
    return _probed(density, points, frame[None], density.heights(points))[3]


def first_frames(density: Heights, points: np.ndarray) -> np.ndarray:
    """Return a guess at each point's frame, from the spread of the prior."""
    spreads = np.subtract(*np.quantile(density.starts, [0.75, 0.25], axis=0))
    linear = _FIRST_SHARE * np.where(spreads > 0, spreads, 1) + np.sqrt(np.finfo(float).eps) * np.abs(points)
    return np.eye(points.shape[1]) * np.where(density.is_logarithmic, _FIRST_LOG_STEP, linear)[:, None]


def _checked(density: Heights, mode: Mode) -> Mode | None:
    """Return None for a peak that rounding made. One at the limits of double precision is not settled."""
    if tails.noise(density, mode.point[None], density.is_logarithmic)[0] > _MOST_NOISE:
        return None
    is_thin = np.linalg.cond(mode.frame / mode.sds[:, None]) > _MOST_CONDITION
    is_at_limit = np.isnan(density(mode.point + np.vstack([mode.frame.T, -mode.frame.T]))).any()
    return replace(mode, is_settled=False) if is_thin or is_at_limit else mode


def _fits(curvatures: np.ndarray) -> np.ndarray:
    return ((curvatures > 1 / _FIT) & (curvatures < _FIT)).all(axis=1)


def _newton_step(
    density: Heights, points: np.ndarray, frames: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each point's next place, frame and height, and the curvatures that it had in its old frame."""
    each = np.arange(len(points))
    stencil, stencil_heights, slopes, hessians = _probed(density, points, frames, heights)
    curvatures, directions = np.linalg.eigh(hessians)
    sizes = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)

    moves = _MULTIPLES[:, None] * ((slopes[:, None] @ directions / sizes[:, None]) @ (frames @ directions).mT)
    longest = np.abs(moves * density.is_logarithmic).max(axis=2, keepdims=True)
    trials = points[:, None] + moves * np.minimum(
        1, np.minimum(_MULTIPLES[:, None], 1) * _LONGEST_MOVE / longest
    )
    candidates = np.concatenate([points[:, None], trials, stencil], axis=1)
    candidate_heights = np.concatenate([heights[:, None], density.heights(trials), stencil_heights], axis=1)
    best = candidate_heights.argmax(axis=1)

    # Near the end the frame changes by half steps, since on a flat top whole ones would overshoot for ever.
    is_cautious = (candidate_heights[each, best] < heights + _NO_GAIN) & ~_fits(curvatures)
    powers = np.where(is_cautious, 0.25, 0.5)[:, None]
    frames = frames @ directions / (np.minimum(sizes, _MOST_CURVATURE) ** powers)[:, None]
    longest = np.abs(frames * density.is_logarithmic[:, None]).max(axis=1, keepdims=True)
    frames = frames * np.clip(_LONGEST_FRAME / longest, 1 / _HUGE, 1)
    return candidates[each, best], frames, candidate_heights[each, best], curvatures


def _probed(
    density: Heights, points: np.ndarray, frames: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the stencil about each point, its heights, and the ``derivatives`` that they show."""
    offsets = stencil_offsets(points.shape[1])
    stencil = points[:, None] + np.vstack([offsets, -offsets]) @ frames.mT
    stencil_heights = density.heights(stencil)
    rises = (stencil_heights - heights[:, None]).reshape(len(points), 2, -1)
    return stencil, stencil_heights, *derivatives(rises, offsets)


def stencil_offsets(dimension: int) -> np.ndarray:
    """Return the moves, shaped (offset, axis), at which and at whose opposites differences are taken."""
    units, (first, second) = np.eye(dimension), np.triu_indices(dimension, 1)
    return _STENCIL * np.vstack([units, units[first] + units[second]])


def derivatives(rises: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the negative Hessian in each frame, from rises shaped (point, sign, offset)."""
    dimension = offsets.shape[1]
    first, second = np.triu_indices(dimension, 1)
    # Beyond an edge the density is taken to fall as it should, unless there is an edge on both sides.
    is_blocked = np.isinf(rises)
    expected = -(offsets**2).sum(axis=1) / 2 * np.where(is_blocked.all(axis=1, keepdims=True), _CLIFF, 1)
    rises = np.where(is_blocked, expected, np.clip(rises, -_HUGE, _HUGE))
    opposite = rises[:, ::-1]
    rises = np.where(opposite <= 0, np.maximum(rises, _CLIFF * opposite - _CLIFF_SLACK), rises)
    bends = -rises.sum(axis=1) / _STENCIL**2
    hessians = np.eye(dimension) * bends[:, None, :dimension]
    cross = (bends[:, dimension:] - bends[:, first] - bends[:, second]) / 2
    cross[is_blocked.any(axis=(1, 2))] = 0
    hessians[:, first, second] = hessians[:, second, first] = cross
    return (rises[:, 0] - rises[:, 1])[:, :dimension] / (2 * _STENCIL), hessians
