"""A quadratic as a sum of weighted products of linear parts."""

import math
from collections.abc import Iterator, Sequence

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.nodes import Node, constant, elementwise, reshape, take

# Σ weight × left × right, where the last two are linear in the block. Without a right, Σ weight × left.
Product = tuple[Node, Node, Node | None]

# Products with fewer elements are joined, so that a network of scalars costs as little as a vector.
_FEW = 32


def products(terms: Sequence[Node], degree: Degrees) -> list[Product]:
    merged: list[Product] = []
    groups: dict[tuple[bool, ...], list[Product]] = {}
    for weight, left, right in (product for term in terms for product in _products(term, degree)):
        if left.size >= _FEW:
            merged.append((weight, left, right))
        else:
            varying = any(degree.varies(side) for side in (left, right) if side)
            key = right is None, right is left, varying, not weight.inputs
            groups.setdefault(key, []).append((nodes.broadcast(weight, left.shape), left, right))
    for (linear, square, *_), group in groups.items():
        weights, lefts, rights = zip(*group, strict=True)
        left = nodes.join(lefts)
        merged.append((nodes.join(weights), left, None if linear else left if square else nodes.join(rights)))
    return merged


def _products(term: Node, degree: Degrees) -> Iterator[Product]:
    """Take a quadratic apart from the top, carrying down the weight of each element."""
    weights = {term: constant(1.0)}
    for node in reversed(nodes.ancestors([term])):
        if node not in weights or not degree(node):
            continue
        weight = weights.pop(node)
        if degree(node) == 1:
            left, weight = _peeled(node, weight, degree)
            yield weight, left, None
        elif node.kind == "sqr":
            left, factor = _peeled(node.args[0], constant(1.0), degree)
            yield _fitted(elementwise("mul", weight, factor, factor), node.shape, node.shape), left, left
        elif node.kind == "matmul":
            left, right = node.args
            left = reshape(left, (*left.shape, 1))
            right = reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
            summed = nodes.reduction("sum", elementwise("mul", left, right), [-2])
            yield from _products(elementwise("mul", summed, weight), degree)
        elif node.kind == "mul" and len(sides := [arg for arg in node.args if degree(arg)]) == 2:
            weight = elementwise("mul", weight, *(arg for arg in node.args if not degree(arg)))
            left, right = (nodes.broadcast(side, node.shape) for side in sides)
            yield _fitted(weight, node.shape, node.shape), left, right
        else:
            for arg, passed in _passed(node, weight, degree):
                weights[arg] = elementwise("add", weights[arg], passed) if arg in weights else passed


def _passed(node: Node, weight: Node, degree: Degrees) -> Iterator[tuple[Node, Node]]:
    """The weights of the arguments of a linear operation."""
    full = weight if weight.size == 1 else nodes.broadcast(weight, node.shape)
    for place, arg in enumerate(node.args):
        if not degree(arg) or (node.kind == "check" and place != 1):
            continue
        if nodes.is_elementwise(node):
            yield arg, _fitted(_slope(node, place, weight), node.shape, arg.shape)
        elif node.kind == "take":
            yield arg, nodes.scatter(nodes.broadcast(weight, node.shape), node.detail, arg.shape)
        elif weight.size == 1:
            yield arg, reshape(weight, ())
        elif node.kind == "sum":
            yield arg, nodes.broadcast(reshape(full, nodes.kept_shape(arg.shape, node.detail)), arg.shape)
        else:
            yield arg, take(full, nodes.positions(arg) + (node.detail[place] if node.kind == "join" else 0))


def _slope(node: Node, place: int, weight: Node) -> Node:
    others = node.args[:place] + node.args[place + 1 :]
    if node.kind == "neg" or (node.kind == "sub" and place):
        return elementwise("neg", weight)
    if node.kind in ("mul", "truediv"):
        return elementwise(node.kind, weight, *others)
    if node.kind == "switch":
        return elementwise("switch", node.args[0], *(weight, constant(0.0))[:: 1 if place == 1 else -1])
    return weight


def _fitted(weight: Node, shape: nodes.Shape, smaller: nodes.Shape) -> Node:
    """The weight of an array that was broadcast: one number, or one for each of its elements."""
    if weight.size == 1:
        return reshape(elementwise("mul", weight, constant(math.prod(shape) / math.prod(smaller))), ())
    spread = [axis for axis, length in enumerate(smaller) if length != shape[axis]]
    weight = nodes.broadcast(weight, shape)
    return nodes.reduction("sum", weight, spread, keep=True) if spread else weight


def _peeled(node: Node, weight: Node, degree: Degrees) -> tuple[Node, Node]:
    """Move factors into the weight. What is left often has a matrix that is the same at every point."""
    shape = node.shape
    while node.kind in ("mul", "truediv", "neg"):
        place = next(i for i, arg in enumerate(node.args) if degree(arg))
        if node.args[place].shape != shape:
            break
        node, weight = node.args[place], _slope(node, place, weight)
    return node, _fitted(weight, shape, shape)
