"""The branches of the mixtures that a log density's graph shows, and how far a component reaches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.newton import Mode

# At most so many branches are taken, the smallest first.
_MOST_BRANCHES = 16
# A node with no more elements than this blends whole densities, and not those of single rows.
_WHOLE = 4
# One with up to so many elements for each axis may have a row that alone decides some direction.
_MOST_ROWS_PER_AXIS = 2
# Points find a row's branch by themselves if it has more than this share of the density at the peak.
_FAINT_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class BranchTerms:
    """A log density's terms with one branch in place of a blend. ``is_whole`` if they are a component's."""

    terms: Sequence[Node]
    is_whole: bool


def branch_terms(terms: Sequence[Node]) -> list[BranchTerms]:
    result = []
    for blend, part in sorted(_parts(terms), key=lambda pair: pair[1].size)[:_MOST_BRANCHES]:
        if blend.kind == "exp":  # It is a bump on something else, so all that holds it is left out.
            own = [part, *(term for term in terms if blend not in nodes.ancestors([term]))]
        else:
            own = nodes.substitute(terms, {blend: nodes.broadcast(part, blend.shape)})
        result.append(BranchTerms(own, is_whole=blend.size <= _WHOLE))
    return result


def state_terms(integrand: Integrand) -> list[Sequence[Node]]:
    """Return a log density's terms at each joint state of a few discrete variables that were summed out."""
    model, kept = integrand.graph.original, set(integrand.inputs)
    needed = {node for factor in model.touching(integrand.graph.variables) for node in factor.node.inputs}
    summed = [v for v in model.variables if v.is_discrete and v.coordinate in needed - kept]
    terms = [factor.node for factor in model.touching([*integrand.graph.variables, *summed])]
    if not summed or not all(term.inputs <= kept | {v.coordinate for v in summed} for term in terms):
        return []
    states = [integrand.graph.states[v].values for v in summed for _ in range(v.coordinate.size)]
    if math.prod(map(len, states)) > _MOST_BRANCHES:
        return []
    result: list[Sequence[Node]] = []
    for case in product(*states):
        values = nodes.split_vectors([v.coordinate for v in summed], np.array(case)[None, None])
        result.append(nodes.substitute(terms, {node: nodes.constant(x[0, 0]) for node, x in values.items()}))
    return result


def faint_row_terms(integrand: Integrand, peak: np.ndarray) -> list[Sequence[Node]]:
    """Return a log density's terms with one row of a mixture in a branch that is faint at a peak, for each.

    If each element of a vector has a mixture of its own, these are the components that differ least from the
    bulk. ``peak`` is shaped (axis,).
    """
    terms, values = integrand.program.outputs, {**Resolution().values, **integrand.values(peak[None])}
    result: list[Sequence[Node]] = []
    for blend, part in _parts(terms):
        is_mixture = blend.kind in ("logaddexp", "logsumexp")
        if not (is_mixture and 1 < blend.size <= _MOST_ROWS_PER_AXIS * integrand.dimension):
            continue
        branch = nodes.broadcast(part, blend.shape)
        log_blend, log_branch = Program([blend, branch])(values)
        log_shares = np.ravel(log_branch - log_blend)
        both = nodes.join([blend, branch])
        for row in np.flatnonzero(np.isfinite(log_shares) & (log_shares < math.log(_FAINT_SHARE))):
            places = np.arange(blend.size)
            places[row] += blend.size
            result.append(nodes.substitute(terms, {blend: nodes.take(both, places.reshape(blend.shape))}))
    return result


def reach(mode: Mode, bulk: Mode) -> float:
    """Return how many sds of the bulk a mode's mass lies from it, in the direction where that is most."""
    spans = np.linalg.solve(bulk.frame, np.column_stack([mode.frame, mode.point - bulk.point]))
    return float(np.linalg.norm(spans, 2))


def _parts(terms: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield each node that chooses among log densities or blends them, with one of those."""
    for node in nodes.ancestors(terms):
        is_small = node.size <= _WHOLE
        if node.kind in ("logaddexp", "maximum") or (node.kind == "switch" and is_small):
            is_guard = any(arg.equals(-np.inf) for arg in node.args)
            yield from ((node, arg) for arg in node.args if arg.inputs and not (arg.is_integer or is_guard))
        elif node.kind in ("logsumexp", "max"):
            places = np.moveaxis(nodes.positions(node.args[0]), node.detail, range(len(node.detail)))
            for row in places.reshape(-1, *node.shape)[:_MOST_BRANCHES]:
                yield node, nodes.take(node.args[0], np.asarray(row))
        elif node.kind in ("exp", "softplus") and is_small and _has_sum(node):
            yield node, node.args[0]


def _has_sum(node: Node) -> bool:
    return any(each.kind in ("sum", "matmul") for each in nodes.ancestors(node.args))
