"""Allowances in the Stein test for draws that were printed with few digits, lest they raise a false alarm.

Rounding by up to e adds about e²/3 to the variance, and moves a flow by less than that times the curvature
of the log density. The second difference over ±e measures the product at each draw, however wrong the draws
are. It is infinite where rounding may have crossed a wall, so it is clipped, as the flows are.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bothways._assertions.joint_draws.heights import heights, nudged
from bothways._assertions.joint_draws.steps import flat_weights, resampled_rows
from bothways._core.draws import Draws, Points, PrintPrecision
from bothways._core.quantities import Quantities
from bothways._core.target import Unconstrained

_PROBED = 2000  # Draws, at which the second difference is taken.
_MOST_DIFFERENCE = 12.0  # Nats: four times the most that one step adds to a flow.
_NEARLY = 0.99  # Of the error, so that a count with all its digits rounds back to itself.


def with_rounding(
    flows: Iterator[Quantities], space: Unconstrained, points: Points, draws: Draws, rng: np.random.Generator
) -> Iterator[Quantities]:
    """Yield some flows, each excused what rounding may do to it. Events among them stay as they are."""
    bias = None
    for quantities in flows:
        if quantities.probability or draws.print_precision.keys().isdisjoint(points):
            yield quantities
            continue
        if bias is None:
            bias = _rounding_bias(space, points, draws, rng)
        yield replace(quantities, resolution=bias)


def has_all_digits(
    space: Unconstrained, vectors: np.ndarray, print_precision: Mapping[str, PrintPrecision]
) -> np.ndarray:
    """Return which coordinates are integers whose last digit was not rounded away."""
    is_full = space.is_integer.copy()
    for name, columns in space.variables.items():
        largest = np.abs(vectors[:, columns]).max(axis=0)
        is_full[columns] &= print_precision.get(name, PrintPrecision()).error(largest) <= 0.5
    return is_full


def dithered(
    space: Unconstrained,
    points: Points,
    print_precision: Mapping[str, PrintPrecision],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the coordinates of points spread over their rounding, whose gaps would pass for valleys."""
    vectors = space.vectors(points)
    if print_precision.keys().isdisjoint(points):
        return vectors
    moved = space.vectors(nudged(points, print_precision, rng))
    return np.where(np.isfinite(moved) & ~space.is_integer, moved, vectors)


def _rounding_bias(space: Unconstrained, points: Points, draws: Draws, rng: np.random.Generator) -> float:
    """Return the mean size of the log density's second difference over the rounding error, in nats."""
    rows = resampled_rows(flat_weights(draws), min(_PROBED, draws.count))
    sample = {name: values[rows] for name, values in points.items()}
    errors = {
        name: _NEARLY * draws.print_precision[name].error(values) * rng.choice([-1, 1], values.shape)
        for name, values in sample.items()
        if name in draws.print_precision
    }

    def height(sign: int) -> np.ndarray:
        moved = {name: sample[name] + sign * error for name, error in errors.items()}
        return heights(space, sample | moved)

    below, at, above = height(-1), height(0), height(1)
    return float(np.fmin(np.abs(below + above - 2 * at), _MOST_DIFFERENCE).mean())
