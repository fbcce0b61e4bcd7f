"""Independence read from numbers, and the chain rule P(x) = ∏ P(x_i | x_1, ..., x_{i-1}) in any order.

A is independent of B given C when P(a, b, c) P(c) = P(a, c) P(b, c) everywhere. Dropping from each
factor of the chain rule the predecessors that it does not depend on gives a minimal I-map.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), section 3.4.1.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set

import numpy as np

from bothways._core.errors import TooLarge
from bothways._problems.network import Network
from bothways._problems.structure import with_ancestors

# Relative, so that a dependence between rare events counts as much as any other.
TOLERANCE = 1e-9
# Relative to a logarithm, since that of a very small number is itself rounded more coarsely.
_LOG_ROUNDING = 1e-14
# Stands in for the largest of some logarithms when all are -inf, so that subtracting it gives no NaN.
_LOWEST = -1e300


def are_independent(logs: np.ndarray, first: Iterable[int], second: Iterable[int]) -> bool:
    """Return whether two sets of axes of a log joint are independent given all its other axes."""
    without_first, without_second = log_sum(logs, first), log_sum(logs, second)
    without_both = log_sum(without_first, second)
    left, right = logs + without_both, without_first + without_second
    return bool(np.allclose(left, right, atol=TOLERANCE, rtol=_LOG_ROUNDING))


def log_sum(logs: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """Return log Σ exp(logs) along some axes, which stay with length 1."""
    axes = tuple(axes)
    peak = np.maximum(logs.max(axis=axes, keepdims=True), _LOWEST)
    with np.errstate(divide="ignore", under="ignore"):
        return np.log(np.exp(logs - peak).sum(axis=axes, keepdims=True)) + peak


def refactored(
    network: Network, order: Sequence[str], log_prior: Callable[[Sequence[str]], np.ndarray]
) -> Network:
    """Return the network with the same joint in which parents come earlier in ``order`` than children.

    ``log_prior`` takes names, and returns their log joint without the evidence, with one axis per name.
    """
    position = {name: place for place, name in enumerate(order)}
    families, parents, tables = {}, {}, {}
    relevant: set[str] = set()
    for place, name in enumerate(order):
        relevant |= with_ancestors(network.parents, [name])
        boundary = _boundary(network, name, set(order[:place]), relevant)
        families[name] = [*sorted(boundary, key=position.__getitem__), name]
    entries = {name: math.prod(len(network.states[member]) for member in families[name]) for name in order}
    # The largest joint comes first, so that a refusal does not wait for all the others.
    for name in sorted(order, key=lambda name: -entries[name]):
        family = families[name]
        try:
            logs = log_prior(family)
        except TooLarge as error:
            raise TooLarge(f"the new table of {name}: {error}") from None
        for axis in reversed(range(len(family) - 1)):
            if are_independent(logs, [axis], [-1]):
                logs = log_sum(logs, [axis]).squeeze(axis)
                del family[axis]
        # A row for parent states that never occur could be anything; it is made uniform.
        logs = np.where(logs.max(axis=-1, keepdims=True) == -np.inf, 0, logs)
        parents[name] = family[:-1]
        with np.errstate(under="ignore"):
            tables[name] = np.exp(logs - log_sum(logs, [-1]))
    states = {name: network.states[name] for name in order}
    return Network(states, parents, tables, evidence=network.evidence, likelihoods=network.likelihoods)


def _boundary(network: Network, name: str, earlier: Set[str], relevant: Set[str]) -> set[str]:
    """Return the ``earlier`` variables that d-separate one variable from the other earlier ones.

    They are the first that a search from it meets in the moral graph of the ``relevant`` ancestors.
    """
    seen, waiting = {name}, [name]
    while waiting:
        here = waiting.pop()
        for child in (here, *network.graph.successors(here)):
            if child in relevant:
                new = {child, *network.parents[child]} - seen
                seen |= new
                waiting += new - earlier
    return seen & earlier
