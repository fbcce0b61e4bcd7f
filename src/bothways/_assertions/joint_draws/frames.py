"""Robust whitening: axes along which some draws are uncorrelated and of unit spread."""

from collections.abc import Callable

import numpy as np

RowLogDensity = Callable[[np.ndarray], np.ndarray]  # At each row of unconstrained coordinates; never NaN.

_FAR = 5  # In sds. A row that lies so far out has a quarter of the weight.
_LEAST_VARIANCE = 1e-14  # Along a principal axis, so that the axes can be inverted.


def robust_scales(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and half the width of its central 68%, or 1 if that is zero."""
    low, median, high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0)
    return median, np.where(high > low, (high - low) / 2, 1)


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's scale, and the variances and directions (as columns) of the scaled rows' axes.

    Far rows count for little. Weighting whole rows, unlike clipping values, keeps a narrow ridge narrow.
    """
    median, scales = robust_scales(rows)
    z = (rows - median) / scales
    weights = 1 / (1 + np.abs(z).max(axis=1) ** 2 / _FAR**2) ** 2
    covariance = np.cov(z.T, aweights=np.maximum(weights, 1e-300), ddof=0)
    variances, directions = np.linalg.eigh(np.atleast_2d(covariance))
    return scales, variances, directions


def axes_of(vectors: np.ndarray, is_integer: np.ndarray, *, correlated: bool = True) -> np.ndarray:
    """Return an axis of one sd near each coordinate of some draws, shaped (axis, coordinate).

    They are the rows of the covariance's symmetric square root or, unless ``correlated``, the coordinates
    themselves. The axis of an integer is a step of one.
    """
    axes = np.eye(len(is_integer))
    if not is_integer.all():
        scales, variances, directions = principal_axes(vectors[:, ~is_integer])
        if correlated:
            root = directions * np.sqrt(variances.clip(_LEAST_VARIANCE)) @ directions.T
        else:
            root = np.eye(len(scales))
        axes[np.ix_(~is_integer, ~is_integer)] = root * scales
    return axes
