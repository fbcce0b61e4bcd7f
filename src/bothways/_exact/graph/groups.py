"""Groups of a step's elements that are independent of one another, given the variables that remain.

A step leaves one element of its factor for each group. A later step can then see that each depends on only a
few elements of a long vector, and take that vector too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable


@dataclass(frozen=True, eq=False)
class Groups:
    """The group of each element of the variables' coordinates, and of the factors, each joined end to end."""

    variables: Sequence[GraphVariable]
    factors: Sequence[Factor]
    count: int
    of_coordinate: np.ndarray
    of_factor: np.ndarray

    @classmethod
    def one(cls, variables: Sequence[GraphVariable], factors: Sequence[Factor]) -> Self:
        """Return a single group that holds everything."""
        coordinates = sum(variable.coordinate.size for variable in variables)
        rows = sum(factor.node.size for factor in factors)
        return cls(variables, factors, 1, np.zeros(coordinates, int), np.zeros(rows, int))

    @classmethod
    def finest(cls, graph: FactorGraph, variables: Sequence[GraphVariable]) -> Self:
        """Return as many groups as there can be, unless no later step could gain from them."""
        factors = graph.touching(variables)
        inputs = frozenset().union(*(factor.node.inputs for factor in factors))
        others = [v for v in graph.variables if v not in variables and v.coordinate in inputs]
        if all(v.value.size == 1 for v in others) and sum(v.is_discrete for v in others) < 2:
            return cls.one(variables, factors)
        patterns = dependence([factor.node for factor in factors], [v.coordinate for v in variables])
        pattern = sparse.vstack(patterns, format="csr")
        links = sparse.block_array([[None, pattern], [pattern.T, None]])
        count, labels = connected_components(links, directed=False)
        return cls(variables, factors, count, labels[pattern.shape[0] :], labels[: pattern.shape[0]])

    def sum_factors(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Add up the value of each factor, shaped (point, 1, ...), by group: (point, group)."""
        if self.count == 1:
            return nodes.total(values)
        points = max(len(value) for value in values)
        rows = np.concatenate([nodes.rows(value, points) for value in values], axis=1)
        impossible = (rows == -np.inf) @ self._factor_members > 0
        return np.where(impossible, -np.inf, rows @ self._factor_members)

    def sum_coordinates(self, values: np.ndarray) -> np.ndarray:
        """Add up an array shaped (point, coordinate) by group: (point, group)."""
        if self.count == 1:
            return values.sum(axis=1, keepdims=True)
        return values @ self._coordinate_members

    def touched_by(self, node: Node) -> sparse.csr_array:
        """Return the groups (columns) on which each element of a node (rows) depends."""
        pattern = dependence([node], [variable.coordinate for variable in self.variables])[0]
        return pattern @ self._coordinate_members

    def scope_pattern(self, scope: Sequence[Node]) -> sparse.csr_array:
        """Return the elements of some nodes (columns) on which each group (rows) depends."""
        if not self.factors:
            return sparse.csr_array((self.count, sum(node.size for node in scope)))
        patterns = dependence([factor.node for factor in self.factors], scope)
        return sparse.csr_array(self._factor_members.T @ sparse.vstack(patterns, format="csr"))

    @cached_property
    def _factor_members(self) -> sparse.csr_array:
        return self._members(self.of_factor)

    @cached_property
    def _coordinate_members(self) -> sparse.csr_array:
        return self._members(self.of_coordinate)

    def _members(self, labels: np.ndarray) -> sparse.csr_array:
        places = np.arange(len(labels)), labels
        return sparse.csr_array((np.ones(len(labels)), places), shape=(len(labels), self.count))
