"""A map from coordinates in which a posterior is close to standard normal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, optimize, special

from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.newton import Mode

# Past this correlation the axes are the principal ones, so that a ridge lies along one of them.
_RIDGE = 0.7
# A mode this many nats lighter than the best may be resolved more coarsely, by one more sd for so many more.
_FAINT, _NATS_PER_SD = 10, 4
# The even part of an axis may stop short of a wide mode by this many of the mode's sds.
_SHORTFALL = 4
_TURN = 0.3  # In radians.
# The slope of each axis is a sum of smooth positive shapes: a constant, exponentials that rise outward at
# these rates, and steps this wide at these places. Only the first three are used unless it is fitted.
_RATES, _STEP_PLACES, _STEP_WIDTH = np.array([1 / 3, -1 / 3, 2 / 3, -2 / 3]), np.array([-1.5, 1.5]), 1.6
_STEPS = 2 * len(_STEP_PLACES)  # One rises at each place, and one falls.
_PLAIN = np.array([0.5, 0.25, 0.25, 0, 0, 0, 0, 0, 0])
# A fitted axis keeps this much of the plain one, since the density elsewhere may be wider than along it.
_KEPT = np.array([0.2, 0.02, 0.02, 0, 0, 0, 0, 0, 0])
# An axis is fitted at these normal scores, which are found among these distances in sds.
_SCORES, _DISTANCES = np.arange(0.75, 4.6, 0.75), np.geomspace(0.05, 300, 28)
_LEAST_FALL, _MOST_FALL, _MOST_EXPONENT = 1e-9, 1e4, 600
# The inverse of a stretch is interpolated between these distances from the outermost modes.
_TABLE = np.append(np.arange(0.02, 40, 0.02), np.arange(40, 800, 0.5))[:, None]


@dataclass(frozen=True, eq=False)
class TransportMap:
    """A stretch of each axis, and then a linear map.

    Beyond the modes the stretch grows exponentially, so that a heavy tail takes few evenly spaced points.

    Attributes
    ----------
    low, high
        For each axis, where that growth begins.
    weights
        Of each shape in the stretch, shaped (axis, shape).
    """

    centre: np.ndarray
    matrix: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray

    @classmethod
    def around(cls, modes: list[Mode], box: Box, *, is_turned: bool = False) -> Self:
        """Return one in which none of some modes, the heaviest first, has an sd much below 1.

        One that ``is_turned`` has its axes at odd angles. An edge that ran along a row of a lattice would
        misplace the whole row's mass; across the rows, its errors mostly cancel.
        """
        matrix = modes[0].frame
        for mode in modes[1:]:
            allowance = 1 + max(0.0, modes[0].log_mass - mode.log_mass - _FAINT) / _NATS_PER_SD
            _, sizes, axes = np.linalg.svd(np.linalg.solve(mode.frame * allowance, matrix))
            matrix = matrix @ axes.T / np.maximum(sizes, 1)
        sds = np.linalg.norm(matrix, axis=1)
        axes, sizes, _ = np.linalg.svd(matrix / sds[:, None])
        matrix = sds[:, None] * axes * sizes
        correlations = (axes * sizes**2) @ axes.T
        if np.abs(correlations - np.eye(len(sds))).max() < _RIDGE:
            matrix = matrix @ axes.T
        if (axis := _ordered_axis(box)) is not None:
            matrix = _along_axis(matrix, axis)
        if is_turned:
            angles = np.triu(_TURN * np.sqrt(np.arange(1, 1 + matrix.size)).reshape(matrix.shape), 1)
            matrix = matrix @ linalg.expm(angles - angles.T)
        low, high = _even_part(modes, matrix)
        shift = np.clip(0, low, high)
        plain = cls(
            centre=modes[0].point + matrix @ shift,
            matrix=matrix,
            low=(low - shift) / _PLAIN[0],
            high=(high - shift) / _PLAIN[0],
            weights=np.tile(_PLAIN, (len(sds), 1)),
        )
        # In two dimensions points are cheap, and the plain stretch is the safer.
        return plain._fitted(box, modes[0].height) if len(modes) == 1 and len(sds) > 2 else plain

    def forward(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points of the box at some scores, shaped (point, axis), and the log Jacobian."""
        whitened, slopes = self.stretch(scores)
        log_jacobian = np.log(slopes).sum(axis=1) + np.linalg.slogdet(self.matrix)[1]
        return self.centre + whitened @ self.matrix.T, log_jacobian

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """Return points of the box in sds from the centre, with no stretch undone."""
        return np.linalg.solve(self.matrix, (points - self.centre).T).T

    def backward(self, points: np.ndarray) -> np.ndarray:
        """Return the scores of points of the box."""
        columns = zip(self.whiten(points).T, *self._inverse_table, strict=True)
        return np.transpose([np.interp(*column) for column in columns]).reshape(points.shape)

    def stretch(self, scores: np.ndarray) -> np.ndarray:
        """Return the stretched scores and the slopes, shaped (2, point, axis)."""
        result = np.empty((2, *scores.shape))
        for axis, weights in enumerate(self.weights):  # A lattice has few distinct values along each axis.
            values, back = np.unique(np.append(0, scores[:, axis]), return_inverse=True)
            shapes = _shapes(values, self.low[axis], self.high[axis], has_steps=weights[-_STEPS:].any())
            integrals, slopes = weights[: shapes.shape[1]] @ shapes
            result[0, :, axis] = (integrals - integrals[back[0]])[back[1:]]
            result[1, :, axis] = slopes[back[1:]]
        return result

    @cached_property
    def _inverse_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Stretched scores in rising order, and the scores that they came from, each shaped (axis, place)."""
        table = np.vstack([end + sign * _TABLE for end in (self.low, self.high) for sign in (-1, 1)])
        table = np.sort(table, axis=0)
        return self.stretch(table)[0].T.copy(), table.T.copy()

    def _fitted(self, box: Box, height: float) -> Self:
        """Return it with each axis stretched so that the log density falls as a standard normal's does."""
        weights = self.weights.copy()
        for axis, direction in enumerate(self.matrix.T):
            scores, distances = [], []
            for sign in (-1, 1):
                falls = np.nan_to_num(height - box(self.centre + sign * _DISTANCES[:, None] * direction))
                reached = np.sqrt(2 * np.maximum.accumulate(np.clip(falls, _LEAST_FALL, _MOST_FALL)))
                wanted = _SCORES[reached[-1] > _SCORES]
                scores += list(sign * wanted)
                distances += list(
                    sign * np.exp(np.interp(np.log(wanted), np.log(reached), np.log(_DISTANCES)))
                )
            if len(scores) > len(_SCORES):
                design = (_shapes(np.array(scores))[0] - _shapes(np.zeros(1))[0]).T
                trust = 1 / (np.abs(distances) * np.sqrt(np.abs(scores)))
                weights[axis] = (
                    _KEPT + optimize.nnls(design * trust[:, None], (distances - design @ _KEPT) * trust)[0]
                )
        return replace(self, weights=weights)


