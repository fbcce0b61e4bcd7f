"""Identities that depend on how several nodes are related, and so do not follow from the form of each."""

from collections.abc import Callable, Collection

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.forms.facts import CONSTANT, ONE, Form
from bothways._exact.graph.expr.nodes import Node

# The operations that two nodes' kinds and arguments are enough to identify.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "neg", "reshape", "eq", "neq", *nodes.COMPARISONS)


def is_same(first: Node, second: Node) -> bool:
    """Return whether two nodes are the same expression."""
    if first is second:
        return True
    if (first.kind, first.shape, len(first.args)) != (second.kind, second.shape, len(second.args)):
        return False
    if first.kind == "constant":
        return np.array_equal(first.value, second.value)
    is_alike = (
        np.array_equal(first.detail, second.detail) if first.kind == "take" else first.kind in _ARITHMETIC
    )
    return is_alike and all(map(is_same, first.args, second.args))


def uncomplemented(node: Node) -> Node | None:
    """Return x, if a node is 1 - x."""
    if node.kind in ("reshape", "take") and (inner := uncomplemented(node.args[0])):
        return nodes.with_args(node, [inner])
    if node.kind == "sub" and node.args[0].equals(1):
        return nodes.broadcast(node.args[1], node.shape)
    return None


def is_indicator(node: Node, binary: Collection[Node]) -> bool:
    """Return whether every element of a node is 0 or 1, as those of some nodes are known to be."""
    if node in binary or node.equals(0, 1) or node.kind in ("eq", "neq", *nodes.COMPARISONS):
        return True
    if node.kind in (*nodes.MOVES, "mul"):
        return all(is_indicator(arg, binary) for arg in node.args)
    inner = uncomplemented(node)
    return inner is not None and is_indicator(inner, binary)


def is_switch(first: Node, second: Node, binary: Collection[Node]) -> bool:
    """Return whether two nodes are z a and (1 - z) b for an indicator z, so that their sum is a or b."""
    if first.kind != "mul" or second.kind != "mul":
        return False
    for z in (arg for arg in first.args if is_indicator(arg, binary)):
        for other in second.args:
            if (inner := uncomplemented(other)) and is_same(z, inner):
                return True
            is_literal = not (z.inputs or other.inputs)
            if is_literal and (z.value * 1.0 + other.value == 1).all():
                return True
    return False


def odds_denominator(mean: Node, count: Node) -> Node | None:
    """Return p, if a mean is n (1 - p) / p for a count n, as a negative binomial's is. Their sum is n / p."""
    if mean.kind != "truediv" or mean.args[0].kind != "mul" or len(mean.args[0].args) != 2:
        return None
    product, p = mean.args
    for n, rest in (product.args, product.args[::-1]):
        if is_same(n, count) and (inner := uncomplemented(rest)) and is_same(inner, p):
            return p
    return None


def row_sums(
    node: Node, rows: np.ndarray, form: Callable[[Node], Form], is_whole: Callable[[np.ndarray], bool]
) -> Form | None:
    """Return ``ONE`` or ``CONSTANT`` if that is what some sets of a node's elements add up to.

    ``rows`` holds flat positions, shaped (sum, element). ``is_whole`` says if rows of labels each make up 1.
    """

    def descend(node: Node, rows: np.ndarray) -> Form | None:
        if form(node).is_constant:
            return CONSTANT
        if form(node).share != 1:
            return None
        if (labels := form(node).labels) is not None and is_whole(labels.ravel()[rows]):
            return ONE
        parts = _origins(node, rows)
        sums = [descend(*part) for part in parts]
        if not parts or None in sums:
            return None
        return ONE if all(total is ONE for total in sums) else CONSTANT

    return descend(node, rows)


def _origins(node: Node, rows: np.ndarray) -> list[tuple[Node, np.ndarray]]:
    """Return every row of an argument that some rows of a node may be, or nothing if they may be mixed."""
    if node.kind in ("reshape", "identity"):
        return [(node.args[0], rows)]
    if node.kind == "take":
        return [(node.args[0], node.detail.ravel()[rows])]
    if node.kind == "join":
        owners = np.searchsorted(node.detail, rows, side="right") - 1
        if (owners == owners[:, :1]).all():
            return [(node.args[i], rows[owners[:, 0] == i] - node.detail[i]) for i in np.unique(owners)]
    if node.kind == "switch" and _is_level(node.args[0], _in_argument(node, node.args[0], rows)):
        return [(arg, _in_argument(node, arg, rows)) for arg in node.args[1:]]
    if node.kind == "pick" and node.args[1].kind == "position":
        base, offsets = node.detail  # Each position is its base, plus an offset that the indices set.
        if all(_is_level(index, _in_argument(node, index, rows)) for index in node.args[1].args[1:]):
            firsts = np.unique(base.ravel()[rows], axis=0)
            return [(node.args[0], np.vstack([firsts + offset for offset in offsets]))]
    return []


def _in_argument(node: Node, arg: Node, rows: np.ndarray) -> np.ndarray:
    """Return the positions in an argument that are broadcast to some positions in a node."""
    return np.broadcast_to(nodes.positions(arg), node.shape).ravel()[rows]


def _is_level(node: Node, rows: np.ndarray) -> bool:
    """Return whether the elements in each row of positions are equal."""
    if not node.inputs:
        rows = node.value.ravel()[rows]
    elif node.kind == "take":
        rows = node.detail.ravel()[rows]
    return bool((rows == rows[:, :1]).all())
