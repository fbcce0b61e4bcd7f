"""Recognising exponentials and S-shaped functions, however they are shifted, scaled and spelled."""

import math
from typing import NamedTuple

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, constant, elementwise

# How many operations deep a form is sought. An unrolled loop would otherwise be rewritten at every step.
MAX_DEPTH = 16

# The limits of some S-shaped functions, at -inf and at +inf.
_LIMITS = {"sigmoid": (0, 1), "tanh": (-1, 1), "erf": (-1, 1), "erfc": (2, 0)}
# Each of them, brought to rise from 0 to 1, is this cdf of its argument times this rate.
CDFS = {
    "sigmoid": ("sigmoid", 1),
    "tanh": ("sigmoid", 2),
    "erf": ("ndtr", math.sqrt(2)),
    "erfc": ("ndtr", math.sqrt(2)),
}


class Link(NamedTuple):
    """The function offset + slope × f(argument), where f is "exp" or one of the S-shaped functions."""

    offset: float
    slope: float
    function: str
    argument: Node

    @property
    def limits(self) -> list[float]:
        """The limits of one that is S-shaped, as its argument goes to -inf and to +inf."""
        return [self.offset + self.slope * limit for limit in _LIMITS[self.function]]

    def mapped(self, offset: float, slope: float) -> "Link":
        """Return offset + slope × this function."""
        return self._replace(offset=offset + slope * self.offset, slope=slope * self.slope)


def as_link(node: Node, depth: int = MAX_DEPTH) -> Link | None:
    """Recognise a shifted and scaled exponential or S-shaped function. Its argument is not broadcast."""
    kind, args = node.kind, node.args
    if kind == "exp" or kind in _LIMITS:
        return Link(0, 1, kind, nodes.as_float(args[0]))
    if kind == "expm1":
        return Link(-1, 1, "exp", nodes.as_float(args[0]))
    if not depth or kind not in ("reshape", "take", "neg", "add", "sub", "mul", "truediv", "reciprocal"):
        return None
    if kind in ("truediv", "reciprocal") and args[-1].inputs:
        return _as_logistic(args[0] if kind == "truediv" else constant(1.0), args[-1], depth - 1)
    varying = [arg for arg in args if arg.inputs]
    if len(varying) != 1 or not (link := as_link(varying[0], depth - 1)):
        return None
    if kind in ("reshape", "take"):
        return link._replace(argument=nodes.with_args(node, [nodes.broadcast(link.argument, args[0].shape)]))
    numbers = [number for arg in args if (number := _number(arg)) is not None]
    if len(numbers) != len(args) - 1:
        return None
    if kind == "neg":
        return link.mapped(0, -1)
    if kind == "add":
        return link.mapped(sum(numbers), 1)
    if kind == "sub":
        return link.mapped(-numbers[0], 1) if args[0].inputs else link.mapped(numbers[0], -1)
    if kind == "mul":
        return link.mapped(0, math.prod(numbers))
    return link.mapped(0, 1 / numbers[0]) if numbers[0] else None


def _as_logistic(top: Node, bottom: Node, depth: int) -> Link | None:
    """Recognise c / (1 + exp(x)) and exp(x) / (1 + exp(x))."""
    link = as_link(bottom, depth)
    if link is None or link[:3] != (1, 1, "exp"):
        return None
    if (number := _number(top)) is not None:
        return Link(0, number, "sigmoid", scaled(link.argument, -1))
    is_same = top.kind == "exp" and top.args[0] is link.argument
    return Link(0, 1, "sigmoid", link.argument) if is_same else None


def cdf_difference(upper: Node, lower: Node) -> Node | None:
    """Return upper - lower in a form that does not cancel near 1, if both are values of one cdf."""
    first = _as_cdf(upper) if upper.inputs and lower.inputs else None
    second = first and _as_cdf(lower)
    if not first or not second or first.name != second.name:
        return None
    return elementwise(f"{first.name}_difference", first.argument, second.argument)


class _Cdf(NamedTuple):
    """The function "sigmoid" or "ndtr" of an argument."""

    name: str
    argument: Node


def _as_cdf(node: Node, depth: int = MAX_DEPTH) -> _Cdf | None:
    """Recognise a logistic or normal cdf, which may be padded with zeros and ones, as an ordinal link is."""
    if not depth:
        return None
    if node.kind in ("reshape", "take"):
        inner = _as_cdf(node.args[0], depth - 1)
        return inner and _Cdf(inner.name, nodes.with_args(node, [inner.argument]))
    if node.kind == "join":
        return _joined_cdf(node, depth // 2)
    link = as_link(node, depth)
    if link is None or link.function not in CDFS or sorted(link.limits) != [0, 1]:
        return None
    name, rate = CDFS[link.function]
    return _Cdf(name, nodes.broadcast(scaled(link.argument, rate if link.limits[1] else -rate), node.shape))


def _joined_cdf(node: Node, depth: int) -> _Cdf | None:
    names, arguments = set(), []
    for part in node.args:
        if part.equals(0, 1):
            arguments.append(constant(np.where(part.value[0, 0], np.inf, -np.inf)))
        elif cdf := _as_cdf(part, depth):
            names.add(cdf.name)
            arguments.append(cdf.argument)
        else:
            return None
    return _Cdf(names.pop(), nodes.join(arguments)) if len(names) == 1 else None


def scaled(node: Node, factor: float) -> Node:
    """Return a node times a number."""
    if factor == -1:
        return node.args[0] if node.kind == "neg" and not node.is_integer else elementwise("neg", node)
    return node if factor == 1 else elementwise("mul", constant(float(factor)), node)


def _number(node: Node) -> float | None:
    """Return the one finite number that all the elements of a constant hold, or None."""
    if node.inputs or not node.size:
        return None
    first = float(node.value.flat[0])
    return first if math.isfinite(first) and node.equals(first) else None
