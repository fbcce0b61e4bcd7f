"""Which method takes which variables.

Independent parts of the posterior are planned apart. In each, the closed forms are tried in every order, each
on the graph that the one before leaves, and the methods that tabulate take what remains. The cheapest wins.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._core.text import aligned
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.grids import MAX_DIMENSION
from bothways._exact.graph.methods import (
    chain,
    conjugate,
    elimination,
    empty,
    enumeration,
    gaussian,
    grouped,
    importance,
    lattice,
    line,
)
from bothways._exact.graph.model import ranges
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable
from bothways._exact.graph.protocol import Method, Step

# A new method is one more entry here. Closed forms are tried in every order, and the others in this one.
CLOSED_FORMS: tuple[Method, ...] = (gaussian.match, conjugate.match, elimination.match)
# These stack as closed forms do, but cost far more. So they are tried only if too many dimensions are left.
INNER_QUADRATURE: tuple[Method, ...] = (grouped.match, chain.match)
TABULATING: tuple[Method, ...] = (
    enumeration.match,
    line.match,
    importance.match_dear,
    lattice.match,
    importance.match,
)

# So few joint states are listed rather than eliminated, which gives every function of them at no cost.
_FEW_STATES = 2**10
# Joint states that are listed at every point of a grid are limited to so many pairs in all.
_MOST_PAIRS, _POINTS_PER_AXIS = 2**24, (1, 300, 8_000, 25_000, 50_000, 100_000)
# A plan that leaves more axes than this is compared with plans that hold small variables back.
_EASY_DIMENSION = 2
# A refusal describes the route that came nearest. For that, an axis counts as so many bits of joint state.
_BITS_PER_AXIS = 3

# A method that may not take a variable, since the audit found a fault there.
Ban = tuple[Method, str]


@dataclass(frozen=True)
class Choice:
    """A method, and the names of the variables that it takes."""

    match: Method
    method: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """The choices in order. It holds no data, so it can be run on the same model with other data."""

    choices: tuple[Choice, ...]

    def __str__(self) -> str:
        rows = [[str(i), choice.method, listing(choice.names)] for i, choice in enumerate(self.choices, 1)]
        return "\n".join(aligned([["step", "method", "variables"], *rows]))

    def steps(self, graph: FactorGraph, budget: Budget) -> list[Step] | None:
        """Return the steps for a graph, or None if a method can no longer prove its form on these data."""
        steps = []
        for choice in self.choices:
            taken = [variable for variable in graph.variables if variable.name in choice.names]
            part = graph.restricted_to(
                {v for p in graph.independent_parts() if set(p) & set(taken) for v in p}
            )
            step = choice.match(replace(part, held=frozenset(part.variables).difference(taken)), budget)
            if step is None or set(step.variables) != set(taken):
                return None
            steps.append(step)
            graph = graph.after(step.variables, step.left)
        return steps


@dataclass(frozen=True)
class _Route:
    """Some steps, with the method that offered each, and the graph that they leave."""

    offers: tuple[tuple[Method, Step], ...]
    graph: FactorGraph

    def then(self, match: Method, step: Step) -> "_Route":
        return _Route((*self.offers, (match, step)), self.graph.after(step.variables, step.left))

    @property
    def dimension(self) -> int:
        """The most continuous axes that remain in one independent part."""
        return max(map(_dimension, self.graph.independent_parts()), default=0)

    @property
    def log2_cases(self) -> float:
        """Of the joint states that remain."""
        return _log2_cases(self.graph, self.graph.variables)


def make_plan(graph: FactorGraph, budget: Budget, bans: Collection[Ban] = ()) -> tuple[Plan, list[Step]]:
    """Return the cheapest plan, and its steps on this graph.

    Raises
    ------
    Intractable
        If no plan removes every variable.
    """
    # The discrete parts stay together, so that a total over them is a function of one step's variables.
    parts: list[tuple[GraphVariable, ...]] = []
    discrete: list[GraphVariable] = []
    for part in graph.independent_parts():
        if _dimension(part) or not any(variable.coordinate.size for variable in part):
            parts.append(part)
        else:
            discrete += part
    if discrete:
        parts.append(tuple(discrete))
    offers = [offer for part in parts for offer in _best(graph.restricted_to(part), budget, bans)]
    plan = Plan(tuple(Choice(match, step.method, tuple(step.names)) for match, step in offers))
    return plan, [step for _, step in offers]


def hinted(graph: FactorGraph, points: Values, budget: Budget) -> FactorGraph:
    """Return the graph on which to plan again, given the coordinates of points whose mass was missed."""
    hints = {node: np.concatenate([graph.hints.get(node, x[:0]), x]) for node, x in points.items()}
    return replace(graph, hints=hints, states=ranges.extended(graph, points, budget))


def _best(graph: FactorGraph, budget: Budget, bans: Collection[Ban]) -> Sequence[tuple[Method, Step]]:
    """Return the steps of the cheapest route through one part."""
    budget.tick()
    if step := _offer(empty.match, graph, budget, bans):
        return [(empty.match, step)]
    start = _Route((), graph)
    if not start.dimension and start.log2_cases <= math.log2(_FEW_STATES):
        return _listed(start, budget, bans)
    routes: list[_Route] = []
    for route in _routes(start, budget, bans, graph.held):
        if not route.graph.variables and _is_plain(route):
            return route.offers
        routes.append(route)
    if min(route.dimension + route.log2_cases / math.log2(_FEW_STATES) for route in routes) > _EASY_DIMENSION:
        # A small variable, such as a grand mean, may be all that ties many independent groups together.
        for size in sorted({variable.value.size for variable in graph.variables})[1:]:
            small = frozenset(variable for variable in graph.variables if variable.value.size < size)
            routes += _routes(start, budget, bans, small)
    if min(route.dimension for route in routes) > MAX_DIMENSION:
        routes += [longer for route in routes for longer in _with_inner_quadrature(route, budget, bans)]
    finished = [offers for route in routes if (offers := _tabulated(route, budget, bans)) is not None]
    if not finished:
        raise _refusal(
            min(routes, key=lambda route: route.dimension + route.log2_cases / _BITS_PER_AXIS).graph
        )
    return min(finished, key=_cost)


def _listed(route: _Route, budget: Budget, bans: Collection[Ban]) -> Sequence[tuple[Method, Step]]:
    if (offers := _tabulated(route, budget, bans)) is None:
        raise _refusal(route.graph)
    return offers


def _is_plain(route: _Route) -> bool:
    """Return whether a route that ends in closed form needs no comparison with listing its few states."""
    discrete = [variable for _, step in route.offers for variable in step.variables if variable.is_discrete]
    return not discrete or _log2_cases(route.graph, discrete) > math.log2(_FEW_STATES)


def _routes(
    route: _Route, budget: Budget, bans: Collection[Ban], held: frozenset[GraphVariable]
) -> Iterator[_Route]:
    """Yield every sequence of different closed forms from here, the longest first."""
    for match in CLOSED_FORMS:
        budget.tick()
        is_unused = all(match is not earlier for earlier, _ in route.offers)
        step = _offer(match, route.graph, budget, bans, held) if is_unused and route.graph.variables else None
        if step and _keeps_marginals(route, step):
            # Only the first step holds anything back.
            yield from _routes(route.then(match, step), budget, bans, frozenset())
    yield route


def _with_inner_quadrature(route: _Route, budget: Budget, bans: Collection[Ban]) -> Iterator[_Route]:
    """Yield every route that goes on from one by an inner quadrature, and then by any closed forms."""
    for match in INNER_QUADRATURE:
        if step := _offer(match, route.graph, budget, bans):
            yield from _routes(route.then(match, step), budget, bans, frozenset())


def _keeps_marginals(route: _Route, step: Step) -> bool:
    """Return whether each group of the earlier steps depends on few enough of a step's states to mix over."""
    discrete = [variable for variable in step.variables if variable.is_discrete]
    lefts = [earlier.left.node for _, earlier in route.offers if step.touches(earlier.left.node)]
    if not (discrete and lefts):
        return True
    bits = np.concatenate([np.full(v.value.size, math.log2(len(route.graph.states[v]))) for v in discrete])
    patterns = dependence(lefts, [variable.coordinate for variable in discrete])
    return max((pattern @ bits).max() for pattern in patterns) <= max(math.log2(_FEW_STATES), bits.max())


