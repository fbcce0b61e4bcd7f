"""The trapezoid rule on whitened lattices, grown outward from the modes until no mass is left.

On a smooth density its error falls geometrically with the spacing. Modes that no mass connects have a
lattice each.

Reference: Trefethen and Weideman, "The exponentially convergent trapezoidal rule" (2014), SIAM Review 56(3).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.frames import Frame
from bothways._exact.graph.rule import Fineness
from bothways._exact.graph.space import Space

# Odd multipliers that turn a point's index into one number, modulo 2^64.
_HASH = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93, 1], "u8")
# A point whose weight is this many nats above all the lattice's around it lies in a mode that was missed.
_SURPRISE = 3


class Unending(Exception):
    """A lattice has grown past the number of points allowed."""


@dataclass(frozen=True)
class Grid:
    """Pairs of a lattice point and a case, with weights that sum to 1."""

    index: np.ndarray
    points: np.ndarray  # In PyMC's coordinates.
    cases: np.ndarray
    sheets: np.ndarray  # The same for pairs of one lattice and one case.
    logs: np.ndarray
    edge: np.ndarray  # Whether the lattice stops here, by choice or because the density cannot be computed.
    log_total: float
    fineness: Fineness

    @classmethod
    def of(cls, lattices: Sequence["Lattice"]) -> Self:
        parts = [lattice.pairs(place) for place, lattice in enumerate(lattices)]
        index, points, cases, sheets, logs, edge = map(np.concatenate, zip(*parts, strict=True))
        log_total = float(nodes.log_sum_exp(logs, (0,)))
        return cls(index, points, cases, sheets, logs - log_total, edge, log_total, lattices[0].fineness)


@dataclass(frozen=True)
class Lattice:
    space: Space
    frame: Frame
    fineness: Fineness
    index: np.ndarray
    logs: np.ndarray  # Of each point and case, not normalised.
    floor: float  # Points with a lower log weight were not grown from.

    @classmethod
    def grown(
        cls, space: Space, frame: Frame, fineness: Fineness, seeds: np.ndarray, top: float, most: float
    ) -> Self:
        """From seeds in the frame's coordinates. ``top`` is the highest log weight of any other lattice."""
        dimension, step = len(frame.centre), fineness.step
        shift, units = fineness.shift(dimension), np.eye(dimension, dtype=int)
        moves = np.vstack([k * units for k in ((-3, -2, -1, 1, 2, 3) if dimension == 1 else (-1, 1))])
        new = np.round(seeds / step - shift).astype(int)
        new = np.vstack([new, *(new[:64] + move for move in moves)])
        seen = np.zeros(0, np.uint64)
        indices: list[np.ndarray] = []
        logs: list[np.ndarray] = []
        while True:
            keys, first = np.unique(_keys(new), return_index=True)
            fresh = _lookup(seen, keys) < 0
            if not (new := new[first[fresh]]).size:
                return cls(space, frame, fineness, np.vstack(indices), np.vstack(logs), top - fineness.depth)
            seen = np.insert(seen, np.searchsorted(seen, keys[fresh]), keys[fresh])
            if len(seen) > most:
                raise Unending
            space.reduced.budget.hold(len(seen) * (6 * space.reduced.cases + 10 * dimension), "quadrature")
            points, volumes = frame.outward((new + shift) * step)
            indices.append(new)
            logs.append(space.by_case(points) + volumes[:, None] + dimension * np.log(step))
            totals = nodes.log_sum_exp(logs[-1], (1,))
            top = np.fmax.reduce(totals, initial=top)
            if dimension == 1 and len(logs) % 8 == 0:  # A long line is covered in ever longer strides.
                moves = np.arange(-2 * moves.max(), 2 * moves.max() + 1)[:, None]
            new = new[totals > top - fineness.depth]
            new = (
                new[:, None] + (moves if len(new) * len(moves) < 2**18 else np.vstack([units, -units]))
            ).reshape(-1, dimension)

    @cached_property
    def totals(self) -> np.ndarray:
        return nodes.log_sum_exp(self.logs, (1,))

    def _places(self, index: np.ndarray) -> np.ndarray:
        return (index + self.fineness.shift(index.shape[1])) * self.fineness.step

    def seeds(self) -> np.ndarray:
        order = np.argsort(-self.totals)
        return self._places(self.index[order[self.totals[order] > self.floor + 1]])

    def pairs(self, place: int) -> tuple[np.ndarray, ...]:
        """The parts of a grid."""
        units, unknown = np.eye(self.index.shape[1], dtype=int), np.isnan(self.totals)
        edge, lost = self.totals <= self.floor, np.sort(_keys(self.index[unknown]))
        for move in np.vstack([units, -units]) if len(lost) else ():
            edge |= _lookup(lost, _keys(self.index + move)) >= 0
        at, cases = np.nonzero((self.logs > self.floor - self.fineness.depth) & ~unknown[:, None])
        points = self.space.outward(self.frame.outward(self._places(self.index[at]))[0])[0]
        return (
            self.index[at],
            points,
            cases,
            cases + place * self.logs.shape[1],
            self.logs[at, cases],
            edge[at],
        )

    def _around(self, t: np.ndarray) -> np.ndarray:
        """The highest log weight at the corners of the cell that holds each point."""
        order, highest = np.argsort(keys := _keys(self.index)), np.full(len(t), -np.inf)
        corner = np.floor(t / self.fineness.step - self.fineness.shift(t.shape[1])).astype(int)
        for move in product((0, 1), repeat=t.shape[1]):
            at = _lookup(keys[order], _keys(corner + move))
            highest = np.fmax(highest, np.where(at < 0, -np.inf, self.totals[order[at]]))
        return highest

    def reaches(self, points: np.ndarray) -> np.ndarray:
        return self._around(self.frame.inward(points)) > self.floor

    def misses(self, points: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Which points, with these log densities, have a weight that matters and that the lattice lacks."""
        t = self.frame.inward(points)
        weights = logs + self.frame.outward(t)[1] + t.shape[1] * np.log(self.fineness.step)
        return weights > np.maximum(self._around(t), self.floor) + _SURPRISE


def _keys(index: np.ndarray) -> np.ndarray:
    return index.astype(np.uint64) @ _HASH[-index.shape[1] :]


def _lookup(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The place of each key, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    at = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[at] == keys, at, -1)
