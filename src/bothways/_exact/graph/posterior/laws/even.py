"""Interpolation along an evenly spaced axis, by Everett's formula between each pair of neighbours."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from bothways._exact.graph.posterior.laws.pieces import (
    Interpolant,
    Link,
    Pieces,
    derivatives,
    gauss_rule,
    horner,
    roots,
)

ORDERS = 4  # Central differences up to the sixth give polynomials of degree 7.
MAX_GROWTH = 2.0  # A difference this many times the last order's marks a kink or a jump, and is not used.
MAX_OVERSHOOT = 1.0  # In nats: how far the log density between neighbours may pass the higher of them.
RULE = gauss_rule(5)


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
    is_joined: np.ndarray, log_weights: np.ndarray, values: np.ndarray, link: Link
) -> Interpolant:
    """Interpolate a function under a link. The vectors run along the lines, as an ``Axis`` orders them."""
    linked = link.forward(values)
    is_usable = np.isfinite(log_weights) & np.isfinite(linked)
    is_joined = is_joined & is_usable[:-1] & is_usable[1:]
    starts = np.flatnonzero(is_joined)
    pieces = Pieces(
        curves=_polynomials(linked, is_joined, starts),
        log_densities=_polynomials(log_weights, is_joined, starts),
        ceiling=np.maximum(log_weights[starts], log_weights[starts + 1]) + MAX_OVERSHOOT,
        link=np.zeros(len(starts), np.int8),
        ends=np.broadcast_to([[0.0], [1.0]], (2, len(starts))),
        end_values=np.array([values[starts], values[starts + 1]]),
        slack=np.broadcast_to(0.0, (2, len(starts))),
    )
    turning, turns = _turns(pieces.curves, linked, is_joined, starts)
    turning_mass = pieces.mass(turning, np.ones(len(turning)), RULE).sum()
    pieces, _ = pieces.cut(turning, turns, link.inverse(horner(pieces.curves[:, turning], turns)))

    # A point counts for half of the stretch on each side of it, and keeps the half where there is none.
    lone_masses = np.exp(log_weights) * (2 - np.append(is_joined, 0) - np.append(0, is_joined)) / 2
    is_lone = (lone_masses > 0) & ~np.isnan(values)
    return Interpolant(pieces, [link], RULE, values[is_lone], lone_masses[is_lone], turning_mass)


def _polynomials(values: np.ndarray, is_joined: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the polynomial on the unit interval from each of some points to the next."""
    has_both_neighbours = is_joined[:-1] & is_joined[1:]
    terms = [values[starts + 1] - values[starts]]
    differences = values
    is_usable, size = np.ones(len(starts), bool), np.full(len(starts), np.inf)
    for _ in range(1, ORDERS):
        differences = np.where(has_both_neighbours, np.diff(differences, 2), np.nan)
        differences = np.concatenate([[np.nan], differences, [np.nan]])
        at_start, at_end = differences[starts], differences[starts + 1]
        # Near the end of a line, one difference stands for both.
        at_start = np.where(np.isfinite(at_start), at_start, at_end)
        at_end = np.where(np.isfinite(at_end), at_end, at_start)
        last_size, size = size, np.maximum(np.abs(at_start), np.abs(at_end))
        is_usable &= size < MAX_GROWTH * last_size
        terms += [np.where(is_usable, at_start, 0), np.where(is_usable, at_end, 0)]
    # The start is added last, so that a large value with a small spread keeps its digits.
    polynomials = EVERETT[:, 1:] @ np.array(terms)
    polynomials[0] = values[starts]
    return polynomials


def _turns(
    curves: np.ndarray, values: np.ndarray, is_joined: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stretches in which the function turns, as the steps on each side confirm, and where."""
    signs = np.pad(np.where(is_joined, np.sign(np.diff(values)), 0), 1)
    candidates = np.flatnonzero(signs[starts] * signs[starts + 2] < 0)
    slopes = derivatives(curves[:, candidates])
    is_turning = np.sign(slopes[0]) * np.sign(slopes.sum(axis=0)) < 0
    count = is_turning.sum()
    return candidates[is_turning], roots(slopes[:, is_turning], np.zeros(count), np.ones(count))
