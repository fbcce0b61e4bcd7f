"""The law of a total T = Σ offset_i(x_i), as the coefficients of its generating function E[t^T].

That expectation is one more pass up the tree, whose messages are polynomials in t. They are multiplied
directly and not by Fourier transform. Every term is positive, so a tiny probability keeps its digits, and an
impossible total gets exactly zero.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.methods.elimination.tree import Tree

# By element: the whole number, zero or more, that each of its states adds to the total.
Offsets = Mapping[int, np.ndarray]

_BATCH_NUMBERS = 2**22  # Points are taken in batches whose largest polynomial has about this many numbers.


def total_probabilities(
    tree: Tree, log_laws: Mapping[int, np.ndarray], offsets: Offsets, points: int, budget: Budget
) -> np.ndarray:
    """Return the probability of each total from zero to the largest, shaped (point, total).

    ``log_laws`` holds the law of each element that is linked or has offsets, shaped (point, a state of each
    neighbour..., state).
    """
    length = 1 + sum(int(offset.max()) for offset in offsets.values())
    width = length * max([1, *(prod(bucket.shape) for bucket in tree.buckets.values())])
    budget.hold(max(width, points * length), "the law of this total")
    step = max(1, _BATCH_NUMBERS // width)
    probabilities = np.empty((points, length))
    for start in range(0, points, step):
        batch = slice(start, start + step)
        batch_laws = {element: logs[batch] for element, logs in log_laws.items()}
        probabilities[batch] = _generating_function(tree, batch_laws, offsets, budget)
    return probabilities


def _generating_function(
    tree: Tree, log_laws: Mapping[int, np.ndarray], offsets: Offsets, budget: Budget
) -> np.ndarray:
    """Return the coefficients, shaped (point or 1, total). Every polynomial has them on its last axis."""
    result = np.ones((1, 1))
    for element, offset in offsets.items():
        if element not in tree.buckets:
            budget.tick()
            result = _multiply(result, _shifted_sum(np.exp(log_laws[element])[..., None], offset))

    messages: dict[int, np.ndarray] = {}  # A branch that adds nothing to the total sends none.
    for element, bucket in tree.buckets.items():
        senders = [child for child in bucket.children if child in messages]
        if not senders and element not in offsets:
            continue
        budget.tick()
        product = np.exp(log_laws[element])[..., None]
        for child in senders:
            message = messages.pop(child)
            shape = bucket.padded_shape(tree.buckets[child].neighbours)
            product = _multiply(product, message.reshape(len(message), *shape, -1))
        message = _shifted_sum(product, offsets[element]) if element in offsets else product.sum(axis=-2)
        if bucket.neighbours:
            messages[element] = message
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
