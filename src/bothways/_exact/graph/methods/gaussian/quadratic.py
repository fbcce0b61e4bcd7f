"""A quadratic as a sum of weighted products of linear parts.

A factor is taken apart from the top, as in reverse differentiation. Each node is handed the weight with which
its elements enter the log density, until a square, a product or a linear node is reached.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.distinct import distinct_elements
from bothways._exact.graph.expr.nodes import Node, constant, elementwise, reshape, take

# Products with fewer elements are joined, so that a network of scalars costs as little as a vector.
FEW_ELEMENTS = 32
# A product with fewer elements is not worth searching for repeated rows.
FEWEST_POOLED = 128


class Product(NamedTuple):
    """Σ weight × left × right, where the last two are linear in the block. With no right, Σ weight × left.

    The weight is one number, or one for each element.
    """

    weight: Node
    left: Node
    right: Node | None

    @property
    def is_square(self) -> bool:
        return self.left is self.right

    @property
    def sides(self) -> tuple[Node, ...]:
        return (self.left,) if self.right is None else (self.left, self.right)


def products(factors: Sequence[Node], degree: Degrees) -> list[Product]:
    """Return products whose sum differs from that of some factors by what the block does not affect."""
    result = []
    alike: dict[tuple[bool, ...], list[Product]] = {}
    for factor in factors:
        for product in _take_apart(factor, degree):
            if product.left.size >= FEW_ELEMENTS:
                result.append(product)
            else:
                is_varying = any(degree.varies(side) for side in product.sides)
                key = product.right is None, product.is_square, is_varying, not product.weight.inputs
                alike.setdefault(key, []).append(product)
    return result + [_join(group) for group in alike.values()]


def pooled(product: Product, degree: Degrees, scope: Sequence[Node]) -> Product:
    """Return a sum of squares with one row for all that differ only in what the block does not affect.

    For n such rows, Σ (a + cᵢ)² is n (a + mean c)², and a term that is free of a. The new rows are computed
    from the same ``scope`` as the old.
    """
    side = product.left
    if not product.is_square or product.weight.size > 1 or side.size < FEWEST_POOLED:
        return product
    terms = list(_terms(side, degree))
    (linear,) = (term for term in terms if degree(term))
    if (repeats := distinct_elements(linear, scope)) is None:
        return product
    rows, places = repeats
    counts = np.bincount(places).astype(float)
    fixed = [term for term in terms if not term.inputs]
    varying = [term for term in terms if term.inputs and not degree(term)]
    offsets = [elementwise("add", *alike) for alike in (fixed, varying) if alike]
    rows = elementwise("add", rows, *(_group_means(offset, places, counts) for offset in offsets))
    rows = elementwise("mul", rows, constant(np.sqrt(counts)))
    return Product(product.weight, rows, rows)


def _group_means(node: Node, places: np.ndarray, counts: np.ndarray) -> Node:
    """Return the mean of the elements at each place.

    What is summed is each one's distance from the first, so that large values with a small spread keep their
    digits.
    """
    firsts = np.unique(places, return_index=True)[1]
    distances = elementwise("sub", node, take(node, firsts[places].reshape(node.shape)))
    sums = nodes.scatter(distances, places, counts.shape)
    return elementwise("add", take(node, firsts), elementwise("truediv", sums, constant(counts)))


def _terms(node: Node, degree: Degrees) -> Iterator[Node]:
    """Yield nodes of a linear node's shape that add up to it. The block affects only one of them."""
    if node.kind not in ("add", "sub") or sum(bool(degree(arg)) for arg in node.args) != 1:
        yield node
        return
    for place, arg in enumerate(node.args):
        for term in _terms(arg, degree):
            term = nodes.broadcast(nodes.as_float(term), node.shape)
            yield elementwise("neg", term) if node.kind == "sub" and place else term


def linear_part(output: Node, degree: Degrees) -> Node:
    """Return a linear node without its constant part, so that it has only the inputs of its slopes."""
    copies: dict[Node, Node] = {}
    for node in nodes.ancestors([output]):
        if degree(node) != 1 or not node.args:
            continue
        args = [copies.get(arg, arg) for arg in node.args]
        if node.kind == "check":
            copies[node] = nodes.broadcast(args[1], node.shape)
            continue
        if node.kind in ("add", "sub", "join", "switch"):
            for place in range(1 if node.kind == "switch" else 0, len(args)):
                if not degree(node.args[place]):
                    args[place] = constant(np.zeros(args[place].shape))
        copies[node] = Node(node.kind, args, node.shape, node.kernel, detail=node.detail)
    return copies.get(output, output)


