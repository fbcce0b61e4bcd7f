"""Elimination orders, by the greedy rule of least weighted fill.

Eliminating a variable joins all its neighbours. The next to go is the one whose new edges weigh
least, an edge weighing the product of its ends' weights. Scores are updated, never recomputed,
so a chain or a hub with thousands of children takes linear time.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), section 9.4.3.
"""

from collections.abc import Collection, Iterator, Sequence
from heapq import heapify, heappop, heappush

# Each variable, with its neighbours and itself. A variable that has been eliminated has no entry.
Graph = dict[int, set[int]]
# A variable, and its neighbours at the time it is eliminated.
Elimination = tuple[int, set[int]]


def interaction_graph(count: int, scopes: Sequence[Sequence[int]]) -> Graph:
    """The graph that joins variables which share a table."""
    graph = {variable: {variable} for variable in range(count)}
    for scope in scopes:
        for variable in scope:
            graph[variable].update(scope)
    return graph


def peel(graph: Graph, kept: Collection[int]) -> list[Elimination]:
    """Remove from the graph every variable that can go without adding an edge, which is never a loss."""
    order = []
    waiting = list(graph)
    while waiting:
        variable = waiting.pop()
        around = graph.get(variable)
        if around is None or variable in kept:
            continue
        for other in around:
            if not around <= graph[other]:
                break
        else:
            del graph[variable]
            around.remove(variable)
            for other in around:
                graph[other].remove(variable)
            waiting += around
            order.append((variable, around))
    return order


def least_fill(graph: Graph, weights: Sequence[int], kept: Collection[int]) -> Iterator[Elimination]:
    """Eliminate all but the kept variables from a copy of the graph."""
    weight = weights.__getitem__
    near = {variable: around - {variable} for variable, around in graph.items()}
    mass = {variable: sum(map(weight, around)) for variable, around in near.items()}
    fill = {}
    for variable, around in near.items():
        twice = 0
        for other in around:
            apart = mass[variable] - weights[other] - sum(map(weight, around & near[other]))
            twice += weights[other] * apart
        fill[variable] = twice // 2
    heap = [(fill[variable], mass[variable], variable) for variable in near if variable not in kept]
    heapify(heap)

    while heap:
        score, heaviness, variable = heappop(heap)
        if variable not in near or score != fill[variable] or heaviness != mass[variable]:
            continue
        around = near[variable]
        yield variable, around
        touched = set(around)
        for first in around if score else ():
            for second in around - near[first]:
                if second != first:
                    common = near[first] & near[second]
                    shared, edge = sum(map(weight, common)), weights[first] * weights[second]
                    for other in common:
                        fill[other] -= edge
                    touched |= common
                    fill[first] += weights[second] * (mass[first] - shared)
                    fill[second] += weights[first] * (mass[second] - shared)
                    mass[first] += weights[second]
                    mass[second] += weights[first]
                    near[first].add(second)
                    near[second].add(first)
        del near[variable]
        for other in around:
            near[other].remove(variable)
            mass[other] -= weights[variable]
            fill[other] -= weights[variable] * (mass[other] + weights[other] - heaviness)
        for other in touched:
            if other in near and other not in kept:
                heappush(heap, (fill[other], mass[other], other))
