"""Proofs that the log density is quadratic in some variables, and that no condition cuts it off."""

from collections.abc import Sequence

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.methods.gaussian.jacobian import slopes
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Role

# A sum of slopes that is this small a share of their sizes is zero but for rounding.
CANCELLED = 64 * np.finfo(float).eps


class Proof:
    """What can be proved about nodes as functions of some coordinates."""

    def __init__(self, coordinates: Sequence[Node], budget: Budget) -> None:
        self.degree, self._budget = Degrees(coordinates), budget
        self._coordinates = frozenset(coordinates)
        self._level: set[Node] = set()

    def is_polynomial(self, node: Node, most: int) -> bool:
        """Return whether a node has at most some degree, and no check that the coordinates can fail."""
        if self.degree(node) > most:
            return False
        checks = (inner for inner in nodes.ancestors([node]) if inner.kind == "check")
        return all(self.is_level(check.args[0]) for check in checks)

    def is_linear(self, node: Node) -> bool:
        """Return whether a node is a linear function of the coordinates, and so is Gaussian."""
        return self.degree(node) == 1 and self.is_polynomial(node, 1)

    def is_level(self, output: Node) -> bool:
        """Return whether a node has the same value at all values of the coordinates."""
        waiting, seen = [output], set()
        while waiting:
            node = waiting.pop()
            if node in seen or node in self._level or self._coordinates.isdisjoint(node.inputs):
                continue
            if node in self._coordinates:
                return False
            seen.add(node)
            if not (self._tests_finiteness(node) or self._cancels(node)):
                waiting += node.args
        self._level |= seen
        return True

    def _tests_finiteness(self, node: Node) -> bool:
        """Return whether a node only asks if a polynomial is finite, which its coefficients settle."""
        if node.kind in (*nodes.COMPARISONS, "eq", "neq"):
            is_test = any(arg.equals(-np.inf, np.inf) for arg in node.args)
        else:
            is_test = node.kind in ("isinf", "isnan")
        return is_test and all(self.is_polynomial(arg, 2) for arg in node.args)

    def _cancels(self, node: Node) -> bool:
        """Return whether a node is a sum whose slopes cancel, as those of a zero-sum vector's elements do."""
        is_sum = node.kind in ("sum", "add", "sub") and node.inputs <= self._coordinates
        if not (is_sum and self.is_linear(node)):
            return False
        inputs = sorted(node.inputs, key=lambda source: source.serial)
        colours = np.arange(sum(source.size for source in inputs))
        add = np.add if node.kind == "sub" else node.kernel
        for parts in slopes(nodes.Program(node.args), inputs, colours, {}, self._budget):
            sizes = add(*(np.abs(part) for part in parts))
            if not (np.abs(node.kernel(*parts)) <= CANCELLED * sizes).all():
                return False
        return True


def is_gaussian(graph: FactorGraph, variables: Sequence[GraphVariable], budget: Budget) -> bool:
    """Return whether the log density is quadratic in some variables together, everywhere."""
    budget.tick()
    proof = Proof([variable.coordinate for variable in variables], budget)
    if any(proof.degree(variable.value) != 1 for variable in variables):
        return False
    factors = graph.touching(variables)
    densities = [factor.node for factor in factors if factor.role is not Role.GUARD]
    guards = [factor.node for factor in factors if factor.role is Role.GUARD]
    return all(proof.is_polynomial(node, 2) for node in densities) and all(map(proof.is_level, guards))


def gaussian_variables(graph: FactorGraph, budget: Budget) -> list[GraphVariable]:
    """Return candidates that are jointly Gaussian. Where two exclude each other, the larger is taken."""
    singles = [v for v in graph.candidates if not v.is_discrete and is_gaussian(graph, [v], budget)]
    if len(singles) < 2 or is_gaussian(graph, singles, budget):
        return singles
    chosen: list[GraphVariable] = []
    for variable in sorted(singles, key=lambda v: -v.coordinate.size):
        if is_gaussian(graph, [*chosen, variable], budget):
            chosen.append(variable)
    return [variable for variable in singles if variable in chosen]
