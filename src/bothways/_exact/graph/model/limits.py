"""The limits of a discrete variable that its distribution does not declare, read from the model's factors.

A ``CustomDist`` says that its states run from 0 to K - 1 only by being -inf elsewhere. Where that is written
as comparisons with constants, the graph proves it, and no range need be surveyed or cut off.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Support

# The comparison that holds with its sides swapped, and the one that holds when it fails.
_SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
# Doubles hold every integer up to this.
_LARGEST_EXACT = 2.0**52


def narrowed(support: Support, variable: GraphVariable, graph: FactorGraph) -> Support:
    """Return a discrete variable's support, within the limits past which some factor is always -inf."""
    low, high = support.low.flatten(), support.high.flatten()
    for kind, left, right in _required([factor.node for factor in graph.touching([variable])]):
        if right.inputs:
            kind, left, right = _SWAPPED[kind], right, left
        if right.inputs or (places := _places(left, variable.value)) is None:
            continue
        places, limits = np.broadcast_arrays(places, right.value[0, 0].astype(float))
        is_exact = np.abs(limits) < _LARGEST_EXACT
        places, limits = places[is_exact], limits[is_exact]
        if kind in ("gt", "ge"):
            np.maximum.at(low, places, np.floor(limits) + 1 if kind == "gt" else np.ceil(limits))
        else:
            np.minimum.at(high, places, np.ceil(limits) - 1 if kind == "lt" else np.floor(limits))
    if (low > high).any():  # Nothing is possible, which the search for its states will report.
        return support
    return replace(support, low=low.reshape(support.low.shape), high=high.reshape(support.high.shape))


def _places(node: Node, value: Node) -> np.ndarray | None:
    """Return the flat position in a value of each element of a node, if that only rearranges it."""
    if node is value:
        return nodes.positions(value)
    if node.kind not in ("take", "reshape") or (inner := _places(node.args[0], value)) is None:
        return None
    return inner.reshape(node.shape) if node.kind == "reshape" else np.asarray(inner.ravel()[node.detail])


def _required(terms: list[Node]) -> Iterator[tuple[str, Node, Node]]:
    """Yield comparisons, each of which holds at every element unless some term is -inf or undefined."""
    # Each node comes with the truth value that all its elements must have, or None if it is a term.
    waiting: list[tuple[Node, bool | None]] = [(term, None) for term in terms]
    seen = set()
    while waiting:
        node, truth = entry = waiting.pop()
        if entry in seen or not node.size:
            continue
        seen.add(entry)
        passing = {None: ("sum", "add"), True: ("all", "and"), False: ("any", "or")}[truth]
        if node.kind in ("reshape", "join", *passing):
            waiting += [(arg, truth) for arg in node.args]
        elif truth is None:
            for taken, other in ((1, 2), (2, 1)) if node.kind in ("switch", "check") else ():
                if node.args[other].equals(-np.inf):
                    waiting += [(node.args[0], taken == 1), (node.args[taken], None)]
        elif node.kind == "invert" and node.kernel is np.logical_not:  # On integers it flips bits.
            waiting.append((node.args[0], not truth))
        elif node.kind in nodes.COMPARISONS:
            yield node.kind if truth else _NEGATED[node.kind], node.args[0], node.args[1]
