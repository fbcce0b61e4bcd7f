"""Limits that a function of the variables cannot pass, by interval arithmetic.

They may be wider than its true support. Where one is tight, a law can give its density there as the limit
from inside, although no grid reaches it.
"""

from functools import reduce

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import MOVES, Node
from bothways._exact.graph.model.factor_graph import FactorGraph

Interval = tuple[np.ndarray, np.ndarray]  # The least and the greatest values, each shaped (1, 1, ...).

# Each of these never falls as an argument rises.
_RISING = (*MOVES, "add", "sum", "maximum", "minimum", "max", "min", "logaddexp")
# Each of these only rises, or only falls, between the ends of its domain.
_MONOTONE = {
    **dict.fromkeys(["neg", "exp", "expm1", "sigmoid", "softplus", "tanh", "arctan"], (-np.inf, np.inf)),
    **dict.fromkeys(["erf", "erfc", "log_ndtr"], (-np.inf, np.inf)),
    **dict.fromkeys(["sqrt", "log", "log2", "log10"], (0.0, np.inf)),
    "log1p": (-1.0, np.inf),
}


def limits(node: Node, graph: FactorGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest that each element can be, shaped (element,). They may be infinite."""
    known: dict[Node, Interval] = {
        variable.value: (variable.support.low[None, None], variable.support.high[None, None])
        for variable in graph.variables
    }
    for each in nodes.ancestors([node], set(known)):
        if each not in known:
            low, high = _interval(each, [known[arg] for arg in each.args])
            shape = (1, 1, *each.shape)
            known[each] = (
                np.broadcast_to(np.where(np.isnan(low), -np.inf, low), shape),
                np.broadcast_to(np.where(np.isnan(high), np.inf, high), shape),
            )
    return known[node][0].ravel(), known[node][1].ravel()


def _interval(node: Node, args: list[Interval]) -> Interval:
    """Return a node's interval, given those of its arguments. NaN stands for no limit."""
    if not node.inputs:
        return node.value.astype(float), node.value.astype(float)
    kind, unknown = node.kind, (np.array(np.nan), np.array(np.nan))
    if node.is_integer:
        return unknown
    if kind in _RISING:
        return node.kernel(*(low for low, _ in args)), node.kernel(*(high for _, high in args))
    if kind in _MONOTONE:
        return _ordered(*(node.kernel(np.clip(end, *_MONOTONE[kind])) for end in args[0]))
    match kind, args:
        case "sub", [(low, high), (other_low, other_high)]:
            return low - other_high, high - other_low
        case "mul", _:
            return reduce(_product, args)
        case "reciprocal", [denominator]:
            return _reciprocal(denominator)
        case "truediv", [numerator, denominator]:
            return _quotient(numerator, denominator)
        case "abs" | "sqr", [(low, high)]:
            return node.kernel(np.clip(0, low, high)), node.kernel(np.maximum(-low, high))
        case "pow", [(low, high), (power, _)] if not node.args[1].inputs:
            ends = _ordered(*(node.kernel(end, power) for end in (np.maximum(low, 0), high)))
            return np.where(low >= 0, ends[0], np.nan), np.where(low >= 0, ends[1], np.nan)
        case "switch", [_, (low, high), (other_low, other_high)]:
            return np.minimum(low, other_low), np.maximum(high, other_high)
    return unknown


def _ordered(first: np.ndarray, second: np.ndarray) -> Interval:
    return np.minimum(first, second), np.maximum(first, second)


def _product(first: Interval, second: Interval) -> Interval:
    corners = np.broadcast_arrays(*(np.where((a == 0) | (b == 0), 0, a * b) for a in first for b in second))
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _reciprocal(denominator: Interval) -> Interval:
    low, high = denominator
    has_pole = (low < 0) & (high > 0)
    return np.where(has_pole | (high == 0), -np.inf, 1 / high), np.where(
        has_pole | (low == 0), np.inf, 1 / low
    )


def _quotient(numerator: Interval, denominator: Interval) -> Interval:
    """Divide directly where the ends allow it, since a product with a reciprocal rounds differently."""
    corners = np.broadcast_arrays(*(a / b for a in numerator for b in denominator))
    is_plain = ~np.isnan(corners).any(axis=0) & (denominator[0] * denominator[1] > 0)
    low, high = _product(numerator, _reciprocal(denominator))
    return np.where(is_plain, np.min(corners, axis=0), low), np.where(is_plain, np.max(corners, axis=0), high)
