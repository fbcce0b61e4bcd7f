"""Which discrete variables can be summed out, and the step that does it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bothways._core.errors import listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.elimination.conditional import SummedConditional
from bothways._exact.graph.methods.elimination.stages import Schedule, schedule
from bothways._exact.graph.methods.elimination.tables import Elements, FactorTable
from bothways._exact.graph.methods.elimination.totals import as_totals
from bothways._exact.graph.methods.elimination.tree import Tree, plan_tree
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Role, States
from bothways._exact.graph.model.factors import split
from bothways._exact.graph.protocol import Cost, Step, TableLaw

# The numbers at one point in a table that links elements. Past this, enumerating a variable is no dearer.
MAX_JOINT_TABLE = 2**23
MAX_CLIQUE_ENTRIES = 2**25  # In all the cliques at one point. Summing them takes about a second.
_BYTES_PER_ENTRY = 32  # A double, and the three copies of it that a sum or a backward pass holds.
_WORK_PER_ENTRY = 8  # Additions, a maximum, an exponential and a sum.
_CALLS_PER_STAGE = 15
# A factor is taken apart, if it is a sum, when one of its elements depends on more elements than this.
_MAX_UNSPLIT = 2


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to sum out as many of the discrete variables as have small enough tables."""
    variables = [
        variable
        for variable in graph.candidates
        if variable.is_discrete and not variable.is_transformed and len(graph.states.get(variable, ())) > 0
    ]
    if not variables:
        return None
    max_entries = budget.bytes / _BYTES_PER_ENTRY
    given = {variable.value for variable in graph.original.variables}
    patterns = _Patterns(graph, variables, given)
    while variables:
        budget.tick()
        elements = Elements(variables, graph.states)
        tables = []
        for factor in patterns.terms(graph.touching(variables)):
            table = _small_table(factor, patterns.of(factor, variables), elements, given, max_entries)
            if table is None:
                variables.remove(patterns.variable_to_leave(factor, variables))
                break
            tables.append(table)
        else:
            scopes = [scope for table in tables for stack in table.joint_scopes for scope in stack.tolist()]
            room = max_entries - elements.sizes.sum(dtype=float)
            tree = plan_tree(elements.sizes.tolist(), scopes, min(MAX_CLIQUE_ENTRIES, room))
            return (
                None if tree is None or room < 0 else EliminationStep(graph, elements, tables, tree, budget)
            )
    return None


class EliminationStep(Step):
    """The sum over every joint state of some discrete variables."""

    method = "summed out"

    def __init__(
        self,
        graph: FactorGraph,
        elements: Elements,
        tables: Sequence[FactorTable],
        tree: Tree,
        budget: Budget,
    ) -> None:
        super().__init__(graph, elements.variables, budget)
        self._elements, self._tree = elements, tree
        self._fixed = [table for table in tables if table.is_fixed]
        self._varying = [table for table in tables if not table.is_fixed]

    @cached_property
    def cost(self) -> Cost:
        entries, tables = self._tree.entries + int(self._elements.sizes.sum()), self._fixed + self._varying
        return Cost(
            work=_WORK_PER_ENTRY * entries + sum(t.program.work * t.probe_count for t in tables),
            width=max([entries, *(table.width for table in tables)]),
            calls=_CALLS_PER_STAGE * (len(self._schedule.stages) + len(self.variables))
            + sum(table.program.calls for table in tables),
        )

    def condition(self, values: Values, points: int) -> SummedConditional:
        self.budget.hold(points * self.cost.width, f"summing out {listing(self.names)}")
        fixed_unary, fixed_stacks = self._fixed_logs
        unary = {variable: logs.repeat(points, axis=0) for variable, logs in fixed_unary.items()}
        stacks = fixed_stacks + self._add_tables(self._varying, unary, values)
        return SummedConditional(self._elements, self._schedule, unary, stacks, self.budget)

    @cached_property
    def _schedule(self) -> Schedule:
        numbers = np.arange(len(self._elements.sizes))[:, None]
        scopes = [numbers[self._elements.span(variable)] for variable in self.variables]
        scopes += [stack for table in self._fixed + self._varying for stack in table.joint_scopes]
        return schedule(self._tree, scopes, len(numbers))

    @cached_property
    def _fixed_logs(self) -> tuple[dict[GraphVariable, np.ndarray], list[np.ndarray]]:
        """The unary logs and the stacks that are the same at every point."""
        unary = {v: np.zeros((1, len(s), v.value.size)) for v, s in self._elements.values.items()}
        return unary, self._add_tables(self._fixed, unary, {})

    @np.errstate(all="ignore")
    def _add_tables(
        self, tables: Sequence[FactorTable], unary: Mapping[GraphVariable, np.ndarray], values: Values
    ) -> list[np.ndarray]:
        stacks = []
        for table in tables:
            self.budget.tick()
            stacks += table.add_to(unary, values)
        return stacks

    def law(self, node: Node) -> TableLaw | None:
        if not node.inputs or not node.inputs <= self.coordinates:
            return None
        involved = [variable for variable in self.variables if variable.coordinate in node.inputs]
        is_moved = all(other.kind in (*nodes.MOVES, "input") for other in nodes.ancestors([node]))
        if is_moved and len(involved) == 1:
            return self._law_of_elements(node, involved[0])
        # A total's lattice could not show which of its values feel the states that were cut off.
        if any(self.graph.states[variable].is_rim.any() for variable in involved):
            return None
        return self._law_of_totals(node)

    def explain_failure(self) -> str:
        return f"the density is undefined at some states of {listing(self.names)}"

    def _law_of_elements(self, node: Node, variable: GraphVariable) -> TableLaw:
        """Return the law of a node that only rearranges the elements of a variable."""
        numbered = nodes.positions(variable.coordinate)[None, None]
        positions = Program([node])({variable.coordinate: numbered})[0].ravel().astype(int)
        states = self.graph.states[variable]

        def probabilities(conditional: SummedConditional, _: Values) -> np.ndarray:
            return np.exp(conditional.log_marginals[variable][..., positions]).mT

        return TableLaw(states, self.derive(probabilities, node, trailing=(len(states),)))

    def _law_of_totals(self, node: Node) -> TableLaw | None:
        totals = as_totals(node, self._elements)
        if totals is None:
            return None
        states = States(totals.values, np.zeros(len(totals.values), bool))
        table = self.derive(lambda summed, _: totals.probabilities(summed), node, trailing=(len(states),))
        return TableLaw(states, table)


