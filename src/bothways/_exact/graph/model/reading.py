"""A model's graphs as a factor graph, in which the data are inputs until they are bound."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from bothways._core.errors import BothwaysError
from bothways._exact.graph.budget import Budget, OverBudget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.expr.tracing import Tracer
from bothways._exact.graph.model import observations, support
from bothways._exact.graph.model.atoms import refuse_point_masses
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Prior, Role, Support
from bothways._exact.graph.model.factors import split
from bothways._exact.graph.model.families import family_of, parameters_of
from bothways._exact.graph.model.limits import narrowed
from bothways._model.density import ModelDensity
from bothways._model.graphs import FreeVariable, ModelGraphs, naming_failures

PRIOR_STARTS = 63  # With the initial point, they make a batch of 64.
START_SEED = 0
# The operations that translating the Deterministics may take, beyond twice those of the log density: all
# together, which is about half a second, and each one however many the others took.
SHARED_OPERATIONS, OWN_OPERATIONS = 10_000, 200


@dataclass(frozen=True, eq=False)
class Reading:
    """A model, translated.

    Attributes
    ----------
    graph
        Its data are inputs. It has no starts, and its supports claim nothing.
    unreadable
        Why each ``Deterministic`` that is not in the graph could not be translated.
    pinned
        The ``pm.Data`` whose values were built into the graph, as an index or a shape is.
    """

    graph: FactorGraph
    unreadable: Mapping[str, str]
    pinned: frozenset[str]
    graphs: ModelGraphs
    density: ModelDensity
    budget: Budget

    def at(self, data: Mapping[str, Any] | None = None) -> FactorGraph:
        """Return the graph with the model's data, or with new values of the same shapes for some."""
        density = self.density if data is None else ModelDensity(self.graphs, data)
        self._check_fits(density.shared)
        constants = {
            node: nodes.constant(density.shared[self.graphs.data[name]])
            for name, node in self.graph.data.items()
        }
        with naming_failures("the model's log density"):
            bound = _substituted(self.graph, constants)
        values = {variable.value for variable in bound.variables}
        graph = replace(
            bound,
            variables=tuple(
                replace(v, support=self._support(v, bound, density.shared)) for v in bound.variables
            ),
            factors=tuple(part for factor in bound.factors for part in split(factor, values)),
            starts=_starts(bound, density),
        )
        refuse_point_masses(graph, self.graphs, density.shared)
        return graph

    @property
    def observed(self) -> tuple[str, ...]:
        """The names of the observed variables."""
        return tuple(self.graphs.observed)

    def families(self, name: str) -> set[str]:
        """Return the plain families that an observed variable is made of. Any other has an empty name."""
        return set(observations.families(self.graphs.distributions[name]))

    def obstacle(self, name: str) -> str:
        """Return why an observed variable cannot be predicted, or nothing if its form allows that."""
        return observations.obstacle(self.graphs, name)

    def observation(self, name: str, graph: FactorGraph, data: Mapping[str, Any]) -> observations.Observation:
        """Return the distribution of each element of a new observation, given a bound graph's variables.

        ``data`` holds values of any length for some ``pm.Data``. The rest keep the model's own values,
        whatever the graph was bound to.
        """
        return observations.observation(self.graphs, name, graph, data, self.budget)

    def derived(self, name: str, graph: FactorGraph, data: Mapping[str, Any]) -> Node:
        """Return a ``Deterministic`` in the same way."""
        return observations.derived(self.graphs, name, graph, data, self.budget)

    def _check_fits(self, shared: Mapping[Any, Any]) -> None:
        for name, variable in self.graphs.data.items():
            old, new = self.density.shared[variable], shared[variable]
            if new is old:
                continue
            if new.shape != old.shape:
                raise BothwaysError(
                    f"data: {name} must have the shape {old.shape}, as in the model, not {new.shape}; for "
                    "another shape, use pm.set_data and solve again"
                )
            if name in self.pinned and not np.array_equal(new, old):
                raise BothwaysError(
                    f"data: {name} is an index or a shape in the model, so it cannot change here; use "
                    "pm.set_data and solve again"
                )

    def _support(self, variable: GraphVariable, graph: FactorGraph, shared: Mapping[Any, Any]) -> Support:
        if not variable.is_discrete:
            free = self.graphs.free[variable.name]
            return support.continuous_support(free, variable.coordinate, variable.value)
        distribution = self.graphs.distributions[variable.name]
        op, shape = distribution.owner.op, variable.value.shape
        if variable.prior is not None:
            return support.discrete_support(op, variable.prior.parameters, shape)
        known = {self.graphs.free[v.name].value: v.value for v in graph.variables}
        tracer = Tracer(known, shared, self.budget)
        if support.is_markov_chain(op):
            return support.chain_support(distribution, tracer, shape)
        if isinstance(op, support.BOUNDED_FAMILIES):  # It is of a subclass.
            return support.discrete_support(op, tuple(map(tracer, parameters_of(distribution))), shape)
        return narrowed(support.discrete_support(op, (), shape), variable, graph)


