"""Quantiles of a cdf by Newton's method within a bracket, and a table that stands for a costly cdf.

The table is a cubic Hermite spline. Slopes of at most three times the secant keep each cubic rising.

Reference: Fritsch and Carlson, "Monotone piecewise cubic interpolation" (1980), SIAM Journal on Numerical
Analysis 17(2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr

# It takes a vector of values, and returns the cdf and the density there.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

LARGEST = np.finfo(float).max / 4  # The difference of two values must not overflow.
WIDE_RATIO = 16.0  # An interval whose ends differ by more than this factor is halved on a log scale.
LEVEL_TOLERANCE = 1e-13  # The relative error in probability at which a quantile is taken.
BISECT_EVERY = 5  # Newton's method can creep, so some steps halve the bracket instead.
MAX_STEPS = 1500  # Enough to narrow any bracket to neighbouring numbers.

TABLE_LEVELS = ndtr(np.linspace(-6, 6, 33))  # A table's first knots lie near these probabilities.
TABLE_SHARE = 0.02  # A table's error, as a share of the law's.
MIN_TOLERANCE = 1e-11  # Rounding in the cdf's sum would keep a table from doing better.
RELATIVE_DOWN_TO = 0.003  # The tolerance shrinks with the tail's probability, down to this one.
NEGLIGIBLE_SHARE = 1e-3  # An interval that holds less than this share of the tolerance is not halved.
MAX_KNOTS = 20_000
MIN_DENSITY_TOLERANCE = 1e-6  # Relative. A cubic's slope is less accurate than its value.
MAX_DIRECT_MASS = 0.01  # An interval that holds more gives the density in any case, to bound the work.


@dataclass(frozen=True, eq=False)
class Knots:
    """Rising values, with the cdf and the density at each."""

    x: np.ndarray
    cdf: np.ndarray
    density: np.ndarray

    @classmethod
    def around(
        cls, evaluate: Evaluate, starts: np.ndarray, lowest: float, highest: float, *, min_step: float
    ) -> "Knots":
        """Return knots at some values, and farther out until the cdf has passed two probabilities."""
        x = np.unique(np.clip(np.nan_to_num(starts), -LARGEST, LARGEST))
        knots = Knots(x, *evaluate(x))
        steps = max(x[-1] - x[0], np.spacing(abs(x[0])), min_step) * 2.0 ** np.arange(4)
        while True:
            further = []
            if knots.cdf[0] >= lowest and knots.x[0] > -LARGEST:
                further.append(knots.x[0] - steps)
            if knots.cdf[-1] < highest and knots.x[-1] < LARGEST:
                further.append(knots.x[-1] + steps)
            if not further:
                return knots
            x = np.clip(np.concatenate(further), -LARGEST, LARGEST)
            knots = knots.merged(Knots(x, *evaluate(x)))
            steps = steps * 2.0 ** len(steps)

    def merged(self, other: "Knots") -> "Knots":
        x, order = np.unique(np.append(self.x, other.x), return_index=True)
        cdf = np.maximum.accumulate(np.append(self.cdf, other.cdf)[order])
        return Knots(x, cdf, np.append(self.density, other.density)[order])


def midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a value within each interval, such that few halvings reach any order of magnitude."""
    small, large = np.minimum(np.abs(low), np.abs(high)), np.maximum(np.abs(low), np.abs(high))
    middle = low / 2 + high / 2
    geometric = np.sign(middle) * np.where(small > 0, np.sqrt(small) * np.sqrt(large), large / WIDE_RATIO**2)
    wide = np.where((low < 0) & (high > 0), 0.0, geometric)
    return np.where(large / WIDE_RATIO > small, wide, middle)


