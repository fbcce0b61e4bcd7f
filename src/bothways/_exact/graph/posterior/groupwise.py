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
from numpy.polynomial import hermite_e
from scipy import optimize

from bothways._exact.graph.budget import OverBudget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import Feature, margins
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution, WeightedPoints
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import Lines
from bothways._exact.graph.protocol import Conditional, NamedLaw, Step, conditional_in

# About how many nodes a group has, by its dimension.
_NODES = {1: 60, 2: 400, 3: 4000}
# Points are thinned if those of level 0 would give more numbers than this.
_MOST_NUMBERS = 2e5
# Laws that are narrow beside the spread of their means need a whole grid, so for them the limit is this. They
# count if their variance is under this share of their means', on more than this much mass.
_MOST_NUMBERS_IF_NARROW, _NARROW_SHARE, _MOST_NARROW_MASS = 8e6, 0.5, 1e-3
# The degree at level 0 is at least this, and otherwise gives at most so many polynomials and numbers.
_LEAST_DEGREE, _FIRST_POLYNOMIALS, _THINNED_NUMBERS = 2, 90, 2e6
# It has this many times the numbers if the points are very dear, since that may spare a level of them.
_MORE_IF_DEAR = 3
# No level has more polynomials than this. With up to so many axes, each level adds two to the degree.
_MOST_POLYNOMIALS, _FEW_AXES = 800, 3
# The new points are chosen among so many for each polynomial, which are spread as this power of the weights.
_CANDIDATES, _TEMPERING = 4, 0.25
# The polynomials are of each variable on a scale that turns logarithmic past so many sds.
_LINEAR_SDS = 4.0
# A polynomial is a repeat of others if no more than this share of it is new.
_REPEAT = 1e-9
# The new weights are sought in so many rounds, of so many steps for each candidate, until they fit this well.
_MOST_ROUNDS, _NNLS_STEPS, _MOST_MISFIT = 4, 5, 1e-6
# Making a law takes so many copies of the pairs' numbers.
_COPIES = 3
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
        kept = math.comb(self._degree(1) + self._axes, self._axes) if self._first_degree else count
        return _NODES[self.step.group_dimension] * min(kept / count, 1)

    def lines(self, points: WeightedPoints) -> Lines:
        """Return the lines of the points that the sheets of ``pairs`` stand for. Thinned points have none."""
        axes = 0 if self._first_degree else points.index.shape[1]
        return Lines(points.index[:, :axes], points.sheet, points.is_panel[:axes])

    def pairs(
        self, points: WeightedPoints, resolution: Resolution, margin: float
    ) -> tuple[WeightedPoints, list[np.ndarray]]:
        """Return pairs of a point and a node, down to a margin past the depth, with a sheet for each point.

        With them come the log weights, the edge weights and the outputs, each shaped (pair, element).
        """
        if self._first_degree:
            if math.comb(self._degree(resolution.level) + self._axes, self._axes) > _MOST_POLYNOMIALS:
                raise OverBudget("the marginals of its groups would need too many points")
            points = _thinned(points, self._features(points), self._degree(resolution.level))
        return self._paired(points, resolution, margin)

    def _paired(
        self, points: WeightedPoints, resolution: Resolution, margin: float
    ) -> tuple[WeightedPoints, list[np.ndarray]]:
        program, fixed = Program(self.outputs), self.posterior.fixed(resolution)
        floor, size = points.log_weights.max() - resolution.depth(0) - margin, len(self.group_of)
        bare = replace(points, values={}, sheet=np.arange(len(points)))
        pairs, arrays, numbers, misplaced = [], [], 0, 0.0
        for batch, conditional in self.conditionals({**fixed, **points.values}, len(points)):
            for inner in conditional.group_points():
                rows = batch.start + inner.rows
                logs = np.fmax(inner.log_weights + points.log_weights[rows, None, None], -np.inf)
                point, node = kept = np.nonzero(logs.max(axis=2) > floor)
                outputs = program({**fixed, **points[rows].values, **inner.values})
                columns = [x[kept][:, self.group_of] for x in (logs, inner.edge_weights.astype(np.float32))]
                columns += [np.broadcast_to(nodes.flat(x), (*logs.shape[:2], size))[kept] for x in outputs]
                arrays.append(columns)
                is_panel = (inner.is_panel,) * inner.index.shape[1]
                pairs.append(replace(bare[rows[point]], index=inner.index[node], is_panel=is_panel))
                misplaced += np.exp(points.log_weights[rows]) @ inner.errors
                numbers += sum(column.size for column in columns)
                self.posterior.budget.hold(_COPIES * numbers, "the nodes of the groups")
        return replace(WeightedPoints.joined(pairs), hidden_mass=misplaced), [
            np.concatenate(each, dtype=float) for each in zip(*arrays, strict=True)
        ]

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
    def _first_points(self) -> WeightedPoints:
        return self.posterior.points(
            self.posterior.parts_of([self.step.conditional, *self.outputs]), Resolution()
        )

    @cached_property
    def _axes(self) -> int:
        return self._features(self._first_points[:1]).shape[1]

    @cached_property
    def _first_degree(self) -> int:
        """Of the polynomials at level 0, or 0 if the points are not thinned."""
        is_dear = any(step.coarseness for step in self.posterior.steps)
        points, most = self._first_points, _THINNED_NUMBERS * _MORE_IF_DEAR**is_dear / self._numbers
        if len(points) <= max(_MOST_NUMBERS / self._numbers, _FIRST_POLYNOMIALS) or any(
            node.is_integer for node in points.values
        ):
            return 0
        if self._has_corner(points):
            return 0
        degree = _LEAST_DEGREE
        while math.comb(degree + 1 + self._axes, self._axes) <= min(most, _FIRST_POLYNOMIALS):
            degree += 1
        is_affordable = len(points) * self._numbers < _MOST_NUMBERS_IF_NARROW
        return (
            0
            if is_affordable and self._is_narrow(_thinned(points, self._features(points), degree))
            else degree
        )

    def _has_corner(self, points: WeightedPoints) -> bool:
        """Return whether the outputs have a kink or a jump in the points alone, which no polynomial fits."""
        found = margins(self.outputs, points.values.keys(), self.posterior.graph.smooth)
        return any(each.feature >= Feature.KINK and not self.step.touches(each.node) for each in found)

    def _is_narrow(self, points: WeightedPoints) -> bool:
        """Return whether the last output's law at some points is narrow beside the spread of its mean."""
        pairs, (logs, *_, values) = self._paired(points, Resolution(), 0)
        starts, weights = np.flatnonzero(np.diff(pairs.sheet, prepend=-1)), np.exp(logs)
        values = np.where(weights > 0, values - values[logs.argmax(axis=0), np.arange(values.shape[1])], 0)
        masses, sums, squares = (np.add.reduceat(weights * values**power, starts) for power in range(3))
        between = (sums**2 / masses).sum(axis=0) - sums.sum(axis=0) ** 2
        is_narrow = squares / masses - (sums / masses) ** 2 < _NARROW_SHARE * between
        return bool((masses * is_narrow).sum(axis=0).max() > _MOST_NARROW_MASS)

    def _degree(self, level: int) -> int:
        """The error falls erratically with the degree, so each level adds two where that can be afforded."""
        return self._first_degree + level * (2 if self._axes <= _FEW_AXES else 1)

    def _features(self, points: WeightedPoints) -> np.ndarray:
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


