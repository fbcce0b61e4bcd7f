"""How heavy a tail is, by the shape of a generalised Pareto law that is fitted to it.

Reference: Zhang and Stephens, "A new and efficient estimation method for the generalized Pareto
distribution" (2009).
"""

import math

import numpy as np
from scipy import special

_EVEN = 5.0  # The shape says nothing if no value is this many times the mean.


def pareto_k(values: np.ndarray) -> float:
    """Return the shape of the tail of some positive values, which have moments of order below 1/k.

    It is 0 if the values are even.
    """
    if not np.isfinite(values).all():
        return np.inf
    count = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    if count < 2:
        return np.inf
    threshold, *largest = np.sort(np.partition(values, -count - 1)[-count - 1 :])
    excesses = np.array(largest) - threshold
    if largest[-1] < _EVEN * values.mean():
        return 0.0
    if not excesses[count // 4] > 0:
        return np.inf
    # The estimate is the posterior mean of the profile likelihood's parameter, over a grid of its quantiles.
    size = 30 + int(math.sqrt(count))
    rates = 1 / excesses[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excesses[count // 4])
    shapes = np.log1p(-rates[:, None] * excesses).mean(axis=1)
    rate = special.softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float(np.log1p(-rate * excesses).mean())
