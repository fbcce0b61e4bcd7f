"""A posterior as variables, and factors whose sum is their log density.

The density is that of the variables' *coordinates*: the unconstrained numbers that PyMC samples. So the log
Jacobian of each transform is a factor too.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import networkx as nx
import numpy as np

from bothways._exact.graph.expr.nodes import Node, Values


@dataclass(frozen=True, eq=False)
class Support:
    """The values that a variable's coordinate can reach. The factors may rule out more.

    Attributes
    ----------
    low, high
        Limits that no element passes, in the variable's shape. They are infinite where none is known.
    is_box
        Whether it reaches every point between the limits, with a log Jacobian that is the true one.
    is_simplex
        Whether it reaches every positive vector that sums to 1 along the last axis, likewise.
    is_packed_cholesky
        Whether it holds the rows of a Cholesky factor end to end, with the logarithm of each diagonal entry.
    """

    low: np.ndarray
    high: np.ndarray
    is_box: bool = False
    is_simplex: bool = False
    is_packed_cholesky: bool = False


@dataclass(frozen=True, eq=False)
class Prior:
    """One of PyMC's own distributions, such as "Gamma", with the arguments of its operation."""

    family: str
    parameters: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class GraphVariable:
    """A free variable.

    Attributes
    ----------
    coordinate
        An input node.
    value
        The variable as the user knows it. With no transform, it is the coordinate itself. Every factor
        but the variable's own Jacobian reaches the coordinate through this node.
    forward
        The coordinate, as a function of this variable's ``value`` node and of its parents'.
    prior
        None unless the density is known to be that of a family, as a subclass's or a custom one's is not.
    is_flat
        Whether its prior is improper.
    """

    name: str
    coordinate: Node
    value: Node
    forward: Node
    support: Support
    prior: Prior | None = None
    is_flat: bool = False

    @property
    def is_discrete(self) -> bool:
        return self.coordinate.is_integer

    @property
    def is_transformed(self) -> bool:
        return self.value is not self.coordinate


class Role(Enum):
    DENSITY = auto()  # Of a free or an observed variable.
    POTENTIAL = auto()
    JACOBIAN = auto()
    GUARD = auto()  # A condition on a distribution's parameters, which adds 0 or -inf.
    INTEGRAL = auto()  # What a step leaves.


@dataclass(frozen=True, eq=False)
class Factor:
    """An array, all of whose elements are added to the log density. ``owner`` names it in messages."""

    node: Node
    owner: str
    role: Role


@dataclass(frozen=True, eq=False)
class States:
    """The integers, in rising order, that each element of a discrete variable is summed over.

    ``is_rim`` marks those that lie next to possible values that were cut off.
    """

    values: np.ndarray
    is_rim: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def edge_weights(self) -> np.ndarray:
        """For each state, how many times its mass is taken to have been cut off beside it.

        A tail that falls at least as fast as 1/n² holds no more than n times its first term.
        """
        return self.is_rim * float(len(self))


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """What is still to be integrated.

    Attributes
    ----------
    deterministics
        The node of each ``Deterministic`` that could be read.
    data
        An input node for each ``pm.Data`` that has not been given a value.
    states
        For each discrete variable.
    starts
        Coordinates at which a search may begin, shaped (point, 1, ...): PyMC's initial point, and then
        draws from the prior. Every variable of the model has them, even after it is integrated out.
    hints
        More such coordinates, where an earlier answer missed mass. It is empty, or has every variable.
    held
        Variables that the next step may not take.
    model
        The graph before any step, if this is not it.
    """

    variables: tuple[GraphVariable, ...]
    factors: tuple[Factor, ...]
    deterministics: Mapping[str, Node] = field(default_factory=dict)
    data: Mapping[str, Node] = field(default_factory=dict)
    states: Mapping[GraphVariable, States] = field(default_factory=dict)
    starts: Values = field(default_factory=dict)
    hints: Values = field(default_factory=dict)
    held: frozenset[GraphVariable] = frozenset()
    model: "FactorGraph | None" = None

    @property
    def original(self) -> "FactorGraph":
        """The graph before any step."""
        return self.model or self

    @property
    def candidates(self) -> list[GraphVariable]:
        """The variables that a closed form may take. One that sets another's limits must outlast it."""
        limits = {source for v in self.variables for source in v.value.inputs - {v.coordinate}}
        return [v for v in self.variables if v not in self.held and v.coordinate not in limits]

    @property
    def smooth(self) -> frozenset[Node]:
        """The values that are smooth functions of their own coordinates alone, however they are computed."""
        return frozenset(v.value for v in self.original.variables if v.value.inputs == {v.coordinate})

    def touching(self, variables: Iterable[GraphVariable]) -> tuple[Factor, ...]:
        """Return the factors that depend on any of some variables."""
        coordinates = {variable.coordinate for variable in variables}
        return tuple(factor for factor in self.factors if not coordinates.isdisjoint(factor.node.inputs))

    def after(self, removed: Collection[GraphVariable], left: Factor) -> "FactorGraph":
        """Return the graph in which one factor stands for some variables and all that touched them."""
        used = set(self.touching(removed))
        return replace(
            self,
            variables=tuple(variable for variable in self.variables if variable not in removed),
            factors=(*(factor for factor in self.factors if factor not in used), left),
            model=self.original,
        )

    def restricted_to(self, variables: Collection[GraphVariable]) -> "FactorGraph":
        """Return the graph of some variables, and of the factors that touch them."""
        kept = tuple(variable for variable in self.variables if variable in variables)
        return replace(self, variables=kept, factors=self.touching(kept), model=self.original)

    def independent_parts(self) -> list[tuple[GraphVariable, ...]]:
        """Return the sets of variables that no factor connects, in the model's order."""
        owners = {variable.coordinate: variable for variable in self.variables}
        parts = nx.utils.UnionFind(self.variables)
        for node in (*(factor.node for factor in self.factors), *(v.value for v in self.variables)):
            parts.union(*(owners[source] for source in node.inputs if source in owners))
        members: dict[GraphVariable, list[GraphVariable]] = {}
        for variable in self.variables:
            members.setdefault(parts[variable], []).append(variable)
        return [tuple(part) for part in members.values()]
