"""Which kind of query finds a law."""

from bothways._exact.graph.expr.margins import Feature
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.posterior.closed_form import simplified
from bothways._exact.graph.posterior.features import is_folded
from bothways._exact.graph.posterior.groupwise import Groupwise
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.piecewise import piecewise
from bothways._exact.graph.posterior.queries.components import ComponentQuery, GroupQuery
from bothways._exact.graph.posterior.queries.query import DerivedQuery, Query, TableQuery
from bothways._exact.graph.protocol import NamedLaw, TableLaw


def query_of(node: Node, posterior: Posterior) -> Query:
    """Return how to find the law of each element of a node."""
    point = NamedLaw("point", (node,))
    is_inner = any(step.touches(node) for step in posterior.closed_forms)
    # The panels of a lone coordinate are cut wherever a Deterministic is.
    is_cut = not is_inner and sum(part[0].dimension for part in posterior.parts_of([node])) <= 1
    is_discrete = all(source.is_integer for source in node.inputs)
    if is_cut or is_discrete or not (pieces := piecewise(node, posterior.graph.smooth)):
        return query_of_law(point, posterior)
    is_bounded = pieces.is_staircase and pieces.cuts is not None
    direct = None if is_bounded else query_of_law(point, posterior)
    if isinstance(direct, ComponentQuery) and direct.expansion.cuts is not None:
        return direct
    if isinstance(direct, GroupQuery) and direct.feature < Feature.KINK:
        return direct
    source, folded = query_of(pieces.source, posterior), is_folded(pieces.source, posterior.graph.smooth)
    return DerivedQuery(source, node.shape, pieces.law, direct, is_folded=folded)


def query_of_law(law: NamedLaw, posterior: Posterior) -> Query:
    """Return how to mix a law over the posterior of its parameters."""
    simple = simplified(law, posterior)
    if isinstance(simple, TableLaw):
        return TableQuery(simple, posterior)
    if groupwise := Groupwise.of(simple, posterior):
        return GroupQuery(simple, groupwise, law)
    return ComponentQuery(simple, posterior, law)
