"""The log density of every group at once.

*Places* are values of the groups' coordinates, shaped (point, probe, group, axis). A group with fewer
coordinates than the largest is filled up with standard normal ones, which nothing else reads.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.distinct import compacted
from bothways._exact.graph.expr.margins import Feature, margins
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.laplace.integrand import reach_of
from bothways._exact.graph.methods.grouped.members import Members
from bothways._exact.graph.model.factor_graph import FactorGraph

# Arrays of this many numbers stay in the processor's nearest caches.
_CACHED_NUMBERS = 2**16
# These do all that they do within a few units of their argument.
_GENTLE = ("exp", "expm1", "softplus", "sigmoid", "tanh", "erf", "erfc", "log_ndtr", "sigmoid_difference")


@dataclass(frozen=True, eq=False)
class Margins:
    """The elements of the graph's margins that vary with just one group. Arrays are shaped (element,)."""

    program: Program
    group: np.ndarray
    feature: np.ndarray  # What the density may have at a root.
    is_gentle: np.ndarray  # Whether it matters only if it changes by many units.
    may_dip: np.ndarray  # Whether it may turn back where no other margin has a root.


class GroupGraph:
    """The nodes of the groups' log densities.

    Attributes
    ----------
    count, dimension
        The number of groups, and of coordinates in the largest.
    slots
        Where each coordinate of the variables, joined end to end, lies in an array shaped (group, axis).
    """

    def __init__(self, members: Members, graph: FactorGraph, scope: Sequence[Node], budget: Budget) -> None:
        self.members, self.graph, self.scope, self.budget = members, graph, scope, budget
        self.inputs = [variable.coordinate for variable in members.variables]
        labels, self.count = members.groups.of_coordinate, members.count
        order = np.argsort(labels, kind="stable")
        axes = np.empty(len(labels), int)
        axes[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
        self.dimension = int(axes.max()) + 1
        self.slots = labels * self.dimension + axes
        self.is_filler = ~self.by_group(np.ones(len(labels), bool))

        sums, rests = [nodes.constant(np.zeros(self.count))], []
        starts = np.cumsum([term.size for term in members.terms])[:-1]
        for term, group in zip(members.terms, np.split(members.groups.of_factor, starts), strict=True):
            rows, others = np.flatnonzero(group < self.count), np.flatnonzero(group == self.count)
            if len(rows):
                sums.append(_summed(nodes.as_float(term), rows, group[rows], self.count))
            if len(others) and not term.equals(0):
                rests.append(nodes.take(term, others))
        total = nodes.elementwise("add", *(sums[1:] or sums))
        self.program = Program(compacted([total], scope))
        self.rest = Program(compacted(rests, scope))
        reached = nodes.ancestors(self.program.outputs, scope)
        own = {node for node in reached if not node.inputs.isdisjoint(self.inputs)}
        shared = {arg for node in own for arg in node.args if arg.inputs and arg not in own}
        self.shared = Program(sorted(shared, key=lambda node: node.serial))
        self.work = self.program.work - self.shared.work
        self.width = max([len(labels), *(node.size for node in own)])

    def by_group(self, vectors: np.ndarray) -> np.ndarray:
        """Return coordinates shaped (..., coordinate) as (..., group, axis), with zeros to fill up."""
        places = np.zeros((*vectors.shape[:-1], self.count * self.dimension), vectors.dtype)
        places[..., self.slots] = vectors
        return places.reshape(*vectors.shape[:-1], self.count, self.dimension)

    def places(self, values: Values) -> np.ndarray:
        """Return the places of the coordinates among some values."""
        return self.by_group(nodes.kernels.concatenate(*(values[node] for node in self.inputs)).astype(float))

    def values(self, places: np.ndarray) -> dict[Node, np.ndarray]:
        """Return the value of each coordinate, shaped (point, probe, ...)."""
        vectors = nodes.flat(places)
        return nodes.split_vectors(self.inputs, vectors if self._is_in_order else vectors.take(self.slots, 2))

    def log_filler(self, places: np.ndarray) -> np.ndarray:
        """Return the log density of the coordinates that fill up, shaped (point, probe, group)."""
        return -(self.is_filler * (places**2 + math.log(2 * math.pi))).sum(axis=3) / 2

    def given(self, values: Values, points: int) -> "GroupDensity":
        """Return the log densities at some points of the scope."""
        shared = dict(zip(self.shared.outputs, self.shared(values), strict=True))
        return GroupDensity(self, {**values, **shared}, points)

    @cached_property
    def _is_in_order(self) -> bool:
        return np.array_equal(self.slots, np.arange(self.is_filler.size))

    @cached_property
    def start(self) -> np.ndarray:
        """PyMC's initial point, shaped (group, axis)."""
        return np.nan_to_num(self.places({node: self.graph.starts[node][:1] for node in self.inputs})[0, 0])

    @cached_property
    def reach(self) -> np.ndarray:
        """How far down and up the first coordinate can be followed, shaped (2, group)."""
        return self.by_group(np.hstack([reach_of(v, self.graph) for v in self.members.variables]))[..., 0]

    @cached_property
    def margins(self) -> Margins:
        outputs, smooth = self.members.terms, self.graph.smooth
        found = [each for each in margins(outputs, self.inputs, smooth) if not each.is_label]
        users = [node for node in nodes.ancestors(outputs, smooth) if node.kind not in nodes.MOVES]
        gentle = {arg for node in users if node.kind in _GENTLE for arg in node.args}
        gentle -= {arg for node in users if node.kind not in (*_GENTLE, "neg") for arg in node.args}
        joined = nodes.join([nodes.constant(np.zeros(1)), *(each.node for each in found)])
        sizes = [1, *(each.node.size for each in found)]
        features = np.repeat([Feature.PEAK, *(each.feature for each in found)], sizes)
        is_gentle = np.repeat([True, *(each.node in gentle for each in found)], sizes)
        may_dip = np.repeat([False, *(self._may_dip(each.node) for each in found)], sizes) & ~is_gentle
        pattern = dependence([joined], self.inputs)[0]
        kept = np.flatnonzero(np.diff(pattern.indptr) == 1)
        group = self.members.groups.of_coordinate[pattern.indices[pattern.indptr[kept]]]
        program = Program([nodes.take(joined, kept)])
        return Margins(program, group, features[kept], is_gentle[kept], may_dip[kept])

    def _may_dip(self, margin: Node) -> bool:
        """Return whether the coordinates reach a margin by two paths, whose effects may cancel."""
        return any(
            nodes.is_reduction(node) or sum(not arg.inputs.isdisjoint(self.inputs) for arg in node.args) > 1
            for node in nodes.ancestors([margin], self.graph.smooth)
            if not node.inputs.isdisjoint(self.inputs)
        )


@dataclass(frozen=True, eq=False)
class GroupDensity:
    """The groups' log densities at a batch of points. Indexing it chooses some of the points."""

    graph: GroupGraph
    known: Values
    points: int

    def __len__(self) -> int:
        return self.points

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        known = {node: x[rows] if len(x) > 1 else x for node, x in self.known.items()}
        return replace(self, known=known, points=len(np.arange(self.points)[rows]))

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """Return the log densities, shaped (point, probe, group). What is undefined counts as impossible."""
        logs = self.evaluate(self.graph.program, places)
        if self.graph.is_filler.any():
            logs += self.graph.log_filler(places)
        return np.fmax(logs, -np.inf, out=logs)

    def evaluate(self, program: Program, places: np.ndarray) -> np.ndarray:
        """Return a program's one output at some places, shaped (point, probe, element)."""
        probes, width = places.shape[1], max(self.graph.width, program.outputs[0].size)
        self.graph.budget.tick(work=self.points * probes * width)
        results, step = np.empty((self.points, probes, program.outputs[0].size)), 1 + _CACHED_NUMBERS // width
        for rows in chunks(self.points, probes * width, _CACHED_NUMBERS):
            known = {node: x[rows] if len(x) > 1 else x for node, x in self.known.items()}
            for first in range(0, probes, step):
                some = slice(first, first + step)
                results[rows, some] = nodes.flat(program(known | self.graph.values(places[rows, some]))[0])
        return results


def _summed(term: Node, rows: np.ndarray, group: np.ndarray, count: int) -> Node:
    """Return the sums of some elements of a node, by their groups."""
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group, minlength=count)
    ordered, starts = nodes.take(term, rows[order]), (np.cumsum(sizes) - sizes)[sizes > 0]
    if sizes.max() > 1:
        ordered = Node("segment_sums", [ordered], starts.shape, lambda x: np.add.reduceat(x, starts, axis=2))
    if sizes.all():
        return ordered
    padded = nodes.join([nodes.constant(np.zeros(1)), ordered])
    return nodes.take(padded, np.where(sizes > 0, np.cumsum(sizes > 0), 0))


def chunks(count: int, width: float, numbers: float) -> Iterator[slice]:
    """Split some points, each of which takes ``width`` numbers, into slices of about so many numbers."""
    step = max(1, int(numbers // width))
    return (slice(first, first + step) for first in range(0, count, step))
