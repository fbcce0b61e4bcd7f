"""The proof that a variable's log density is a sum of singles and links."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import is_ragged
from bothways._exact.graph.expr.nodes import MOVES, Node
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Role
from bothways._exact.graph.model.factors import split
from bothways._exact.graph.model.shapes import is_concave, simplified

# These level off, so of an argument that turns back they make a bump, which can lie unseen between nodes.
_STEPS = ("sigmoid", "sigmoid_difference", "ndtr_difference", "tanh", "arctan", "erf", "erfc")
LEVELLING = (*_STEPS, "exp", "expm1", "logaddexp", "logsumexp", "softplus", "log_ndtr")
_TURNING = ("sqr", "abs", "pow", "sin", "cos")


@dataclass(frozen=True, eq=False)
class Terms:
    """The factors that touch a variable, added up by the elements on which they depend.

    Attributes
    ----------
    singles, links, rest
        Shaped (element,), (element - 1,) and (1,). Link t joins elements t and t + 1. The rest has none.
    is_concave
        Whether their sum is proved smooth and concave, so that it has one peak.
    is_quadratic
        Whether each link is proved quadratic in its later element, as a normal transition is.
    is_periodic
        Whether they may rise and fall without end, as a sine does.
    """

    variable: GraphVariable
    singles: Node
    links: Node
    rest: Node
    is_concave: bool
    is_quadratic: bool
    is_periodic: bool


def chain_terms(variable: GraphVariable, graph: FactorGraph) -> Terms | None:
    """Return a variable's terms, if its elements in their flat order make a chain."""
    used, coordinate = graph.touching([variable]), variable.coordinate
    if any(factor.role is Role.INTEGRAL for factor in used):  # Its features cannot be seen.
        return None
    values = {each.value for each in graph.original.variables}
    factors = [part for factor in used for part in split(factor, values, is_thorough=True)]
    terms = _with_fewer_powers([factor.node for factor in factors], values)
    terms = [nodes.as_float(term) for term in simplified(terms, graph, [coordinate])]
    if not terms or _may_have_bumps(terms, coordinate, graph):
        return None
    singles, links, rest = [], [], []
    for term, pattern in zip(terms, dependence(terms, [coordinate]), strict=True):
        if (ends := _ends(pattern)) is None:
            return None
        first, last = ends
        singles.append((term, np.where(first == last, first, -1)))
        links.append((term, np.where(first < last, first, -1)))
        rest.append((term, np.where(first < 0, 0, -1)))
    if all((places < 0).all() for _, places in links):
        return None
    densities = [term for term, factor in zip(terms, factors, strict=True) if factor.role is not Role.GUARD]
    return Terms(
        variable,
        _summed(singles, coordinate.size),
        linked := _summed(links, coordinate.size - 1),
        _summed(rest, 1),
        is_concave(densities, [coordinate], graph),
        _is_quadratic(linked, coordinate),
        is_ragged(terms, [coordinate], graph.smooth),
    )


def _with_fewer_powers(outputs: Sequence[Node], stops: Collection[Node]) -> list[Node]:
    """Return nodes in which the sign of an exponential is 1, and its powers are exponentials.

    PyMC passes between a scale and a precision by both, which takes longer than all the rest of a density.
    """
    copies: dict[Node, Node] = {}
    for node in nodes.ancestors(outputs, stops):
        args = [copies.get(arg, arg) for arg in node.args]
        if node in stops or not args:
            continue
        is_of_exp, kept = args[0].kind == "exp", [arg for arg in args if not arg.equals(1)]
        if is_of_exp and node.kind == "sign":
            copies[node] = nodes.constant(np.ones(node.shape))
        elif is_of_exp and node.kind == "pow" and not args[1].inputs:
            copies[node] = nodes.elementwise("exp", nodes.elementwise("mul", args[0].args[0], args[1]))
        elif node.kind == "mul" and len(kept) == 1 and kept[0].is_integer == node.is_integer:
            copies[node] = nodes.broadcast(kept[0], node.shape)
        elif args != list(node.args):
            copies[node] = nodes.with_args(node, args)
    return [copies.get(output, output) for output in outputs]


def _ends(pattern: sparse.csr_array) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the first and last column of each row, or -1 if it has none, if they are never far apart."""
    rows, columns = pattern.nonzero()
    first, last = np.full((2, pattern.shape[0]), -1)
    np.maximum.at(last, rows, columns)
    first[:] = last
    np.minimum.at(first, rows, columns)
    return None if (last - first > 1).any() else (first, last)


def _summed(terms: Sequence[tuple[Node, np.ndarray]], count: int) -> Node:
    """Add each element of some terms at its place in a vector, unless that is -1."""
    parts, zero = [], nodes.constant(np.zeros(1))
    for term, places in terms:
        rows = np.flatnonzero(places >= 0)
        if not len(rows) or term.equals(0):
            continue
        if len(np.unique(places[rows])) < len(rows):
            parts.append(nodes.scatter(nodes.take(term, rows), places[rows], (count,)))
            continue
        sources = np.zeros(count, int)
        sources[places[rows]] = 1 + np.arange(len(rows))
        parts.append(nodes.take(nodes.join([zero, nodes.take(term, rows)]), sources))
    if len(parts) > 1:
        return nodes.elementwise("add", *parts)
    return parts[0] if parts else nodes.constant(np.zeros(count))


def _may_have_bumps(terms: Sequence[Node], coordinate: Node, graph: FactorGraph) -> bool:
    """Return whether some terms may have a peak with light tails on a wider law, as a mixture does."""
    turning: set[Node] = set()
    for node in nodes.ancestors(terms, graph.smooth):
        varying = [arg for arg in node.args if coordinate in arg.inputs]
        if node in graph.smooth or not varying:
            continue
        has_turned = not turning.isdisjoint(varying)
        if has_turned and node.kind in LEVELLING:
            return True
        is_product = node.kind == "mul" and len(varying) > 1
        if has_turned or is_product or node.kind in _TURNING:
            turning.add(node)
    return False


def _is_quadratic(links: Node, coordinate: Node) -> bool:
    """Bound the degree of every element of every node, in the even elements and in the odd ones."""
    parities = np.arange(coordinate.size) % 2 == np.arange(2)[:, None]
    degrees = {coordinate: parities.reshape(1, 2, *coordinate.shape).astype(float)}
    for node in nodes.ancestors([links]):
        if node is not coordinate and coordinate in node.inputs:
            given = [degrees.get(arg, np.zeros((1, 2, *arg.shape))) for arg in node.args]
            degrees[node] = np.broadcast_to(_degrees(node, given), (1, 2, *node.shape))
    later = np.arange(links.size) + 1
    return bool((degrees[links][0, later % 2, later - 1] <= 2).all())


def _degrees(node: Node, given: Sequence[np.ndarray]) -> np.ndarray:
    """Return a node's degrees from those of its arguments, all shaped (1, parity, ...)."""
    if node.kind in (*MOVES, "scatter"):
        return np.asarray(node.kernel(*given))
    if not nodes.is_elementwise(node):
        return np.full(1, np.inf)
    highest = reduce(np.maximum, given)
    if node.kind in ("add", "sub", "neg"):
        return highest
    if node.kind in ("mul", "sqr"):
        return reduce(np.add, given) * (2 if node.kind == "sqr" else 1)
    if node.kind in ("switch", "truediv"):
        return np.where(given[node.kind == "truediv"] > 0, np.inf, highest)
    return np.where(highest > 0, np.inf, 0)
