"""The step that integrates out a chain."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.methods.chain.conditional import ChainCache, ChainPosterior
from bothways._exact.graph.methods.chain.density import ChainDensity, ChainGraph
from bothways._exact.graph.methods.chain.terms import Terms, chain_terms
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Cost, Step

# The error allowed for each element, by the number of continuous dimensions that remain.
_TOLERANCES = (1e-11, 1e-8, 1e-6)
# One point costs as much as so many evaluations of the singles, and of the links: quadratic, or not.
_SINGLES, _QUADRATIC_LINKS, _OTHER_LINKS = 400, 1200, 8000
# And so many rounds, each with its own calls to NumPy.
_ROUNDS = 40
# Newton's method holds so many numbers for each element.
_WIDTH = 20
# A kink this near to the initial point is seen before any work is done.
_NEAR_START = 3.0


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate out the longest vector whose elements meet only their neighbours, and smoothly."""
    vectors = [v for v in graph.candidates if not v.is_discrete and v.coordinate.size > 1]
    for variable in sorted(vectors, key=lambda v: -v.coordinate.size):
        budget.tick()
        if (terms := chain_terms(variable, graph)) and (step := ChainStep(graph, terms, budget)).is_smooth:
            return step
    return None


class ChainStep(Step):
    method = "grid filter"
    group_dimension = 1

    def __init__(self, graph: FactorGraph, terms: Terms, budget: Budget) -> None:
        super().__init__(graph, [terms.variable], budget)
        self._graph = ChainGraph(terms, graph, self.scope, budget)
        self._record = ChainCache(self._graph.start)
        part = next(part for part in graph.independent_parts() if terms.variable in part)
        remaining = sum(v.coordinate.size for v in part if v is not terms.variable and not v.is_discrete)
        self._tolerance = _TOLERANCES[min(remaining, len(_TOLERANCES) - 1)]

    @property
    def is_smooth(self) -> bool:
        """Whether its terms have no kink near the initial point. The marginals look where the mass is."""
        starts, start = {node: x[:1] for node, x in self.graph.starts.items()}, self._graph.start
        return not ChainDensity(self._graph, starts, 1).has_corner(start - _NEAR_START, start + _NEAR_START)

    @cached_property
    def cost(self) -> Cost:
        graph = self._graph
        links = _QUADRATIC_LINKS if graph.terms.is_quadratic else _OTHER_LINKS
        work = _SINGLES * graph.singles.work + links * graph.links.work
        width = _WIDTH * max(graph.singles.width, graph.links.width)
        return Cost(work, width, _ROUNDS * (graph.singles.calls + graph.links.calls))

    def condition(self, values: Values, points: int) -> ChainPosterior:
        density = ChainDensity(self._graph, values, points)
        return ChainPosterior(density, self._tolerance, self._record, self.explain_failure())

    def group_of(self, outputs: Sequence[Node]) -> np.ndarray | None:
        """Each element of the chain is a group, whose nodes stand for its marginal."""
        touched = reduce(add, dependence(outputs, [self._graph.coordinate])).tocsr()
        counts = np.diff(touched.indptr)
        if counts.max(initial=0) > 1:
            return None
        return np.where(counts > 0, touched.argmax(axis=1).ravel(), -1)

    def explain_failure(self) -> str:
        return (
            f"the grid filter over {self.names[0]} did not converge: its posterior is improper, has a kink "
            "or heavy tails, or may take steps that are tiny beside its spread; give the size of the steps "
            "a prior that keeps away from zero, or use narrower priors"
        )
