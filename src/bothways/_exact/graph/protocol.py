"""What a method of integration is.

A method is a function ``match(graph, budget) -> Step | None``. A ``Step`` removes some variables, uses up the
factors that touch them, and leaves their log integral as one new factor. What remains is an ordinary, smaller
graph, so steps stack. Given values of what remains, a step gives a ``Conditional``: the posterior of its own
variables there.

Values are arrays shaped (point, probe, ...), where either leading axis may have length one. A conditional is
made at a batch of *points*, with one probe. Its own variables may then take many values, or *probes*, at
each.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bothways._core.errors import Intractable, listing
from bothways._exact.compound import LawFamily
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Blockwise, Node, Values
from bothways._exact.graph.grids import RESOLUTION, GroupPoints, Rays, WeightedDraws, WeightedPoints
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Role, States

# Each axis of quadrature costs accuracy as well as points, so it counts as this many times the work.
_AXIS_PENALTY = 4
# Rounding is only estimated, so it may move a log density by this many times the estimate.
_ROUNDING_MULTIPLE = 1e3


class NotConverged(Intractable):
    """A step cannot find its integral accurately enough, though another plan might."""

    def __init__(self, cause: str, step: "Step") -> None:
        super().__init__(f"{cause}; use narrower priors, or reparametrise. {INSTEAD}")
        self.step = step


@dataclass(frozen=True)
class Cost:
    """Of conditioning at one point: the numbers computed, those held at once, and the calls to NumPy."""

    work: float
    width: float
    calls: int


@dataclass(frozen=True)
class NamedLaw:
    """Each element has a law from one of SciPy's families or a compound of them, given what remains.

    The parameters are nodes of the elements' shape, in SciPy's order. The family "point" has all its mass at
    its one parameter.
    """

    family: LawFamily
    parameters: tuple[Node, ...]


@dataclass(frozen=True)
class TableLaw:
    """Each element takes one of a few values, given the variables that remain.

    ``probabilities`` has the elements' shape, and then an axis for the states.
    """

    states: States
    probabilities: Node


class Conditional(ABC):
    """The posterior of a step's variables, at a batch of points of those that remain."""

    @property
    @abstractmethod
    def log_normaliser(self) -> np.ndarray:
        """The log integral of the used factors, shaped (point, group); NaN where it cannot be found."""

    @property
    def error(self) -> np.ndarray | float:
        """A bound on the relative error that rounding or quadrature leaves at each point."""
        return 0.0

    @property
    def leeway(self) -> np.ndarray | float:
        """By how many nats ``log_density`` and ``log_normaliser`` may fail to add up to the used factors."""
        return _ROUNDING_MULTIPLE * self.error

    @property
    @abstractmethod
    def typical(self) -> Values:
        """Values at which the density is high, shaped (point, 1, ...)."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Values:
        """Return independent draws, shaped (point, count, ...).

        Each variable is given by its ``coordinate`` or by its ``value``, whichever the method works in.
        """

    @abstractmethod
    def log_density(self, values: Values) -> np.ndarray:
        """Return the log density of the step's coordinates, shaped (point, probe).

        ``values`` holds the ``coordinate`` and the ``value`` of each of the step's variables. The result is
        -inf where the answer has no mass. The audit holds it to the model's density, so a closed form
        computes it from its own parameters, and not from the factors.
        """

    # A method that tabulates its posterior gives rays, and its points or, if they are random, its draws.

    def points(self) -> WeightedPoints:
        """Return weighted points that stand for the posterior."""
        raise NotImplementedError

    def added_draws(self) -> Iterator[WeightedDraws]:
        """Yield the weighted points that this level adds to those of the levels before."""
        raise NotImplementedError

    def rays(self) -> Rays | None:
        """Return paths that lead far beyond the points, if there are any."""
        return None

    # A method that has a rule of quadrature for each of many groups gives the next three.

    def group_log_densities(self, values: Values) -> np.ndarray:
        """Return the terms of ``log_density``, shaped (point, probe, group)."""
        raise NotImplementedError

    def group_points(self) -> Iterator[GroupPoints]:
        """Yield weighted nodes that stand for each group's posterior. Each level's are finer."""
        raise NotImplementedError

    def group_rays(self, step: float) -> tuple[Values, np.ndarray]:
        """Return paths from each group's mode into its tails, along which the log distance rises by a step.

        The coordinates are shaped (point, ray * stage, ...). With them comes, roughly, the log share of
        the group's mass at each, shaped (point, ray, stage, group).
        """
        raise NotImplementedError

    # A closed form gives one of the next two, so that functions of a few of its elements can be integrated.

    def transport(
        self, values: Values, sources: tuple[Node, ...], elements: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        """Map independent standard normal numbers to the joint law of a few continuous elements.

        Parameters
        ----------
        values
            Of the remaining variables that the sources depend on, shaped (point, 1, ...).
        sources, elements
            Nodes from ``Step.sources``, and rising flat positions in those nodes, joined end to end.
        normals
            Shaped (point, probe, element), as the result is. The map must vary smoothly from point to point.
        """
        raise NotImplementedError

    def log_probabilities(self, sources: tuple[Node, ...], elements: np.ndarray) -> np.ndarray:
        """Return the joint law of a few discrete elements, shaped (point, joint state).

        The arguments are as for ``transport``. The state of the last element varies fastest.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Batch:
    """The value of a step's ``conditional`` node. Points and probes have been merged into one axis."""

    shape: nodes.Shape
    conditional: Conditional


