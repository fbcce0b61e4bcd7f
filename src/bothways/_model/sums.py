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

# Where a logp is known to treat each element alone. That of a user's own distribution may read their order.
_ELEMENTWISE = ("pytensor.", "pymc.distributions.continuous", "pymc.distributions.discrete")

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
    """Whether the elements of a random variable are independent and share their parameters."""
    op = variable.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp or not variable.ndim:
        return False
    if not type(op).__module__.startswith(_ELEMENTWISE):
        return False
    pairs = zip(op.dist_params(variable.owner), op.ndims_params, strict=True)
    return all(all(p.type.broadcastable[: p.ndim - core]) for p, core in pairs)


def weighted(variable: Any, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A few of the observations, and weights that give them the logp of all; None if there are none."""
    if observed.size <= MOST_ROWS or not np.isfinite(observed).all():
        return None
    values, counts = np.unique(observed, return_counts=True)
    if len(values) <= MOST_ROWS:
        return values, counts.astype(float)
    op = variable.owner.op
    if op.name not in _STATISTICS:
        return None
    with np.errstate(all="ignore"):  # Data outside the support have no statistics.
        table = np.array(_STATISTICS[op.name](values.astype(float)))
        table -= (table * counts).sum(axis=1, keepdims=True) / observed.size
        table /= table.std(axis=1, keepdims=True)
    if not np.isfinite(table).all():
        return None
    # The least and the greatest are always kept, so that data outside the support stay impossible.
    places = np.linspace(0, len(values) - 1, 65).astype(int)
    ends = np.isin(places, places[[0, -1]]).astype(float)
    rows = np.vstack([np.ones(len(places)), table[:, places]])
    weights, miss = nnls(rows, np.eye(len(rows))[0] * observed.size - rows @ ends)
    weights += ends
    return (values[places][weights > 0], weights[weights > 0]) if miss < 1e-14 * observed.size else None
