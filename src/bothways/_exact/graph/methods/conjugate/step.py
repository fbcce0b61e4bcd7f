"""The step that integrates out conjugate variables."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from bothways._core.errors import listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.forms import Domain, Prover
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.methods.conjugate.coefficients import Coefficients
from bothways._exact.graph.methods.conjugate.conditional import Updated
from bothways._exact.graph.methods.conjugate.members import Member, conjugate_members, likelihoods, prover_for
from bothways._exact.graph.model.factor_graph import FactorGraph, Role
from bothways._exact.graph.protocol import Cost, NamedLaw, Step

# The numbers computed for the gamma functions of one parameter.
WORK_PER_PARAMETER = 30


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate out beta, Dirichlet, gamma and inverse gamma variables, given the others."""
    members = conjugate_members(graph, budget)
    return ConjugateStep(graph, members, budget) if members else None


class ConjugateStep(Step):
    method = "conjugate"

    def __init__(self, graph: FactorGraph, members: Sequence[Member], budget: Budget) -> None:
        super().__init__(graph, [member.variable for member in members], budget)
        self._members = members
        self._likelihoods = likelihoods(graph, members)
        self._likelihood_program = Program(factor.node for factor in self._likelihoods)
        self._priors = Program(member.prior for member in members if member.prior)
        self._jacobians = Program(factor.node for factor in self.used if factor.role is Role.JACOBIAN)

    @cached_property
    def _coefficients(self) -> Coefficients:
        factors = [factor.node for factor in self._likelihoods if factor.role is not Role.GUARD]
        return Coefficients(self._members, factors, self.budget)

    @cached_property
    def groups(self) -> Groups:
        return Groups.finest(self.graph, self.variables)

    @cached_property
    def cost(self) -> Cost:
        reading, parameters = self._coefficients, sum(m.units * len(m.family.offset) for m in self._members)
        return Cost(
            work=reading.work + self._likelihood_program.work + WORK_PER_PARAMETER * parameters,
            width=reading.width,
            calls=reading.calls + self._likelihood_program.calls + WORK_PER_PARAMETER * len(self._members),
        )

    def condition(self, values: Values, points: int) -> Updated:
        added, errors = self._coefficients.read(values, points)
        priors = dict(zip(self._priors.outputs, self._priors(values), strict=True))
        known = {member: priors[member.prior][:, 0] for member in self._members if member.prior}
        parameters, error = {}, np.zeros(points)
        for member, extra, extra_error in zip(self._members, added, errors, strict=True):
            total = extra + known.get(member, member.family.offset)
            is_proper = ((total > 0) & (total < np.inf)).all(axis=2, keepdims=True)
            parameters[member] = np.where(is_proper, total, np.nan)
            error += np.where(is_proper, extra_error / parameters[member], 0.0).sum(axis=(1, 2))
        integrate = partial(self._integrate, values, known, added, parameters)
        return Updated(parameters, integrate, error, self._jacobians)

    def _integrate(
        self,
        values: Values,
        priors: dict[Member, np.ndarray],
        added: list[np.ndarray],
        parameters: dict[Member, np.ndarray],
    ) -> np.ndarray:
        """Return the log integral, shaped (point, group).

        The likelihood's constant is its value at a typical point, less its terms there.
        """
        typical, logs = {}, []
        for member, extra in zip(self._members, added, strict=True):
            family, total = member.family, parameters[member]
            x = family.typical(np.nan_to_num(total, nan=1.0))
            typical[member.variable.value] = member.to_value(x[:, None])
            log = family.log_ratio(priors[member], extra) if member.prior else family.log_integral(total)
            log = np.where(np.isnan(total[..., 0]), np.nan, log - (extra * family.statistics(x)).sum(axis=2))
            logs.append(np.where((priors[member] <= 0).any(axis=2), -np.inf, log) if member.prior else log)
        heights = dict(zip(self._likelihoods, self._likelihood_program({**values, **typical}), strict=True))
        rows = [heights[f] if f in heights else np.zeros((1, 1, f.node.size)) for f in self.used]
        height, units = self.groups.sum_factors(rows), np.hstack(logs)
        is_impossible = (height == -np.inf) | ((units == -np.inf) @ self._unit_groups > 0)
        return np.where(is_impossible, -np.inf, height + units @ self._unit_groups)

    @cached_property
    def _unit_groups(self) -> sparse.csr_array:
        """The group (column) of each unit (row)."""
        labels = np.zeros(sum(member.units for member in self._members), int)
        if self.groups.count > 1:
            values = [(m.variable.value, m.family.size) for m in self._members]
            firsts = nodes.join([nodes.take(value, np.arange(0, value.size, size)) for value, size in values])
            labels = self.groups.touched_by(firsts).argmax(axis=1)
        places = np.arange(len(labels)), labels
        return sparse.csr_array((np.ones(len(labels)), places), shape=(len(labels), self.groups.count))

    def law(self, node: Node) -> NamedLaw | None:
        """Return the law of a share, a constant, or a positive multiple of a gamma or of its reciprocal."""
        form = self._prover(node)
        if form.is_constant:
            return NamedLaw("point", (self._without_members(node),))
        if form.share == 1 and form.labels is not None and form.labels.all():
            labels = form.labels[0, 0].astype(int)
            elements, is_complement = np.abs(labels) - 1, labels < 0
            return NamedLaw(
                "beta", (self._take(elements, is_complement), self._take(elements, ~is_complement))
            )
        if form.places is None or (form.places[0] < 0).any():
            return None
        elements, exponents = form.places[0, 0].astype(int), form.places[1, 0]
        # A number for each family: 1 if the element is gamma, -1 if its reciprocal is, and otherwise 0.
        powers = np.array([{"gamma": 1, "invgamma": -1}.get(m.family.name, 0) for m in self._members])
        powers = np.unique(powers[self._prover.owners(elements)] * exponents).tolist()
        if powers not in ([1], [-1]):
            return None
        multiplier = self._without_members(node)
        if node.kind != "sqr" and not self._is_positive(multiplier):
            return None
        shape, rate = self._take(elements, False), self._take(elements, True)
        scale = nodes.elementwise("truediv" if powers == [1] else "mul", multiplier, rate)
        return NamedLaw(
            "gamma" if powers == [1] else "invgamma", (shape, nodes.constant(np.zeros(node.shape)), scale)
        )

    @cached_property
    def _prover(self) -> Prover:
        return prover_for(self.graph, self._members)

    @cached_property
    def _marginals(self) -> Node:
        """The two parameters of every element of every member, in turn."""

        def derive(member: Member) -> Node:
            def marginals(conditional: Updated, _: Values) -> np.ndarray:
                return member.family.marginals(conditional.parameters[member])

            return self.derive(marginals, member.variable.value, trailing=(2,))

        return nodes.join([derive(member) for member in self._members])

    def _take(self, elements: np.ndarray, is_second: np.ndarray | bool) -> Node:
        return nodes.take(self._marginals, np.asarray(2 * elements + is_second))

    def _without_members(self, node: Node) -> Node:
        """Return a node with 1 for each positive element, and equal shares for the others."""
        fixed = {}
        for member in self._members:
            value = member.variable.value
            level = 1.0 if member.family.domain is Domain.POSITIVE else member.family.probes[0, 0]
            fixed[value] = nodes.constant(np.full(value.shape, level))
        return nodes.substitute([node], fixed)[0]

    def _is_positive(self, node: Node) -> bool:
        """Return whether every element of a node is proved to be above zero."""
        if not node.inputs:
            return bool(((node.value > 0) & (node.value < np.inf)).all())
        for variable in self.graph.original.variables:
            if node is variable.value and variable.is_transformed:
                return bool((variable.support.low >= 0).all())
        if node.kind in (*nodes.MOVES, "mul", "truediv", "reciprocal", "sqr", "sqrt", "add", "sum"):
            return all(self._is_positive(arg) for arg in node.args)
        return node.kind in ("exp", "softplus", "sigmoid")

    def explain_failure(self) -> str:
        return (
            f"the posterior of {listing(self.names)} is improper, since the data do not bound it; give it a "
            "proper prior"
        )