def _join(group: Sequence[Product]) -> Product:
    weight = nodes.join([nodes.broadcast(product.weight, product.left.shape) for product in group])
    left = nodes.join([product.left for product in group])
    if group[0].is_square:
        return Product(weight, left, left)
    rights = [product.right for product in group if product.right]
    return Product(weight, left, nodes.join(rights) if rights else None)


def _take_apart(factor: Node, degree: Degrees) -> Iterator[Product]:
    weights = {factor: constant(1.0)}
    for node in reversed(nodes.ancestors([factor])):
        if node not in weights or not degree(node):
            continue
        weight = weights.pop(node)
        sides = [arg for arg in node.args if degree(arg)]
        if degree(node) == 1:
            side, weight = _peel(node, weight, degree)
            yield Product(weight, side, None)
        elif node.kind == "sqr":
            side, multiplier = _peel(node.args[0], constant(1.0), degree)
            weight = elementwise("mul", weight, multiplier, multiplier)
            yield Product(_fit(weight, node.shape, node.shape), side, side)
        elif node.kind == "matmul":
            left, right = node.args
            left = reshape(left, (*left.shape, 1))
            right = reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
            summed = nodes.reduction("sum", elementwise("mul", left, right), [-2])
            yield from _take_apart(elementwise("mul", summed, weight), degree)
        elif node.kind == "solve":
            matrix, right = node.args
            identity = nodes.broadcast(constant(np.eye(matrix.shape[-1])), matrix.shape)
            inverse = Node("solve", [matrix, identity], matrix.shape, node.kernel, work=node.work)
            yield from _take_apart(elementwise("mul", nodes.matmul(inverse, right), weight), degree)
        elif node.kind == "mul" and len(sides) == 2:
            weight = elementwise("mul", weight, *(arg for arg in node.args if not degree(arg)))
            left, right = (nodes.broadcast(side, node.shape) for side in sides)
            yield Product(_fit(weight, node.shape, node.shape), left, right)
        else:
            for arg, share in _pass_down(node, weight, degree):
                weights[arg] = elementwise("add", weights[arg], share) if arg in weights else share


def _pass_down(node: Node, weight: Node, degree: Degrees) -> Iterator[tuple[Node, Node]]:
    """Yield each argument of a linear operation, with its weight."""
    for place, arg in enumerate(node.args):
        if not degree(arg) or (node.kind == "check" and place != 1):
            continue
        if nodes.is_elementwise(node):
            yield arg, _fit(_times_slope(node, place, weight), node.shape, arg.shape)
        elif node.kind == "take":
            yield arg, nodes.scatter(nodes.broadcast(weight, node.shape), node.detail, arg.shape)
        elif weight.size == 1:
            yield arg, reshape(weight, ())
        elif node.kind == "scatter":
            yield arg, take(nodes.broadcast(weight, node.shape), node.detail.reshape(arg.shape))
        elif node.kind == "sum":
            kept = reshape(nodes.broadcast(weight, node.shape), nodes.kept_shape(arg.shape, node.detail))
            yield arg, nodes.broadcast(kept, arg.shape)
        else:
            start = node.detail[place] if node.kind == "join" else 0
            yield arg, take(nodes.broadcast(weight, node.shape), np.asarray(nodes.positions(arg) + start))


def _times_slope(node: Node, place: int, weight: Node) -> Node:
    """Return a weight, times the slope of an elementwise node in one of its arguments."""
    if node.kind == "neg" or (node.kind == "sub" and place == 1):
        return elementwise("neg", weight)
    if node.kind in ("mul", "truediv"):
        return elementwise(node.kind, weight, *node.args[:place], *node.args[place + 1 :])
    if node.kind == "switch":
        branches = (weight, constant(0.0)) if place == 1 else (constant(0.0), weight)
        return elementwise("switch", node.args[0], *branches)
    return weight


def _fit(weight: Node, shape: nodes.Shape, smaller: nodes.Shape) -> Node:
    """Return the weight of an array that was broadcast to a shape: one number, or one for each element."""
    if weight.size == 1:
        copies = math.prod(shape) / max(math.prod(smaller), 1)
        return reshape(elementwise("mul", weight, constant(copies)), ())
    spread = [axis for axis, length in enumerate(smaller) if length != shape[axis]]
    weight = nodes.broadcast(weight, shape)
    return nodes.reduction("sum", weight, spread, keep=True) if spread else weight


def _peel(node: Node, weight: Node, degree: Degrees) -> tuple[Node, Node]:
    """Move a node's multipliers into its weight. What is left often has the same matrix at every point."""
    shape = node.shape
    while node.kind in ("mul", "truediv", "neg"):
        place = next(i for i, arg in enumerate(node.args) if degree(arg))
        if node.args[place].shape != shape:
            break
        node, weight = node.args[place], _times_slope(node, place, weight)
    return node, _fit(weight, shape, shape)
