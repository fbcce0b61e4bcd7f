"""Allowances for the draws' rounding, in the tests by a density.

Rounding by up to e adds about e²/3 to the variance, and moves a flow by less than that times the curvature
of the log density. The second difference over ±e measures the product at each draw, however wrong the draws
are. It is infinite where rounding may have crossed a wall, so it is clipped, as the flows are.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bothways._assertions.joint_draws.heights import heights, nudged
from bothways._assertions.joint_draws.steps import evenly
from bothways._core.draws import Draws, Grain, Points
from bothways._core.quantities import Quantities
from bothways._core.target import Unconstrained

_PROBED = 2000  # Draws.
_MOST_BEND = 12.0  # Nats: four times the most that one step adds to a flow.
_NEARLY = 0.99  # Of the error, so that a count which is given in full stays what it is.


def with_rounding(
    flows: Iterator[Quantities], space: Unconstrained, points: Points, draws: Draws, rng: np.random.Generator
) -> Iterator[Quantities]:
    """Yield some flows, each excused what rounding may do to it. Events among them stay as they are."""
    bias = None
    for quantities in flows:
        if quantities.probability or draws.print_precision.keys().isdisjoint(points):
            yield quantities
        else:
            bias = _mean_bend(space, points, draws, rng) if bias is None else bias
            yield replace(quantities, resolution=bias)


def has_all_digits(
    space: Unconstrained, vectors: np.ndarray, print_precision: Mapping[str, Grain]
) -> np.ndarray:
    """Return which coordinates are integers whose last digit was not rounded away."""
    is_full = space.whole.copy()
    for name, at in space.variables.items():
        is_full[at] &= print_precision.get(name, Grain()).error(np.abs(vectors[:, at]).max(axis=0)) <= 0.5
    return is_full


def dithered(
    space: Unconstrained, points: Points, print_precision: Mapping[str, Grain], rng: np.random.Generator
) -> np.ndarray:
    """Return the coordinates of points spread over their rounding, whose gaps would pass for valleys."""
    vectors = space.vectors(points)
    if print_precision.keys().isdisjoint(points):
        return vectors
    moved = space.vectors(nudged(points, print_precision, rng))
    return np.where(np.isfinite(moved) & ~space.whole, moved, vectors)


def _mean_bend(space: Unconstrained, points: Points, draws: Draws, rng: np.random.Generator) -> float:
    weights = np.ones(draws.count) if draws.weights is None else draws.weights.ravel()
    rows = evenly(weights, min(_PROBED, draws.count))
    some = {name: values[rows] for name, values in points.items()}
    errors = {
        name: _NEARLY * draws.print_precision[name].error(values) * rng.choice([-1, 1], values.shape)
        for name, values in some.items()
        if name in draws.print_precision
    }
    low, middle, high = (
        heights(space, {**some, **{name: some[name] + sign * error for name, error in errors.items()}})
        for sign in (-1, 0, 1)
    )
    return float(np.fmin(np.abs(low + high - 2 * middle), _MOST_BEND).mean())
