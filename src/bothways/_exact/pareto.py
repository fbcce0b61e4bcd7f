"""How heavy a tail is, by the shape of a generalised Pareto law that is fitted to it.

Reference: Zhang and Stephens, "A new and efficient estimation method for the generalized Pareto
distribution" (2009).
"""

import math

import numpy as np
from scipy import special

_MIN_MAX_OVER_MEAN = 5.0  # The shape says nothing if no value is this many times the mean.
_MIN_GRID_SIZE = 30


def pareto_k(values: np.ndarray) -> float:
    """Return the shape k of the tail of a vector of positive values, which have moments of order below 1/k.

    It is 0 if no value is far above the mean. It is infinite if the values are not finite, or if too few of
    the largest are distinct for a fit.
    """
    if not np.isfinite(values).all():
        return np.inf
    tail_size = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    if tail_size < 2:
        return np.inf
    threshold, *largest = np.sort(np.partition(values, -tail_size - 1)[-tail_size - 1 :])
    if largest[-1] < _MIN_MAX_OVER_MEAN * values.mean():
        return 0.0
    excesses = np.array(largest) - threshold
    lower_quartile = excesses[tail_size // 4]
    if not lower_quartile > 0:
        return np.inf
    # The estimate is the posterior mean of the profile likelihood's parameter, over a grid of its quantiles.
    grid_size = _MIN_GRID_SIZE + int(math.sqrt(tail_size))
    rates = 1 / excesses[-1] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (3 * lower_quartile)
    shapes = np.log1p(-rates[:, None] * excesses).mean(axis=1)
    log_likelihoods = tail_size * (np.log(-rates / shapes) - shapes - 1)
    rate = special.softmax(log_likelihoods) @ rates
    return float(np.log1p(-rate * excesses).mean())
