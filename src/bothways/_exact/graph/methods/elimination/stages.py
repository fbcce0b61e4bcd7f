"""The buckets of a tree, stacked so that one call to NumPy serves all that have one height and one shape.

A *stack* is an array of log tables, shaped (point or 1, a state of each element of a scope..., row), with a
scope for each row. The stacks are numbered: first the factors', and then each stage's messages.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bothways._exact.graph.expr.nodes import Shape
from bothways._exact.graph.methods.elimination.tree import Bucket, Tree

Index = slice | np.ndarray


def as_index(positions: Sequence[int]) -> Index:
    """Return some positions as a slice, which copies nothing, if they rise in equal steps."""
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    if step > 0 and list(positions) == list(range(positions[0], positions[-1] + 1, step)):
        return slice(positions[0], positions[-1] + 1, step)
    return np.array(positions)


def aligned(tables: np.ndarray, axes: Sequence[int], clique_size: int) -> np.ndarray:
    """Return a view of tables, shaped (point, states..., last), with the states on some axes of a clique."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    padding = (slice(None) if axis in axes else None for axis in range(clique_size))
    return tables.transpose(0, *(1 + i for i in order), -1)[:, *padding]


@dataclass(frozen=True, eq=False)
class Feed:
    """The rows of one stack that go to the buckets of one stage, on the same axes of their cliques.

    Attributes
    ----------
    stack, rows
        The number of the stack, and its rows in the order of their buckets.
    axes
        The place in the clique of each element of a row's scope.
    targets
        The buckets, by their rows in the stage.
    counts
        How many rows go to each bucket, unless each gets one.
    """

    stack: int
    rows: Index
    axes: tuple[int, ...]
    targets: Index
    counts: np.ndarray | None

    @classmethod
    def of(cls, stack: int, axes: tuple[int, ...], pairs: list[tuple[int, int]]) -> Self:
        """Return the feed for some pairs of a target and a row."""
        targets, rows = zip(*sorted(pairs), strict=True)
        if len(set(targets)) == len(targets):
            return cls(stack, as_index(rows), axes, as_index(targets), None)
        distinct, counts = np.unique(targets, return_counts=True)
        return cls(stack, as_index(rows), axes, as_index(distinct.tolist()), counts)

    def gather(self, stacks: Sequence[np.ndarray], combine: np.ufunc) -> np.ndarray:
        """Return a stack with one table for each target, into which those that share it are combined."""
        tables = stacks[self.stack][..., self.rows]
        if self.counts is None:
            return tables
        return combine.reduceat(tables, self.counts.cumsum() - self.counts, axis=-1)

    def marginals(self, beliefs: np.ndarray) -> np.ndarray:
        """Return the joint law of each row's scope, as a stack, given that of each clique of the stage."""
        others = tuple(1 + axis for axis in range(beliefs.ndim - 2) if axis not in self.axes)
        rising = sorted(self.axes)
        laws = beliefs[..., self.targets].sum(axis=others)
        laws = laws.transpose(0, *(1 + rising.index(axis) for axis in self.axes), -1)
        return laws if self.counts is None else laws.repeat(self.counts, axis=-1)


@dataclass(frozen=True, eq=False)
class Stage:
    """Buckets summed together. ``cliques`` is shaped (bucket, member), with its own element last."""

    shape: Shape
    cliques: np.ndarray
    feeds: list[Feed]


@dataclass(frozen=True, eq=False)
class Schedule:
    """A tree's stages in order. ``places`` gives each linked element's stage, and its row there."""

    tree: Tree
    stages: list[Stage]
    places: dict[int, tuple[int, int]]
    is_linked: np.ndarray


def schedule(tree: Tree, scopes: Sequence[np.ndarray], element_count: int) -> Schedule:
    """Return the stages of a tree, given the scopes of the factors' stacks, each shaped (row, element).

    A row that has no linked element goes to no stage.
    """
    groups: dict[tuple[int, Shape], list[Bucket]] = defaultdict(list)
    for _, bucket in sorted(tree.buckets.items()):
        groups[bucket.height, bucket.shape].append(bucket)
    members = [groups[key] for key in sorted(groups)]
    cliques = [[bucket.clique for bucket in buckets] for buckets in members]
    places = {
        b.element: (stage, row) for stage, buckets in enumerate(members) for row, b in enumerate(buckets)
    }
    is_linked = np.zeros(element_count, bool)
    is_linked[list(places)] = True

    pairs: list[dict[tuple[int, tuple[int, ...]], list[tuple[int, int]]]] = [
        defaultdict(list) for _ in members
    ]

    def route(stack: int, row: int, scope: Sequence[int]) -> None:
        stage, target = min(map(places.__getitem__, scope))  # The lowest of its elements goes first.
        pairs[stage][stack, tuple(map(cliques[stage][target].index, scope))].append((target, row))

    for stack, stack_scopes in enumerate(scopes):
        rows = np.flatnonzero(is_linked[stack_scopes].any(axis=1))
        for row, scope in zip(rows.tolist(), stack_scopes[rows].tolist(), strict=True):
            route(stack, row, scope)
    for stack, buckets in enumerate(members, len(scopes)):
        for row, bucket in enumerate(buckets):
            if bucket.neighbours:
                route(stack, row, bucket.neighbours)
    stages = [
        Stage(buckets[0].shape, np.array(rows), [Feed.of(*key, value) for key, value in feeds.items()])
        for buckets, rows, feeds in zip(members, cliques, pairs, strict=True)
    ]
    return Schedule(tree, stages, places, is_linked)
