"""Functions whose elements each depend on one of many independent groups, and on the tabulated variables.

Each weighted point of those is paired with the nodes of every group's own rule. If that would make too many
numbers, a few points are given new weights under which polynomials keep their means, and stand for all. That
is a cubature rule, whose existence is Tchakaloff's theorem. Each level raises its degree.

Reference: Sommariva and Vianello, "Compression of multivariate discrete measures and applications" (2015),
Numerical Functional Analysis and Optimization 36(9).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy import linalg, optimize

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import MAX_DIMENSION, Points, Resolution
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.protocol import Conditional, NamedLaw, Step, conditional_in

# About how many nodes a group has, by its dimension.
_NODES = {1: 100, 2: 400, 3: 4000}
# Points are thinned if those of level 0 would give more numbers than this.
_MOST_NUMBERS = 3e6
# The degree at level 0 is at least this, and otherwise gives at most so many polynomials.
_LEAST_DEGREE, _MOST_POLYNOMIALS = 2, 130
# The new points are chosen among so many for each polynomial, which are spread as this power of the weights.
_CANDIDATES, _TEMPERING = 6, 0.25
# The polynomials are of each variable on a scale that turns logarithmic past so many sds.
_LINEAR_SDS = 4.0
# Thinned points lie about this many sds apart, over the root of the degree.
_THINNED_SPACING = 3.0
# A polynomial is a repeat of others if no more than this share of it is new.
_REPEAT = 1e-9
# The most numbers in one array.
_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Groupwise:
    """Nodes of one shape. ``group_of`` has the group of each element, or any if it depends on none."""

    posterior: Posterior
    step: Step
    outputs: tuple[Node, ...]
    group_of: np.ndarray

    @classmethod
    def of(cls, law: NamedLaw, posterior: Posterior) -> Self | None:
        """Return a law's parameters as such, if the only closed form that they depend on has group points."""
        steps = [step for step in posterior.closed_forms if step.touches(*law.parameters)]
        if len(steps) != 1 or any(
            s is not steps[0] and s.touches(*steps[0].scope) for s in posterior.closed_forms
        ):
            return None
        shape = np.broadcast_shapes(*(parameter.shape for parameter in law.parameters))
        outputs = tuple(nodes.broadcast(parameter, shape) for parameter in law.parameters)
        if (group_of := steps[0].group_of(outputs)) is None:
            return None
        if law.family == "point" and (group_of < 0).any():
            # An element that varies with the tabulated variables alone must be sliced along their grid.
            ungrouped = nodes.take(outputs[0], np.flatnonzero(group_of < 0))
            if dependence([ungrouped], [v.coordinate for v in posterior.graph.variables])[0].nnz:
                return None
        return cls(posterior, steps[0], outputs, np.maximum(group_of, 0))

    @cached_property
    def nodes_per_point(self) -> float:
        """About what share of the points stay after thinning, times the nodes that each is paired with."""
        count = len(self._first_points)
        kept = math.comb(self._first_degree + self._axes + 1, self._axes) if self._first_degree else count
        return _NODES[self.step.group_dimension] * min(kept / count, 1)

    def spacing(self, resolution: Resolution) -> float:
        """Return about how many sds apart the points lie, or 0 if they have no continuous axis."""
        if self._first_degree:
            return _THINNED_SPACING / math.sqrt(self._first_degree + resolution.level)
        axes = self._first_points.index.shape[1]
        return resolution.spacing(min(axes, MAX_DIMENSION)) if axes else 0.0

    def pairs(self, points: Points, resolution: Resolution, margin: float) -> tuple[Points, list[np.ndarray]]:
        """Return pairs of a point and a node, down to a margin past the depth, with a sheet for each point.

        With them come the log weights, the edge weights and the outputs, each shaped (pair, element).
        """
        if self._first_degree:
            points = _thinned(points, self._features(points), self._first_degree + resolution.level)
        program, fixed, floor = (
            Program(self.outputs),
            self.posterior.fixed(resolution),
            points.log_weights.max() - resolution.depth(0) - margin,
        )
        pairs, arrays = [], []
        for rows, conditional in self.conditionals({**fixed, **points.values}, len(points)):
            some, inner = points[rows], conditional.group_points()
            logs = np.fmax(inner.log_weights + some.log_weights[:, None, None], -np.inf)
            point, node = kept = np.nonzero(logs.max(axis=2) > floor)
            outputs = [
                np.broadcast_to(nodes.flat(x), (*logs.shape[:2], len(self.group_of)))[kept]
                for x in program({**fixed, **some.values, **inner.values})
            ]
            columns = [x[kept][:, self.group_of] for x in (logs, inner.edge_weights.astype(np.float32))]
            arrays.append([*columns, *(x.astype(float) for x in outputs)])
            outer = replace(some, values={}, sheet=np.arange(len(points))[rows])[point]
            pairs.append(
                replace(outer, index=inner.index[node], is_panel=(inner.is_panel,) * inner.index.shape[1])
            )
            self.posterior.budget.hold(
                3 * sum(x.size for each in arrays for x in each), "the nodes of the groups"
            )
        return Points.joined(pairs), [np.concatenate(each) for each in zip(*arrays, strict=True)]

    def conditionals(self, values: Values, count: int) -> Iterator[tuple[slice, Conditional]]:
        """Yield the step's posterior at some points, in batches that are small enough to pair with nodes."""
        program, budget = Program([self.step.conditional]), self.posterior.budget
        values = {node: x for node, x in values.items() if node is not self.step.conditional}
        size = max(1, _NUMBERS_AT_ONCE // self._numbers)
        for rows in (slice(first, first + size) for first in range(0, count, size)):
            budget.tick()
            yield rows, conditional_in(program(self.at_rows(values, rows))[0])

    @staticmethod
    def at_rows(values: Values, rows: slice) -> Values:
        """Return some points of the inputs among some values, and the rest as they are."""
        return {node: x[rows] if node.kind == "input" and len(x) > 1 else x for node, x in values.items()}

    @cached_property
    def _numbers(self) -> int:
        """For each point."""
        coordinates = sum(node.size for node in self.step.coordinates)
        return _NODES[self.step.group_dimension] * max(len(self.group_of), coordinates)

    @cached_property
    def _first_points(self) -> Points:
        return self.posterior.points(
            self.posterior.parts_of([self.step.conditional, *self.outputs]), Resolution()
        )

    @cached_property
    def _axes(self) -> int:
        return self._features(self._first_points[:1]).shape[1]

    @cached_property
    def _first_degree(self) -> int:
        """Of the polynomials at level 0, or 0 if the points are not thinned."""
        points, most = self._first_points, _MOST_NUMBERS / self._numbers
        if len(points) <= max(most, 1) or any(node.is_integer for node in points.values):
            return 0
        degree = _LEAST_DEGREE
        while math.comb(degree + 1 + self._axes, self._axes) <= min(most, _MOST_POLYNOMIALS):
            degree += 1
        return degree

    def _features(self, points: Points) -> np.ndarray:
        """Return what the polynomials are of, shaped (point, axis).

        That is a variable's value where it has one for each coordinate, since little depends on the logarithm
        of a scale once the scale is small.
        """
        chosen = [
            v.value if v.support.is_box else v.coordinate
            for v in self.posterior.graph.variables
            if v.coordinate in points.values
        ]
        return np.hstack([nodes.rows(x, len(points)) for x in Program(chosen)(points.values)])


def _thinned(points: Points, features: np.ndarray, degree: int) -> Points:
    """Return a few points, under whose new weights the edge and polynomials of a degree keep their means."""
    weights, axes = np.exp(points.log_weights), features.shape[1]
    if len(points) <= math.comb(degree + axes, axes) + 1:
        return points
    order = np.argsort(features, axis=0)
    levels = np.cumsum(weights[order], axis=0)
    low, middle, high = (
        np.take_along_axis(features, order, 0)[(levels < q).sum(axis=0), np.arange(axes)]
        for q in (0.16, 0.5, 0.84)
    )
    scores = np.arcsinh((features - middle) / (_LINEAR_SDS * np.where(high > low, high - low, 1) / 2))
    basis, roots = _orthonormal(scores, weights, degree), np.sqrt(weights)
    if (edges := roots * points.edge_weight).any():
        basis = np.column_stack([basis, edges / np.linalg.norm(edges)])

    spread = np.cumsum(weights**_TEMPERING)
    count = _CANDIDATES * basis.shape[1]
    chosen = np.searchsorted(spread, (np.arange(count) + 0.5) / count * spread[-1])
    chosen = np.unique(np.concatenate([chosen, np.abs(basis).argmax(axis=0)]))
    lengths = np.linalg.norm(basis[chosen], axis=1)
    shares = optimize.nnls((basis[chosen] / lengths[:, None]).T, roots @ basis, maxiter=count)[0] / lengths
    kept, new = chosen[shares > 0], (shares * roots[chosen])[shares > 0]
    return replace(points[kept], log_weights=np.log(new / new.sum()))


def _orthonormal(scores: np.ndarray, weights: np.ndarray, degree: int) -> np.ndarray:
    """Return polynomials up to a degree times the roots of the weights, shaped (point, polynomial)."""
    powers = np.polynomial.hermite_e.hermevander(_LINEAR_SDS * scores, degree)
    terms = combinations_with_replacement(range(scores.shape[1] + 1), degree)
    exponents = np.array([np.bincount(term, minlength=scores.shape[1] + 1)[1:] for term in terms])
    columns = np.sqrt(weights)[:, None] * math.prod(
        powers[:, axis, each] for axis, each in enumerate(exponents.T)
    )
    basis, triangle, _ = linalg.qr(columns / np.linalg.norm(columns, axis=0), mode="economic", pivoting=True)
    return basis[:, np.abs(np.diagonal(triangle)) > _REPEAT]
