"""Which variables the step takes, and the groups that their coordinates fall into."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import is_ragged
from bothways._exact.graph.expr.nodes import Node, ancestors
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Role
from bothways._exact.graph.model.shapes import is_concave, simplified

MAX_GROUP_SIZE = 3
# Tracing dependence takes a flag for each pair of a coordinate and a term. Past this many, it is not tried.
_MOST_FLAGS = 2e9
# These make a vector of probabilities, whose guards hold by construction.
_NORMALISING = ("sigmoid_difference", "ndtr_difference", "logsumexp")


@dataclass(frozen=True, eq=False)
class Members:
    """Variables whose coordinates fall into small groups.

    Attributes
    ----------
    terms
        The node of each factor that touches them, simplified.
    groups
        The last has no coordinates. It holds the elements of the factors that touch none.
    is_concave
        Whether each group's log density is proved smooth and concave, and no guard cuts it.
    """

    variables: tuple[GraphVariable, ...]
    terms: list[Node]
    groups: Groups
    is_concave: bool

    @property
    def count(self) -> int:
        return self.groups.count - 1


def grouped_members(graph: FactorGraph, budget: Budget) -> Members | None:
    """Take the largest variable that falls into groups, and then each other that joins no two of them."""
    candidates = [v for v in graph.candidates if not v.is_discrete and v.coordinate.size]
    terms = dict(zip(graph.factors, simplified([f.node for f in graph.factors], graph), strict=True))
    patterns: dict[GraphVariable, sparse.csr_array] = {}
    chosen: Members | None = None
    for variable in sorted(candidates, key=lambda v: (-v.coordinate.size, len(graph.touching([v])))):
        budget.tick()
        largest = chosen.variables[0].coordinate.size if chosen else 0
        is_global = variable.coordinate.size == 1 < largest
        flags = variable.coordinate.size * sum(terms[factor].size for factor in graph.touching([variable]))
        if is_global or flags > _MOST_FLAGS or _may_hide_features(variable, graph):
            continue
        patterns[variable] = sparse.vstack(dependence(list(terms.values()), [variable.coordinate]), "csr")
        trial = _members([*(chosen.variables if chosen else ()), variable], terms, patterns, graph)
        if trial and trial.count >= (chosen.count if chosen else 1):
            chosen = trial
    return chosen if chosen and chosen.count > 1 else None


def _may_hide_features(variable: GraphVariable, graph: FactorGraph) -> bool:
    """Return whether a variable's density may have peaks or steps that no survey is sure to find."""
    original = [factor.node for factor in graph.original.touching([variable])]
    summed = {v.coordinate for v in graph.original.variables if v.is_discrete and v not in graph.variables}
    is_mixed = any(not summed.isdisjoint(node.inputs) for node in original)
    return is_mixed or is_ragged(original, [variable.coordinate], graph.smooth)


def _may_cut(guard: Node, inputs: Sequence[Node]) -> bool:
    """Return whether a simplified guard may leave an edge or a hole in the density of some inputs."""
    kinds = {node.kind for node in ancestors([guard]) if not node.inputs.isdisjoint(inputs)}
    return bool(kinds) and kinds.isdisjoint(_NORMALISING)


def _members(
    variables: Sequence[GraphVariable],
    terms: dict[Factor, Node],
    patterns: dict[GraphVariable, sparse.csr_array],
    graph: FactorGraph,
) -> Members | None:
    """Return the groups of some variables, if there is a rule for them.

    Each pattern is shaped (element of all the terms, coordinate).
    """
    used = graph.touching(variables)
    is_used = np.repeat([factor in used for factor in terms], [term.size for term in terms.values()])
    pattern = sparse.hstack([patterns[variable] for variable in variables], format="csr")[is_used]
    is_touched = np.diff(pattern.indptr) > 0
    if np.diff(pattern.indptr).max(initial=0) > MAX_GROUP_SIZE:
        return None
    count, of_coordinate = connected_components(pattern.T @ pattern, directed=False)
    size = np.bincount(of_coordinate).max()
    densities = [terms[factor] for factor in used if factor.role is not Role.GUARD]
    inputs = [variable.coordinate for variable in variables]
    is_cut = any(_may_cut(terms[factor], inputs) for factor in used if factor.role is Role.GUARD)
    has_one_peak = not is_cut and is_concave(densities, inputs, graph)
    if size > (MAX_GROUP_SIZE if has_one_peak else 1):
        return None
    of_factor = np.full(len(is_touched), count)
    of_factor[is_touched] = of_coordinate[pattern.indices[pattern.indptr[:-1][is_touched]]]
    groups = Groups(variables, used, count + 1, of_coordinate, of_factor)
    return Members(
        tuple(variables), simplified([terms[f] for f in used], graph, inputs), groups, has_one_peak
    )