def _thinned(points: WeightedPoints, features: np.ndarray, degree: int) -> WeightedPoints:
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
    exponents = np.array(list(_exponents(axes, degree)))

    def functions(rows: np.ndarray) -> np.ndarray:
        powers = hermite_e.hermevander(_LINEAR_SDS * scores[rows], degree)
        polynomials = math.prod(powers[:, axis, each] for axis, each in enumerate(exponents.T))
        return np.column_stack([polynomials, points.edge_weight[rows]])

    batches = np.array_split(np.arange(len(points)), 1 + len(points) * len(exponents) // _NUMBERS_AT_ONCE)
    means = sum(weights[rows] @ functions(rows) for rows in batches)
    spread, count = np.cumsum(weights**_TEMPERING), _CANDIDATES * len(exponents)
    chosen = np.searchsorted(spread, (np.arange(count) + 0.5) / count * spread[-1])
    for _ in range(_MOST_ROUNDS):
        chosen = np.unique([*chosen, (weights * points.edge_weight).argmax()])
        # The equations are made orthonormal, under about the weights that the candidates stand for.
        roots = weights[chosen] ** ((1 - _TEMPERING) / 2)
        columns = roots[:, None] * functions(chosen)
        lengths = np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
        basis, sizes, turn = np.linalg.svd(columns / lengths, full_matrices=False)
        basis, turn = basis[:, sizes > _REPEAT], (turn / sizes[:, None] / lengths)[sizes > _REPEAT]
        try:
            shares, misfit = optimize.nnls(basis.T, turn @ means, maxiter=_NNLS_STEPS * len(chosen))
        except RuntimeError:  # It ran out of steps.
            break
        if misfit < _MOST_MISFIT * np.linalg.norm(turn @ means):
            new = (shares * roots)[shares > 0]
            return replace(points[chosen[shares > 0]], log_weights=np.log(new / new.sum()))
        # The points that could do most to mend the fit join the candidates.
        wanted = turn.T @ (turn @ means - shares @ basis)
        gains = np.concatenate([np.sqrt(weights[rows]) * (functions(rows) @ wanted) for rows in batches])
        chosen = np.append(chosen, np.argsort(-gains)[: len(exponents)])
    return points


def _exponents(axes: int, degree: int) -> Iterator[np.ndarray]:
    """Yield the power of each axis in every monomial up to a degree."""
    for factors in combinations_with_replacement(range(axes + 1), degree):
        yield np.bincount(factors, minlength=axes + 1)[1:]
