"""The shape of a network: its states, its directed acyclic graph, and d-separation on it.

Reference: Shachter, "Bayes-Ball: the rational pastime" (1998).
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import networkx as nx

from bothways._core.errors import BothwaysError, unknown
from bothways._problems.frozen import FrozenDict

NamesByVariable = Mapping[str, tuple[str, ...]]  # The states of each variable, or its parents.


class VariableError(BothwaysError):
    """A fault in one variable, so that a file reader can add the line it came from."""

    def __init__(self, variable: str, fault: str) -> None:
        super().__init__(variable, fault)
        self.variable = variable

    def __str__(self) -> str:
        return ": ".join(self.args)


def mapping(argument: str, value: Any) -> Mapping[str, Any]:
    """Return the value of an argument that must be a dict by variable name, and refuse anything else."""
    if not isinstance(value, Mapping):
        raise BothwaysError(f"{argument} must be a dict keyed by variable name, not {type(value).__name__}")
    return value


def checked_states(states: Mapping[str, Sequence[str]]) -> NamesByVariable:
    """Return the state labels of each variable, as distinct strings in a read-only dict."""
    if not mapping("states", states):
        raise BothwaysError("a network needs at least one variable")
    checked = {}
    for name, labels in states.items():
        if not isinstance(name, str) or not name:
            raise BothwaysError(f"a variable's name must be text and not empty; got {name!r}")
        checked[name] = _distinct_labels(name, "state", labels)
        if not checked[name]:
            raise VariableError(name, "has no states; give at least one")
    return FrozenDict(checked)


def checked_parents(parents: Mapping[str, Sequence[str]], states: NamesByVariable) -> NamesByVariable:
    """Return the parents of every variable, roots included, in a read-only dict."""
    checked: dict[str, tuple[str, ...]] = dict.fromkeys(states, ())
    for name, listed in mapping("parents", parents).items():
        if name not in states:
            raise unknown("variable", name, states, where="parents")
        checked[name] = _distinct_labels(name, "parent", listed)
        for parent in checked[name]:
            if parent not in states:
                raise VariableError(name, str(unknown("parent", parent, states)))
    return FrozenDict(checked)


def _distinct_labels(name: str, kind: str, items: Any) -> tuple[str, ...]:
    # A set has no order, and the order is what gives a table its meaning.
    """Return a variable's states or parents as text, and refuse repeats. ``kind`` says which they are."""
    is_unordered = isinstance(items, set | frozenset) and len(items) > 1
    if isinstance(items, str) or is_unordered or not isinstance(items, Iterable):
        raise VariableError(name, f"give the {kind}s as a list, not {items!r}")
    labels = tuple(map(str, items))
    if len(set(labels)) < len(labels):
        repeated, _ = Counter(labels).most_common(1)[0]
        raise VariableError(name, f"the {kind} {repeated!r} is listed twice")
    return labels


def graph_of(parents: Mapping[str, Sequence[str]]) -> nx.DiGraph:
    """Return the graph with an edge from each parent to its child."""
    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, child) for child, listed in parents.items() for parent in listed)
    return graph


def parents_first(parents: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Return the variables in an order that puts parents before children, and refuse a cycle."""
    graph = graph_of(parents)
    try:
        return tuple(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        cycle = [parent for parent, _ in nx.find_cycle(graph)]
        path = " -> ".join([*cycle, cycle[0]])
        raise VariableError(cycle[0], f"lies on the cycle {path}; remove one of its edges") from None


def with_ancestors(parents: Mapping[str, Sequence[str]], names: Iterable[str]) -> Set[str]:
    """Return the named variables and all their ancestors."""
    reached = set(names)
    waiting = list(reached)
    while waiting:
        for parent in parents[waiting.pop()]:
            if parent not in reached:
                reached.add(parent)
                waiting.append(parent)
    return reached


def open_path(
    graph: nx.DiGraph, first: Sequence[str], second: Sequence[str], given: Sequence[str]
) -> tuple[str, ...] | None:
    """Return a shortest path from ``first`` to ``second`` that ``given`` leaves open, or None.

    The search is breadth-first, over pairs of a variable and whether it was entered from a parent.
    """
    known, targets = set(given), set(second)
    # A collider is open when it, or one of its descendants, is known.
    open_colliders = with_ancestors(graph.pred, known)
    previous: dict[tuple[str, bool], Any] = {(name, False): None for name in first}
    waiting = deque(previous)
    while waiting:
        here = waiting.popleft()
        name, is_from_parent = here
        if name in targets:
            path = []
            while here is not None:
                path.append(here[0])
                here = previous[here]
            return tuple(reversed(path))
        steps = [] if name in known else [(child, True) for child in graph.succ[name]]
        can_go_up = (name in open_colliders) if is_from_parent else (name not in known)
        if can_go_up:
            steps += [(parent, False) for parent in graph.pred[name]]
        for step in steps:
            if step not in previous:
                previous[step] = here
                waiting.append(step)
    return None
