"""Which variables are conjugate, and in which family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.forms import Prover
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.methods.conjugate.families import Family, Gamma, Shares
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Role


@dataclass(frozen=True, eq=False)
class Member:
    """A variable and its family.

    Attributes
    ----------
    prior
        The prior's parameters, shaped (unit, count). If it is None, the prior's density is read as data are.
    explained
        The factors that need not be read: the Jacobian, and the density of a known prior.
    """

    variable: GraphVariable
    family: Family
    prior: Node | None
    explained: frozenset[Factor]

    @property
    def units(self) -> int:
        return self.variable.value.size // self.family.size

    def to_value(self, units: np.ndarray) -> np.ndarray:
        """Return an array shaped (point, probe, unit, size) as a value of the variable."""
        return units.reshape(units.shape[:2] + self.variable.value.shape)


def conjugate_members(graph: FactorGraph, budget: Budget) -> list[Member]:
    """Return candidates that are conjugate together. Where two exclude each other, the larger is taken."""
    singles = []
    for variable in graph.candidates:
        options = (m for m in _possible_members(graph, variable) if _is_conjugate(graph, [m], budget))
        if member := next(options, None):
            singles.append(member)
    if len(singles) < 2 or _is_conjugate(graph, singles, budget):
        return singles
    chosen: list[Member] = []
    for member in sorted(singles, key=lambda m: -m.variable.value.size):
        if _is_conjugate(graph, [*chosen, member], budget):
            chosen.append(member)
    return [member for member in singles if member in chosen]


def likelihoods(graph: FactorGraph, members: Sequence[Member]) -> list[Factor]:
    """Return the factors whose coefficients add to the members' parameters."""
    explained = frozenset().union(*(member.explained for member in members))
    return [factor for factor in graph.touching(m.variable for m in members) if factor not in explained]


def prover_for(graph: FactorGraph, members: Sequence[Member]) -> Prover:
    """Return a prover of forms in the members' values."""
    binary = {variable.value for variable in graph.variables if _is_binary(graph, variable)}
    return Prover({member.variable.value: member.family.domain for member in members}, binary)


def _is_binary(graph: FactorGraph, variable: GraphVariable) -> bool:
    if (states := graph.states.get(variable)) is not None and not states.is_rim.any():
        return bool(states.values[0] >= 0 and states.values[-1] <= 1)
    support = variable.support
    return variable.is_discrete and bool((support.low >= 0).all() and (support.high <= 1).all())


def _is_conjugate(graph: FactorGraph, members: Sequence[Member], budget: Budget) -> bool:
    budget.tick()
    coordinates = {member.variable.coordinate for member in members}
    if any(member.prior and not coordinates.isdisjoint(member.prior.inputs) for member in members):
        return False
    prover = prover_for(graph, members)
    allowed = {(m.variable.value, function) for m in members for function in m.family.functions}
    forms = (prover(factor.node) for factor in likelihoods(graph, members))
    return all(form.terms is not None and form.terms <= allowed for form in forms)


def _possible_members(graph: FactorGraph, variable: GraphVariable) -> list[Member]:
    """Return the variable in each family that its prior and its support allow."""
    if variable.is_discrete or not variable.value.size or variable.value.inputs != {variable.coordinate}:
        return []
    support, shape = variable.support, variable.value.shape
    jacobians, densities = (_owned(graph, variable, role) for role in (Role.JACOBIAN, Role.DENSITY))
    # An earlier step may have used up the prior's density. What that step left is then read as data are.
    has_prior = bool(densities) and densities == _owned(graph.original, variable, Role.DENSITY)
    if has_prior and (named := _named_prior(variable)):
        family, prior = named
        high = np.inf if isinstance(family, Gamma) else 1.0
        is_covered = support.is_box and (support.low <= 0).all() and (support.high >= high).all()
        if support.is_simplex if family.size > 1 else is_covered:
            return [Member(variable, family, prior, jacobians | densities)]
        return []
    # With no named prior, nothing but the support is known to rule out other values.
    families: list[Family] = []
    if support.is_simplex:
        families = [Shares(shape[-1])] if shape[-1] > 1 else []
    elif support.is_box and (support.low == 0).all():
        if (support.high == 1).all():
            families = [Shares(1)]
        elif (support.high == np.inf).all():
            families = [Gamma(1), Gamma(-1)]
    return [Member(variable, family, None, jacobians) for family in families]


def _owned(graph: FactorGraph, variable: GraphVariable, role: Role) -> frozenset[Factor]:
    return frozenset(f for f in graph.factors if f.role is role and f.owner == variable.name)


def _named_prior(variable: GraphVariable) -> tuple[Family, Node] | None:
    """Return the family and the parameters of a prior that is in one of the families."""
    if variable.prior is None:
        return None
    shape, one = variable.value.shape, nodes.constant(1.0)

    def paired(*parameters: Node) -> Node:
        joined = nodes.join([nodes.broadcast(parameter, shape) for parameter in parameters])
        return nodes.take(joined, nodes.positions(joined).reshape(2, -1).T)

    match variable.prior.family, variable.prior.parameters:
        case "Dirichlet", (weights,) if shape[-1] > 1:
            rows = variable.value.size // shape[-1], shape[-1]
            return Shares(shape[-1]), nodes.reshape(nodes.broadcast(weights, shape), rows)
        case "Beta", (alpha, beta):
            return Shares(1), paired(alpha, beta)
        case "Uniform", (low, high) if low.equals(0) and high.equals(1):
            return Shares(1), paired(one, one)
        case "Gamma", (alpha, scale):
            return Gamma(1), paired(alpha, nodes.elementwise("reciprocal", scale))
        case "Exponential", (scale,):
            return Gamma(1), paired(one, nodes.elementwise("reciprocal", scale))
        case "InverseGamma" | "InvGamma", (alpha, beta):
            return Gamma(-1), paired(alpha, beta)
    return None
