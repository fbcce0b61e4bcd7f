"""A log density as factors. Sums are taken apart and conditions are set aside, so that each element of a
factor depends on as little as it can. The sum of all the elements stays the same."""

from collections.abc import Collection

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, constant, elementwise
from bothways._exact.graph.model.factor_graph import Factor, Role

# A sum that uses its parts again and again has exponentially many terms. Past this, the rest stay whole.
MAX_SPLITS = 10_000

_REGROUPINGS = ("sum", "reshape", "join", "identity")


def split(factor: Factor, values: Collection[Node], *, is_thorough: bool = False) -> list[Factor]:
    """Return factors that add up to one, without those that are empty or always hold.

    ``values`` are the variables' value nodes, which are never looked into. A thorough split also takes
    apart a density, a difference, a multiple of a sum, and a switch to -inf.
    """
    if factor.role is Role.JACOBIAN:
        return [factor] if factor.node.size else []
    if factor.role is Role.GUARD:
        return [] if factor.node.equals(0) else [factor]
    factors, waiting, splits = [], [factor.node], 0
    checks = ("check", "switch") if is_thorough else ("check",)
    while waiting:
        node = waiting.pop()
        if not node.size:  # Even a failed check adds nothing to an empty array.
            continue
        splits += 1
        if node in values or splits > MAX_SPLITS:
            factors.append(Factor(node, factor.owner, factor.role))
        elif node.kind in checks and node.args[2].equals(-np.inf):
            factors += _guards(node.args[0], factor.owner, values)
            waiting.append(nodes.broadcast(node.args[1], node.shape))
        elif parts := (
            _all_parts(node, values)
            if is_thorough
            else _parts(node, is_potential=factor.role is Role.POTENTIAL)
        ):
            waiting += reversed(parts)
        else:
            factors.append(Factor(node, factor.owner, factor.role))
    return factors


def _parts(node: Node, *, is_potential: bool) -> list[Node]:
    """Return nodes whose elements have the same sum as this one's, or none if it should stay whole."""
    if node.kind in _REGROUPINGS and (is_potential or node.args[0].kind == "check"):
        return list(node.args)
    if not is_potential:
        return []
    if node.kind == "add":
        return [nodes.broadcast(arg, node.shape) for arg in node.args]
    if node.kind == "mul" and len(node.args) == 2 and node.size == 1:
        for total, weight in (node.args, node.args[::-1]):
            if total.kind == "sum" and not weight.inputs and np.isfinite(weight.value).all():
                return [elementwise("mul", total.args[0], constant(float(weight.value.item())))]
    return []


def _all_parts(node: Node, values: Collection[Node]) -> list[Node]:
    """Return what ``_parts`` does for a potential, or else the parts of a difference or of a multiple."""
    if node in values:
        return []
    if node.kind == "sub":
        left, right = (nodes.as_float(nodes.broadcast(arg, node.shape)) for arg in node.args)
        return [left, elementwise("neg", right)]
    if node.kind == "neg":
        return [elementwise("neg", nodes.as_float(part)) for part in _all_parts(node.args[0], values)]
    if node.kind == "mul" and node.size == 1:
        for place, total in enumerate(node.args):
            if total.kind == "sum":
                weights = [nodes.reshape(arg, ()) for arg in (*node.args[:place], *node.args[place + 1 :])]
                return [elementwise("mul", nodes.as_float(total.args[0]), *weights)]
    return _parts(node, is_potential=True)


def _guards(condition: Node, owner: str, values: Collection[Node]) -> list[Factor]:
    guards, waiting = [], [condition]
    while waiting:
        node = waiting.pop()
        if node.kind in ("all", "join", "reshape", "identity") and node not in values:
            waiting += node.args
        elif node.size and not node.equals(True):
            guard = elementwise("switch", node, constant(0.0), constant(-np.inf))
            guards.append(Factor(guard, owner, Role.GUARD))
    return guards
