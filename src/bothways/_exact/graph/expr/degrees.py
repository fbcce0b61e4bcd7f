"""Proofs that a node is a polynomial in some inputs, and of what degree.

The degree of each node follows from those of its arguments: a sum takes the largest, and a product adds
them. Every answer is an upper bound, both on the degree and on what the coefficients depend on.

The condition of a "check" node is ignored, so a degree holds only where the checks pass. The caller must
deal with any condition that depends on the inputs.
"""

import math
from collections.abc import Collection, Sequence

from bothways._exact.graph.expr.nodes import MOVES, Node, ancestors

LINEAR = (*MOVES, "add", "sub", "neg", "sum", "cumsum", "scatter")


class Degrees:
    """The degrees of nodes as polynomials in some inputs. A degree is infinite if it cannot be proved."""

    def __init__(self, inputs: Collection[Node]) -> None:
        self.inputs = frozenset(inputs)
        self._degrees: dict[Node, float] = dict.fromkeys(inputs, 1)
        self._coefficient_inputs: dict[Node, frozenset[Node]] = dict.fromkeys(inputs, frozenset())
        # For each node, the other inputs that it depends on by a path that avoids ``inputs``.
        self._other_inputs: dict[Node, frozenset[Node]] = dict.fromkeys(inputs, frozenset())

    def __call__(self, output: Node) -> float:
        """Return an upper bound on the degree of every element of a node."""
        if output not in self._degrees:
            for node in ancestors([output], self._degrees):
                if node not in self._degrees:
                    self._visit(node)
        return self._degrees[output]

    def coefficient_inputs(self, node: Node) -> frozenset[Node]:
        """Return the other inputs on which the coefficients of a node's non-constant terms may depend."""
        return self._coefficient_inputs[node] if self(node) else frozenset()

    def varies(self, node: Node) -> bool:
        """Return whether the coefficients of a node's non-constant terms may depend on other inputs."""
        return bool(self.coefficient_inputs(node))

    def _visit(self, node: Node) -> None:
        degrees = [self._degrees[arg] for arg in node.args]
        if not any(degrees):
            self._degrees[node] = 0
            self._coefficient_inputs[node] = frozenset()
            self._other_inputs[node] = _union([self._other_inputs[a] for a in node.args] or [node.inputs])
            return
        self._degrees[node] = degree = _degree(node.kind, degrees)
        self._other_inputs[node] = _union([self._other_inputs[arg] for arg in node.args])
        if degree == math.inf:
            self._coefficient_inputs[node] = self._other_inputs[node]
        else:
            self._coefficient_inputs[node] = self._polynomial_coefficient_inputs(node, degrees)

    def _polynomial_coefficient_inputs(self, node: Node, degrees: list[float]) -> frozenset[Node]:
        if node.kind == "check":
            return self._coefficient_inputs[node.args[1]]
        parts = [self._coefficient_inputs[arg] for arg in node.args]
        if node.kind in LINEAR:
            multipliers: Sequence[Node] = ()
        elif node.kind == "switch":
            multipliers = node.args[:1]
        elif node.kind == "sqr" or sum(degree > 0 for degree in degrees) > 1:
            # The constant term of one factor multiplies the other terms of the next, as in (x + a)².
            multipliers = node.args
        else:
            multipliers = [arg for arg, degree in zip(node.args, degrees, strict=True) if not degree]
        return _union(parts + [self._other_inputs[arg] for arg in multipliers])


def _union(sets: Sequence[frozenset[Node]]) -> frozenset[Node]:
    union = sets[0]
    for other in sets[1:]:
        if not other <= union:
            union = union | other
    return union


def _degree(kind: str, degrees: list[float]) -> float:
    """Return the degree of an operation, given those of its arguments, which are not all zero."""
    if kind == "check":
        return degrees[1]
    if kind == "cumsum" and degrees[0] > 1:
        return math.inf  # The rules for quadratic forms do not follow it.
    if kind in LINEAR:
        return max(degrees)
    if kind in ("mul", "matmul"):
        return sum(degrees)
    if kind == "sqr":
        return 2 * degrees[0]
    if (kind == "switch" and not degrees[0]) or (kind == "truediv" and not degrees[1]):
        return max(degrees)
    if kind == "solve" and not degrees[0]:
        return degrees[1]
    if kind == "pick" and degrees == [1, 0]:
        return 1
    return math.inf