def _offer(
    match: Method,
    graph: FactorGraph,
    budget: Budget,
    bans: Collection[Ban],
    held: Collection[GraphVariable] = (),
) -> Step | None:
    banned = [variable for variable in graph.variables if (match, variable.name) in bans]
    return match(replace(graph, held=frozenset([*held, *banned])), budget)


def _tabulated(route: _Route, budget: Budget, bans: Collection[Ban]) -> Sequence[tuple[Method, Step]] | None:
    """Return a route's steps and then some that take all that it leaves, or None if there are none."""
    offers = list(route.offers)
    for part in route.graph.independent_parts():
        if _has_too_many_pairs(route.graph, part):
            return None
        rest = _Route((), route.graph.restricted_to(part))
        for match in TABULATING:
            if rest.graph.variables and (step := _offer(match, rest.graph, budget, bans)):
                rest = rest.then(match, step)
        if rest.graph.variables:
            return None
        offers += rest.offers
    return offers


def _has_too_many_pairs(graph: FactorGraph, part: Collection[GraphVariable]) -> bool:
    """Return whether a part's joint states are too many to list at every point of its grid."""
    points = _POINTS_PER_AXIS[min(_dimension(part), MAX_DIMENSION)]
    return _log2_cases(graph, part) > math.log2(_MOST_PAIRS / points)


