"""Stretches of a grid's lines on which a function is monotone, and the polynomials that describe them.

An array of polynomials is shaped (power, polynomial), with the constant term first.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from scipy.special import expit

ROOT_TOLERANCE = 1e-13  # As a share of the polynomial's rise over its bracket.
MAX_ROOT_STEPS = 40  # Newton's method only halves the distance to a root where the slope vanishes.


def horner(polynomials: np.ndarray, s: np.ndarray) -> np.ndarray:
    """Return the polynomials' values. The last axis of ``s`` runs over the polynomials."""
    result = polynomials[-1] * s
    for coefficients in polynomials[-2:0:-1]:
        result += coefficients
        result *= s
    return result + polynomials[0]


def derivatives(polynomials: np.ndarray) -> np.ndarray:
    return polynomials[1:] * np.arange(1, len(polynomials))[:, None]


def roots(polynomials: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return where each polynomial crosses zero within a bracket, or the nearer end if it does not."""
    first = horner(polynomials, low)
    rise = horner(polynomials, high) - first
    result = s = low + (high - low) * np.clip(np.nan_to_num(-first / rise), 0, 1)
    active = np.arange(len(s))
    polynomials = polynomials / rise
    slopes = derivatives(polynomials)
    for _ in range(MAX_ROOT_STEPS):
        gap = horner(polynomials, s)
        low, high = np.where(gap < 0, s, low), np.where(gap > 0, s, high)
        is_open = (np.abs(gap) > ROOT_TOLERANCE) & (low < high)
        if not is_open.any():
            break
        newton = s - gap / horner(slopes, s)
        s = np.where(is_open, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2), s)
        result[active] = s
        if 2 * is_open.sum() < len(s):  # Copying pays only when most are done.
            active, s, low, high = active[is_open], s[is_open], low[is_open], high[is_open]
            polynomials, slopes = polynomials[:, is_open], slopes[:, is_open]
    return result


def gauss_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and the weights of a Gauss-Legendre rule on the unit interval."""
    nodes, weights = legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


@dataclass(frozen=True)
class LogitMap:
    """The rising map log(x - low) - log(high - x), under which a bounded function may be nearly linear.

    The term of an infinite limit is left out. With neither term, it is the identity.
    """

    low: float = -np.inf
    high: float = np.inf

    def forward(self, x: np.ndarray) -> np.ndarray:
        if self == IDENTITY:
            return x
        above = np.log(x - self.low) if self.low > -np.inf else 0.0
        below = np.log(self.high - x) if self.high < np.inf else 0.0
        return np.subtract(above, below)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        if self == IDENTITY:
            return y
        if self.high == np.inf:
            return self.low + np.exp(y)
        if self.low == -np.inf:
            return self.high - np.exp(-y)
        distance = (self.high - self.low) * expit(-np.abs(y))
        return np.where(y < 0, self.low + distance, self.high - distance)

    def slope(self, x: np.ndarray) -> np.ndarray:
        return np.ones_like(x) if self == IDENTITY else 1 / (x - self.low) + 1 / (self.high - x)


IDENTITY = LogitMap()


@dataclass(frozen=True, eq=False)
class Pieces:
    """The last axis of every array runs over the pieces.

    Attributes
    ----------
    curves, log_densities
        Polynomials in the position along the line: the function under its link, and the log density.
    ceiling
        A cap on the log density, which keeps a wild polynomial far out in a tail from mattering.
    link
        A position in the list of links that goes with the pieces.
    ends
        Shaped (2, piece): the positions where each piece starts and stops.
    end_values, slack
        Shaped (2, piece): the function there, and how far off that may be.
    """

    curves: np.ndarray
    log_densities: np.ndarray
    ceiling: np.ndarray
    link: np.ndarray
    ends: np.ndarray
    end_values: np.ndarray
    slack: np.ndarray

    def density(self, piece: np.ndarray, s: np.ndarray) -> np.ndarray:
        """Return the mass for a unit of position, in some pieces."""
        return np.exp(np.minimum(horner(self.log_densities.take(piece, axis=1), s), self.ceiling[piece]))

    def mass(self, piece: np.ndarray, s: np.ndarray, rule: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the mass from the start of some pieces to a position in each, by a quadrature rule."""
        start = self.ends[0, piece]
        nodes, weights = rule
        return (s - start) * (weights @ self.density(piece, start + (s - start) * nodes[:, None]))

    def masses(self, rule: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the mass of every piece. Most span the unit interval, and so share the rule's nodes."""
        nodes, weights = rule
        logs = np.vander(nodes, len(self.log_densities), increasing=True) @ self.log_densities
        masses = weights @ np.exp(np.minimum(logs, self.ceiling, out=logs), out=logs)
        if len(partial := np.flatnonzero((self.ends[0] != 0) | (self.ends[1] != 1))):
            masses[partial] = self.mass(partial, self.ends[1, partial], rule)
        return masses

    def cut(self, piece: np.ndarray, s: np.ndarray, values: np.ndarray) -> tuple[Self, np.ndarray]:
        """Cut some pieces at positions where the function has some values. The cuts must be in order.

        It returns the new pieces, and the old piece that each came from.
        """
        source = np.arange(len(self.link)).repeat(1 + np.bincount(piece, minlength=len(self.link)))
        if not len(piece):
            return self, source
        arrays = {name: array[..., source] for name, array in vars(self).items()}
        before = piece + np.arange(len(piece))
        for name, at_cut in (("ends", s), ("end_values", values)):
            arrays[name][1, before] = arrays[name][0, before + 1] = at_cut
        return replace(self, **arrays), source


@dataclass(frozen=True, eq=False)
class Interpolant:
    """A function and a density on a grid's lines, as pieces and the points that no piece covers.

    Attributes
    ----------
    rule
        The nodes and the weights that integrate the density over a piece.
    turning_mass
        Of the stretches in which the function turns.
    break_count
        The number of distinct values at which the function's density on some line jumps.
    unresolved_mass
        Of the stretches in which the function is far from any polynomial.
    """

    pieces: Pieces
    links: list[LogitMap]
    rule: tuple[np.ndarray, np.ndarray]
    lone_values: np.ndarray
    lone_masses: np.ndarray
    turning_mass: float
    break_count: int = 0
    unresolved_mass: float = 0.0
