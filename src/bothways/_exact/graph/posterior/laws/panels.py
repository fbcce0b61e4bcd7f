"""Interpolation along an axis of Gauss-Legendre panels, by the polynomial through each panel's points.

Positions run from -1 to 1 over a panel. Each panel takes the link under which its function is nearest to a
polynomial, as its last Legendre coefficients show. They also tell how far off the polynomial may be at the
panel's ends. Ends that agree within that slack are made equal, or else the density would vanish or double
between them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.polynomial import legendre, polynomial

from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE, PANEL_WEIGHTS
from bothways._exact.graph.posterior.laws.pieces import (
    IDENTITY,
    Interpolant,
    LogitMap,
    Pieces,
    derivatives,
    horner,
    roots,
)

RULE = (PANEL_NODES, PANEL_WEIGHTS)
TO_POWERS = np.linalg.inv(polynomial.polyvander(2 * PANEL_NODES - 1, PANEL_SIZE - 1))
TO_LEGENDRE = np.linalg.inv(legendre.legvander(2 * PANEL_NODES - 1, PANEL_SIZE - 1))
ENDS = np.array([[-1.0], [1.0]])
TURN_PROBES = np.linspace(-1, 1, 17)  # A turn is sought between these. Two that lie closer hardly show.

# The last two coefficients times these bound the next. Symmetry can make the very last one vanish.
ERROR_FACTORS = np.array([0.2, 4.0])
ROUNDING = 16 * np.finfo(float).eps  # Of a value at a panel's end, as a share of the values' size.
MIN_SLACK, MAX_SLACK = 1e-12, 1e-2  # As shares of the function's range over the panel.
MIN_LINK_GAIN = 1.05  # A link whose slope varies less over a panel would only lose digits.
UNRESOLVED = 0.05  # An error of this share of the range marks a kink or a jump within a panel.
MAX_OVERSHOOT = 2.0  # In nats: how far the log density may pass that of the panel's highest point.
# A line breaks where the log density jumps by this much, at this share of the highest density or more.
MIN_JUMP, MIN_BREAK_DENSITY = 0.01, 1e-3


def interpolate_panels(
    is_joined: np.ndarray,
    log_weights: np.ndarray,
    values: np.ndarray,
    links: list[LogitMap],
    support: LogitMap,
) -> Interpolant:
    """Interpolate a function. The vectors run along the lines, as an ``Axis`` orders them.

    The first of the links is the identity. Ends that lie at a limit of ``support`` are put exactly there.
    """
    points = _complete_panels(is_joined, np.isfinite(log_weights) & np.isfinite(values))
    is_lone = (log_weights > -np.inf) & ~np.isnan(values)
    is_lone[points] = False
    panel_values, panel_log_weights = values[points], log_weights[points]

    link, linked, error = _best_links(panel_values, links)
    curves = _polynomials(linked)
    linked_ends = horner(curves, ENDS)
    end_values = _apply(links, link, LogitMap.inverse, linked_ends)
    linked_slack = np.clip(error, MIN_SLACK, MAX_SLACK) * np.ptp(linked, axis=0)
    linked_slack += ROUNDING * np.abs(linked).max(axis=0)
    slack = linked_slack / _apply(links, link, LogitMap.slope, end_values) + ROUNDING * np.abs(end_values)
    slack[:, np.ptp(linked, axis=0) == 0] = 0

    end_values, is_continued = _join_ends(end_values, slack)
    end_values = _snap_to_limits(end_values, slack, support)
    shifts = np.nan_to_num(
        _apply(links, link, LogitMap.forward, end_values) - linked_ends, posinf=0, neginf=0
    )
    curves[0] += (shifts[1] + shifts[0]) / 2
    curves[1] += (shifts[1] - shifts[0]) / 2

    # The density is first taken relative to the panel's heaviest point, so that it cannot underflow.
    heaviest = panel_log_weights.max(axis=0)
    log_densities = panel_log_weights - heaviest - np.log(2 * PANEL_WEIGHTS)[:, None]
    ceiling = log_densities.max(axis=0) + MAX_OVERSHOOT
    ends = np.broadcast_to(ENDS, end_values.shape)
    panels = Pieces(curves, _polynomials(log_densities), ceiling, link, ends, end_values, slack)

    turning, turns = _turns(curves)
    turn_values = _apply(links, link[turning], LogitMap.inverse, horner(curves[:, turning], turns))
    turn_values = _snap_to_limits(turn_values, slack[:, turning].min(axis=0), support)
    pieces, panel = panels.cut(turning, turns, turn_values)
    log_masses = heaviest + np.log(np.exp(panel_log_weights - heaviest).sum(axis=0))
    masses = np.exp(log_masses)
    return Interpolant(
        _scaled(pieces, panel, log_masses),
        links,
        RULE,
        values[is_lone],
        np.exp(log_weights[is_lone]),
        turning_mass=masses[np.unique(turning)].sum(),
        break_count=_count_breaks(panels, heaviest, is_continued),
        unresolved_mass=masses[error > UNRESOLVED].sum(),
    )


def _complete_panels(is_joined: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """Return the positions of the points of the panels that lack none, shaped (node, panel)."""
    is_joined = is_joined & is_usable[:-1] & is_usable[1:]
    starts = np.flatnonzero(np.append(True, ~is_joined))
    lengths = np.diff(starts, append=len(is_usable))
    return starts[lengths == PANEL_SIZE] + np.arange(PANEL_SIZE)[:, None]


def _polynomials(values: np.ndarray) -> np.ndarray:
    """Return the polynomial through each column. One value is added last, so that a constant stays exact."""
    origin = values[PANEL_SIZE // 2]
    polynomials = TO_POWERS @ (values - origin)
    polynomials[0] += origin
    return polynomials


def _relative_errors(values: np.ndarray) -> np.ndarray:
    """Return a bound on the error of the polynomial through each column, as a share of its range."""
    spread = np.ptp(values, axis=0)
    errors = ERROR_FACTORS @ np.abs(TO_LEGENDRE[-2:] @ ((values - values[0]) / spread))
    return np.where(spread == 0, 0, errors)


def _best_links(values: np.ndarray, links: list[LogitMap]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the number of each panel's link, its values under that link, and their relative error."""
    best, linked, error = np.zeros(values.shape[1], np.int8), values, _relative_errors(values)
    for number, link in enumerate(links):
        if link != IDENTITY:
            candidate, slopes = link.forward(values), link.slope(values)
            candidate_error = _relative_errors(candidate)
            is_better = (candidate_error < error) & (slopes.max(axis=0) > MIN_LINK_GAIN * slopes.min(axis=0))
            best[is_better] = number
            linked = np.where(is_better, candidate, linked)
            error = np.where(is_better, candidate_error, error)
    return best, linked, error


