"""The law of a total T = Σ offset_i(x_i), as the coefficients of its generating function E[t^T].

That expectation is one more pass up the tree, whose messages are polynomials in t. They are multiplied
directly and not by Fourier transform. Every term is positive, so a tiny probability keeps its digits, and an
impossible total gets exactly zero.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.methods.elimination.stages import aligned
from bothways._exact.graph.methods.elimination.tree import Bucket, Tree

# By element: the whole number, zero or more, that each of its states adds to the total.
Offsets = Mapping[int, np.ndarray]

_BATCH_NUMBERS = 2**22  # Points are taken in batches whose largest polynomial has about this many numbers.


def total_probabilities(
    tree: Tree, log_law: Callable[[int], np.ndarray], offsets: Offsets, points: int, budget: Budget
) -> np.ndarray:
    """Return the probability of each total from zero to the largest, shaped (point, total).

    ``log_law`` returns the law of an element, shaped (point, a state of each neighbour..., state).
    """
    buckets = tree.above(offsets)
    log_laws = {element: log_law(element) for element in (*offsets, *(bucket.element for bucket in buckets))}
    length = 1 + sum(int(offset.max()) for offset in offsets.values())
    width = length * max([1, *(prod(bucket.shape) for bucket in buckets)])
    budget.hold(max(width, points * length), "the law of this total")
    step = max(1, _BATCH_NUMBERS // width)
    probabilities = np.empty((points, length))
    for start in range(0, points, step):
        batch = slice(start, start + step)
        batch_laws = {element: logs[batch] for element, logs in log_laws.items()}
        probabilities[batch] = _generating_function(buckets, batch_laws, offsets, budget)
    return probabilities


def _generating_function(
    buckets: Sequence[Bucket], log_laws: Mapping[int, np.ndarray], offsets: Offsets, budget: Budget
) -> np.ndarray:
    """Return the coefficients, shaped (point or 1, total). Every polynomial has them on its last axis."""
    result = np.ones((1, 1))
    messages: dict[int, list[tuple[Bucket, np.ndarray]]] = {bucket.element: [] for bucket in buckets}
    for element, offset in offsets.items():
        if element not in messages:
            budget.tick()
            result = _multiply(result, _shifted_sum(np.exp(log_laws[element])[..., None], offset))

    for bucket in buckets:
        budget.tick()
        element, clique = bucket.element, bucket.clique
        product = np.exp(log_laws[element])[..., None]
        for child, message in messages.pop(element):
            product = _multiply(
                product, aligned(message, [*map(clique.index, child.neighbours)], len(clique))
            )
        message = _shifted_sum(product, offsets[element]) if element in offsets else product.sum(axis=-2)
        if bucket.parent is not None:
            messages[bucket.parent].append((bucket, message))
        else:
            result = _multiply(result, message)
    return result


def _shifted_sum(polynomials: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Sum polynomials, shaped (..., state, power), over the states, multiplying each by t^offset."""
    length = polynomials.shape[-1]
    total = np.zeros((*polynomials.shape[:-2], length + int(offset.max())))
    for state, shift in enumerate(offset.tolist()):
        total[..., shift : shift + length] += polynomials[..., state, :]
    return total


def _multiply(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the products of two arrays of polynomials, whose other axes broadcast."""
    short, long = sorted([first, second], key=lambda polynomials: polynomials.shape[-1])
    length = long.shape[-1]
    product = np.zeros(
        (*np.broadcast_shapes(short.shape[:-1], long.shape[:-1]), length + short.shape[-1] - 1)
    )
    for power in np.flatnonzero(short.reshape(-1, short.shape[-1]).any(axis=0)).tolist():
        product[..., power : power + length] += short[..., power, None] * long
    return product
