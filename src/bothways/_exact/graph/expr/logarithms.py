"""Logarithms in forms that stay finite and accurate far into the tails.

A node is written as scale × exp(exponent), where the exponent takes all that could overflow or underflow.
Its logarithm is then log(scale) + exponent. The scale keeps the sign, so nothing is assumed to be positive.

A node of kind "identity" is never looked into. It marks a value, such as a variable's, that the analyses
must still find in the graph.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.links import CDFS, MAX_DEPTH, Link, as_link, scaled
from bothways._exact.graph.expr.nodes import Node, constant, elementwise


class _Factored(NamedTuple):
    """The product scale × exp(exponent). A missing scale is 1, and a missing exponent is 0."""

    scale: Node | None
    exponent: Node | None


def log(node: Node, depth: int = MAX_DEPTH) -> Node | None:
    """Return the logarithm of a node in a stable form, or None if there is no better form than the plain."""
    if not node.inputs or node.is_integer:
        return None
    scale, exponent = _Factoriser()(node)
    if exponent is not None:
        logarithm = exponent if scale is None else elementwise("add", elementwise("log", scale), exponent)
        return nodes.broadcast(logarithm, node.shape)
    if node.kind in ("reshape", "take"):
        inner = log(node.args[0], depth)
        return inner and nodes.with_args(node, [inner])
    if node.kind == "sub" and node.args[0].equals(1) and node.args[1].shape == node.shape:
        return _log_complement(node.args[1])
    if node.kind == "switch":
        branches = node.args[1:]
        logs = [log(branch, depth // 2) for branch in branches] if depth else []
        if any(logs):
            logs = [a or elementwise("log", nodes.as_float(b)) for a, b in zip(logs, branches, strict=True)]
            return nodes.with_args(node, [node.args[0], *filter(None, logs)])
    if node.kind == "determinant":
        return Node("log_determinant", node.args, node.shape, _log_determinant, work=node.work)
    return None


def log1p(node: Node) -> Node | None:
    """Return log(1 + node) in a stable form, or None if there is no better form than the plain."""
    if node.kind == "exp":
        return elementwise("softplus", node.args[0])
    if node.kind == "neg":
        return _log_complement(node.args[0])
    link = as_link(node)
    logarithm = link and _log_link(link.mapped(1, 1), _Factoriser())
    return logarithm and nodes.broadcast(logarithm, node.shape)


def log1mexp(node: Node) -> Node | None:
    """Return log(1 - exp(node)) in a stable form, or None if there is no better form than the plain."""
    return _log_link(Link(1, -1, "exp", node), _Factoriser())


def stable_log(node: Node) -> Node:
    """Return the logarithm of the absolute value of any node, in a stable form where there is one."""
    scale, exponent = _Factoriser()(node)
    terms = [term for term in (scale and _log_abs(scale, MAX_DEPTH), exponent) if term is not None]
    return nodes.broadcast(_combine("add", terms), node.shape)


def uncomplemented(node: Node) -> Node | None:
    """Return x if a node is 1 - x, for floats x."""
    if node.kind in ("reshape", "take"):
        inner = uncomplemented(node.args[0])
        return inner and nodes.with_args(node, [inner])
    is_complement = node.kind == "sub" and node.args[0].equals(1) and node.args[1].shape == node.shape
    return node.args[1] if is_complement and not node.args[1].is_integer else None


def _log_complement(node: Node) -> Node | None:
    """Return log(1 - node) in a stable form, or None."""
    if inner := uncomplemented(node):
        return log(inner) or elementwise("log", inner)
    factorise = _Factoriser()
    if link := as_link(node):
        complement = link.mapped(1, -1)
        logarithm = (
            complement.argument if complement[:3] == (0, 1, "exp") else _log_link(complement, factorise)
        )
        if logarithm:
            return nodes.broadcast(logarithm, node.shape)
    scale, exponent = _absorb_constant(factorise(node))
    if scale is None and exponent is not None:
        return nodes.broadcast(elementwise("log1mexp", exponent), node.shape)
    return None


def _log_abs(node: Node, depth: int) -> Node:
    """Return log|node|, with products and powers taken apart so that they cannot overflow."""
    if depth and node.kind in ("neg", "abs"):
        return _log_abs(node.args[0], depth - 1)
    if depth and node.kind in ("reshape", "take"):
        return nodes.with_args(node, [_log_abs(node.args[0], depth - 1)])
    if depth and node.kind in ("mul", "truediv"):
        logs = [_log_abs(arg, depth // len(node.args)) for arg in node.args]
        return elementwise("add" if node.kind == "mul" else "sub", *logs)
    if depth and node.kind in ("sqr", "pow"):
        power = node.args[1] if node.kind == "pow" else constant(2.0)
        return elementwise("mul", power, _log_abs(node.args[0], depth - 1), kernel=_times_log)
    return elementwise("log", elementwise("abs", nodes.as_float(node)))


def _log_determinant(matrices: np.ndarray) -> np.ndarray:
    sign, logarithm = np.linalg.slogdet(matrices)
    return np.where(sign < 0, np.nan, logarithm)


def _times_log(power: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
    return np.where(power == 0, 0.0, power * logarithm)  # Even 0 to the power of 0 is 1.


def _exp_ratio(exponent: np.ndarray, log_total: np.ndarray) -> np.ndarray:
    return np.exp(exponent - np.where(np.isfinite(log_total), log_total, 0.0))


def _combine(kind: str, args: Sequence[Node]) -> Node:
    return args[0] if len(args) == 1 else elementwise(kind, *args)


def _absorb_constant(part: _Factored) -> _Factored:
    """Move a constant scale that is nowhere negative into the exponent."""
    if part.scale is None or part.scale.inputs or not (part.scale.value >= 0).all():
        return part
    logarithm = elementwise("log", part.scale)
    return _Factored(
        None, logarithm if part.exponent is None else elementwise("add", logarithm, part.exponent)
    )


def _log_link(link: Link, factorise: Callable[[Node], _Factored]) -> Node | None:
    """Return the logarithm of a link that is positive and tends to zero at one end, and otherwise None."""
    offset, slope, function, argument = link
    if function == "exp":
        if not offset > 0 or offset != -slope:
            return None
        scale, exponent = factorise(argument)
        if scale is None or exponent is None or scale.inputs or not (scale.value < 0).all():
            return None
        log_rate = elementwise("add", elementwise("log", elementwise("neg", scale)), exponent)
        height, logarithm = offset, elementwise("log_inverse_cloglog", log_rate)
    else:
        left, right = link.limits
        if min(left, right) != 0 or left == right:
            return None
        cdf, rate = CDFS[function]
        height, rate = left + right, rate if right else -rate
        if cdf == "ndtr":
            logarithm = elementwise("log_ndtr", scaled(argument, rate))
        else:
            logarithm = elementwise("neg", elementwise("softplus", scaled(argument, -rate)))
    return logarithm if height == 1 else elementwise("add", constant(math.log(height)), logarithm)


class _Factoriser:
    """Writes nodes as scale × exp(exponent). The two parts broadcast to the node's shape."""

    def __init__(self) -> None:
        self._parts: dict[Node, _Factored] = {}
        self._depth = 0

    def __call__(self, node: Node) -> _Factored:
        if node not in self._parts:
            part = None
            if node.inputs and not node.is_integer and self._depth < MAX_DEPTH:
                self._depth += 1
                part = self._factorise(node)
                self._depth -= 1
            self._parts[node] = part or _Factored(nodes.as_float(node), None)
        return self._parts[node]

    def _factorise(self, node: Node) -> _Factored | None:
        kind, args = node.kind, node.args
        if kind == "exp":
            return _Factored(None, nodes.as_float(args[0]))
        if kind == "softplus":
            return _Factored(None, elementwise("log_softplus", nodes.as_float(args[0])))
        if (link := as_link(node)) and (logarithm := _log_link(link, self)):
            return _Factored(None, logarithm)
        if kind not in _RULES:
            return None
        operands = args[1:] if kind == "switch" else args[:1] if kind in ("pick", "pow") else args
        parts = [self(arg) for arg in operands]
        if all(part.exponent is None for part in parts):
            return None
        return _RULES[kind](node, parts)


