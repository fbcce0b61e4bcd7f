"""NumPy functions on the values of nodes, which are shaped (point, probe, *the node's shape)."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from scipy import special

Shape = tuple[int, ...]
Kernel = Callable[..., np.ndarray]

# NumPy reduces along an axis this short more slowly than a loop over its slices does.
SHORT_AXIS = 8
# Below this x, log(1 - exp(-exp(x))) and log(log(1 + exp(x))) both round to x.
LINEAR_TAIL = -40.0

_WIDE_DTYPES = {"f": np.float64, "i": np.int64, "u": np.int64}


def widened(value: Any) -> np.ndarray:
    """Return a copy of an array in 64 bits. Truth values stay as they are."""
    array = np.asarray(value)
    return array.astype(_WIDE_DTYPES.get(array.dtype.kind, array.dtype))


def flat(value: np.ndarray) -> np.ndarray:
    """Return a value shaped (point, probe, element)."""
    return value.reshape(*value.shape[:2], math.prod(value.shape[2:]))


def rows(value: np.ndarray, points: int) -> np.ndarray:
    """Return a value that has one probe, shaped (point, element) for so many points."""
    value = flat(value)[:, 0]
    return np.broadcast_to(value, (points, value.shape[1]))


def leading(values: Iterable[np.ndarray]) -> Shape:
    """Return the numbers of points and of probes to which some values broadcast."""
    shapes = [value.shape for value in values]
    return max(shape[0] for shape in shapes), max(shape[1] for shape in shapes)


def total(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum of all the elements of some log densities, shaped (point, probe).

    What is impossible is so whatever else is undefined there: -inf beats NaN.
    """
    result = sum((flat(value).sum(axis=2) for value in values), np.zeros((1, 1)))
    if np.isnan(result).any():
        for value in values:
            result = np.where((flat(value) == -np.inf).any(axis=2), -np.inf, result)
    return result


def concatenate(*values: np.ndarray) -> np.ndarray:
    """Return the elements of some values end to end, shaped (point, probe, element)."""
    lead = leading(values)
    parts = [x if x.shape[:2] == lead else np.broadcast_to(x, lead + x.shape[2:]) for x in values]
    return np.concatenate([flat(part) for part in parts], axis=2)


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right``. Vectors that share a matrix go in one product, which is much quicker."""
    if left.ndim == 4 and right.shape[3] == 1 and right.size:
        if left.shape[:2] == (1, 1):
            product = right.reshape(-1, right.shape[2]) @ left[0, 0].T
            return product.reshape(*right.shape[:2], left.shape[2], 1)
        if left.shape[1] == 1:
            return (right[..., 0] @ left[:, 0].mT)[..., None]
    return left @ right


def across_columns(kernel: Kernel, order: Literal["C", "K"], *values: np.ndarray) -> np.ndarray:
    """Return an elementwise function of tall matrices, computed by columns to make NumPy's loops long."""
    return np.asarray(kernel(*(np.ascontiguousarray(x.mT) for x in values)).mT, order=order)


def _fold(function: np.ufunc, x: np.ndarray, axes: Shape) -> np.ndarray:
    if len(axes) == 1 and 1 < x.shape[axes[0]] <= SHORT_AXIS and x.dtype.kind == "f":
        return reduce(function, np.moveaxis(x, axes[0], 0))
    return function.reduce(x, axis=axes)


def log_sum_exp(x: np.ndarray, axes: Shape) -> np.ndarray:
    """Return log Σ exp(x) over some axes, without overflow."""
    if not x.size:
        return np.full(x.sum(axis=axes).shape, -np.inf)
    peak = _fold(np.maximum, x.real, axes)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    return np.log(_fold(np.add, np.exp(x - np.expand_dims(peak, axes)), axes)) + peak


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _cdf_difference(cdf: np.ufunc, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Return cdf(upper) - cdf(lower) for a symmetric law, from the tail in which it does not cancel."""
    sign = np.where(upper + lower > 0, -1.0, 1.0)
    return sign * (cdf(sign * upper) - cdf(sign * lower))


def _round_half_away_from_zero(x: np.ndarray) -> np.ndarray:
    integer = np.trunc(x)
    return np.where(np.abs(x - integer) >= 0.5, integer + np.sign(x), integer)


# The elementwise functions, by the kind of their node.
FUNCTIONS: dict[str, Kernel] = {
    "add": lambda *terms: reduce(np.add, terms),
    "mul": lambda *factors: reduce(np.multiply, factors),
    "maximum": lambda *values: reduce(np.maximum, values),
    "minimum": lambda *values: reduce(np.minimum, values),
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "truediv": np.true_divide,
    "reciprocal": lambda x: 1.0 / x,
    "sqr": np.square,
    "sqrt": np.sqrt,
    "pow": np.float_power,
    "exp": np.exp,
    "log": np.log,
    "softplus": _softplus,
    "log1mexp": _log1mexp,
    "logaddexp": np.logaddexp,
    "log_ndtr": special.log_ndtr,
    "log_softplus": lambda x: np.where(x < LINEAR_TAIL, x, np.log(_softplus(x))),
    "log_inverse_cloglog": lambda x: np.where(x < LINEAR_TAIL, x, _log1mexp(-np.exp(x))),
    "sigmoid_difference": partial(_cdf_difference, special.expit),
    "ndtr_difference": partial(_cdf_difference, special.ndtr),
    "switch": np.where,
    "clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "identity": lambda x: x,
    "gammaln": special.gammaln,
    "trigamma": lambda x: special.polygamma(1, x),
    "roundhalfawayfromzero": _round_half_away_from_zero,
}

# The reductions, by the kind of their node. Each takes a value and some axes.
REDUCTIONS: dict[str, Kernel] = {
    "sum": partial(_fold, np.add),
    "prod": partial(_fold, np.multiply),
    "max": partial(_fold, np.maximum),
    "min": partial(_fold, np.minimum),
    "all": np.all,
    "any": np.any,
    "logsumexp": log_sum_exp,
}