class _Patterns:
    """The elements of some variables on which each element of each factor depends, found once for all.

    A density that adds up the steps of a chain is replaced by its terms. No ``given`` node is looked into.
    """

    def __init__(
        self, graph: FactorGraph, variables: Sequence[GraphVariable], given: Collection[Node]
    ) -> None:
        self._elements = Elements(variables, graph.states)
        self._patterns = self._found(graph.touching(variables))
        self._terms = {factor: [factor] for factor in self._patterns}
        for factor, pattern in self._patterns.items():
            if (
                factor.role in (Role.DENSITY, Role.POTENTIAL)
                and np.diff(pattern.indptr).max(initial=0) > _MAX_UNSPLIT
            ):
                self._terms[factor] = split(factor, given, is_thorough=True)
        self._patterns |= self._found(
            [term for term in self.terms(self._terms) if term not in self._patterns]
        )

    def terms(self, factors: Iterable[Factor]) -> list[Factor]:
        """Return the factors to tabulate in place of some of the graph's."""
        return [term for factor in factors for term in self._terms[factor]]

    def _found(self, factors: Sequence[Factor]) -> dict[Factor, sparse.csr_array]:
        if not factors:
            return {}
        patterns = dependence([f.node for f in factors], [v.coordinate for v in self._elements.variables])
        return dict(zip(factors, patterns, strict=True))

    def of(self, factor: Factor, variables: Sequence[GraphVariable]) -> sparse.csr_array:
        """Return a factor's pattern on some of the variables. An element with one state links nothing."""
        numbers = np.arange(len(self._elements.sizes))
        columns = np.concatenate([numbers[self._elements.span(variable)] for variable in variables])
        pattern = self._patterns[factor]
        pattern = pattern.copy() if len(columns) == len(numbers) else pattern[:, columns]
        pattern.data[self._elements.sizes[columns][pattern.indices] == 1] = 0
        pattern.eliminate_zeros()
        return pattern

    def variable_to_leave(self, factor: Factor, variables: Sequence[GraphVariable]) -> GraphVariable:
        """Return the variable to leave to another method, so as to shrink a factor's table.

        That is one which alone makes the table too large, or else the one that is cheapest to enumerate.
        """
        bits = {v: math.log2(len(self._elements.values[v])) for v in variables}
        involved = [variable for variable in variables if variable.coordinate in factor.node.inputs]
        for variable in involved:
            widest = np.diff(self.of(factor, [variable]).indptr).max(initial=0)
            if widest * bits[variable] > math.log2(MAX_JOINT_TABLE):
                return variable
        return min(involved or variables, key=lambda variable: variable.value.size * bits[variable])


def _small_table(
    factor: Factor, pattern: sparse.csr_array, elements: Elements, given: Collection[Node], max_entries: float
) -> FactorTable | None:
    """Return a factor's table, unless it would be too large."""
    row_bits = pattern.astype(bool) @ np.log2(elements.sizes)
    if row_bits.max(initial=0) > math.log2(MAX_JOINT_TABLE):
        return None  # There is no need to colour it.
    table = FactorTable(factor.node, pattern, elements, given)
    limit = min(MAX_JOINT_TABLE, max_entries) if len(table.shape) > 1 else max_entries
    return table if table.probe_count <= limit / table.program.width else None
