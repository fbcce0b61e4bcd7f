"""One lattice, grown outward from some seeds until no mass is left."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.laplace.transport import TransportMap

# Odd multipliers that turn a point's index into one number, modulo 2^64.
_HASH = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93, 1], "u8")
# A point whose weight is this many nats above all the lattice's around it lies in a mode that was missed.
_SURPRISE = 3
# Mass beyond where a normal law's would end counts for more, as it does in a variance, by up to this many
# nats.
_MOST_LEVERAGE = 12
# The first seeds are given all their diagonal neighbours too, in case their own cells are impossible.
_MOST_SURROUNDED = 16
# Beyond the last points lies about this many sds' worth of their weight: in two dimensions, and in more.
_BEYOND_IN_PLANE, _BEYOND = 10, 1
# The numbers that are kept for each point and axis.
_NUMBERS_PER_AXIS = 12


class Unending(Exception):
    """A lattice has grown past the number of points allowed."""


class IndexSet:
    """Rows of integers, which can be looked up by value."""

    def __init__(self, index: np.ndarray) -> None:
        keys = keys_of(index)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def find(self, index: np.ndarray) -> np.ndarray:
        """Return the row that holds each index, or -1."""
        places = _search(self._keys, keys_of(index))
        return np.where(places < 0, -1, self._order[places]) if len(self._keys) else places


@dataclass(frozen=True, eq=False)
class ScoredPoints:
    """Points of a box, their scores under a transport map, and the log density of those scores."""

    points: np.ndarray
    scores: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, transport: TransportMap, points: np.ndarray, logs: np.ndarray) -> Self:
        """Return them from the log density in the box."""
        scores = transport.backward(points)
        return cls(points, scores, logs + transport.forward(scores)[1])


@dataclass(frozen=True, eq=False)
class Lattice:
    """Evenly spaced points in the scores of a transport map.

    Attributes
    ----------
    bulk
        The mean and the spread of all the box's modes together.
    index
        Shaped (point, axis).
    log_weights
        Not normalised. NaN where the density cannot be computed.
    is_inner
        Whether it grew on from each point.
    floor
        The least priority from which it grew.
    """

    box: Box
    transport: TransportMap
    bulk: Mode
    resolution: Resolution
    index: np.ndarray
    log_weights: np.ndarray
    is_inner: np.ndarray
    floor: float

    @classmethod
    def grown(
        cls,
        box: Box,
        transport: TransportMap,
        bulk: Mode,
        resolution: Resolution,
        seeds: np.ndarray,
        top: float,
        most: float,
    ) -> Self:
        """Grow one from seeds in the map's scores. ``top`` is the highest log weight of any other lattice."""
        dimension = len(transport.centre)
        spacing, depth, offsets = (
            resolution.spacing(dimension),
            resolution.depth(dimension),
            resolution.offsets(dimension),
        )
        moves = np.vstack([np.eye(dimension, dtype=int), -np.eye(dimension, dtype=int)])
        corners = np.floor(seeds[:_MOST_SURROUNDED, None] / spacing - offsets) + list(
            product((0, 1), repeat=dimension)
        )
        new = np.vstack([np.round(seeds / spacing - offsets), *corners]).astype(int)
        seen, indices, log_weights, priorities = np.zeros(0, np.uint64), [], [], []
        while True:
            keys, first = np.unique(keys_of(new), return_index=True)
            is_fresh = _search(seen, keys) < 0
            if not (new := new[first[is_fresh]]).size:
                break
            seen = np.insert(seen, np.searchsorted(seen, keys[is_fresh]), keys[is_fresh])
            if len(seen) > most:
                raise Unending
            box.integrand.budget.hold(len(seen) * dimension * _NUMBERS_PER_AXIS, "quadrature")
            points, log_volumes = transport.forward((new + offsets) * spacing)
            indices.append(new)
            log_weights.append(box(points, resolution) + log_volumes + dimension * np.log(spacing))
            priorities.append(log_weights[-1] + _leverage(bulk, points, depth))
            top = np.fmax.reduce(log_weights[-1], initial=top)
            new = (new[priorities[-1] > top - depth, None] + moves).reshape(-1, dimension)
        is_inner = np.concatenate(priorities) > top - depth
        index = np.vstack(indices)
        return cls(
            box, transport, bulk, resolution, index, np.concatenate(log_weights), is_inner, top - depth
        )

    @property
    def dimension(self) -> int:
        return self.index.shape[1]

    @property
    def spacing(self) -> float:
        return self.resolution.spacing(self.dimension)

    @property
    def top(self) -> float:
        return self.floor + self.resolution.depth(self.dimension)

    @cached_property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights[self.log_weights > -np.inf]))

    @cached_property
    def rows(self) -> IndexSet:
        return IndexSet(self.index)

    def scores(self, index: np.ndarray) -> np.ndarray:
        """Return the place in the map's scores of an index, which need not be whole."""
        return (index + self.resolution.offsets(self.dimension)) * self.spacing

    def log_weights_at(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log weight that a point would have at any index, and the point in PyMC's coordinates."""
        points, log_volumes = self.transport.forward(self.scores(index))
        logs = self.box(points, self.resolution) + log_volumes + self.dimension * np.log(self.spacing)
        return logs, self.box.forward(points)[0]

    def seeds(self) -> np.ndarray:
        """Return the scores of the inner points, the heaviest first, for a finer lattice to start from."""
        inner = np.flatnonzero(self.is_inner)
        return self.scores(self.index[inner[np.argsort(-self.log_weights[inner])]])

    def weighted_points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the index, PyMC's coordinates, the log weight and the edge weight of each heavy point."""
        is_edge, unknown = ~self.is_inner, self.index[np.isnan(self.log_weights)]
        for move in np.vstack([np.eye(self.dimension, dtype=int), -np.eye(self.dimension, dtype=int)]):
            beside = self.rows.find(unknown + move) if len(unknown) else np.zeros(0, int)
            is_edge[beside[beside >= 0]] = True
        kept = np.flatnonzero(self.log_weights > self.floor - self.resolution.depth(self.dimension))
        points = self.box.forward(self.transport.forward(self.scores(self.index[kept]))[0])[0]
        beyond = (_BEYOND_IN_PLANE if self.dimension == 2 else _BEYOND) / self.spacing
        return self.index[kept], points, self.log_weights[kept], beyond * is_edge[kept]

    def reaches(self, points: np.ndarray) -> np.ndarray:
        """Return whether it has grown as far as some points of its box."""
        return self._highest_around(self.transport.backward(points)) > self.floor

    def missed(self, scored: ScoredPoints) -> np.ndarray:
        """Return the log weight of points of the box that it never reached, but would have grown from.

        It is -inf for the others.
        """
        log_weights = scored.logs + self.dimension * np.log(self.spacing)
        leverage = _leverage(self.bulk, scored.points, self.resolution.depth(self.dimension))
        is_missed = log_weights + leverage > self.floor
        lowest = self._lowest_corners(scored.scores)
        for corner in product((0, 1), repeat=self.dimension):
            if not len(doubtful := np.flatnonzero(is_missed)):
                break
            is_missed[doubtful] = ~(self._log_weights_of(lowest[doubtful] + corner) > -np.inf)
        return np.where(is_missed, log_weights, -np.inf)

    def holds(self, points: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Return whether it accounts for a log density of these values, at points in PyMC's coordinates."""
        inner = self.box.backward(points)
        is_held = np.isfinite(inner).all(axis=1)
        inner = inner[is_held]
        scored = ScoredPoints.of(self.transport, inner, logs[is_held] + self.box.forward(inner)[1])
        log_weights = scored.logs + self.dimension * np.log(self.spacing)
        is_held[is_held] = log_weights < self._highest_around(scored.scores) + _SURPRISE
        return is_held

    def _highest_around(self, scores: np.ndarray) -> np.ndarray:
        """Return the highest log weight at the corners of the cell that holds each of some scores."""
        lowest, highest = self._lowest_corners(scores), np.full(len(scores), -np.inf)
        for corner in product((0, 1), repeat=self.dimension):
            highest = np.fmax(highest, self._log_weights_of(lowest + corner))
        return highest

    def _lowest_corners(self, scores: np.ndarray) -> np.ndarray:
        return np.floor(scores / self.spacing - self.resolution.offsets(self.dimension)).astype(int)

    def _log_weights_of(self, index: np.ndarray) -> np.ndarray:
        """Return the log weight of each index, or -inf if it is not among the points."""
        rows = self.rows.find(index)
        return np.where(rows < 0, -np.inf, self.log_weights[rows])


def keys_of(index: np.ndarray) -> np.ndarray:
    return index.astype(np.uint64) @ _HASH[-index.shape[1] :]


def _search(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the place of each key among ordered ones, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)


def _leverage(bulk: Mode, points: np.ndarray, depth: float) -> np.ndarray:
    """Return by how many nats the mass at some points counts for more, because it is far out."""
    return np.clip(np.log(bulk.distance(points) ** 2 / (4 * depth)), 0, _MOST_LEVERAGE)
