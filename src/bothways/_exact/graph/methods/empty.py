"""Variables with no coordinates, such as a vector of length 0 or a simplex of one element.

There is nothing to integrate, so their factors are their own integral.
"""

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Conditional, Cost, NamedLaw, Step


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to take a graph in which no variable has a coordinate."""
    if not graph.variables or any(v.coordinate.size or v in graph.held for v in graph.variables):
        return None
    return EmptyStep(graph, graph.variables, budget)


class EmptyStep(Step):
    method = "summed out"
    cost = Cost(work=1, width=1, calls=1)

    def condition(self, values: Values, points: int) -> Conditional:
        nothing = {v.coordinate: self._nothing(v.coordinate)[None, None] for v in self.variables}
        terms = Program(factor.node for factor in self.used)({**values, **nothing})
        return _Certain(nothing, nodes.total(terms))

    def law(self, node: Node) -> NamedLaw:
        constants = {v.coordinate: nodes.constant(self._nothing(v.coordinate)) for v in self.variables}
        return NamedLaw("point", tuple(nodes.substitute([node], constants)))

    @staticmethod
    def _nothing(coordinate: Node) -> np.ndarray:
        return np.zeros(coordinate.shape, int if coordinate.is_integer else float)


class _Certain(Conditional):
    def __init__(self, values: Values, log_normaliser: np.ndarray) -> None:
        self._values, self._log_normaliser = values, log_normaliser

    @property
    def log_normaliser(self) -> np.ndarray:
        return self._log_normaliser

    @property
    def typical(self) -> Values:
        return self._values

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        return {node: value.repeat(count, axis=1) for node, value in self._values.items()}

    def log_density(self, values: Values) -> np.ndarray:
        return np.zeros(nodes.leading([values[node] for node in self._values]))
