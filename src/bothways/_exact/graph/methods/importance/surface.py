"""Log densities of a vector of coordinates, with their gradients, and a quick way up them.

The ascent is BFGS from many points at once, and takes one gradient for each step.

Reference: Nocedal and Wright, "Numerical optimization" (2006), chapter 6.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bothways._exact.graph.expr.gradient import Gradient
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace import newton
from bothways._exact.graph.laplace.integrand import Integrand, LogDensity
from bothways._exact.graph.laplace.newton import Mode

# Takes points shaped (point, axis) and the sd of each axis. Returns the log densities and their gradients.
Slopes = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# Where there is no gradient, differences are taken this many sds apart.
DIFFERENCE_STEP = 1e-3
# An operation that PyTensor runs may hold anything, such as a solver for differential equations.
_OPAQUE_CAUTION = 30
# An ascent takes at most so many steps, and so many more for each axis.
_MOST_STEPS, _STEPS_PER_AXIS = 100, 2
# It ends after so many steps in a row that gain less than so many nats.
_MOST_IDLE, _NO_GAIN = 8, 1e-3
# It ends at once if a step of full length gains less than this.
_CONVERGED = 1e-4
# It also ends within this many sds of a known mode.
_TOP = 2.0
# The first step is at most this many sds long, and no step moves a logarithm by more than this.
_FIRST_MOVE, _LONGEST_LOG_MOVE = 3.0, 2.0
# A step that fails is shortened by this factor. One is lengthened if this share of the slope is left.
_BACKTRACK, _STILL_RISING = 4.0, 0.45


@dataclass(frozen=True, eq=False)
class Surface:
    """A log density, in the form that Newton's method climbs. Points are shaped (point, axis).

    Attributes
    ----------
    slopes
        If None, differences are taken.
    starts
        Points from the prior.
    owners
        For each axis, the number of its variable.
    work, slope_work
        For the density at one point, and for its gradient.
    """

    log_density: LogDensity
    slopes: Slopes | None
    starts: np.ndarray
    is_logarithmic: np.ndarray
    owners: np.ndarray
    work: float
    slope_work: float

    @classmethod
    def of(cls, integrand: Integrand, terms: Sequence[Node] | None = None) -> Self:
        """Return an integrand's surface, or that of some other terms in its coordinates."""
        program = integrand.program if terms is None else Program(terms)
        gradient = Gradient(program.outputs, integrand.inputs)

        def slopes(points: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            heights, rises = np.empty(len(points)), np.empty(points.shape)
            steps = list(integrand.values(DIFFERENCE_STEP * sds[None]).values())
            for batch in integrand.budget.batches(len(points), gradient.width, gradient.calls):
                values = {**Resolution().values, **integrand.values(points[batch])}
                total, parts = gradient(values, steps)
                heights[batch] = total[:, 0]
                rises[batch] = integrand.vectors(dict(zip(integrand.inputs, parts, strict=True)))[:, 0]
            return np.where(is_within_reach(integrand, points), heights, np.nan), rises

        owners = np.repeat(np.arange(len(integrand.inputs)), [node.size for node in integrand.inputs])
        return cls(
            partial(integrand, program=program),
            slopes,
            integrand.starts,
            integrand.is_logarithmic,
            owners,
            integrand.work,
            gradient.work * caution(integrand),
        )

    @property
    def dimension(self) -> int:
        return len(self.owners)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the log density of points shaped (..., axis); NaN where it cannot be computed."""
        return self.log_density(points.reshape(-1, self.dimension)).reshape(points.shape[:-1])

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Return the log density, with -inf where it is unknown."""
        return np.nan_to_num(self(points), nan=-np.inf, neginf=-np.inf)

    def along(self, axes: np.ndarray, origin: np.ndarray) -> Self:
        """Return the surface of some axes, with the others fixed where they are in a point."""

        def embedded(part: np.ndarray) -> np.ndarray:
            points = np.tile(origin, (len(part), 1))
            points[:, axes] = part
            return points

        def slopes(part: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            assert self.slopes is not None
            every_sd = np.ones(self.dimension)
            every_sd[axes] = sds
            heights, rises = self.slopes(embedded(part), every_sd)
            return heights, rises[:, axes]

        return replace(
            self,
            log_density=lambda part: self.log_density(embedded(part)),
            slopes=slopes if self.slopes else None,
            starts=self.starts[:, axes],
            is_logarithmic=self.is_logarithmic[axes],
            owners=self.owners[axes],
        )

    def in_frame(self, points: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heights, and the slopes along a frame's columns. Where either is unknown, -inf."""
        if self.slopes:
            heights, rises = self.slopes(points, np.linalg.norm(frame, axis=1))
            rises = rises @ frame
        else:
            offsets = DIFFERENCE_STEP * np.vstack([np.zeros(self.dimension), frame.T])
            logs = self(points[:, None] + offsets)
            heights, rises = logs[:, 0], (logs[:, 1:] - logs[:, :1]) / DIFFERENCE_STEP
        return np.where(np.isfinite(heights) & np.isfinite(rises).all(axis=1), heights, -np.inf), rises

    def hessians(self, points: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return the negative Hessian at each point, in a frame."""
        if not self.slopes or self.slope_work > self.dimension * self.work:
            return newton.hessians(self, points, frame)
        offsets = DIFFERENCE_STEP * np.vstack([frame.T, -frame.T])
        rises = self.in_frame((points[:, None] + offsets).reshape(-1, self.dimension), frame)[1]
        falls = np.diff(rises.reshape(len(points), 2, self.dimension, -1), axis=1)[:, 0]
        return np.nan_to_num((falls + falls.mT) / (4 * DIFFERENCE_STEP), posinf=0, neginf=0)


def caution(integrand: Integrand) -> float:
    """Return how many times its counted work a search assumes that a density takes."""
    return _OPAQUE_CAUTION if integrand.is_opaque else 1


def is_within_reach(integrand: Integrand, points: np.ndarray) -> np.ndarray:
    """Return which points, shaped (..., axis), have values that doubles can tell from their limits."""
    return ((integrand.reach[0] <= points) & (points <= integrand.reach[1])).all(axis=-1)


def ascend(surface: Surface, starts: np.ndarray, frame: np.ndarray, known: Sequence[Mode] = ()) -> np.ndarray:
    """Return where the ascent from each start ends: at a peak, or on the top of a known mode.

    The columns of ``frame`` are steps of about one sd.
    """
    points, dimension = starts.copy(), surface.dimension
    heights, slopes = surface.in_frame(points, frame)
    inverses = np.tile(np.eye(dimension), (len(points), 1, 1))  # Of the negative Hessians, in the frame.
    lengths = np.minimum(1, _FIRST_MOVE / np.linalg.norm(slopes, axis=1))
    idle = np.where(heights > -np.inf, 0, _MOST_IDLE)
    for _ in range(_MOST_STEPS + _STEPS_PER_AXIS * dimension):
        if not len(rows := np.flatnonzero(idle < _MOST_IDLE)):
            break
        moves = (inverses[rows] @ slopes[rows, :, None])[..., 0]
        longest = np.abs(moves @ frame.T * surface.is_logarithmic).max(axis=1)
        lengths[rows] = np.fmin(lengths[rows], _LONGEST_LOG_MOVE / longest)
        moves *= lengths[rows, None]
        new_heights, new_slopes = surface.in_frame(points[rows] + moves @ frame.T, frame)

        gains, promised = new_heights - heights[rows], (moves * slopes[rows]).sum(axis=1)
        is_rising = (moves * new_slopes).sum(axis=1) > _STILL_RISING * promised
        has_converged = (promised < _CONVERGED) & ~is_rising
        idle[rows] = np.where(gains > _NO_GAIN, 0, idle[rows] + (promised < 1))
        idle[rows[has_converged]] = _MOST_IDLE
        longer = np.where(is_rising, 2 * lengths[rows], np.minimum(_BACKTRACK * lengths[rows], 1))
        lengths[rows] = np.where(gains > 0, longer, lengths[rows] / _BACKTRACK)

        rows, moves, new_heights, new_slopes = (x[gains > 0] for x in (rows, moves, new_heights, new_slopes))
        inverses[rows] = _updated(inverses[rows], moves, slopes[rows] - new_slopes)
        points[rows] += moves @ frame.T
        heights[rows], slopes[rows] = new_heights, new_slopes
        for mode in known:
            is_on_top = (mode.distance(points[rows]) < _TOP) & (np.abs(new_heights - mode.height) < _TOP**2)
            idle[rows[is_on_top]] = _MOST_IDLE
    return points


def _updated(inverses: np.ndarray, moves: np.ndarray, falls: np.ndarray) -> np.ndarray:
    """Return the inverse Hessians after some moves and the falls in slope, each shaped (point, axis)."""
    bends = (moves * falls).sum(axis=1)[:, None]
    images = (inverses @ falls[..., None])[..., 0]
    half = (moves * (1 + (falls * images).sum(axis=1)[:, None] / bends) / 2 - images) / bends
    change = half[:, :, None] * moves[:, None]
    is_usable = (bends[:, 0] > 0) & np.isfinite(half).all(axis=1)
    return inverses + np.where(is_usable[:, None, None], change + change.mT, 0)
