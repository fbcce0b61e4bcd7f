"""The cdf and the density of one function of a grid's points.

Summing an indicator over the grid would converge slowly. Instead the log weight and the function are
interpolated along each line of the grid, the crossing of a threshold is found, and the line is integrated up
to it. The sum over lines is then smooth, and the grid's rule keeps its accuracy.

Reference: Griewank, Kuo, Leövey and Sloan, "High dimensional integration of kinks and jumps: smoothing by
preintegration" (2018), Journal of Computational and Applied Mathematics 344.
"""

from functools import cached_property

import numpy as np

from bothways._exact.graph.posterior.laws.even import interpolate_evenly
from bothways._exact.graph.posterior.laws.lines import Axis, Lines
from bothways._exact.graph.posterior.laws.panels import interpolate_panels
from bothways._exact.graph.posterior.laws.pieces import (
    IDENTITY,
    Interpolant,
    LogitMap,
    derivatives,
    horner,
    roots,
)

MAX_CROSSINGS_AT_ONCE = 2**16
MIN_ATOM = 1e-12  # A flat piece with less mass is put down to rounding.
MIN_SLOPE = 1e-6  # A slope under this share of a piece's largest term is zero, and the density infinite.
MIN_LINK_RATIO = 2.0  # A link is tried on a lattice if the distance to its limit varies by this factor.
MAX_UNLINKED_MASS = 1e-4  # Points that have been rounded to a link's limit may hold this much.
# A function that touches a link's limit, as a square touches 0, turns sharply under the link. A link is not
# used if turns that bend by this many nats hold this much mass.
SHARP_BEND, MAX_SHARP_MASS = 1.0, 1e-6
MAX_FIXED_BREAKS = 8  # More jumps than this move from line to line, and put kinks in the sum over lines.
ROUGH_MASS = 1e-7  # Where lines graze a level set, the sum over them is not smooth. That matters from here.


def interpolate(lines: Lines, log_weights: np.ndarray, values: np.ndarray, support: LogitMap) -> Interpolant:
    """Interpolate a function along its best axis, under the link that makes it most nearly linear.

    The arrays are shaped (copy, point). Each copy of the grid has its own weights and values, and the middle
    one decides the axis.
    """
    middle = len(values) // 2
    weights = np.exp(log_weights[middle] - log_weights[middle].max())
    weights /= weights.sum()
    links = _lattice_links(weights, values[middle], support)
    options = []
    for link in links:
        linked = link.forward(values[middle])
        axis = lines.steepest(weights, linked)
        if link == IDENTITY or axis.sharp_turn_weight(weights, linked, SHARP_BEND) < MAX_SHARP_MASS:
            options.append((axis.unevenness(weights, linked) if len(links) > 1 else 0.0, axis, link))
    _, axis, link = min(options, key=lambda option: option[0])

    is_joined = _repeated(axis, len(values))
    log_weights, values = log_weights[:, axis.order].ravel(), values[:, axis.order].ravel()
    if axis.node is None:
        return interpolate_evenly(is_joined, log_weights, values, link)
    # A heavy tail is nearly linear in the logarithm of its size, whatever the function does elsewhere.
    links += [
        LogitMap(low=0.0),
        LogitMap(high=0.0),
        LogitMap(low=support.low),
        LogitMap(high=support.high),
        support,
    ]
    return interpolate_panels(is_joined, log_weights, values, list(dict.fromkeys(links)), support)


def _repeated(axis: Axis, copies: int) -> np.ndarray:
    """Return which points are joined to the next, for copies of a grid laid end to end."""
    return np.tile(np.append(axis.is_joined, False), copies)[:-1]


def _lattice_links(weights: np.ndarray, values: np.ndarray, support: LogitMap) -> list[LogitMap]:
    """Return the identity, and the links whose limits the values come near.

    Where the support has no limit, 0 and 1 are tried. Any link gives the same law in the end.
    """
    is_held = (weights > 0) & np.isfinite(values)
    weights, values = weights[is_held], values[is_held]
    least, greatest = values.min(initial=np.inf), values.max(initial=-np.inf)

    def is_near(distances: np.ndarray) -> bool:
        if not 0 <= MIN_LINK_RATIO * distances.min(initial=np.inf) < distances.max(initial=0):
            return False
        return bool(weights[distances == 0].sum() < MAX_UNLINKED_MASS)

    low = support.low if support.low > -np.inf else 0.0
    high = support.high if support.high < np.inf else float(least >= 0 and greatest > 0)
    is_near_low, is_near_high = is_near(values - low), is_near(high - values)
    links = [IDENTITY]
    if is_near_low:
        links.append(LogitMap(low=low))
    if is_near_high:
        links.append(LogitMap(low, high) if is_near_low else LogitMap(high=high))
    return links


