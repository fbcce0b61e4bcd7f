"""The density near an end of the support, which a grid in a logarithm or a logit never reaches.

At a distance d from the end, the density is taken to be

    log f(d) = c + p log d + b₁ d + b₂ d².

That is fitted to the grid's density in windows on a geometric ladder of distances. Far from the end the form
is too simple, and near it the grid has been pruned, so the window is used where the fitted power p is
steadiest. The limit at the end is 0, exp(c) or infinite as p is positive, zero or negative.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

from bothways._exact.graph.posterior.laws.slicing import Slices

RUNG_STEP = 0.3  # In nats of the distance, or of the tail's mass if that falls more slowly.
RUNGS = 130  # They reach as deep as any grid.
WINDOW = 9  # In rungs.
SHIFT = 2  # A window's fit is compared with those this many rungs to each side.
MIN_SPACINGS = 1e3  # Nearer the end than this many floating-point numbers, distances have too few digits.
MIN_DOUBT = 1e-7  # Fitted powers that agree this well are equally good, and the deepest is taken.
MAX_DOUBT = 0.25  # If no powers agree this well, the density follows no power law that the grid can show.
ZERO_POWER_DOUBTS, ZERO_POWER = 3.0, 1e-4  # A power within so many doubts of zero, plus this, is zero.
# The most mass that pruning can have left out at an edge, on one line and on a grid of several dimensions.
MAX_PRUNED_ON_LINE, MAX_PRUNED_ON_GRID = 1e-7, 1e-3
MIN_ATOM = 1e-9  # More mass than this at the very end, beyond the power law's, is an atom.


@dataclass(frozen=True, eq=False)
class Edge:
    """The density within ``reach`` of ``limit``. The series is in the distance as a share of the reach."""

    limit: float
    reach: float
    power: float
    series: np.ndarray
    has_atom: bool = False

    def density(self, distances: np.ndarray) -> np.ndarray:
        shares = distances / self.reach
        log_shares = np.log(distances) - np.log(self.reach)
        return np.exp(
            polynomial.polyval(shares, self.series) + (self.power * log_shares if self.power else 0)
        )

    def mass(self, distance: float) -> float:
        """Return roughly the mass within a small distance of the limit."""
        return float(distance * self.density(np.array(distance)) / (self.power + 1))

    def mend(self, x: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Return a grid's density at some values, with the power law in its place within reach."""
        distances = np.abs(x - self.limit)
        mended = np.where(distances < self.reach, self.density(distances), density)
        return np.where((distances == 0) & self.has_atom, np.inf, mended)


def fit_edge(slices: Slices, limit: float, start: float, *, is_one_line: bool) -> Edge | None:
    """Return the power law at a limit of the support, or None if the density does not run up to it as one.

    ``start`` is a value in the bulk of the law. If the grid stops where the power law would still have much
    mass to come, the law has been cut off there and not pruned.
    """
    is_lower = start > limit
    closest = MIN_SPACINGS * max(np.spacing(abs(limit)), np.finfo(float).tiny)
    distances, densities = _ladder(slices, limit, start, max(closest, slices.slack_at(limit)))
    reached = np.flatnonzero(densities > 0)
    if len(reached) < WINDOW + 2 * SHIFT:
        return None
    unreached = distances[reached[-1] + 1 :]
    # Lines drop out one by one as the deepest mass nears, and those that are left can look steady.
    masses = distances * densities
    lost_shares = (
        masses[reached[-1]] / masses if len(unreached) and not is_one_line else np.zeros(len(masses))
    )
    edge = _steadiest(limit, distances, densities, lost_shares)
    max_pruned = MAX_PRUNED_ON_LINE if is_one_line else MAX_PRUNED_ON_GRID
    if edge is None or (len(unreached) and not edge.mass(unreached[0]) <= max_pruned):
        return None
    cdf = slices.evaluate(np.array([limit if is_lower else np.nextafter(limit, -np.inf)]))[0][0]
    has_atom = (cdf if is_lower else 1 - cdf) > MIN_ATOM + edge.mass(closest)
    has_atom = has_atom and slices.evaluate(np.array([limit]))[1][0] == np.inf
    return Edge(limit, edge.reach, edge.power, edge.series, bool(has_atom))


def _ladder(slices: Slices, limit: float, start: float, closest: float) -> tuple[np.ndarray, np.ndarray]:
    """Return falling distances from a limit, and the density at each."""
    distance = abs(start - limit)
    cdf, density = (x[0] for x in slices.evaluate(np.array([start])))
    exponent = distance * density / (cdf if start > limit else 1 - cdf)  # Of the tail's mass.
    step = RUNG_STEP / exponent if 0 < exponent < 1 else RUNG_STEP
    distances = np.exp(np.log(distance) - step * np.arange(RUNGS))
    x = limit + np.sign(start - limit) * distances[distances > closest]
    return np.abs(x - limit), slices.evaluate(x)[1]


def _steadiest(
    limit: float, distances: np.ndarray, densities: np.ndarray, lost_shares: np.ndarray
) -> Edge | None:
    """Return the fit in the deepest window that agrees with its neighbours about as well as any does.

    ``lost_shares`` is about how much of the density at each distance pruning has taken.
    """
    lost_shares = np.nan_to_num(lost_shares[WINDOW - 1 :], nan=np.inf)
    windows = sliding_window_view(distances, WINDOW)
    log_densities = sliding_window_view(np.log(densities), WINDOW)
    shares = windows / windows[:, :1]
    design = np.stack([np.ones_like(shares), shares, shares**2, np.log(shares)], axis=-1)
    fits = _least_squares(design, log_densities)
    doubts = _doubts(fits[:, -1])
    window = _deepest_steady(doubts + lost_shares)
    power = fits[window, -1]
    if not (doubts[window] < MAX_DOUBT and power > -1):
        return None
    if abs(power) <= ZERO_POWER_DOUBTS * doubts[window] + ZERO_POWER:
        power, fits = 0.0, _least_squares(design[..., :-1], log_densities)
        window = _deepest_steady(_doubts(fits[:, 0]) + lost_shares)
    # The grid's own density is kept down to the middle of the window.
    middle = shares[window, WINDOW // 2]
    series = fits[window, :3] * middle ** np.arange(3)
    series[0] += power * np.log(middle)
    return Edge(limit, windows[window, WINDOW // 2], power, series)


def _least_squares(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients for each window, which are not finite if any of its targets is not."""
    return np.einsum("wcr,wr->wc", np.linalg.pinv(design), targets)


def _doubts(estimates: np.ndarray) -> np.ndarray:
    """Return the range of the estimates around each window, or infinity if some are missing."""
    padded = np.pad(estimates, SHIFT, constant_values=np.nan)
    ranges = np.ptp(sliding_window_view(padded, 2 * SHIFT + 1), axis=1)
    return np.where(np.isfinite(ranges), ranges, np.inf)


def _deepest_steady(doubts: np.ndarray) -> int:
    return int(np.flatnonzero(doubts <= max(doubts.min(), MIN_DOUBT))[-1])