def _factor_move(node: Node, parts: list[_Factored]) -> _Factored | None:
    """Apply an operation that only chooses elements to the scales, and to the exponents."""
    first = 1 if node.kind == "switch" else 0
    before, operands, after = (
        node.args[:first],
        node.args[first:][: len(parts)],
        node.args[first + len(parts) :],
    )

    def move(values: list[Node | None], default: float) -> Node:
        full = [
            nodes.broadcast(v or constant(default), o.shape) for v, o in zip(values, operands, strict=True)
        ]
        return nodes.with_args(node, [*before, *full, *after])

    if len(parts) > 1:
        parts = [_absorb_constant(part) for part in parts]
    scales = [part.scale for part in parts]
    if node.kind == "switch" and any(scales):  # It may yet vanish, when data are bound, and leave less.
        return None
    return _Factored(move(scales, 1.0) if any(scales) else None, move([p.exponent for p in parts], 0.0))


def _factor_product(node: Node, parts: list[_Factored]) -> _Factored:
    scales = [part.scale for part in parts if part.scale]
    exponents = [part.exponent for part in parts if part.exponent]
    return _Factored(_combine("mul", scales) if scales else None, _combine("add", exponents))


def _factor_quotient(node: Node, parts: list[_Factored]) -> _Factored:
    scale, exponent = parts[-1]
    inverse = _Factored(scale and elementwise("reciprocal", scale), exponent and elementwise("neg", exponent))
    return _factor_product(node, [*parts[:-1], inverse])