def read(graphs: ModelGraphs, density: ModelDensity, budget: Budget) -> Reading:
    """Translate a model.

    Raises
    ------
    Intractable
        If its log density cannot be translated, or is not a density.
    """
    meter = _Meter(budget)
    data = _data_inputs(graphs, density.shared)
    tracer = Tracer({}, density.shared, meter, inputs={graphs.data[name]: data[name] for name in data})
    for name, observation in graphs.observed.items():
        with naming_failures(name):
            tracer(observation)

    variables, factors = [], []
    initial_values = density.initial_values()
    initial_coordinates = density.coordinates(initial_values)
    for name, free in graphs.free.items():
        distribution = graphs.distributions[name]
        support.refuse_vector_of_counts(name, distribution.owner.op)
        with naming_failures(name):
            shapes = initial_values[name].shape[1:], initial_coordinates[name].shape[1:]
            variables.append(_variable(free, distribution, *shapes, tracer))
            if free.transform is not None:
                factors.append(Factor(tracer(free.log_jacobian), name, Role.JACOBIAN))

    values = {variable.value for variable in variables}
    for role, terms in ((Role.DENSITY, graphs.logps), (Role.POTENTIAL, graphs.potentials)):
        for name, term in terms.items():
            with naming_failures(name):
                factors += split(Factor(tracer(term), name, role), values)

    deterministics, unreadable = _deterministics(graphs, tracer, meter)
    pinned = frozenset(name for name, v in graphs.data.items() if v in tracer.pinned or name not in data)
    graph = FactorGraph(tuple(variables), tuple(factors), deterministics, data)
    return Reading(graph, unreadable, pinned, graphs, density, budget)


class _Meter(Budget):
    """A budget that also counts the operations translated, and can cap them."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget.bytes, budget.seconds)
        self.budget, self.operations, self._cap = budget, 0, np.inf

    def cap_at(self, operations: int) -> None:
        self._cap = operations

    def tick(self, ahead: float = 0.0, work: float = 0.0) -> None:
        self.budget.tick(ahead, work)
        self.operations += 1
        if self.operations > self._cap:
            raise OverBudget("it has too many steps to follow, as a long scan does")


def _data_inputs(graphs: ModelGraphs, shared: Mapping[Any, Any]) -> dict[str, Node]:
    """Return an input node for each ``pm.Data`` that is a dense array."""
    arrays = {name: shared[variable] for name, variable in graphs.data.items()}
    return {
        name: Node("input", (), array.shape, is_integer=array.dtype.kind in "biu")
        for name, array in arrays.items()
        if isinstance(array, np.ndarray | np.generic)
    }


def _variable(
    free: FreeVariable, distribution: Any, shape: nodes.Shape, coordinate_shape: nodes.Shape, tracer: Tracer
) -> GraphVariable:
    """Translate a free variable, and tell the tracer of its nodes."""
    is_integer = not free.value.dtype.startswith("float")
    value = coordinate = Node("input", (), coordinate_shape, is_integer=is_integer)
    tracer.known[free.coordinate] = coordinate
    if free.transform is not None:
        value = nodes.elementwise("identity", nodes.broadcast(tracer(free.backward), shape))
        tracer.known[free.value] = value
    family = family_of(distribution)
    prior = Prior(family, tuple(map(tracer, parameters_of(distribution)))) if family else None
    is_flat = isinstance(distribution.owner.op, pm.Flat | pm.HalfFlat)
    forward = tracer(free.forward)
    return GraphVariable(
        free.name, coordinate, value, forward, support.unknown_support(shape), prior, is_flat
    )


def _deterministics(
    graphs: ModelGraphs, tracer: Tracer, meter: _Meter
) -> tuple[dict[str, Node], dict[str, str]]:
    """Return the node of each ``Deterministic`` that can be translated, and why each other cannot."""
    readable, unreadable = {}, {}
    shared_cap = 3 * meter.operations + SHARED_OPERATIONS
    for name in graphs.deterministic_names:
        meter.cap_at(max(shared_cap, meter.operations + OWN_OPERATIONS))
        try:
            with naming_failures(name):
                node = tracer(graphs.deterministic(name))
                if not isinstance(node, Node):
                    raise TypeError("it is not an array")
            readable[name] = node
        except Exception as error:  # A user's Op may raise anything, and the posterior does not need it.
            meter.budget.tick()
            is_named = isinstance(error, BothwaysError)
            unreadable[name] = str(error) if is_named else f"{name} cannot be evaluated: {error!r}"
    return readable, unreadable


def _substituted(graph: FactorGraph, constants: Mapping[Node, Node]) -> FactorGraph:
    """Return a graph in which the data's inputs are replaced by constants."""
    old = [factor.node for factor in graph.factors] + list(graph.deterministics.values())
    for variable in graph.variables:
        old += [variable.value, variable.forward, *(variable.prior.parameters if variable.prior else ())]
    new = dict(zip(old, nodes.substitute(old, constants) if constants else old, strict=True))

    def bound(variable: GraphVariable) -> GraphVariable:
        prior = variable.prior
        if prior is not None:
            prior = Prior(prior.family, tuple(new[parameter] for parameter in prior.parameters))
        return replace(variable, value=new[variable.value], forward=new[variable.forward], prior=prior)

    return FactorGraph(
        variables=tuple(map(bound, graph.variables)),
        factors=tuple(replace(factor, node=new[factor.node]) for factor in graph.factors),
        deterministics={name: new[node] for name, node in graph.deterministics.items()},
    )


def _starts(graph: FactorGraph, density: ModelDensity) -> Values:
    initial = density.initial_values()
    draws = density.prior(PRIOR_STARTS, np.random.default_rng(START_SEED))
    coordinates = density.coordinates({name: np.concatenate([initial[name], draws[name]]) for name in draws})
    return {
        v.coordinate: np.nan_to_num(coordinates[v.name], nan=0, posinf=0, neginf=0)[:, None]
        for v in graph.variables
    }