def _cost(offers: Sequence[tuple[Method, Step]]) -> tuple[float, ...]:
    """Return what ranks a finished route. The work of a step includes that of the steps inside it."""
    steps = [step for _, step in offers]
    work = sum(step.cost.work * step.difficulty for step in steps if step.is_root)
    if any(step.is_random for step in steps):
        return 3, work
    if any(step.dimension for step in steps):
        return 2, work
    listed = [variable for step in steps if step.tabulates for variable in step.variables]
    discrete = [variable for step in steps for variable in step.variables if variable.is_discrete]
    has_few = listed == discrete and _log2_cases(steps[0].graph, listed) <= math.log2(_FEW_STATES)
    return (0 if has_few else 1), work


def _dimension(variables: Collection[GraphVariable]) -> int:
    return sum(variable.coordinate.size for variable in variables if not variable.is_discrete)


def _log2_cases(graph: FactorGraph, variables: Collection[GraphVariable]) -> float:
    return sum(v.value.size * math.log2(len(graph.states[v])) for v in variables if v.is_discrete)


def _refusal(graph: FactorGraph) -> Intractable:
    """Return why no method takes the hardest part of what the closed forms leave."""

    def sizes(variables: Collection[GraphVariable]) -> str:
        return listing(
            f"{v.name} ({v.coordinate.size})" for v in sorted(variables, key=lambda v: -v.value.size)
        )

    parts = graph.independent_parts()
    widest = max(parts, key=_dimension)
    if _dimension(widest) > importance.MAX_DIMENSION:
        cause = (
            f"{_dimension(widest)} continuous dimensions are neither conjugate nor conditionally Gaussian, "
            f"and importance sampling takes at most {importance.MAX_DIMENSION}: "
            f"{sizes([v for v in widest if not v.is_discrete])}"
        )
    else:
        largest = [v for v in max(parts, key=lambda part: _log2_cases(graph, part)) if v.is_discrete]
        cause = (
            f"about 10^{_log2_cases(graph, largest) * math.log10(2):.0f} joint states cannot be summed one "
            f"element at a time, since they meet in one term or in another step: {sizes(largest)}"
        )
    return Intractable(
        f"{cause}. Fix some of them with pm.do, or solve a smaller version of the model. {INSTEAD}"
    )