def _even_part(modes: list[Mode], matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the stretch of each whitened axis that needs evenly spaced points.

    They are measured from the first mode. The stretch holds each narrow mode, but need only come near a wide
    one, which the growing steps beyond it still resolve.
    """
    places = np.array([np.linalg.solve(matrix, mode.point - modes[0].point) for mode in modes])
    widths = np.array([1 / np.linalg.norm(np.linalg.solve(mode.frame, matrix), axis=0) for mode in modes])
    shortfalls = _SHORTFALL * np.maximum(widths - widths.min(axis=0), 0)
    return (places + shortfalls).min(axis=0), (places - shortfalls).max(axis=0)


def _ordered_axis(box: Box) -> int | None:
    """Return the first axis of a vector whose transform ties its elements, as ordering does, if any."""
    for axis, variable in enumerate(box.integrand.axes):
        if variable.coordinate.size > 1 and not (variable.support.is_box or variable.support.is_simplex):
            return axis
    return None


def _along_axis(matrix: np.ndarray, axis: int) -> np.ndarray:
    """Return a matrix with the same product with its transpose, whose first column moves only one axis.

    Every element of an ordered vector rises with its first coordinate, so each cdf is found along that.
    """
    direction = np.linalg.solve(matrix, np.eye(len(matrix))[axis])
    return matrix @ np.linalg.qr(np.column_stack([direction, np.eye(len(matrix))]))[0]


def _shapes(scores: np.ndarray, low: float = 0.0, high: float = 0.0, *, has_steps: bool = True) -> np.ndarray:
    """Return the integral and the value of each shape at some scores, shaped (2, shape, score)."""
    rates = _RATES[:, None]
    rising = np.exp(np.minimum(rates * (scores - np.where(rates > 0, high, low)), _MOST_EXPONENT))
    integrals, values = [scores[None], rising / rates], [np.ones((1, len(scores))), rising]
    if has_steps:
        x = (scores - _STEP_PLACES[:, None]) / _STEP_WIDTH
        up, down, bells = special.ndtr(x), special.ndtr(-x), np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
        integrals += [_STEP_WIDTH * (x * up + bells), _STEP_WIDTH * (x * down - bells)]
        values += [up, down]
    return np.concatenate([*integrals, *values]).reshape(2, -1, len(scores))
