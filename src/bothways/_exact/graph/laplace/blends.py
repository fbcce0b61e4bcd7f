"""The branches of the mixtures that a log density's graph shows, and how far a component reaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.model.factor_graph import FactorGraph

# At most so many branches are taken, the smallest first.
MOST_BRANCHES = 16
# A node with no more elements than this blends whole densities, and not those of single rows.
_WHOLE = 4


@dataclass(frozen=True, eq=False)
class BranchTerms:
    """A log density's terms with one branch in place of a blend. ``is_whole`` if they are a component's."""

    terms: Sequence[Node]
    is_whole: bool


def has_components(graph: FactorGraph) -> bool:
    """Return whether a density blends others, or discrete variables may have been summed out of it."""
    is_summed = any(variable.is_discrete for variable in graph.original.variables)
    return is_summed or any(_parts([factor.node for factor in graph.factors]))


def branch_terms(terms: Sequence[Node]) -> list[BranchTerms]:
    result = []
    for blend, part in sorted(_parts(terms), key=lambda pair: pair[1].size)[:MOST_BRANCHES]:
        if blend.kind == "exp":  # It is a bump on something else, so all that holds it is left out.
            own = [part, *(term for term in terms if blend not in nodes.ancestors([term]))]
        else:
            own = nodes.substitute(terms, {blend: nodes.broadcast(part, blend.shape)})
        result.append(BranchTerms(own, is_whole=blend.size <= _WHOLE))
    return result


def mixture_branches(terms: Sequence[Node], most: int) -> dict[Node, list[Node]]:
    """Return each node that is the log of a sum of densities, with the log of each density in its shape.

    Of more than ``most`` such nodes, the smallest are taken. A mixture within another is spread over the
    branches of that one.
    """
    blends = [node for node in nodes.ancestors(terms) if node.kind in ("logaddexp", "logsumexp")]
    taken = set(sorted((b for b in blends if b.inputs and b.size), key=lambda b: b.size)[:most])
    result: dict[Node, list[Node]] = {}
    for blend in (blend for blend in blends if blend in taken):
        is_pair = blend.kind == "logaddexp"
        branches = [nodes.broadcast(arg, blend.shape) for arg in blend.args] if is_pair else _operands(blend)
        for inner in [node for node in nodes.ancestors(branches) if node in result]:
            if inner.size == blend.size and len(branches) * len(result[inner]) <= MOST_BRANCHES:
                versions = [nodes.substitute(branches, {inner: each}) for each in result.pop(inner)]
                branches = list(dict.fromkeys(branch for version in versions for branch in version))
        result[blend] = branches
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
            yield from ((node, operand) for operand in _operands(node))
        elif node.kind in ("exp", "softplus") and is_small and _has_sum(node):
            yield node, node.args[0]


def _operands(node: Node) -> list[Node]:
    """Return the first few of the arrays that a reduction combines."""
    places = np.moveaxis(nodes.positions(node.args[0]), node.detail, range(len(node.detail)))
    return [
        nodes.take(node.args[0], np.asarray(row)) for row in places.reshape(-1, *node.shape)[:MOST_BRANCHES]
    ]


def _has_sum(node: Node) -> bool:
    return any(each.kind in ("sum", "matmul") for each in nodes.ancestors(node.args))
