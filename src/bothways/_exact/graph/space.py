"""The coordinates that quadrature works in: PyMC's unconstrained ones, with hard edges moved to infinity."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.reduction import Reduced

# The farthest that a coordinate is followed: squares of values up to 1e100 still fit in a double.
_FARTHEST, _FARTHEST_LOG = 1e100, 230
# An edge this many nats below the best point does no harm.
_HARMLESS = 60


@dataclass(frozen=True, eq=False)
class Space:
    reduced: Reduced
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, reduced: Reduced) -> "Space":
        return cls(reduced, np.full(reduced.dimension, -np.inf), np.full(reduced.dimension, np.inf))

    @cached_property
    def logarithmic(self) -> np.ndarray:
        """Which coordinates are logarithms or log odds, so that a step of 1 is a long one."""
        return np.isfinite(self.low) | np.isfinite(self.high) | (self._reach[1] < _FARTHEST)

    @cached_property
    def _reach(self) -> np.ndarray:
        """How far each of PyMC's coordinates goes before its variable stops changing in double precision."""
        reduced, steps = self.reduced, np.arange(_FARTHEST_LOG + 1.0)
        reach = np.outer([-1.0, 1.0], np.full(reduced.dimension, _FARTHEST))
        for axis, variable in enumerate(reduced.axes):
            for side, sign in enumerate((-1, 1) if variable.transform else ()):
                points = np.full((len(steps), reduced.dimension), 0.3)
                points[:, axis] = sign * steps
                given = reduced.given(points, np.full(len(steps), reduced.cases - 1))
                values = nodes.rows(given[variable.value], len(steps))
                moves = (np.abs(np.diff(values, axis=0)) > 4e-16 * np.abs(values[1:])).any(axis=1)
                if not np.allclose(values[-1] - values[-2], values[-2] - values[-3], atol=0) or not moves[-1]:
                    reach[side, axis] = sign * np.flatnonzero(moves).max(initial=20)
        return reach

    def outward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """PyMC's coordinates, and the log Jacobian, which is NaN past what doubles can tell apart."""
        result, log = points.copy(), np.zeros(len(points))
        for axis in np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high)):
            v, low, high = points[:, axis], self.low[axis], self.high[axis]
            if np.isfinite(high - low):
                gap = (high - low) * special.expit(-np.abs(v))
                u, slope = np.where(v < 0, low + gap, high - gap), np.log(gap) + special.log_expit(np.abs(v))
            else:
                u, slope = (
                    low + np.exp(v) if np.isfinite(low) else high - np.exp(-v),
                    v if np.isfinite(low) else -v,
                )
            result[:, axis] = u
            log += np.where((low < u) & (u < high) & (np.abs(v) < _FARTHEST_LOG), slope, np.nan)
        inside = ((self._reach[0] <= result) & (result <= self._reach[1])).all(axis=1)
        return result, np.where(inside, log, np.nan)

    def inward(self, points: np.ndarray) -> np.ndarray:
        """The inverse of ``outward``; NaN beyond an edge."""
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        logs = np.where(below, np.log(points - self.low), 0) - np.where(above, np.log(self.high - points), 0)
        return np.where(below | above, logs, points)

    def by_case(self, points: np.ndarray) -> np.ndarray:
        outer, log = self.outward(points)
        found = np.full((len(points), self.reduced.cases), np.nan)
        known = np.isfinite(log)
        found[known] = self.reduced.by_case(outer[known]) + log[known, None]
        return found

    def density(self, points: np.ndarray) -> np.ndarray:
        """The log density of points of any shape; NaN where it cannot be computed."""
        rows = points.reshape(-1, points.shape[-1])
        return nodes.log_sum_exp(self.by_case(rows), (1,)).reshape(points.shape[:-1])

    def trimmed(self, point: np.ndarray, others: np.ndarray) -> "Space":
        """With the edges that can be seen from a point, past which it and all the others are impossible."""
        low, high, top = self.low.copy(), self.high.copy(), self.density(point[None])[0]
        plain = replace(self, low=np.full(len(low), -np.inf), high=np.full(len(low), np.inf))
        point, others = self.outward(point[None])[0][0], self.outward(others)[0]
        for axis, unit in enumerate(np.eye(len(point))):
            far = 24 if plain.logarithmic[axis] else 1e4 * (1 + abs(point[axis]))
            for sign, limits in ((-1, low), (1, high)):
                if np.isinf(limits[axis]) and plain.density((point + sign * far * unit)[None])[0] == -np.inf:
                    limits[axis] = plain._edge(point, others, axis, sign * far, top)
        return (
            self if np.array_equal([low, high], [self.low, self.high]) else replace(self, low=low, high=high)
        )

    def _edge(self, point: np.ndarray, others: np.ndarray, axis: int, far: float, top: float) -> float:
        def along(values: np.ndarray, bases: np.ndarray = point[None]) -> np.ndarray:
            points = np.array(np.broadcast_to(bases, (len(values), len(point))))
            points[:, axis] = values
            return self.density(points)

        none, start = np.copysign(np.inf, far), point[axis]
        values = start + far * np.append(0, np.geomspace(1e-12, 1, 120))
        logs = along(values)
        last = int(np.flatnonzero(logs > -np.inf).max(initial=0))
        if last + 1 == len(values) or logs[max(last - 1, 0)] < top - _HARMLESS * 50:
            return none
        inner, outer = values[last : last + 2]
        for _ in range(15):
            between = np.linspace(inner, outer, 17)
            cut = np.flatnonzero(along(between[:-1]) > -np.inf).max(initial=0)
            inner, outer = between[cut : cut + 2]
        edge = 0.0 if abs(inner) < 1e-15 * abs(start) else inner
        gap = max(abs(edge - start), 1e-6 * abs(edge)) or 1e-6
        beyond = edge + np.sign(far) * gap * np.geomspace(1e-6, 100, len(others))
        seen = others[np.sign(far) * (others[:, axis] - edge) > 0]
        if (along(beyond, others) > -np.inf).any() or (self.density(seen) > -np.inf).any():
            return none
        near = along(edge - np.sign(far) * gap * np.array([1e-6, 0.01, 0.1]))
        return edge if (near > top - _HARMLESS).any() else none
