"""An even grid for each element, and the filter that runs on them.

The rule's error has two parts. What lies past a grid is bounded by the mass at its ends. What lies between
its nodes shows in the *ripple*: the even nodes and the odd ones are two rules of twice the spacing, and on a
smooth density, halving the spacing at least squares the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from bothways._exact.graph.methods.chain.density import ChainDensity
from bothways._exact.graph.methods.chain.guide import Guide
from bothways._exact.graph.methods.chain.recursions import QUADRATIC_ENTRIES, quadratic_rows, smooth

# The numbers of nodes that a grid may have. Points that need the same number are filtered together.
_SIZES = np.unique(np.round(16 * 2 ** np.arange(0, 7.1, 1 / 8)).astype(int))
# The rows of one point have at most so many numbers, and a batch of points about so many.
_MOST_NUMBERS, _MOST_IF_QUADRATIC, _NUMBERS_AT_ONCE = 2**24, 2**21, 2**18
# But a chain of any length may have so many nodes, if they fit in memory.
_ALWAYS_ALLOWED = 128
# The filter holds about so many copies of its rows.
_COPIES = 4
# Grids are mended at most so many times. From this round on, each allows this many times the error.
_MOST_ROUNDS, _PATIENT_ROUNDS, _RELENTING = 8, 3, 10.0
# A run may have this many times the error that it aims for, and so few elements may take most of it.
SLACK, _FEW = 3.0, 30
# Thinning may move an element's total mass by this many times its tolerance.
_THINNING_SLACK = 10.0
# An error above this is no estimate at all.
MOST_ERROR = 0.1
# A first grid reaches this many sds farther than a normal law needs, and is this much finer.
_EXTRA_SDS, _EXTRA_FINENESS = 0.7, 1.03
# Mending moves an end out by at most this share of the width, and divides the spacing by at most this.
_MOST_WIDENING, _MOST_REFINING = 0.6, 2.0
# It aims this many times below the tolerance, and also mends so many elements on each side.
_MARGIN, _NEIGHBOURS = 30.0, 2
# Nodes are shifted by these shares of their spacing, and the error is this many times the integrals' range.
_SHIFTS, _RANGE_MULTIPLE = (-1 / 3, 1 / 3), 2.0


@dataclass(frozen=True, eq=False)
class Windows:
    """The ends of each element's grid and its greatest spacing, shaped (point, element)."""

    lows: np.ndarray
    highs: np.ndarray
    spacings: np.ndarray

    @classmethod
    def around(cls, guide: Guide, tolerance: float, most_spacing: float) -> Self:
        """Return what normal laws need, for an error in each element and a most spacing in marginal sds.

        A path with rivals may have more that were not found. So all its grids span the range of all of them.
        """
        nats, has_rivals = -np.log(tolerance), guide.has_rivals[:, None]
        reach = (np.sqrt(2 * nats) + _EXTRA_SDS) * guide.sds
        lows, highs = guide.lows - reach, guide.highs + reach
        spacings = np.pi / np.sqrt(nats + np.log(4)) / _EXTRA_FINENESS * guide.finest
        return cls(
            np.where(has_rivals, lows.min(axis=1, keepdims=True), lows),
            np.where(has_rivals, highs.max(axis=1, keepdims=True), highs),
            np.minimum(spacings, most_spacing * guide.sds),
        )

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.lows[rows], self.highs[rows], self.spacings[rows])

    @property
    def counts(self) -> np.ndarray:
        """The number of nodes that each element needs."""
        return (self.highs - self.lows) / self.spacings

    def filled(self, size: int) -> Self:
        """Return windows of just so many nodes. Those to spare go half to width and half to fineness."""
        extra = (np.sqrt(size / self.counts) - 1) * (self.highs - self.lows) / 2
        lows, highs = self.lows - extra, self.highs + extra
        return type(self)(lows, highs, (highs - lows) / size)

    def places(self, index: np.ndarray) -> np.ndarray:
        """Return the places at some indices, which need not be whole, shaped (point, node, element)."""
        return self.lows[:, None] + index * self.spacings[:, None]


