"""The singles and the links at many places at once.

*Places* are values of the chain's coordinate, shaped (point, probe, element).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.distinct import compacted
from bothways._exact.graph.expr.margins import find_dips, has_corner
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.chain.terms import LEVELLING, Terms
from bothways._exact.graph.model.factor_graph import FactorGraph, Role

# Arrays of this many numbers stay in the processor's nearest caches.
_CACHED_NUMBERS = 2**15
# Kinks are looked for at so many places.
_CORNER_PROBES = 32
# A function that levels off is a step to a grid, if its argument passes zero by this much from node to node.
_STEEP = 16.0


class ChainGraph:
    """The programs of a chain's terms. ``halves`` has one for the even links, and one for the odd.

    ``outer`` has the other factors that the scope settles, such as its priors. They only steer the work.
    ``levelled`` and ``divisors`` have the arguments from which the terms could make a narrow peak.
    """

    def __init__(self, terms: Terms, graph: FactorGraph, scope: Sequence[Node], budget: Budget) -> None:
        self.terms, self.scope, self.budget, self.smooth = terms, scope, budget, graph.smooth
        self.coordinate = terms.variable.coordinate
        self.length = self.coordinate.size
        self.outer = Program(_outer_terms(graph, terms, scope))
        self.start = np.nan_to_num(graph.starts[self.coordinate][0].ravel())
        halves = [nodes.take(terms.links, np.arange(first, self.length - 1, 2)) for first in range(2)]
        self.singles, self.links, self.rest, *self.halves = (
            Program(compacted([node], scope) if node.size else [node])
            for node in (terms.singles, terms.links, terms.rest, *halves)
        )
        self.levelled, self.divisors = map(Program, _sources_of_spikes(terms, graph))

    def values(self, places: np.ndarray) -> dict[Node, np.ndarray]:
        return nodes.split_vectors([self.coordinate], places)


def _sources_of_spikes(terms: Terms, graph: FactorGraph) -> tuple[list[Node], list[Node]]:
    """Return the varying arguments of functions that level off, and the varying divisors."""
    levelled: list[Node] = []
    divisors: list[Node] = []
    for node in () if terms.is_concave else nodes.ancestors([terms.singles, terms.links], graph.smooth):
        if node in graph.smooth:
            continue
        if node.kind == "logaddexp":
            levelled.append(nodes.elementwise("sub", *node.args[:2]))
        elif node.kind in LEVELLING:
            levelled += node.args
        elif node.kind in ("truediv", "reciprocal"):
            divisors.append(node.args[-1])
        elif node.kind == "pow" and (node.args[1].inputs or (node.args[1].value < 0).any()):
            divisors.append(node.args[0])
    coordinate = terms.variable.coordinate
    return [n for n in levelled if coordinate in n.inputs], [n for n in divisors if coordinate in n.inputs]


def _outer_terms(graph: FactorGraph, terms: Terms, scope: Sequence[Node]) -> list[Node]:
    """Return the factors that need only the values in the scope, as functions of those."""
    given = [variable for variable in graph.variables if variable.value in scope]
    replacements = {v.coordinate: v.forward for v in given} | {v.value: v.value for v in given}
    used = graph.touching([terms.variable])
    others = [f.node for f in graph.factors if f not in used and f.role is not Role.INTEGRAL]
    return [
        node
        for node in nodes.substitute(others, replacements, simplify=False)
        if all(each.kind != "input" or each in scope for each in nodes.ancestors([node], scope))
    ]


@dataclass(frozen=True, eq=False)
class ChainDensity:
    """A chain's terms at a batch of points. Indexing it chooses some of the points.

    What is undefined counts as impossible.
    """

    graph: ChainGraph
    known: Values
    points: int

    def __len__(self) -> int:
        return self.points

    def __getitem__(self, rows: np.ndarray) -> Self:
        known = {node: x[rows] if len(x) > 1 else x for node, x in self.known.items()}
        return replace(self, known=known, points=len(rows))

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """Return the sum of the singles and the links, shaped (point, probe)."""
        return self.singles(places).sum(axis=2) + self.links(places).sum(axis=2)

    def singles(self, places: np.ndarray) -> np.ndarray:
        return self._evaluate(self.graph.singles, places)

    def links(self, places: np.ndarray) -> np.ndarray:
        return self._evaluate(self.graph.links, places)

    def rest(self) -> np.ndarray:
        """Return the terms that depend on no element, shaped (point,)."""
        values = {**self.known, **self.graph.values(self.graph.start[None, None])}
        return np.broadcast_to(self.graph.rest(values)[0].ravel(), self.points)

    def outer(self) -> np.ndarray:
        """Return the sum of the other factors that the scope settles, shaped (point,)."""
        return np.broadcast_to(
            nodes.total([np.zeros((1, 1)), *self.graph.outer(self.known)])[:, 0], self.points
        )

    def tables(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Return each link at every pair of two sets of places, shaped (point, earlier, later, link)."""
        shape = (self.points, earlier.shape[1], later.shape[1], self.graph.length)
        tables = np.zeros((*shape[:3], shape[3] - 1))
        for first, program in enumerate(self.graph.halves):
            if program.outputs[0].size:
                places = np.where(np.arange(shape[3]) % 2 == first, earlier[:, :, None], later[:, None])
                links = self._evaluate(program, places.reshape(self.points, -1, shape[3]))
                tables[..., first::2] = links.reshape(*shape[:3], -1)
        return tables

    def given_neighbours(self, path: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the terms of each element at some places, with all the others on a path."""
        logs = self.singles(places)
        logs[..., :-1] += self.tables(places, path[:, None])[:, :, 0]
        logs[..., 1:] += self.tables(path[:, None], places)[:, 0]
        return logs

    def has_spike(self, places: np.ndarray) -> bool:
        """Return whether the one point's terms may hide a peak between nodes, shaped (node, element).

        Two steep steps can make one, and so can a divisor that dips. Every other element is also run
        backward, so that the differences of neighbours vary too.
        """
        graph = self.graph
        for probes in (places, np.where(np.arange(graph.length) % 2, places[::-1], places)):
            values = {**self.known, **graph.values(probes[None])}
            for x in (nodes.flat(each)[0] for each in graph.levelled(values)):
                if ((x[1:] * x[:-1] <= 0) & (np.abs(x[1:] - x[:-1]) > _STEEP)).any():
                    return True
            for x in (nodes.flat(each)[0] for each in graph.divisors(values)):
                if len(find_dips(np.indices(x.shape)[0], x, np.ones(1, bool))[0]):
                    return True
        return False

    def has_corner(self, lows: np.ndarray, highs: np.ndarray) -> bool:
        """Return whether the first point's terms have a kink or a jump between limits on each element."""
        graph, shares = self.graph, np.random.default_rng(0).random((_CORNER_PROBES, 1, self.graph.length))
        shares[0], shares[1] = 0, 1
        values = {**self[np.zeros(1, int)].known, **graph.values(lows + shares * (highs - lows))}
        return has_corner([graph.terms.singles, graph.terms.links], values, [graph.coordinate], graph.smooth)

    def _evaluate(self, program: Program, places: np.ndarray) -> np.ndarray:
        """Return a program's one output, shaped (point, probe, element)."""
        self.graph.budget.tick(work=places.size)
        results = np.empty((*places.shape[:2], program.outputs[0].size))
        probes = 1 + _CACHED_NUMBERS // self.graph.length
        points = 1 + probes // places.shape[1]
        for rows in (slice(first, first + points) for first in range(0, self.points, points)):
            known = {node: x[rows] if len(x) > 1 else x for node, x in self.known.items()}
            for some in (slice(first, first + probes) for first in range(0, places.shape[1], probes)):
                logs = program(known | self.graph.values(places[rows, some]))[0]
                np.fmax(logs, -np.inf, out=results[rows, some])
        return results
