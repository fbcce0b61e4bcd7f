"""The shape of a network: its states, its directed acyclic graph, and d-separation on it.

Reference: Shachter, "Bayes-Ball: the rational pastime" (1998).
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import networkx as nx

from bothways._core.errors import BothwaysError, unknown
from bothways._problems.frozen import FrozenDict

Families = Mapping[str, tuple[str, ...]]


class VariableError(BothwaysError):
    """A fault in one variable, so that a file reader can add the line it came from."""

    def __init__(self, variable: str, fault: str) -> None:
        super().__init__(variable, fault)
        self.variable = variable

    def __str__(self) -> str:
        return ": ".join(self.args)


def mapping(argument: str, value: Any) -> Mapping[str, Any]:
    """The value, if it is keyed by name."""
    if not isinstance(value, Mapping):
        raise BothwaysError(f"{argument} must be a dict keyed by variable name, not {type(value).__name__}")
    return value


def checked_states(states: Mapping[str, Sequence[str]]) -> Families:
    """The state labels of each variable, as distinct strings."""
    if not mapping("states", states):
        raise BothwaysError("a network needs at least one variable")
    checked = {}
    for name, labels in states.items():
        if not isinstance(name, str) or not name:
            raise BothwaysError(f"a variable's name must be text and not empty; got {name!r}")
        checked[name] = _distinct(name, "state", labels)
        if not checked[name]:
            raise VariableError(name, "has no states; give at least one")
    return FrozenDict(checked)


def checked_parents(parents: Mapping[str, Sequence[str]], states: Families) -> Families:
    """The parents of every variable, roots included."""
    checked: dict[str, tuple[str, ...]] = dict.fromkeys(states, ())
    for name, listed in mapping("parents", parents).items():
        if name not in states:
            raise unknown("variable", name, states, where="parents")
        checked[name] = _distinct(name, "parent", listed)
        for parent in checked[name]:
            if parent not in states:
                raise VariableError(name, str(unknown("parent", parent, states)))
    return FrozenDict(checked)


def _distinct(name: str, kind: str, items: Any) -> tuple[str, ...]:
    # A set has no order, and the order is what gives a table its meaning.
    unordered = isinstance(items, set | frozenset) and len(items) > 1
    if isinstance(items, str) or unordered or not isinstance(items, Iterable):
        raise VariableError(name, f"give the {kind}s as a list, not {items!r}")
    labels = tuple(map(str, items))
    if len(set(labels)) < len(labels):
        raise VariableError(name, f"the {kind} {Counter(labels).most_common(1)[0][0]!r} is listed twice")
    return labels


def graph_of(parents: Mapping[str, Sequence[str]]) -> nx.DiGraph:
    """The graph with an edge from each parent to its child."""
    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, child) for child, listed in parents.items() for parent in listed)
    return graph


def parents_first(parents: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """The variables in an order that puts parents before children."""
    graph = graph_of(parents)
    try:
        return tuple(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        cycle = [parent for parent, _ in nx.find_cycle(graph)]
        path = " -> ".join([*cycle, cycle[0]])
        raise VariableError(cycle[0], f"lies on the cycle {path}; remove one of its edges") from None


def ancestral(parents: Mapping[str, Sequence[str]], names: Iterable[str]) -> Set[str]:
    """The named variables and all their ancestors."""
    found = set(names)
    waiting = list(found)
    while waiting:
        for parent in parents[waiting.pop()]:
            if parent not in found:
                found.add(parent)
                waiting.append(parent)
    return found


def open_path(
    graph: nx.DiGraph, first: Sequence[str], second: Sequence[str], given: Sequence[str]
) -> tuple[str, ...] | None:
    """A shortest active path, by breadth-first search over (variable, was it entered from a parent?)."""
    known, targets = set(given), set(second)
    # A collider is open when it, or one of its descendants, is known.
    open_colliders = ancestral(graph.pred, known)
    previous: dict[tuple[str, bool], Any] = {(name, False): None for name in first}
    waiting = deque(previous)
    while waiting:
        here = name, from_parent = waiting.popleft()
        if name in targets:
            path = []
            while here is not None:
                path.append(here[0])
                here = previous[here]
            return tuple(reversed(path))
        steps = [] if name in known else [(child, True) for child in graph.succ[name]]
        if name in open_colliders if from_parent else name not in known:
            steps += [(parent, False) for parent in graph.pred[name]]
        for step in steps:
            if step not in previous:
                previous[step] = here
                waiting.append(step)
    return None