@dataclass(frozen=True, eq=False)
class Run:
    """The filter at some of a batch's points, which ``rows`` gives.

    Attributes
    ----------
    places, masses
        Shaped (point, node, element).
    log_integrals, errors
        Shaped (point,).
    worst
        The greatest error of one element, likewise.
    """

    rows: np.ndarray
    windows: Windows
    places: np.ndarray
    masses: np.ndarray
    log_integrals: np.ndarray
    errors: np.ndarray
    worst: np.ndarray

    def shift_errors(self, density: ChainDensity) -> np.ndarray:
        """Return a bound on each log integral's error, from how it changes as the nodes are shifted.

        The ripple understates the error of a feature that is both faint and sharp.
        """
        shifted = (self.places + share * self.windows.spacings[:, None] for share in _SHIFTS)
        others = [filtered(density, places, np.zeros((0, 0)))[0] for places in shifted]
        return np.fmin(_RANGE_MULTIPLE * np.ptp([self.log_integrals, *others], axis=0), 1)

    def thinned(self, spacings: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the places and masses at every nth node, since a marginal is far smoother than a step.

        They are no farther apart than some spacings, and every choice of the first node gives the same total.
        """
        stride = int((spacings / self.windows.spacings).min())
        while stride > 1:
            totals = np.array([self.masses[:, first::stride].sum(axis=1) for first in range(stride)])
            if np.abs(stride * totals - 1).max() < _THINNING_SLACK * tolerance:
                return self.places[:, ::stride], self.masses[:, ::stride] / totals[0][:, None]
            stride //= 2
        return self.places, self.masses


def edge_weight(size: int) -> float:
    """Return how many times an end's mass lies past it, at most, if the tail falls as fast as 1/x²."""
    return size / 2


def fitted(density: ChainDensity, windows: Windows, tolerance: float, offset: float) -> Iterator[Run]:
    """Yield one run for each point at which the filter can be made accurate.

    ``tolerance`` is of each element's error, on average. ``offset`` is the share of a spacing at which the
    first node lies.
    """
    graph, pending = density.graph, np.arange(len(density))
    numbers = graph.length * _SIZES * (QUADRATIC_ENTRIES if graph.terms.is_quadratic else _SIZES)
    is_cheap = numbers <= (_MOST_IF_QUADRATIC if graph.terms.is_quadratic else _MOST_NUMBERS)
    sizes = _SIZES[(is_cheap | (_SIZES <= _ALWAYS_ALLOWED)) & (8 * _COPIES * numbers <= graph.budget.bytes)]
    windows = windows[pending]
    for round_ in range(_MOST_ROUNDS if len(sizes) else 0):
        relented = SLACK * tolerance * _RELENTING ** max(round_ + 1 - _PATIENT_ROUNDS, 0)
        allowed, unmet = min(relented * graph.length, MOST_ERROR), [pending[:0]]
        # At first the few widest elements may share the whole tolerance. The nodes needed go as its log.
        share = 1 if round_ else np.log(tolerance * max(graph.length / _FEW, 1)) / np.log(tolerance)
        needs = np.maximum(share * windows.counts.max(axis=1), windows.counts.mean(axis=1))
        kinds = np.searchsorted(sizes, needs[pending])
        for kind in np.unique(kinds[kinds < len(sizes)]):
            alike, size = pending[kinds == kind], int(sizes[kind])
            for rows in np.array_split(
                alike, min(len(alike), 1 + len(alike) * numbers[kind] // _NUMBERS_AT_ONCE)
            ):
                grids = windows[rows].filled(size)
                places = grids.places(np.arange(size)[:, None] + offset)
                logs, masses, ripples = filtered(density[rows], places, np.zeros((0, 0)))
                tails = edge_weight(size) * masses[:, [0, -1]]
                each = tails.sum(axis=1) + ripples
                errors = each.sum(axis=1)
                mended = _mended(grids, tails, ripples, allowed)
                windows.lows[rows], windows.highs[rows] = mended.lows, mended.highs
                windows.spacings[rows] = mended.spacings
                is_last = (round_ + 1 == _MOST_ROUNDS) | (mended.counts.max(axis=1) > sizes[-1])
                is_done = errors < np.where(is_last, MOST_ERROR, allowed)
                unmet.append(rows[~is_done & np.isfinite(errors)])
                if (done := np.flatnonzero(is_done & np.isfinite(logs))).size:
                    results = places, masses, logs, errors, each.max(axis=1)
                    yield Run(rows[done], grids[done], *(x[done] for x in results))
        pending = np.concatenate(unmet)


def _mended(grids: Windows, tails: np.ndarray, ripples: np.ndarray, allowed: float) -> Windows:
    """Return windows that are wider or finer wherever the grids took too much of the allowed error."""

    def shortfall(errors: np.ndarray) -> np.ndarray:
        """How many times too few nats the errors have."""
        nearby = ndimage.maximum_filter1d(np.nan_to_num(errors), 2 * _NEIGHBOURS + 1, axis=1)
        # The aim is shared among the elements that are about as bad as the worst.
        aim = allowed / _MARGIN * np.fmin(errors.max(axis=1) / errors.sum(axis=1), 1)[:, None]
        return np.maximum(np.log(aim) / np.log(np.clip(nearby, np.finfo(float).tiny, 1 / 2)), 1)

    below, above, between = shortfall(tails[:, 0]), shortfall(tails[:, 1]), shortfall(ripples)
    down, up = (np.minimum((x - 1) / 3, _MOST_WIDENING) * (grids.highs - grids.lows) for x in (below, above))
    return Windows(
        grids.lows - down, grids.highs + up, grids.spacings / np.minimum(np.sqrt(between), _MOST_REFINING)
    )


def filtered(density: ChainDensity, places: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the log integrals, masses and ripples on even grids, as ``recursions.smooth`` does.

    The places and the masses are shaped (point, node, element).
    """
    graph, (points, size, length) = density.graph, places.shape
    logs, half, is_quadratic = density.singles(places), (size - 1) // 2, graph.terms.is_quadratic
    if is_quadratic:
        rows = np.empty((points, length - 1, size, QUADRATIC_ENTRIES))
        is_quadratic = quadratic_rows(
            density.tables(places, places[:, [0, half, 2 * half]]), half, rows, logs
        )
    if not is_quadratic:
        graph.budget.hold(_COPIES * places.size * size, "the grid filter")
        logs = density.singles(places) if graph.terms.is_quadratic else logs
        tables = density.tables(places, places)
        tops = tables.max(axis=2)
        tables -= np.where(tops > -np.inf, tops, 0)[:, :, None]
        logs[..., :-1] += tops
        rows = np.exp(np.moveaxis(tables, 3, 1), order="C")
    highest = logs.max(axis=1)
    logs -= highest[:, None]
    sums, masses, ripples = smooth(np.exp(logs, out=logs), rows, is_quadratic, uniforms)
    log_spacings = np.log((places[:, -1] - places[:, 0]) / (size - 1))
    return sums + (highest + log_spacings).sum(axis=1), masses.swapaxes(1, 2), ripples
