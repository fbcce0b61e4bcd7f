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
EliminatedVariable = tuple[int, set[int]]


def interaction_graph(count: int, scopes: Sequence[Sequence[int]]) -> Graph:
    """Return the graph of ``count`` variables that joins those which share a table."""
    graph = {variable: {variable} for variable in range(count)}
    for scope in scopes:
        for variable in scope:
            graph[variable].update(scope)
    return graph


def peel(graph: Graph, kept: Collection[int]) -> list[EliminatedVariable]:
    """Remove from the graph every variable that can go without adding an edge, which is never a loss.

    Return them in order, each with its neighbours. The ``kept`` variables stay.
    """
    order = []
    waiting = list(graph)
    while waiting:
        variable = waiting.pop()
        clique = graph.get(variable)
        if clique is None or variable in kept:
            continue
        for other in clique:
            if not clique <= graph[other]:
                break
        else:
            del graph[variable]
            clique.remove(variable)
            for other in clique:
                graph[other].remove(variable)
            waiting += clique
            order.append((variable, clique))
    return order


def least_fill(graph: Graph, weights: Sequence[int], kept: Collection[int]) -> Iterator[EliminatedVariable]:
    """Yield all but the kept variables in order, each with its neighbours. The graph is left as it is.

    A variable's *fill* is the weight of the edges that eliminating it would add. Ties go to the least *mass*,
    which is the total weight of its neighbours.
    """
    weight = weights.__getitem__
    neighbours = {variable: around - {variable} for variable, around in graph.items()}
    mass = {variable: sum(map(weight, around)) for variable, around in neighbours.items()}
    fill = {}
    for variable, around in neighbours.items():
        twice_fill = 0
        for other in around:
            unjoined_mass = mass[variable] - weights[other] - sum(map(weight, around & neighbours[other]))
            twice_fill += weights[other] * unjoined_mass
        fill[variable] = twice_fill // 2
    heap = [(fill[variable], mass[variable], variable) for variable in neighbours if variable not in kept]
    heapify(heap)

    while heap:
        queued_fill, queued_mass, variable = heappop(heap)
        if variable not in neighbours or queued_fill != fill[variable] or queued_mass != mass[variable]:
            continue  # The entry is stale.
        around = neighbours[variable]
        yield variable, around
        touched = set(around)
        to_join = around if queued_fill else ()
        for first in to_join:
            for second in around - neighbours[first]:
                if second != first:
                    common = neighbours[first] & neighbours[second]
                    common_mass = sum(map(weight, common))
                    edge = weights[first] * weights[second]
                    for other in common:
                        fill[other] -= edge
                    touched |= common
                    fill[first] += weights[second] * (mass[first] - common_mass)
                    fill[second] += weights[first] * (mass[second] - common_mass)
                    mass[first] += weights[second]
                    mass[second] += weights[first]
                    neighbours[first].add(second)
                    neighbours[second].add(first)
        del neighbours[variable]
        for other in around:
            neighbours[other].remove(variable)
            mass[other] -= weights[variable]
            fill[other] -= weights[variable] * (mass[other] + weights[other] - queued_mass)
        for other in touched:
            if other in neighbours and other not in kept:
                heappush(heap, (fill[other], mass[other], other))
