"""The order in which to sum out the elements that share a table, as a tree with a bucket for each.

A table waits in the bucket of the first of its elements to be summed out. A bucket sends its message to the
bucket of the first of its neighbours. Buckets of one height in the tree can be summed together.

The order with the smallest cliques takes a chain from one end, so its tree is as tall as the chain is long.
Taking every other element, and then every other one of the rest, gives a height of log₂ n for cliques of K³
entries in place of K². That is cyclic reduction, and ``_halving_order`` does it for any graph.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from bothways._exact.graph.expr.nodes import Shape
from bothways._exact.network import ordering

# The calls to NumPy for one height of the tree take as long as this many entries, at a few points together.
ENTRIES_PER_HEIGHT = 500
# A tree no taller than this is not worth flattening.
LOW_HEIGHT = 32


@dataclass(frozen=True, eq=False, slots=True)
class Bucket:
    """One element's turn to be summed out.

    Attributes
    ----------
    neighbours
        The elements, in rising order, on which its message and its conditional law depend.
    shape
        The numbers of states of its ``clique``.
    parent
        The element that takes its message, if it has neighbours.
    height
        One more than that of the highest bucket whose message it takes, or else 0.
    """

    element: int
    neighbours: tuple[int, ...]
    shape: Shape
    parent: int | None
    height: int

    @property
    def clique(self) -> tuple[int, ...]:
        return *self.neighbours, self.element


@dataclass(frozen=True, eq=False)
class Tree:
    """The buckets by element. An element with a bucket is *linked*; any other is independent of the rest."""

    buckets: dict[int, Bucket]

    @cached_property
    def entries(self) -> int:
        """The number of joint states in all the cliques."""
        return sum(prod(bucket.shape) for bucket in self.buckets.values())

    @cached_property
    def height(self) -> int:
        return max((bucket.height for bucket in self.buckets.values()), default=0)

    @property
    def cost(self) -> int:
        """The time that a pass takes, counted in entries."""
        return self.entries + ENTRIES_PER_HEIGHT * self.height

    def above(self, elements: Iterable[int]) -> list[Bucket]:
        """Return the buckets of some elements and all that their messages reach, from the lowest up."""
        reached: dict[int, Bucket] = {}
        for first in elements:
            element: int | None = first
            while element is not None and element in self.buckets and element not in reached:
                reached[element] = self.buckets[element]
                element = reached[element].parent
        return sorted(reached.values(), key=lambda bucket: bucket.height)


def plan_tree(sizes: Sequence[int], scopes: Sequence[Sequence[int]], max_entries: float) -> Tree | None:
    """Return a tree for tables over some scopes, or None if its cliques would have too many entries.

    ``sizes`` gives the number of states of each element.
    """
    narrow = _tree(_greedy_order(_graph(scopes), sizes), sizes, max_entries)
    if narrow is None or narrow.height <= LOW_HEIGHT:
        return narrow
    low = _tree(_halving_order(_graph(scopes)), sizes, min(max_entries, narrow.cost))
    return low if low is not None and low.cost < narrow.cost else narrow


def _graph(scopes: Sequence[Sequence[int]]) -> ordering.Graph:
    """Return the elements that share a scope with each element, itself included."""
    graph: ordering.Graph = {}
    for scope in scopes:
        for element in scope:
            graph.setdefault(element, set()).update(scope)
    return graph


def _tree(
    order: Iterable[ordering.EliminatedVariable], sizes: Sequence[int], max_entries: float
) -> Tree | None:
    cliques, entries = {}, 0
    for element, around in order:
        neighbours = tuple(sorted(around))
        shape = tuple(map(sizes.__getitem__, (*neighbours, element)))
        cliques[element] = neighbours, shape
        entries += prod(shape)
        if entries > max_entries:
            return None

    turn = {element: position for position, element in enumerate(cliques)}.__getitem__
    heights, buckets = dict.fromkeys(cliques, 0), {}
    for element, (neighbours, shape) in cliques.items():
        parent = min(neighbours, key=turn, default=None)
        if parent is not None:
            heights[parent] = max(heights[parent], heights[element] + 1)
        buckets[element] = Bucket(element, neighbours, shape, parent, heights[element])
    return Tree(buckets)


def _greedy_order(graph: ordering.Graph, sizes: Sequence[int]) -> Iterator[ordering.EliminatedVariable]:
    """Yield each element, with its neighbours when its turn comes, so as to keep the cliques small."""
    yield from ordering.peel(graph, ())
    yield from ordering.least_fill(graph, sizes, ())


def _halving_order(graph: ordering.Graph) -> Iterator[ordering.EliminatedVariable]:
    """Yield each element with its neighbours, in rounds of elements that are not next to one another.

    A round takes those with the fewest neighbours first, and none that has more than the median.
    """
    while graph:
        ranked = sorted((len(around), element) for element, around in graph.items())
        median, blocked = ranked[len(ranked) // 2][0], set[int]()
        for degree, element in ranked:
            if degree <= median and element not in blocked:
                around = graph.pop(element)
                around.remove(element)
                blocked |= around
                for other in around:
                    graph[other] |= around
                    graph[other].remove(element)
                yield element, around