class Slices:
    """The law of an interpolated function. A piece covers the values from its lower end up to its higher.

    Attributes
    ----------
    is_smooth
        Whether the function's density on each line has neither a jump nor a pole.
    is_rough
        Whether the cdf converges slowly as the grid is refined.
    """

    def __init__(self, interpolant: Interpolant, dimension: int) -> None:
        self._pieces = pieces = interpolant.pieces
        self._links, self._rule = interpolant.links, interpolant.rule
        self._lows, self._highs = pieces.end_values.min(axis=0), pieces.end_values.max(axis=0)
        self._masses = pieces.masses(self._rule)

        tops = np.append(self._highs, interpolant.lone_values)
        order = np.argsort(tops)
        self._tops = tops[order]
        self._mass_below = np.append(0, np.cumsum(np.append(self._masses, interpolant.lone_masses)[order]))
        self._total = self._mass_below[-1]
        self._atoms = np.unique(self._lows[(self._lows == self._highs) & (self._masses > MIN_ATOM)])

        has_turns = interpolant.turning_mass > ROUGH_MASS
        self.is_smooth = not (has_turns or interpolant.break_count)
        is_grazed = has_turns or interpolant.break_count > MAX_FIXED_BREAKS
        self.is_rough = bool((dimension > 1 and is_grazed) or interpolant.unresolved_mass > ROUGH_MASS)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cdf and the density at a vector of values."""
        partial_masses, density = self._cross(x)
        inside = self._moved_inside(x)
        if (is_moved := inside != x).any():
            density[is_moved] = self._cross(inside[is_moved])[1]
        masses = self._mass_below[np.searchsorted(self._tops, x, "right")] + partial_masses
        return masses / self._total, np.where(np.isin(x, self._atoms), np.inf, density / self._total)

    def slack_at(self, value: float) -> float:
        """Return how far off the heaviest piece that ends at a value may be there, or 0 if none does."""
        side, piece = np.nonzero(self._pieces.end_values == value)
        return float(self._pieces.slack[side, piece][self._masses[piece].argmax()]) if len(piece) else 0.0

    def _cross(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mass below each value, and the density at it, in the pieces that cross it."""
        order = np.argsort(x)
        first, last = np.searchsorted(x[order], self._lows), np.searchsorted(x[order], self._highs)
        counts = last - first
        if counts.sum() > MAX_CROSSINGS_AT_ONCE and len(x) > 1:
            masses, density = np.hstack([self._cross(half) for half in np.array_split(x, 2)])
            return masses, density
        # Each crossing pairs a piece with one of the values.
        piece = np.repeat(np.arange(len(counts)), counts)
        value = order[np.arange(len(piece)) - (np.cumsum(counts) - last)[piece]]

        pieces, link = self._pieces, self._pieces.link[piece]
        curves, (start, stop) = pieces.curves.take(piece, axis=1), pieces.ends[:, piece]
        linked = np.array([each.forward(x) for each in self._links])[link, value]
        curves[0] -= np.nan_to_num(linked)
        s = roots(curves, start, stop)

        from_start = pieces.mass(piece, s, self._rule)
        is_rising = pieces.end_values[1, piece] > pieces.end_values[0, piece]
        masses = np.where(is_rising, from_start, self._masses[piece] - from_start)

        slopes = derivatives(curves)
        slope, min_slope = np.abs(horner(slopes, s)), MIN_SLOPE * np.abs(slopes).max(axis=0)
        link_slope = np.array([each.slope(x) for each in self._links])[link, value]
        density = pieces.density(piece, s) / np.maximum(slope, min_slope) * link_slope
        density[~np.isfinite(density)] = 0  # The value has been rounded to the limit of a link.
        density[(slope < min_slope) & (self._masses[piece] > MIN_ATOM)] = np.inf
        return np.bincount(value, masses, len(x)), np.bincount(value, density, len(x)).astype(float)

    def _moved_inside(self, x: np.ndarray) -> np.ndarray:
        """Return the values, with those that lie at a border, within its slack, moved just inside it."""
        for borders, slack, inside in self._borders:
            above = np.searchsorted(borders, x)
            for nearest in (np.maximum(above - 1, 0), np.minimum(above, len(borders) - 1)):
                x = np.where(np.abs(x - borders[nearest]) <= slack[nearest], inside[nearest], x)
        return x

    @cached_property
    def _borders(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The lower borders of the mass, and the upper: their values, slacks, and values just inside."""
        pieces = self._pieces
        if not pieces.slack.any() or not len(sloping := np.flatnonzero(self._lows < self._highs)):
            return []
        is_rising = pieces.end_values[1] > pieces.end_values[0]
        low_slack, high_slack = np.where(is_rising, pieces.slack, pieces.slack[::-1])
        by_low = sloping[np.argsort(self._lows[sloping])]
        by_high = sloping[np.argsort(self._highs[sloping])]
        # No piece spans a gap, so as many have ended before it as have begun.
        is_gap = self._lows[by_low[1:]] > self._highs[by_high[:-1]]
        first, last = by_low[np.append(True, is_gap)], by_high[np.append(is_gap, True)]
        lows, highs = self._lows[first], self._highs[last]
        middles = lows / 2 + highs / 2
        return [
            (lows, low_slack[first], np.minimum(lows + low_slack[first], middles)),
            (highs, high_slack[last], np.maximum(highs - high_slack[last], middles)),
        ]
