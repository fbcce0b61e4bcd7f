"""The chain's posterior, at a batch of points of the variables that remain."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.grids import GroupPoints, Resolution
from bothways._exact.graph.methods.chain.density import ChainDensity
from bothways._exact.graph.methods.chain.guide import NORMAL_SCORES, Guide, climb
from bothways._exact.graph.methods.chain.rivals import surveyed
from bothways._exact.graph.methods.chain.windows import (
    MOST_ERROR,
    SLACK,
    Run,
    Windows,
    edge_weight,
    filtered,
    fitted,
)
from bothways._exact.graph.protocol import Conditional

# Each level multiplies an element's tolerance by the first, or for marginals by the second, down to this.
_TIGHTENING, _MARGINAL_TIGHTENING, _LEAST_TOLERANCE = 0.5, 0.1, 1e-14
# For marginals, an element's tolerance at level 0, and its most spacing as a share of the level's own.
_MARGINAL_TOLERANCE, _MARGINAL_SPACING = 1e-7, 0.5
# Each draw takes a run of its own, in which an element's tolerance is no less than this.
_DRAW_TOLERANCE = 1e-7
# In a chain n times this long, rivals are sought at one point in n² + 1, until some have been found.
_FOR_INTEGRALS, _FOR_MARGINALS = 200, 1000
# A search needs only the rough height of a point that is this many nats under the best.
_LOW = 42.0
# Rays start this many sds from the peak, and end at this many.
_NEAREST, _FARTHEST = 0.5, 1e13
# The results at so many points are kept, if the scope has no more than so many numbers.
_MOST_REMEMBERED, _LARGEST_KEY = 2**18, 32


@dataclass(eq=False)
class ChainCache:
    """What a step keeps of the points that it has been asked about.

    Attributes
    ----------
    path, highest, correction
        At the best point that was filtered: the peak, the log integral with the outer factors, and how far
        the integral is above Laplace's.
    results
        The log integral and its error, by the bytes of the scope's values. Each marginal asks for them again.
    """

    path: np.ndarray
    highest: float = -np.inf
    correction: float = 0.0
    has_rivals: bool = False
    asked: Counter[int] = field(default_factory=Counter)
    results: dict[bytes, np.ndarray] = field(default_factory=dict)


class ChainPosterior(Conditional):
    """Where the filter fails, the guide's normal law stands in for it, and its misfit counts as error.

    Parameters
    ----------
    tolerance
        Of each element's relative error, at level 0.
    failure
        What to tell the user if the filter fails where the mass is.
    """

    def __init__(self, density: ChainDensity, tolerance: float, record: ChainCache, failure: str) -> None:
        self._density, self._graph, self._resolution = density, density.graph, Resolution.of(density.known)
        self._tolerance, self._record, self._failure = tolerance, record, failure
        self._errors: np.ndarray | None = None  # Of whichever was found first: the integral or the density.

    @property
    def log_normaliser(self) -> np.ndarray:
        self._errors = self._results[:, 1]
        return self._results[:, :1]

    @property
    def error(self) -> np.ndarray:
        return self._results[:, 1] if self._errors is None else self._errors

    @property
    def leeway(self) -> np.ndarray:
        """Two runs are compared, and neither has much more error than this one or than it aimed for."""
        return 2 * (self.error + SLACK * self._tolerance * self._graph.length)

    @property
    def typical(self) -> Values:
        return self._graph.values(self._guide.path[:, None])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        """Each draw is a path on grids that are shifted at random.

        Its density is the posterior's, divided by the ratio of those grids' sum to the integral.
        """
        length = self._graph.length
        draws, is_left = np.empty((len(self._density), count, length)), np.ones(len(self._density), bool)
        for run in self._runs(self._density, self._guide, 0, _DRAW_TOLERANCE):
            is_left[run.rows], size = False, run.places.shape[1]
            width = length * size * (1 if self._graph.terms.is_quadratic else size)
            for batch in self._graph.budget.batches(len(run.rows) * count, width):
                points, numbers = np.divmod(np.arange(batch.start, batch.stop), count)
                shifts, uniforms = rng.random((2, len(points), length))
                places = run.windows[points].places(np.arange(size)[:, None] + shifts[:, None])
                masses = filtered(self._density[run.rows[points]], places, uniforms)[1]
                draws[run.rows[points], numbers] = (places * masses).sum(axis=1)
        if len(rows := np.flatnonzero(is_left)):
            draws[rows] = self._guide[rows].places(rng.normal(size=(len(rows), count, length)))
        return self._graph.values(draws)

    def log_density(self, values: Values) -> np.ndarray:
        """The integral is found anew on other nodes, and the density may not rise past their ends."""
        places = nodes.flat(values[self._graph.coordinate])
        places = np.broadcast_to(places, (len(self._density), *places.shape[1:]))
        logs, totals, errors = self._density(places), self._guide.log_integrals, np.ones(len(places))
        for run in self._runs(self._density, self._guide, self._resolution.level + 1):
            inside = np.clip(places[run.rows], run.windows.lows[:, None], run.windows.highs[:, None])
            logs[run.rows] = np.minimum(logs[run.rows], self._density[run.rows](inside))
            totals[run.rows], errors[run.rows] = run.log_integrals, run.errors
        self._errors = errors if self._errors is None else self._errors
        return logs - totals[:, None]

    def transport(
        self, values: Values, sources: tuple[Node, ...], elements: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        raise Intractable("the grid filter gives the law of one element of a chain at a time; use sample")

    def group_points(self) -> Iterator[GroupPoints]:
        every, level = np.arange(len(self._density)), self._resolution.level
        guide, is_left = self._guided(self._density, self._count_due(len(every), _FOR_MARGINALS)), every >= 0
        tolerance = max(_MARGINAL_TOLERANCE * _MARGINAL_TIGHTENING**level, _LEAST_TOLERANCE)
        spacing = _MARGINAL_SPACING * self._resolution.spacing(0)
        windows = Windows.around(guide, tolerance, spacing)
        for run in fitted(self._density, windows, tolerance, self._resolution.offsets(1)[0]):
            is_left[run.rows] = False
            # What the nodes miss shows in the change from level to level, unless they could be no better.
            errors = np.where(run.errors < SLACK * tolerance * self._graph.length, 0, run.worst)
            errors[self._have_spikes(run.rows, run.places)] = 1
            places, masses = run.thinned(spacing * guide.sds[run.rows], tolerance)
            yield self._group_points(run.rows, places, np.log(masses), errors)
        if len(rows := np.flatnonzero(is_left)):
            scores = NORMAL_SCORES[:, None]
            places, logs = guide.path[rows, None] + scores * guide.sds[rows, None], -(scores**2) / 2
            logs = np.broadcast_to(logs - np.logaddexp.reduce(logs), places.shape)
            errors = guide[rows].errors(self._density[rows])
            fit = np.flatnonzero(errors < 1)
            errors[fit[self._have_spikes(rows[fit], places[fit])]] = 1
            yield self._group_points(rows, places, logs, errors)

    def group_rays(self, step: float) -> tuple[Values, np.ndarray]:
        """An element's law is taken to be that given its neighbours, stretched to its own sd."""
        guide, radii = self._guide, np.exp(np.arange(np.log(_NEAREST), np.log(_FARTHEST), step))
        scores, path = np.concatenate([-radii, radii])[:, None], guide.path[:, None]
        moved = path + scores * guide.step_sds[:, None]
        logs = self._density.given_neighbours(guide.path, moved) + np.log(np.abs(scores))
        logs = logs.reshape(len(logs), 2, len(radii), -1)
        places = path + scores * guide.sds[:, None]
        return self._graph.values(places), logs - nodes.log_sum_exp(logs, (1, 2))[:, None, None]

    def _have_spikes(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return at which of some points a peak may hide between the nodes. Raise if a kink lies there."""
        has_spike = np.zeros(len(rows), bool)
        for i, density in enumerate(self._density[row[None]] for row in rows):
            if density.has_corner(places[i, 0], places[i, -1]):
                raise Intractable(self._failure)
            has_spike[i] = density.has_spike(places[i])
        return has_spike

    def _group_points(
        self, rows: np.ndarray, places: np.ndarray, logs: np.ndarray, errors: np.ndarray
    ) -> GroupPoints:
        index = np.arange(size := places.shape[1])[:, None]
        edge_weights = np.broadcast_to(edge_weight(size) * np.isin(index, (0, size - 1)), logs.shape)
        return GroupPoints(
            rows, self._graph.values(places), logs, edge_weights, errors, index, is_panel=False
        )

    @cached_property
    def _guide(self) -> Guide:
        return self._guided(self._density, np.full(len(self._density), self._graph.length < _FOR_INTEGRALS))

    def _count_due(self, count: int, length: int) -> np.ndarray:
        """Count some more points, and return those at which it is time to seek rivals."""
        numbers = self._record.asked[length] + np.arange(count)
        self._record.asked[length] += count
        return numbers % (1 + (self._graph.length // length) ** 2) == 0

    def _guided(self, density: ChainDensity, is_surveyed: np.ndarray) -> Guide:
        record = self._record
        guide = climb(density, np.tile(record.path, (len(density), 1)))
        rows = np.flatnonzero(is_surveyed | record.has_rivals)
        if self._graph.terms.is_concave or not len(rows):
            return guide
        guide = guide.with_rows(rows, surveyed(density[rows], guide[rows]))
        if not record.has_rivals and guide.has_rivals.any():
            record.has_rivals = True
            record.results.clear()
            return self._guided(density, is_surveyed)
        return guide

    def _runs(
        self, density: ChainDensity, guide: Guide, level: int, least: float = _LEAST_TOLERANCE
    ) -> Iterator[Run]:
        tolerance = max(self._tolerance * _TIGHTENING**level, least)
        windows = Windows.around(guide, tolerance, np.inf)
        return fitted(density, windows, tolerance, Resolution(level).offsets(1)[0])

    @cached_property
    def _results(self) -> np.ndarray:
        """The log integral and its relative error, shaped (point, 2)."""
        density, known = self._density, self._record.results
        if sum(node.size for node in self._graph.scope) > _LARGEST_KEY or len(known) > _MOST_REMEMBERED:
            return self._integrated(density)
        columns = [nodes.rows(density.known[node], len(density)) for node in self._graph.scope[1:]]
        levels = np.full((len(density), 1), self._resolution.level)
        keys = [row.tobytes() for row in np.hstack([levels, *columns], dtype=float)]
        results = np.array([known.get(key, (np.nan, -1)) for key in keys])
        if len(rows := np.flatnonzero(results[:, 1] < 0)):
            results[rows] = self._integrated(density[rows])
        known.update(zip(keys, results, strict=True))
        return results

    def _integrated(self, density: ChainDensity) -> np.ndarray:
        record, level, rest = self._record, self._resolution.level, density.rest()
        guide = self._guided(density, self._count_due(len(density), _FOR_INTEGRALS))
        rough = guide.log_integrals + rest
        logs, errors = rough + record.correction, np.ones(len(density))
        outer = density.outer()
        floor = np.fmax.reduce(logs + outer, initial=record.highest) - _LOW
        rows = np.flatnonzero(np.isfinite(logs) & ~((logs + outer < floor) & (level == 0)))
        for run in self._runs(density[rows], guide[rows], level):
            done = rows[run.rows]
            logs[done], errors[done] = run.log_integrals + rest[done], run.errors
            if len(self._graph.scope) == 1:  # Otherwise the levels of the outer quadrature move the nodes.
                errors[done] += run.shift_errors(density[done])
        heights = np.fmax(np.where(errors < MOST_ERROR, logs + outer, -np.inf), -np.inf)
        if heights[best := heights.argmax()] > record.highest + 1:
            record.path, record.highest = guide.path[best], heights[best]
            record.correction = logs[best] - rough[best]
        if len(failed := rows[errors[rows] == 1]):
            logs[failed], errors[failed] = rough[failed], guide[failed].errors(density[failed])
        return np.column_stack([np.where(rest == -np.inf, rest, logs), errors])