def _apply(
    links: list[LogitMap], link: np.ndarray, method: Callable[..., np.ndarray], x: np.ndarray
) -> np.ndarray:
    """Apply a method of each panel's link to an array whose last axis runs over the panels."""
    return np.choose(link, [method(each, x) for each in links])


def _join_ends(end_values: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set neighbouring ends that agree to the surer one. Return all ends, and which pairs agreed."""
    stops, starts = end_values[1, :-1], end_values[0, 1:]
    is_continued = np.abs(stops - starts) <= slack[1, :-1] + slack[0, 1:]
    shared = np.where(slack[1, :-1] <= slack[0, 1:], stops, starts)
    joined = end_values.copy()
    joined[1, :-1] = np.where(is_continued, shared, stops)
    joined[0, 1:] = np.where(is_continued, shared, starts)
    return joined, is_continued


def _snap_to_limits(values: np.ndarray, slack: np.ndarray, support: LogitMap) -> np.ndarray:
    for limit in (support.low, support.high):
        if np.isfinite(limit):
            values = np.where(np.abs(values - limit) <= slack, limit, values)
    return values


def _turns(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the panel and the position of each turn of the function, in order."""
    slopes = derivatives(curves)
    is_rising = horner(slopes, TURN_PROBES[:, None]).T > 0
    panel, probe = np.nonzero(is_rising[:, :-1] != is_rising[:, 1:])
    turns = roots(slopes[:, panel], TURN_PROBES[probe], TURN_PROBES[probe + 1])
    is_inside = np.abs(turns) < 1
    return panel[is_inside], turns[is_inside]


def _scaled(pieces: Pieces, panel: np.ndarray, log_masses: np.ndarray) -> Pieces:
    """Return the pieces with their densities scaled, so that those of each panel have its mass."""
    masses = np.bincount(panel, pieces.masses(RULE), len(log_masses))
    shift = (log_masses - np.log(np.maximum(masses, np.finfo(float).tiny)))[panel]
    log_densities = np.vstack([pieces.log_densities[0] + shift, pieces.log_densities[1:]])
    return replace(pieces, log_densities=log_densities, ceiling=pieces.ceiling + shift)


def _count_breaks(panels: Pieces, log_offsets: np.ndarray, is_continued: np.ndarray) -> int:
    """Return the number of distinct values at which the function's density on some line jumps."""
    if not len(log_offsets):
        return 0
    log_heights = np.log(panels.density(np.arange(len(panels.link)), ENDS)) + log_offsets
    slopes = horner(derivatives(panels.curves), ENDS)
    # The two sides of an end are compared in the function's own units only if they share a link.
    log_densities = log_heights - np.log(np.abs(slopes))
    has_jump = np.abs(log_densities[1, :-1] - log_densities[0, 1:]) > MIN_JUMP
    has_turn = np.sign(slopes[1, :-1]) != np.sign(slopes[0, 1:])
    is_smooth = is_continued & ~has_turn & ~(has_jump & (np.diff(panels.link) == 0))
    is_break = ~np.array([np.append(False, is_smooth), np.append(is_smooth, False)])
    is_break &= log_heights > log_heights.max() + np.log(MIN_BREAK_DENSITY)
    order = np.argsort(panels.end_values[is_break])
    values, slack = panels.end_values[is_break][order], panels.slack[is_break][order]
    return min(len(values), 1) + int((np.diff(values) > slack[:-1] + slack[1:]).sum())