def invert(evaluate: Evaluate, knots: Knots, levels: np.ndarray, *, is_integer: bool) -> np.ndarray:
    """Return the least values at which a cdf reaches some levels, from knots that bracket them."""
    cdf = np.maximum.accumulate(knots.cdf)
    above = np.clip(np.searchsorted(cdf, levels), 1, len(cdf) - 1)
    low, high = knots.x[above - 1], knots.x[above]
    x = low + (high - low) * ((levels - cdf[above - 1]) / (cdf[above] - cdf[above - 1]))
    for step in range(1, MAX_STEPS):
        if is_integer:
            x = np.floor(low / 2 + high / 2)
        else:
            is_newton = (low < x) & (x < high) & (step % BISECT_EVERY > 0)
            x = np.where(is_newton, x, midpoints(low, high))
        active = np.flatnonzero((low < x) & (x < high))
        if not len(active):
            break
        reached, density = evaluate(x[active])
        gap = reached - levels[active]
        # Where there is no density, a smaller value reaches the level too.
        is_close = (np.abs(gap) <= LEVEL_TOLERANCE * levels[active]) & (density > 0) & (not is_integer)
        low[active] = np.where((gap < 0) | is_close, x[active], low[active])
        high[active] = np.where((gap >= 0) | is_close, x[active], high[active])
        x[active] -= gap / density
    return high


@dataclass(frozen=True, eq=False)
class CdfTable:
    """A cubic between each pair of knots. ``is_smooth`` says of each whether its slope gives the density."""

    TAIL: ClassVar[float] = 1e-13  # The probability that is left beyond each end.

    knots: Knots
    is_smooth: np.ndarray

    @classmethod
    def refined(cls, evaluate: Evaluate, knots: Knots, error: float) -> Self:
        """Return a table for a law with some error. Intervals are halved until each fits in its middle."""
        tolerance = max(error * TABLE_SHARE, MIN_TOLERANCE)
        density_tolerance = max(error, MIN_DENSITY_TOLERANCE)
        is_doubtful = np.ones(len(knots.x) - 1, bool)
        is_smooth = ~is_doubtful
        while is_doubtful.any() and len(knots.x) < MAX_KNOTS:
            middles = midpoints(knots.x[:-1], knots.x[1:])
            is_halved = is_doubtful & (knots.x[:-1] < middles) & (middles < knots.x[1:])
            # A fit near one end of an interval says little about the rest of it.
            is_central = (middles == knots.x[:-1] / 2 + knots.x[1:] / 2)[is_halved]
            middles, widths = middles[is_halved], np.diff(knots.x)[is_halved]
            cdf, density = evaluate(middles)
            cubic, slope = cls(knots, is_smooth).evaluate(middles)
            # A wrong slope in the middle of a cubic moves it by about an eighth of the width times as much.
            misfit = np.abs(cubic - cdf) + np.abs(slope - density) * widths / 8
            allowed = tolerance * np.maximum(np.minimum(cdf, 1 - cdf), RELATIVE_DOWN_TO)
            is_doubtful = is_halved.copy()
            is_doubtful[is_halved] = ~(is_central & (misfit <= allowed))
            is_smooth[is_halved] = is_central & (misfit < density_tolerance * density * widths / 8)
            knots = knots.merged(Knots(middles, cdf, density))
            is_smooth = is_smooth.repeat(1 + is_halved)
            is_doubtful = is_doubtful.repeat(1 + is_halved)
            is_doubtful &= np.diff(knots.cdf) > NEGLIGIBLE_SHARE * tolerance
        # Where the mass begins or ends, the density may jump or have a pole.
        masses = np.diff(knots.cdf)
        has_mass = np.pad(masses > 0, 1)
        is_interior = has_mass[:-2] & has_mass[1:-1] & has_mass[2:]
        return cls(knots, is_interior & (is_smooth | (masses > MAX_DIRECT_MASS)))

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cdf and its slope at some values."""
        knots, left = self.knots, self._intervals(x)
        width, mass = knots.x[left + 1] - knots.x[left], knots.cdf[left + 1] - knots.cdf[left]
        position = (x - knots.x[left]) / width
        s = np.clip(position, 0, 1)
        first, last = (np.fmin(knots.density[end] * width, 3 * mass) for end in (left, left + 1))
        square, cube = 3 * mass - 2 * first - last, first + last - 2 * mass
        cdf = knots.cdf[left] + s * (first + s * (square + s * cube))
        slope = (first + s * (2 * square + 3 * s * cube)) / width
        return np.clip(cdf, 0, 1), np.where(s == position, np.maximum(slope, 0), 0)

    def has_density(self, x: np.ndarray) -> np.ndarray:
        """Return whether the slope at each of some values can stand for the density."""
        return self.is_smooth[self._intervals(x)]

    def _intervals(self, x: np.ndarray) -> np.ndarray:
        return np.clip(np.searchsorted(self.knots.x, x, "right") - 1, 0, len(self.is_smooth) - 1)
