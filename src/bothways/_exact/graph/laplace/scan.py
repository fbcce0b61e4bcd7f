"""A survey of a log density along one line: its peaks, its edges, and the landmarks of its graph.

The line is scanned at every scale that a double can hold, over the bulk of the prior, and at each root of the
graph's margins. Each peak and edge that may matter is then closed in on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bothways._exact.graph.expr.margins import Landmarks, Margin, between, find_landmarks
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import FARTHEST, Integrand

# Most of a scan covers these magnitudes, or along a logarithmic coordinate this far from zero.
_USUAL_MAGNITUDES, _USUAL_LOGS = (1e-14, 1e14), 36
# A shift that keeps the scan off round numbers, where a model may have a special case.
_OFF_ROUND = 1.0137
# Margins are scanned at this many places, if that takes no more numbers than this.
_MARGIN_PLACES, _FEWEST_MARGIN_PLACES, _MARGIN_WORK = 1024, 64, 2e6
# How many of their roots are followed. Each takes about so many evaluations.
_FEWEST_ROOTS, _MOST_ROOTS, _ROOT_WORK, _EVALUATIONS_PER_ROOT = 16, 400, 2e7, 50
# A peak is resolved when it stands less than this many nats above both its neighbours.
_RESOLVED = 0.5
# A peak or an edge is closed in on unless it is surely this many nats below the bulk.
_HOPELESS = 150
_MOST_ROUNDS = 40
# Where no place is possible, each round of the search for one tries so many.
_TRIALS = 33
# A cell is vast if its ends differ in size by more than this many nats.
VAST_SPAN = 5.0
# Only so many of the highest peaks are measured.
_MOST_MEASURED = 2048
# Around a peak, the scan is repeated out to this many of its widths.
_AROUND_PEAK, _MOST_PEAKS = 1e7, 3
# Rounding is looked for beyond this on a logarithmic coordinate, down to this many nats below the starts.
_FAR_LOG, _DOUBTFUL, _DOUBT_SPACING = 12, 800, 1.5


@dataclass(frozen=True, eq=False)
class Line:
    """The points that differ from ``base`` along one axis."""

    integrand: Integrand
    base: np.ndarray
    axis: int

    @property
    def is_logarithmic(self) -> bool:
        return bool(self.integrand.is_logarithmic[self.axis])

    @property
    def reach(self) -> np.ndarray:
        return self.integrand.reach[:, self.axis]

    def points(self, places: np.ndarray) -> np.ndarray:
        points = np.tile(self.base, (len(places), 1))
        points[:, self.axis] = places
        return points

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return self.integrand(self.points(places))

    def spread(self, count: int) -> np.ndarray:
        """Return about so many places in rising order, at every scale and over the bulk of the prior."""
        starts = np.sort(self.integrand.starts[:, self.axis])
        bulk = np.interp(np.linspace(0, len(starts) - 1, count // 2), np.arange(len(starts)), starts)
        if self.is_logarithmic:
            usual = np.linspace(0.01, _USUAL_LOGS, count // 4)
            far = np.geomspace(_USUAL_LOGS, np.abs(self.reach).max(), 2 + count // 32)
        else:
            usual = np.geomspace(*_USUAL_MAGNITUDES, count // 4)
            far = np.geomspace(1 / FARTHEST, FARTHEST, 4 + count // 16)
        magnitudes = np.append(usual, far) * _OFF_ROUND
        places = np.concatenate([-magnitudes, magnitudes, bulk, [self.base[self.axis]]])
        return np.unique(np.clip(places, *self.reach))

    def most_possible(self, places: np.ndarray) -> np.ndarray:
        """Close in, from some places in rising order, on where the fewest observations are impossible."""
        for _ in range(_MOST_ROUNDS):
            counts = self.integrand.count_impossible(self.points(places))
            best = np.flatnonzero(counts == counts.min())
            low, high = places[max(best[0] - 1, 0)], places[min(best[-1] + 1, len(places) - 1)]
            if not counts.min() or (low, high) == (places[0], places[-1]):
                return places[best]
            places = np.union1d(np.linspace(low, high, _TRIALS), places[best])
        return places

    def landmarks(self, chosen: Sequence[Margin], scan: "Scan | None" = None, depth: float = 0) -> Landmarks:
        """Return the landmarks of some margins: anywhere, or where a scan has mass down to some depth."""
        probes = self.integrand.probe_count
        sizes = np.cumsum([Program([margin.node]).work * probes for margin in chosen])
        chosen = chosen[: int(np.searchsorted(sizes, _MARGIN_WORK / (1 if scan else _FEWEST_MARGIN_PLACES)))]
        work = Program(margin.node for margin in chosen).work * probes + 1
        count = int(np.clip(_MARGIN_WORK / work, _FEWEST_MARGIN_PLACES, _MARGIN_PLACES))
        most = int(np.clip(_ROOT_WORK / (work * _EVALUATIONS_PER_ROOT), _FEWEST_ROOTS, _MOST_ROOTS))
        grid, is_wanted = self.spread(count), None
        if scan:
            is_heavy = scan.is_heavy(depth)
            if not is_heavy.any():  # The density is too large for its mass to have digits.
                return find_landmarks([], self.integrand.with_others, grid, most)
            heavy = np.union1d(scan.places[:-1][is_heavy], scan.places[1:][is_heavy])
            fine = np.interp(np.linspace(0, len(heavy) - 1, count), np.arange(len(heavy)), heavy)
            grid, before = np.unique(fine), np.append(0, np.cumsum(is_heavy))

            def is_wanted(low: np.ndarray, high: np.ndarray) -> np.ndarray:
                first = np.searchsorted(scan.places, low, "right") - 1
                return before[np.searchsorted(scan.places, high)] > before[first]

        self.integrand.budget.tick()
        return find_landmarks(
            chosen, lambda x: self.integrand.with_others(self.points(x)), grid, most, is_wanted
        )


@dataclass(frozen=True, eq=False)
class Scan:
    """The log density at places on a line, in rising order. It is NaN where it cannot be trusted.

    A *cell* is the stretch between two neighbouring places.
    """

    line: Line
    places: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, line: Line, landmarks: np.ndarray, count: int) -> Self:
        """Survey a line at some given places, about so many others, and more where they are needed."""
        places = line.spread(count)
        # Landmarks come after the test for rounding, which would take a steep kink or a pole for noise.
        scan = cls(line, places, line(places))._trusted().with_places(landmarks)
        if not np.isfinite(scan.logs).any():
            scan = scan.with_places(line.most_possible(scan.places))
        if not np.isfinite(scan.logs).any():
            return scan
        scan = scan.zoomed(count)
        peaks, widths = scan.peaks(tails.NEGLIGIBLE)
        steps = np.sinh(np.linspace(-1, 1, count // 2) * np.arcsinh(_AROUND_PEAK))
        around = peaks[:_MOST_PEAKS, None] + widths[:_MOST_PEAKS, None] * steps
        return scan.with_places(around.ravel()).zoomed(count)

    def with_places(self, places: np.ndarray) -> Self:
        """Return the scan with more places, but none beyond its ends."""
        new = np.setdiff1d(places[(self.places[0] < places) & (places < self.places[-1])], self.places)
        if not len(new):
            return self
        order = np.argsort(np.append(self.places, new))
        return type(self)(
            self.line, np.append(self.places, new)[order], np.append(self.logs, self.line(new))[order]
        )

    @cached_property
    def heights(self) -> np.ndarray:
        """The log density, with -inf where it is unknown."""
        return np.where(np.isnan(self.logs), -np.inf, self.logs)

    @cached_property
    def log_masses(self) -> np.ndarray:
        """Of each cell, as if the density were an exponential in it or, across many decades, a power."""
        log_sizes = np.log(np.abs(self.places))
        spans = np.abs(np.diff(log_sizes))
        is_vast = (spans > VAST_SPAN) & (np.sign(self.places[:-1]) * np.sign(self.places[1:]) > 0)
        as_exponential = _log_integrals(self.heights, np.diff(self.places))
        return np.where(is_vast, _log_integrals(self.heights + log_sizes, spans), as_exponential)

    @cached_property
    def _hopeless_height(self) -> float:
        """Measured from the heaviest cell, since a pole may stand far above all the mass."""
        heaviest = self.log_masses.argmax()
        return float(self.heights[heaviest : heaviest + 2].max()) - _HOPELESS

    @cached_property
    def log_total(self) -> float:
        return float(special.logsumexp(self.log_masses))

    def filled(self, count: int, depth: float) -> Self:
        """Return the scan with so many more places, evenly spaced over the cells within some depth."""
        is_heavy = self.is_heavy(depth)
        starts, before = self.places[:-1][is_heavy], np.append(0, np.cumsum(np.diff(self.places)[is_heavy]))
        along = (np.arange(count) + 0.5) / count * before[-1]
        cells = np.searchsorted(before, along, "right") - 1
        return self.with_places(starts[cells] + along - before[cells])

    def quantiles(self, levels: Sequence[float] | np.ndarray) -> np.ndarray:
        below = np.append(0, np.cumsum(np.exp(self.log_masses - self.log_total)))
        return np.interp(levels, below, self.places)

    def is_heavy(self, depth: float) -> np.ndarray:
        """Return which cells have a share of the mass within so many nats of 1."""
        return self.log_masses > self.log_total - depth

    def peaks(self, depth: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the places and the widths of the peaks that have mass, the heaviest first."""
        heights, places = np.pad(self.heights, 1, constant_values=-np.inf), np.pad(self.places, 1, "edge")
        tops = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])) + 1
        tops = tops[heights[tops] > self._hopeless_height]
        tops = tops[np.argsort(-heights[tops], kind="stable")[:_MOST_MEASURED]]
        widths = np.zeros(len(tops))
        for i, top in enumerate(tops):  # One sd from the peak of a normal law, it has fallen by a half.
            has_left = (heights < heights[top] - 0.5) | (heights > heights[top] + _RESOLVED)
            ends = np.flatnonzero(has_left[:top])[-1], top + np.flatnonzero(has_left[top:])[0]
            is_peak = heights[ends[0] : ends[1] + 1].argmax() == top - ends[0]
            widths[i] = (places[ends[1]] - places[ends[0]]) / 2 * is_peak
        masses = heights[tops] + np.log(widths)
        order = np.argsort(-masses)[: np.count_nonzero(masses > self.log_total - depth)]
        return places[tops][order], widths[order]

    def _trusted(self) -> Self:
        """Return the scan without what lies beyond the first place on each side that rounding spoils."""
        line, starts = self.line, self.line.integrand.starts[:, self.line.axis]
        centre = 0.0 if line.is_logarithmic else np.median(starts)
        offsets = np.abs(self.places - centre)
        # On a plain coordinate, an exponential of it may be what exhausts the digits.
        is_far = (offsets > _FAR_LOG) | (self.places < starts.min()) | (self.places > starts.max())
        distances = offsets if line.is_logarithmic else _FAR_LOG * np.log(offsets)
        near = self.heights[~is_far].max(initial=-np.inf)
        doubtful = np.flatnonzero(is_far & (self.heights > near - _DOUBTFUL))
        stretches = np.floor(distances[doubtful] / _DOUBT_SPACING) * np.sign(self.places[doubtful] - centre)
        doubtful = doubtful[np.unique(stretches, return_index=True)[1]]
        if not len(doubtful):
            return self
        points, is_log = line.points(self.places[doubtful]), line.integrand.is_logarithmic
        spoilt = self.places[doubtful[tails.is_noisy(line.integrand, points, self.logs[doubtful], is_log)]]
        low, high = spoilt[spoilt < centre].max(initial=-np.inf), spoilt[spoilt > centre].min(initial=np.inf)
        is_kept = (low < self.places) & (self.places < high)
        return type(self)(line, self.places[is_kept], self.logs[is_kept])

    def zoomed(self, count: int) -> Self:
        """Return the scan with more places beside each peak and edge, until they are resolved."""
        scan, per_cell = self, int(np.clip(count // 64, 3, 15))
        for _ in range(_MOST_ROUNDS):
            cells = scan._unresolved()[: max(count // per_cell, 8)]
            low, high = scan.places[cells], scan.places[cells + 1]
            even = np.linspace(low, high, per_cell + 2)[1:-1].ravel()
            finer = scan.with_places(np.append(even, between(low, high, 1)))
            if finer is scan:
                break
            scan = finer
        return scan

    def _unresolved(self) -> np.ndarray:
        """Return the cells that may hide a peak or hold an edge that matters, the most promising first."""
        heights, widths = self.heights, np.diff(self.places)
        tops, rises = np.maximum(heights[:-1], heights[1:]), np.diff(heights)
        is_wide = np.nextafter(self.places[:-1], np.inf) < self.places[1:]
        # A jump that has been closed in on says nothing about the slope beside it.
        slopes = np.pad(np.where(is_wide, rises / widths, np.sign(rises) * np.finfo(float).tiny), 1)
        # A root that is no jump may be the very top of a peak, which then shows in the cells beside it.
        is_root = np.pad(~is_wide & (np.abs(rises) < _RESOLVED), 1)
        signs = np.sign(slopes) * np.finfo(float).tiny
        before = np.where(is_root, np.roll(signs, 1), slopes)[:-2]
        after = np.where(is_root, np.roll(signs, -1), slopes)[2:]
        # If the log density is concave, it stays under the lines through the cells on either side.
        is_after_peak = (rises <= 0) & (before > 0)
        is_before_peak = (rises >= 0) & (after < 0)
        gains = np.where(is_after_peak, before, np.where(is_before_peak, -after, 0)) * widths
        is_steep = (is_after_peak | is_before_peak) & (np.fmax(np.abs(rises), gains) > 2 * _RESOLVED)
        # Not even a peak one double wide could rise from so far down. What looks like one is rounding.
        doubles = 1 + widths / np.spacing(np.abs(self.places[1:]))
        is_steep &= heights.max() - tops < _HOPELESS * doubles**2
        is_edge = np.isinf(rises)
        is_promising = tops + 2 * gains > self._hopeless_height
        cells = np.flatnonzero((is_steep | is_edge) & is_promising & is_wide)
        return cells[np.argsort(-tops[cells], kind="stable")]


def _log_integrals(heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the log integral over each cell of a function whose logarithm is linear between some heights."""
    falls = np.nan_to_num(np.abs(np.diff(heights)), nan=0, posinf=0)
    return np.maximum(heights[:-1], heights[1:]) + np.log(widths) + np.log(special.exprel(-falls))
