"""The order in which to sum out the elements that share a table, as a tree with a bucket for each.

A table waits in the bucket of the first of its elements to be summed out. A bucket sends its message to the
bucket of the first of its neighbours. The axes of every bucket run from the last element to be summed out to
the first, so that a message fits its parent with no transposing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from bothways._exact.graph.expr.nodes import Shape
from bothways._exact.network import ordering


@dataclass(frozen=True, eq=False)
class Bucket:
    """One element's turn to be summed out.

    Attributes
    ----------
    neighbours
        The elements on which its message and its conditional law depend.
    shape
        The numbers of states of its ``clique``.
    tables
        The positions of the joint tables that it takes.
    children
        The elements whose messages it takes.
    """

    element: int
    neighbours: tuple[int, ...]
    shape: Shape
    tables: tuple[int, ...]
    children: tuple[int, ...]

    @property
    def clique(self) -> tuple[int, ...]:
        return *self.neighbours, self.element

    def padded_shape(self, scope: Sequence[int]) -> Shape:
        """Return the bucket's shape, with length one along the axes of all but some elements."""
        return tuple(n if element in scope else 1 for element, n in zip(self.clique, self.shape, strict=True))

    def align(self, table: np.ndarray, scope: Sequence[int]) -> np.ndarray:
        """Return a table, shaped (point, a state of each of ``scope``...), with the bucket's axes."""
        axes = [1 + scope.index(element) for element in self.clique if element in scope]
        return table.transpose(0, *axes).reshape(len(table), *self.padded_shape(scope))


@dataclass(frozen=True, eq=False)
class Tree:
    """The buckets by element, in the order of elimination, and the scopes of the joint tables.

    An element with a bucket is *linked*. Any other is independent of all the rest.
    """

    buckets: dict[int, Bucket]
    scopes: Sequence[tuple[int, ...]]

    @cached_property
    def entries(self) -> int:
        """The number of joint states in all the cliques."""
        return sum(prod(bucket.shape) for bucket in self.buckets.values())

    @cached_property
    def linked(self) -> np.ndarray:
        return np.array(list(self.buckets), int)


def plan_tree(sizes: Sequence[int], scopes: Sequence[tuple[int, ...]], max_entries: float) -> Tree | None:
    """Return a tree for tables over some scopes, or None if its cliques would have too many entries.

    ``sizes`` gives the number of states of each element.
    """
    neighbours, entries = {}, 0
    for element, around in _greedy_order(sizes, scopes):
        neighbours[element] = around
        entries += sizes[element] * prod(sizes[other] for other in around)
        if entries > max_entries:
            return None

    turn = {element: position for position, element in enumerate(neighbours)}.__getitem__
    tables: dict[int, list[int]] = {element: [] for element in neighbours}
    for position, scope in enumerate(scopes):
        if scope:
            tables[min(scope, key=turn)].append(position)

    children: dict[int, list[int]] = {element: [] for element in neighbours}
    buckets = {}
    for element, around in neighbours.items():
        later = tuple(sorted(around, key=turn, reverse=True))
        if later:
            children[later[-1]].append(element)
        shape = tuple(sizes[member] for member in (*later, element))
        buckets[element] = Bucket(element, later, shape, tuple(tables[element]), tuple(children[element]))
    return Tree(buckets, scopes)


def _greedy_order(sizes: Sequence[int], scopes: Sequence[tuple[int, ...]]) -> Iterator[ordering.Elimination]:
    """Yield each element that is in some scope, with its neighbours when its turn comes."""
    graph: ordering.Graph = {}
    for scope in scopes:
        for element in scope:
            graph.setdefault(element, set()).update(scope)
    yield from ordering.peel(graph, ())
    yield from ordering.least_fill(graph, sizes, ())