def _factor_sign(node: Node, parts: list[_Factored]) -> _Factored:
    return _Factored(elementwise(node.kind, parts[0].scale or constant(1.0)), parts[0].exponent)


def _factor_power(node: Node, parts: list[_Factored]) -> _Factored:
    scale, exponent = parts[0]
    assert exponent is not None
    if node.kind == "pow":
        power = node.args[1]
        exponent = elementwise("mul", power, exponent, kernel=_times_log)
        return _Factored(scale and elementwise("pow", scale, power), exponent)
    return _Factored(
        scale and elementwise(node.kind, scale), scaled(exponent, 2 if node.kind == "sqr" else 0.5)
    )


def _factor_addition(node: Node, parts: list[_Factored]) -> _Factored | None:
    parts = [_absorb_constant(part) for part in parts]
    exponents = [part.exponent for part in parts if part.exponent]
    if len(exponents) < len(parts):
        return None
    log_total = reduce(lambda a, b: elementwise("logaddexp", a, b), exponents)
    if not any(part.scale for part in parts):
        return _Factored(None, log_total)
    shares = [elementwise("exp_ratio", exponent, log_total, kernel=_exp_ratio) for exponent in exponents]
    terms = [elementwise("mul", p.scale, s) if p.scale else s for p, s in zip(parts, shares, strict=True)]
    return _Factored(_combine("add", terms), log_total)


def _factor_sum(node: Node, parts: list[_Factored]) -> _Factored:
    scale, exponent = _absorb_constant(parts[0])
    assert exponent is not None
    exponent = nodes.broadcast(exponent, node.args[0].shape)
    log_total = nodes.reduction("logsumexp", exponent, node.detail)
    if scale is None:
        return _Factored(None, log_total)
    kept = nodes.reshape(log_total, nodes.kept_shape(exponent.shape, node.detail))
    shares = elementwise("exp_ratio", exponent, kept, kernel=_exp_ratio)
    return _Factored(nodes.reduction("sum", elementwise("mul", scale, shares), node.detail), log_total)


def _factor_prod(node: Node, parts: list[_Factored]) -> _Factored:
    def reduced(kind: str, part: Node | None) -> Node | None:
        return part and nodes.reduction(kind, nodes.broadcast(part, node.args[0].shape), node.detail)

    return _Factored(reduced("prod", parts[0].scale), reduced("sum", parts[0].exponent))


# How to factor each kind of node, given its factored operands, of which at least one has an exponent.
_RULES: dict[str, Callable[[Node, list[_Factored]], _Factored | None]] = {
    **dict.fromkeys(("reshape", "take", "join", "pick", "switch"), _factor_move),
    **dict.fromkeys(("truediv", "reciprocal"), _factor_quotient),
    **dict.fromkeys(("neg", "abs"), _factor_sign),
    **dict.fromkeys(("sqr", "sqrt", "pow"), _factor_power),
    "mul": _factor_product,
    "add": _factor_addition,
    "sum": _factor_sum,
    "prod": _factor_prod,
}
