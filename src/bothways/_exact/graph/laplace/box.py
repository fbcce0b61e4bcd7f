"""A box of PyMC's coordinates, stretched so that its walls lie at infinity.

A density that has an edge, a jump or a kink on a wall is then smooth everywhere.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.integrand import FARTHEST_LOG, Integrand


@dataclass(frozen=True, eq=False)
class Box:
    """Limits for each axis, which may be infinite. Its points are in its own coordinates."""

    integrand: Integrand
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def everything(cls, integrand: Integrand) -> Self:
        return cls(integrand, np.full(integrand.dimension, -np.inf), np.full(integrand.dimension, np.inf))

    @cached_property
    def is_walled(self) -> np.ndarray:
        return np.isfinite(self.low) | np.isfinite(self.high)

    @cached_property
    def is_logarithmic(self) -> np.ndarray:
        """Which coordinates are logarithms or log odds, so that a step of 1 is a long one."""
        return self.is_walled | self.integrand.is_logarithmic

    @property
    def starts(self) -> np.ndarray:
        """Points from the prior, in PyMC's coordinates."""
        return self.integrand.starts

    def forward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return PyMC's coordinates, and the log Jacobian, which is NaN past what doubles can tell apart."""
        result, log_jacobian = points.copy(), np.zeros(len(points))
        for axis in np.flatnonzero(self.is_walled):
            inner, low, high = points[:, axis], self.low[axis], self.high[axis]
            if np.isfinite(high - low):
                gap = (high - low) * special.expit(-np.abs(inner))
                outer = np.where(inner < 0, low + gap, high - gap)
                log_slope = np.log(gap) + special.log_expit(np.abs(inner))
            elif np.isfinite(low):
                outer, log_slope = low + np.exp(inner), inner
            else:
                outer, log_slope = high - np.exp(-inner), -inner
            result[:, axis] = outer
            is_distinct = (low < outer) & (outer < high) & (np.abs(inner) < FARTHEST_LOG)
            log_jacobian += np.where(is_distinct, log_slope, np.nan)
        return result, log_jacobian

    def backward(self, points: np.ndarray) -> np.ndarray:
        """Return the box's coordinates of points in PyMC's. They are not finite outside it."""
        above_low = np.where(np.isfinite(self.low), np.log(points - self.low), 0)
        below_high = np.where(np.isfinite(self.high), np.log(self.high - points), 0)
        return np.where(self.is_walled, above_low - below_high, points)

    def inside(self, points: np.ndarray) -> np.ndarray:
        """Return the box's coordinates of those points, in PyMC's, that lie in it."""
        inner = self.backward(points)
        return inner[np.isfinite(inner).all(axis=1)]

    def __call__(self, points: np.ndarray, resolution: Resolution | None = None) -> np.ndarray:
        """Return the log density of points shaped (..., axis); NaN where it cannot be computed."""
        outer, logs = self.forward(points.reshape(-1, points.shape[-1]))
        is_known = np.isfinite(logs)
        logs[is_known] += self.integrand(outer[is_known], resolution)
        return logs.reshape(points.shape[:-1])

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Return the log density, with -inf where it is unknown."""
        return np.nan_to_num(self(points), nan=-np.inf, neginf=-np.inf)
