"""Proofs that a node is a polynomial in some inputs, and of what degree."""

import math
from collections.abc import Collection

from bothways._exact.graph.expr.nodes import MOVES, Node, ancestors

LINEAR = (*MOVES, "add", "sub", "neg", "sum", "cumsum", "scatter")


class Degrees:
    """The degree of nodes as polynomials in some inputs, which is infinite if they may be none."""

    def __init__(self, inputs: Collection[Node]) -> None:
        self.inputs = frozenset(inputs)
        self._known: dict[Node, float] = dict.fromkeys(inputs, 1)
        self._varying: set[Node] = set()

    def varies(self, node: Node) -> bool:
        """Whether its coefficients depend on other inputs."""
        return bool(self(node)) and node in self._varying

    def __call__(self, output: Node) -> float:
        if output not in self._known:
            for node in ancestors([output], self._known):
                if node not in self._known:
                    self._known[node] = 0 if self.inputs.isdisjoint(node.inputs) else self._degree(node)
        return self._known[output]

    def _degree(self, node: Node) -> float:
        degrees, kind = [self._known[arg] for arg in node.args], node.kind
        factors = node.args[:1] if kind == "switch" else () if kind in (*LINEAR, "check") else node.args
        if self._varying.intersection(node.args) or any(a.inputs and not self._known[a] for a in factors):
            self._varying.add(node)
        if kind == "check":  # Its condition is tested at the points where the answer is confirmed.
            return degrees[1]
        if kind in LINEAR or not any(degrees):
            return math.inf if kind in ("cumsum", "scatter") and degrees[0] > 1 else max(degrees)
        if kind in ("mul", "matmul"):
            return sum(degrees)
        if kind == "sqr":
            return 2 * degrees[0]
        if (kind == "switch" and not degrees[0]) or (kind == "truediv" and not degrees[1]):
            return max(degrees)
        if (kind == "pick" and degrees == [1, 0]) or (kind == "solve" and degrees == [0, 1]):
            return 1
        return math.inf
