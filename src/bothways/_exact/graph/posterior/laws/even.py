"""Interpolation along an evenly spaced axis, by Everett's formula between each pair of neighbours."""

import math
from itertools import pairwise

import numpy as np
from numpy.polynomial import Polynomial

from bothways._exact.graph.posterior.laws.pieces import (
    Interpolant,
    LogitMap,
    Pieces,
    derivatives,
    gauss_rule,
    horner,
    roots,
)

ORDERS = 6  # Central differences up to the tenth give polynomials of degree 11.
# A difference this many times the last order's marks a kink or a jump, and is not used. On a coarse grid a
# smooth function's may grow a few times, where the last order's pass through zero.
MAX_GROWTH = 8.0
MAX_OVERSHOOT = 1.0  # In nats: how far the log density between neighbours may pass the higher of them.
RULE = gauss_rule(5)
STRETCHES_AT_ONCE = 2**11  # The differences of this many fit in the processor's cache.


def _everett_matrix() -> np.ndarray:
    """Return the powers of the position that multiply each even difference, at the start and at the end."""
    rows = []
    for order in range(ORDERS):
        at_end = Polynomial.fromroots(range(-order, order + 1)) / math.factorial(2 * order + 1)
        at_start = at_end(Polynomial([1, -1]))
        rows += [np.pad(p.coef, (0, 2 * ORDERS - len(p.coef))) for p in (at_start, at_end)]
    return np.transpose(rows)


EVERETT = _everett_matrix()


def interpolate_evenly(
    is_joined: np.ndarray, log_weights: np.ndarray, values: np.ndarray, link: LogitMap
) -> Interpolant:
    """Interpolate a function under a link. The vectors run along the lines, as an ``Axis`` orders them."""
    linked = link.forward(values)
    is_usable = np.isfinite(log_weights) & np.isfinite(linked)
    is_joined = is_joined & is_usable[:-1] & is_usable[1:]
    starts = np.flatnonzero(is_joined)
    curves, log_densities = _polynomials(np.array([linked, log_weights]), is_joined, starts)
    pieces = Pieces(
        curves=curves,
        log_densities=log_densities,
        ceiling=np.maximum(log_weights[starts], log_weights[starts + 1]) + MAX_OVERSHOOT,
        link=np.zeros(len(starts), np.int8),
        ends=np.broadcast_to([[0.0], [1.0]], (2, len(starts))),
        end_values=np.array([values[starts], values[starts + 1]]),
        slack=np.broadcast_to(0.0, (2, len(starts))),
    )
    turning, turns = _turns(pieces.curves, linked, is_joined, starts)
    turning_mass = 0.0
    if len(turning):
        turning_mass = pieces.mass(turning, np.ones(len(turning)), RULE).sum()
        pieces, _ = pieces.cut(turning, turns, link.inverse(horner(pieces.curves[:, turning], turns)))

    # A point counts for half of the stretch on each side of it, and keeps the half where there is none.
    lone_masses = np.exp(log_weights) * (2 - np.append(is_joined, 0) - np.append(0, is_joined)) / 2
    is_lone = (lone_masses > 0) & ~np.isnan(values)
    return Interpolant(pieces, [link], RULE, values[is_lone], lone_masses[is_lone], turning_mass)


def _polynomials(values: np.ndarray, is_joined: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the polynomial on the unit interval from each of some points to the next.

    The values are shaped (function, point), and the result (function, power, start).
    """
    # A NaN between two lines spreads to every difference that would span them.
    places = np.arange(1, len(is_joined) + 2) + np.append(0, np.cumsum(~is_joined))
    spaced = np.full((len(values), places[-1] + 2), np.nan)
    spaced[:, places] = values
    polynomials = np.empty((len(values), 2 * ORDERS, len(starts)))
    for first in range(0, len(starts), STRETCHES_AT_ONCE):
        batch = slice(first, first + STRETCHES_AT_ONCE)
        own = places[starts[batch]]
        low, high = max(own[0] - ORDERS, 0), own[-1] + ORDERS + 1
        np.matmul(EVERETT[:, 1:], _differences(spaced[:, low:high], own - low), out=polynomials[..., batch])
    # The start is added last, so that a large value with a small spread keeps its digits.
    polynomials[:, 0] = values[:, starts]
    return polynomials


def _differences(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each stretch's rise, and the even differences at its two ends: (function, term, start)."""
    central = np.full((ORDERS, *values.shape), np.nan)
    central[0] = values
    for lower, higher in pairwise(central):
        steps = lower[:, 1:] - lower[:, :-1]
        np.subtract(steps[:, 1:], steps[:, :-1], out=higher[:, 1:-1])
    at_start, at_end = central.take(starts, axis=2), central.take(starts + 1, axis=2)
    terms = np.zeros((2 * ORDERS - 1, len(values), len(starts)))
    terms[0] = at_end[0] - at_start[0]
    at_start, at_end = at_start[1:], at_end[1:]
    # Near the end of a line, one difference stands for both.
    np.copyto(at_start, at_end, where=np.isnan(at_start))
    np.copyto(at_end, at_start, where=np.isnan(at_end))
    sizes = np.maximum(np.abs(at_start), np.abs(at_end))
    is_usable = np.isfinite(sizes)
    for order in range(1, len(sizes)):
        is_usable[order] = is_usable[order - 1] & (sizes[order] < MAX_GROWTH * sizes[order - 1])
    np.copyto(terms[1::2], at_start, where=is_usable)
    np.copyto(terms[2::2], at_end, where=is_usable)
    return terms.swapaxes(0, 1)


def _turns(
    curves: np.ndarray, values: np.ndarray, is_joined: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stretches in which the function turns, as the steps on each side confirm, and where."""
    signs = np.concatenate([[0], np.where(is_joined, np.sign(np.diff(values)), 0), [0]])
    candidates = np.flatnonzero(signs[starts] * signs[starts + 2] < 0)
    if not len(candidates):
        return candidates, np.zeros(0)
    slopes = derivatives(curves[:, candidates])
    is_turning = np.sign(slopes[0]) * np.sign(slopes.sum(axis=0)) < 0
    count = is_turning.sum()
    return candidates[is_turning], roots(slopes[:, is_turning], np.zeros(count), np.ones(count))
