"""The likelihood of many observations from one distribution, as a weighted sum over a few of them.

Repeated values are counted. In an exponential family the sum depends on the data only through two sums of
statistics, which a few weighted observations can match exactly.

Reference: Tchakaloff's theorem, by non-negative least squares, as in Sommariva and Vianello, "Compression of
multivariate discrete measures and applications" (2015).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor.random.op import RandomVariable
from scipy.optimize import nnls

MOST_ROWS = 2000  # Fewer observations than this are left as they are.
_CANDIDATES = 65  # The evenly spaced order statistics among which a few are given weight.
_MOST_RESIDUAL = 1e-14  # For each observation. Weights that match the statistics less well are not used.

# Where a logp is known to treat each element alone. That of a user's own distribution may read their order.
_ELEMENTWISE = ("pytensor.", "pymc.distributions.continuous", "pymc.distributions.discrete")

# The sufficient statistics of each family.
_STATISTICS: dict[str, Callable[[np.ndarray], list[np.ndarray]]] = {
    "normal": lambda y: [y, (y - y.mean()) ** 2],
    "halfnormal": lambda y: [y, (y - y.mean()) ** 2],  # PyTensor's own has a location.
    "exponential": lambda y: [y],
    "lognormal": lambda y: [np.log(y), (np.log(y) - np.log(y).mean()) ** 2],
    "gamma": lambda y: [y, np.log(y)],
    "invgamma": lambda y: [1 / y, np.log(y)],
    "beta": lambda y: [np.log(y), np.log1p(-y)],
}


def has_one_distribution(variable: Any) -> bool:
    """Return whether the elements of a random variable are independent and share their parameters."""
    op = variable.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp or not variable.ndim:
        return False
    if not type(op).__module__.startswith(_ELEMENTWISE):
        return False
    pairs = zip(op.dist_params(variable.owner), op.ndims_params, strict=True)
    return all(
        all(parameter.type.broadcastable[: parameter.ndim - core_ndim]) for parameter, core_ndim in pairs
    )


def weighted(variable: Any, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a few of the observations and weights that give them the logp of all, or None if none do."""
    if observed.size <= MOST_ROWS or not np.isfinite(observed).all():
        return None
    values, counts = np.unique(observed, return_counts=True)
    if len(values) <= MOST_ROWS:
        return values, counts.astype(float)
    op = variable.owner.op
    if op.name not in _STATISTICS:
        return None
    with np.errstate(all="ignore"):  # Data outside the support have no statistics.
        statistics = np.array(_STATISTICS[op.name](values.astype(float)))
        statistics -= (statistics * counts).sum(axis=1, keepdims=True) / observed.size
        statistics /= statistics.std(axis=1, keepdims=True)
    if not np.isfinite(statistics).all():
        return None
    # The least and the greatest are always kept, so that data outside the support stay impossible.
    places = np.linspace(0, len(values) - 1, _CANDIDATES).astype(int)
    end_weights = np.isin(places, places[[0, -1]]).astype(float)
    constraints = np.vstack([np.ones(len(places)), statistics[:, places]])
    weights, residual = nnls(
        constraints, np.eye(len(constraints))[0] * observed.size - constraints @ end_weights
    )
    weights += end_weights
    if residual < _MOST_RESIDUAL * observed.size:
        return values[places][weights > 0], weights[weights > 0]
    return None