def conditional_in(value: Any) -> Conditional:
    """Return the conditional in what a program gives for a step's ``conditional`` node."""
    assert isinstance(value, Batch)
    return value.conditional


class Step(ABC):
    """One method's offer to integrate some variables out.

    Attributes
    ----------
    method
        The name that the user sees, such as "Gaussian".
    tabulates
        Whether its conditional has ``points``. Such a step can only be followed by others that do.
    is_random
        Whether those are random, so that its error is a confidence bound.
    dimension
        The number of continuous axes of those points.
    group_dimension
        Likewise, of its conditional's ``group_points``.
    coarseness
        The least ``Resolution.dimension`` of its ``points``. It is raised if each point is very dear.
    used
        The factors that touch its variables.
    scope
        The nodes that those factors need to be given: ``RESOLUTION``, other variables, and data.
    """

    method: str
    tabulates = is_random = False
    dimension = 0
    group_dimension = 0
    coarseness = 0

    def __init__(self, graph: FactorGraph, variables: Sequence[GraphVariable], budget: Budget) -> None:
        self.graph, self.variables, self.budget = graph, tuple(variables), budget
        self.used = graph.touching(variables)
        self.coordinates = frozenset(variable.coordinate for variable in variables)
        # A value whose limits are set by a variable that is already removed follows once both are drawn.
        removed = {v.coordinate for v in graph.original.variables}.difference(
            v.coordinate for v in graph.variables
        )
        needed = [factor.node for factor in self.used]
        needed += [variable.value for variable in variables if removed.isdisjoint(variable.value.inputs)]
        self.scope = tuple(dict.fromkeys([RESOLUTION, *self.frontier(needed)]))

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @property
    def difficulty(self) -> float:
        """How many times its work counts when plans are compared."""
        return _AXIS_PENALTY**self.dimension

    @abstractmethod
    def condition(self, values: Values, points: int) -> Conditional:
        """Return the posterior, given values of the ``scope`` that are shaped (points or 1, 1, ...)."""

    def law(self, node: Node) -> NamedLaw | TableLaw | None:
        """Return the law of each element of a node, given the variables that remain, if it has a form."""
        return None

    def sources(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """Return nodes of known joint law, through which alone the outputs depend on the step's variables."""
        inputs = frozenset().union(*(output.inputs for output in outputs))
        return tuple(variable.value for variable in self.variables if variable.coordinate in inputs)

    def group_of(self, outputs: Sequence[Node]) -> np.ndarray | None:
        """Return the group in ``group_points`` on which each element of some nodes of one shape depends.

        It is -1 for an element that depends on none. None means that there are no such points, or that
        some element depends on several groups.
        """
        return None

    def explain_failure(self) -> str:
        """Return what to tell the user if the integral can be found nowhere."""
        return f"the density is undefined at some values of {listing(self.names)}"

    def left_form(self) -> Callable[..., Any] | None:
        """Return a rule that proves the form of the factor that is left, if the method has one."""
        return None

    @cached_property
    def groups(self) -> Groups:
        """The factor that is left has an element for each. A method may split its variables finer."""
        return Groups.one(self.variables, self.used)

    # The rest is the same for every method.

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def is_root(self) -> bool:
        """Whether it depends on no other variable."""
        return self.scope == (RESOLUTION,)

    def touches(self, *outputs: Node) -> bool:
        """Return whether any of some nodes depends on the step's variables."""
        return any(not self.coordinates.isdisjoint(output.inputs) for output in outputs)

    def frontier(self, outputs: Sequence[Node]) -> list[Node]:
        """Return the values of other variables, and the data, that some nodes are computed from."""
        others = {v.value for v in self.graph.original.variables if not self.touches(v.value)}
        reached = nodes.ancestors(outputs, others)
        return [n for n in reached if n in others or (n.kind == "input" and n not in self.coordinates)]

    @cached_property
    def conditional(self) -> Node:
        """A node whose value is a ``Batch``. All that is derived from the step shares it."""
        size = sum(node.size for node in self.scope)
        detail = Blockwise(lambda: sparse.csr_array(np.ones((1, size), bool)), *vars(self.cost).values())
        return Node("blockwise", self.scope, (), self._batch, detail=detail)

    @cached_property
    def left(self) -> Factor:
        """The log integral, as a function of the variables that remain."""
        node = self._derived(
            lambda conditional, _: conditional.log_normaliser,
            (self.groups.count,),
            self.scope,
            lambda: self.groups.scope_pattern(self.scope),
            self.left_form(),
        )
        return Factor(node, listing(self.names), Role.INTEGRAL)

    def derive(
        self,
        function: Callable[..., np.ndarray],
        about: Node,
        *,
        trailing: nodes.Shape = (),
        probes: Sequence[Node] = (),
        form: Callable[..., Any] | None = None,
    ) -> Node:
        """Return a node for what the conditional says about each element of another, such as its sd.

        Parameters
        ----------
        function
            Takes the conditional, the values of the remaining variables, shaped (point, 1, ...), and the
            value of each of the ``probes``. It returns an array whose first axis runs over the points or
            has length one, followed by one for the probes if there are any, and then by the elements.
        about
            A node that depends on the step's variables.
        trailing
            Axes that the result has after those of ``about``.
        form
            A rule that proves the form of the result.
        """
        given = tuple(dict.fromkeys([*self.scope, *self.frontier([about])]))

        def pattern() -> sparse.csr_array:
            through_groups = self.groups.touched_by(about) @ self.groups.scope_pattern(given)
            rows = through_groups + dependence([about], given)[0]
            return rows[np.arange(about.size).repeat(math.prod(trailing))]

        return self._derived(function, about.shape + trailing, given, pattern, form, probes)

    def _batch(self, *arguments: np.ndarray, lead: nodes.Shape | None = None) -> Batch:
        lead = lead or nodes.leading(arguments)
        values = {node: _merged(x, lead) for node, x in zip(self.scope, arguments, strict=True)}
        self.budget.tick()
        return Batch(lead, self.condition(values, math.prod(lead)))

    def _derived(
        self,
        function: Callable[..., np.ndarray],
        shape: nodes.Shape,
        given: Sequence[Node],
        pattern: Callable[[], sparse.csr_array],
        form: Callable[..., Any] | None,
        probes: Sequence[Node] = (),
    ) -> Node:
        """Return a node of the conditional, some given nodes that begin with the scope, and some probes."""
        size = math.prod(shape)

        def kernel(batch: Batch, *arguments: np.ndarray) -> np.ndarray:
            arguments, probed = arguments[: len(given)], arguments[len(given) :]
            lead = nodes.leading(arguments)
            if lead[1] > 1 and probed:
                lead = nodes.leading([*arguments, *probed])
            if lead != batch.shape:  # Something outside the scope varies where the scope does not.
                batch = self._batch(*arguments[: len(self.scope)], lead=lead)
            values = {node: _merged(x, lead) for node, x in zip(given, arguments, strict=True)}
            outer = nodes.leading([*arguments, *probed])
            # Whatever the conditional does not vary along is one axis of probes to it.
            inner = math.prod(lead), math.prod(outer) // math.prod(lead)
            probed = tuple(_reshaped(x, outer, inner) for x in probed)
            result = function(batch.conditional, values, *probed)
            result = result.reshape(len(result), -1, size)
            return np.broadcast_to(result, (*inner, size)).reshape(outer + shape)

        def padded_pattern() -> sparse.csr_array:
            before, after = (sparse.csr_array((size, n)) for n in (1, sum(p.size for p in probes)))
            return sparse.hstack([before, pattern(), after], format="csr", dtype="f4")

        detail = Blockwise(cache(padded_pattern), form=form)
        return Node("blockwise", [self.conditional, *given, *probes], shape, kernel, detail=detail)


Method = Callable[[FactorGraph, Budget], Step | None]


def _merged(value: np.ndarray, lead: nodes.Shape) -> np.ndarray:
    """Return a value with its points and probes along the first axis, unless it is the same at all."""
    if value.shape[:2] == (1, 1) or lead[1] == 1:
        return value
    return np.broadcast_to(value, lead + value.shape[2:]).reshape(-1, 1, *value.shape[2:])


def _reshaped(value: np.ndarray, lead: nodes.Shape, new_lead: nodes.Shape) -> np.ndarray:
    """Return a value whose leading axes broadcast to one shape, with them laid out as another."""
    if lead == new_lead:
        return value
    return np.broadcast_to(value, lead + value.shape[2:]).reshape(new_lead + value.shape[2:])
