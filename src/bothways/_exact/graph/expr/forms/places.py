"""Which power of which element each element of a node is a multiple of.

*Places* are shaped (2, 1, ...), like a value at two points, so that a node that moves elements moves them
too. The first holds positions in the sources, joined end to end, and the second holds exponents. Every
function here gives None if it is given None, or if an element would not be a multiple of one power.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr.forms.facts import Form, rounded
from bothways._exact.graph.expr.nodes import Node, Shape

# In place of a position: a constant, and zero, which is a multiple of anything.
NO_ELEMENT, ZERO = -1, -2

Places = np.ndarray | None


def build(elements: np.ndarray, exponents: np.ndarray | float) -> np.ndarray:
    """Return places from positions and exponents, each shaped as a node is."""
    exponents = rounded(np.where(elements < 0, 0.0, exponents))
    elements = np.where((exponents == 0) & (elements != ZERO), NO_ELEMENT, elements)
    return np.stack([elements, exponents])[:, None]


def of(node: Node, form: Form) -> Places:
    """Return the places of a node with some form."""
    if not form.is_constant:
        return form.places
    is_zero = np.zeros(node.shape, bool) if node.inputs else node.value[0, 0] == 0
    return build(np.where(is_zero, ZERO, NO_ELEMENT), 0.0)


def spread(array: Places, shape: Shape) -> Places:
    """Broadcast places, or labels, to the shape of a node."""
    return None if array is None else np.broadcast_to(array, array.shape[:2] + shape)


def raised(places: Places, exponent: float) -> Places:
    if places is None:
        return None
    elements = places[0, 0] if exponent > 0 else np.maximum(places[0, 0], NO_ELEMENT)
    return build(elements, places[1, 0] * exponent)


def multiplied(parts: Sequence[Places]) -> Places:
    """Return the places of an elementwise product."""
    if (stack := _stacked(parts)) is None:
        return None
    elements, exponents = stack
    highest, is_zero = elements.max(axis=0), (elements == ZERO).any(axis=0)
    if not ((elements == highest) | (elements < 0) | is_zero).all():
        return None
    return build(np.where(is_zero, ZERO, highest), exponents.sum(axis=0))


def added(parts: Sequence[Places]) -> Places:
    """Return the places of an elementwise sum, or of a choice that is not known."""
    if (stack := _stacked(parts)) is None:
        return None
    elements, exponents = stack
    highest = elements.max(axis=0)
    exponent = np.where(elements == ZERO, -np.inf, exponents).max(axis=0)
    if not (((elements == highest) & (exponents == exponent)) | (elements == ZERO)).all():
        return None
    return build(highest, exponent)


def summed(places: Places, pattern: sparse.csr_array) -> Places:
    """Return the places of a vector, each of whose elements (rows) adds up some of a node's (columns)."""
    if places is None:
        return None
    elements, exponents = places.reshape(2, -1)
    rows, columns = pattern.nonzero()
    is_counted = elements[columns] != ZERO
    rows, columns = rows[is_counted], columns[is_counted]
    element, exponent = np.full(pattern.shape[0], float(ZERO)), np.zeros(pattern.shape[0])
    element[rows], exponent[rows] = elements[columns], exponents[columns]
    if (element[rows] != elements[columns]).any() or (exponent[rows] != exponents[columns]).any():
        return None
    return build(element, exponent)


def common(places: Places, shape: Shape) -> Places:
    """Return the one place that all of a node's elements have, repeated in some shape."""
    if places is None:
        return None
    pairs = places.reshape(2, -1)
    pairs = pairs[:, pairs[0] != ZERO]
    if not pairs.size or (pairs != pairs[:, :1]).any():
        return None
    return build(np.full(shape, pairs[0, 0]), pairs[1, 0])


def _stacked(parts: Sequence[Places]) -> np.ndarray | None:
    """Return the places of several nodes as one array, shaped (2, part, ...)."""
    known = [part for part in parts if part is not None]
    return np.concatenate(np.broadcast_arrays(*known), axis=1) if len(known) == len(parts) else None
