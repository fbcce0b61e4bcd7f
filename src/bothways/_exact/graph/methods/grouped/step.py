"""The step that integrates out independent groups."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.methods.grouped.conditional import GroupCache, GroupPosterior
from bothways._exact.graph.methods.grouped.density import GroupGraph
from bothways._exact.graph.methods.grouped.members import Members, grouped_members
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Cost, Step

# The error allowed in the total log integral, by the number of continuous dimensions that remain. With two
# or more, level 0 has the last.
_TOLERANCES = (1e-8, 1e-7, 3e-5, 3e-5, 1e-3)
# Groups of several coordinates pay far more for each digit, so they are allowed this many times as much.
_LOOSER_IN_PLANE = 10
# Nor is it ever less than this share of the budget's aim.
_SHARE_OF_AIM = 0.1
# One point costs about so many evaluations of the density: on a grid, by its dimension, and on panels.
_GRID_NODES, _PANEL_NODES = {1: 100, 2: 1200, 3: 12000}, 1000
# And how many rounds that takes, each with its own calls to NumPy.
_ROUNDS = 40


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate out variables that fall into small independent groups, given the others."""
    members = grouped_members(graph, budget)
    return GroupedStep(graph, members, budget) if members else None


class GroupedStep(Step):
    method = "grouped quadrature"

    def __init__(self, graph: FactorGraph, members: Members, budget: Budget) -> None:
        super().__init__(graph, members.variables, budget)
        self._members = members
        self.group_dimension = int(np.bincount(members.groups.of_coordinate).max())
        part = next(part for part in graph.independent_parts() if members.variables[0] in part)
        self._others = [variable for variable in part if variable not in members.variables]
        self._record = GroupCache()

    @cached_property
    def _graph(self) -> GroupGraph:
        return GroupGraph(self._members, self.graph, self.scope, self.budget)

    @cached_property
    def groups(self) -> Groups:
        if any(variable.is_discrete for variable in self._others):
            return self._members.groups
        return Groups.one(self.variables, self.used)

    @cached_property
    def cost(self) -> Cost:
        graph = self._graph
        evaluations = _GRID_NODES[graph.dimension] if self._members.is_concave else _PANEL_NODES
        return Cost(evaluations * graph.work + graph.shared.work, graph.width, _ROUNDS * graph.program.calls)

    def condition(self, values: Values, points: int) -> GroupPosterior:
        resolution = Resolution.of(values)
        remaining = sum(v.coordinate.size for v in self._others if not v.is_discrete)
        is_first = remaining > 1 and not resolution.level
        tolerance = _TOLERANCES[-1 if is_first else min(remaining, len(_TOLERANCES) - 1)]
        if self.group_dimension > 1:
            tolerance = min(_LOOSER_IN_PLANE * tolerance, _TOLERANCES[-1])
        tolerance = max(tolerance, _SHARE_OF_AIM * self.budget.aim)
        density = self._graph.given(values, points)
        return GroupPosterior(density, tolerance, self._record, is_split=self.groups.count > 1)

    def sources(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        inputs = frozenset().union(*(output.inputs for output in outputs))
        return tuple(node for node in self._graph.inputs if node in inputs)

    def group_of(self, outputs: Sequence[Node]) -> np.ndarray | None:
        touched = reduce(add, map(self._members.groups.touched_by, outputs)).tocsr()
        counts = np.diff(touched.indptr)
        if counts.max(initial=0) > 1:
            return None
        return np.where(counts > 0, touched.argmax(axis=1).ravel(), -1)

    def explain_failure(self) -> str:
        return (
            f"the integral over some element of {listing(self.names)} did not converge: its posterior is "
            "improper, too heavy-tailed, or too sharp for double precision; use narrower priors, or "
            "reparametrise"
        )
