"""Axes along which some draws are uncorrelated and of unit spread."""

from collections.abc import Callable

import numpy as np

LogDensity = Callable[[np.ndarray], np.ndarray]  # At each row of unconstrained coordinates, and never NaN.


def principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scale of each column, and the variances and directions of the scaled rows' principal axes.

    Far rows count for little. Weighting whole rows, unlike clipping values, keeps a narrow ridge narrow.
    """
    low, middle, high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0)
    scales = np.where(high > low, (high - low) / 2, 1)
    z = (rows - middle) / scales
    weights = 1 / (1 + np.abs(z).max(axis=1) ** 2 / 25) ** 2
    return scales, *np.linalg.eigh(np.atleast_2d(np.cov(z.T, aweights=np.maximum(weights, 1e-300), ddof=0)))


def axes_of(vectors: np.ndarray, whole: np.ndarray, *, slanted: bool = True) -> np.ndarray:
    """An axis near each coordinate, as a row. That of an integer is a step of one."""
    axes = np.eye(len(whole))
    if not whole.all():
        scales, sizes, directions = principal(vectors[:, ~whole])
        root = directions * np.sqrt(sizes.clip(1e-14)) @ directions.T if slanted else np.eye(len(scales))
        axes[np.ix_(~whole, ~whole)] = root * scales
    return axes
