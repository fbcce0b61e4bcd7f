"""Kinks, jumps and poles."""

from collections.abc import Collection, Sequence

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import COMPARISONS, Node, ancestors


def _marker(node: Node) -> Node | None:
    """A node whose value changes where this one has a kink or a jump."""
    kind = node.kind
    if kind in (*COMPARISONS, "sign", "floor", "ceil", "trunc", "intdiv", "opaque", "mod") or "round" in kind:
        return node
    if kind == "abs":
        return nodes.elementwise("sign", node.args[0], kernel=np.signbit)
    if kind in ("maximum", "minimum", "clip", "max", "min"):
        result = (
            nodes.reshape(node, nodes.kept_shape(node.args[0].shape, node.detail))
            if nodes.is_reduction(node)
            else node
        )
        return nodes.elementwise(
            "eq", result, node.args[0], kernel=lambda a, b: np.abs(a - b) <= 1e-11 * np.abs(a).max()
        )
    return None


def may_have_corner(output: Node) -> bool:
    return any(map(_marker, ancestors([output])))


def has_corner(outputs: Sequence[Node], given: nodes.Values, inputs: Collection[Node]) -> bool:
    """Whether the outputs have a kink or a jump between some points, at which these inputs differ."""
    order = [
        node for node in ancestors(outputs, given) if node not in given and not node.inputs.isdisjoint(inputs)
    ]
    markers = {node: marker for node in order if (marker := _marker(node))}
    conditions = [node.args[0] for node in order if node.kind in ("switch", "and", "or")]
    conditions += [node.args[1] for node in order if node.kind in ("and", "or")]
    program = nodes.Program([*markers.values(), *conditions])
    values, live = dict(zip(program.outputs, program(given), strict=True)), set(outputs)
    for node in reversed(order):  # A branch that is never taken has no effect.
        if node in live:
            if node in markers and (values[markers[node]] != values[markers[node]][:1]).any():
                return True
            args = node.args
            if node.kind == "switch":
                args = args[:2] if values[args[0]].all() else args if values[args[0]].any() else args[::2]
            elif node.kind in ("and", "or"):
                settled = (arg for arg in args[:2] if (values[arg] == (node.kind == "or")).all())
                args = tuple(settled)[:1] or args
            live.update(args)
    return False


def divisors(output: Node) -> list[Node]:
    """Nodes at whose zeros the output may have a pole."""
    found = []
    for node in ancestors([output]):
        if node.kind in ("truediv", "reciprocal"):
            found.append(node.args[-1])
        elif node.kind == "pow" and (node.args[1].inputs or (node.args[1].value < 0).any()):
            found.append(node.args[0])
        elif node.kind == "tan":
            found.append(nodes.elementwise("cos", node.args[0], kernel=np.cos))
    for place, node in enumerate(found):
        while node.kind in ("sqr", "abs", "sqrt", "reshape"):
            found[place] = node = node.args[0]
    return [node for node in found if node.inputs]
