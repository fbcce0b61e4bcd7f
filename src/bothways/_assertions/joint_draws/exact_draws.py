"""Draws against independent draws from the exact answer, in any number of dimensions.

One batch of exact draws shapes the quantities, a second picks those in which the draws differ most, and fresh
ones give each its mean. So no choice biases a mean, and whatever was passed over shares alpha.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from bothways._assertions.joint_draws.heights import (
    Height,
    nudged,
    of_depths,
    of_strays,
    points_of,
    refuse_unless_finite,
)
from bothways._assertions.laws import pairs, patterns
from bothways._assertions.plan import CheckOptions, Labels
from bothways._core.draws import Draws, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import LEAST_SD, NEAREST_ZERO, Quantities, events, flat

Draw = Callable[[int], Points]  # So many exact draws.

# An error of 0.2 in a correlation moves the sd of the pair's sum by 0.1, so errors count in twice their sd.
UNIT = 2
MOST_PAIRS = 40
_FITTING, _PICKING = 2000, 4000  # Exact draws.
_LEAST_EXACT, _MOST_EXACT = 10_000, 400_000  # For the means. In between, twice as many as there are draws.
_VALUES_AT_ONCE = 1_000_000
_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
_SHAKEN = 500  # Draws, at which the effect of rounding on the log density is found.
_NEAREST_END = 1e-4  # Relative.
_CROWD = 0.005  # A share of the draws.
_STEADY = 0.1  # In sds of the log density: how far rounding may move it.


def against_exact(
    draw: Draw, error: float, height: Height | None, labels: Labels, options: CheckOptions, draws: Draws
) -> Iterator[Quantities]:
    """Pairs, orthants and directions, and with a ``height`` the law of the log density.

    ``error`` bounds that of the exact draws, in probability.
    """

    def exact(count: int) -> Draws:
        options.stop_joint_if_late()
        return Draws({name: values[None] for name, values in draw(count).items()})

    fitting = exact(_FITTING)
    names = {name: labels(name, values.shape[2:]) for name, values in fitting.posterior.items()}
    size = sum(map(len, names.values()))
    pairs.refuse_if_many(2 * size)
    refuse_unless_finite({name: draws.posterior[name] for name in names})
    chosen = _of_dependence(names, fitting, draws, exact)
    if height:
        levels, outliers = _of_density(height, fitting, draws, options.rng)
        chosen.append(levels)
        yield from outliers
    count = int(np.clip(2 * draws.count, _LEAST_EXACT, _MOST_EXACT))
    batches = math.ceil(count * (size + MOST_PAIRS) / _VALUES_AT_ONCE)
    yield from _with_means(chosen, (exact(math.ceil(count / batches)) for _ in range(batches)), error)


def _of_dependence(
    names: patterns.Names, fitting: Draws, draws: Draws, exact: Callable[[int], Draws]
) -> list[Quantities]:
    own = replace(draws, posterior={name: draws.posterior[name] for name in names}, predicted={})
    samples = pairs.thinned(own, _PICKING), exact(_PICKING)
    features = [
        feature
        for name, elements in names.items()
        for feature in pairs.features_of(name, elements, (), flat(fitting.posterior[name])[0])
    ]
    return [
        *pairs.of_pairs(features, samples, MOST_PAIRS),
        *patterns.of_parities(names, fitting, samples),
        *patterns.of_directions(names, fitting, samples, principal=True),
    ]


def _of_density(
    height: Height, fitting: Draws, draws: Draws, rng: np.random.Generator
) -> tuple[Quantities, list[Quantities]]:
    """How often the log density is under each of some levels, and any draws at which it is out of reach."""
    shapes = {name: values.shape[2:] for name, values in fitting.posterior.items()}
    points, examples = points_of(draws, shapes), points_of(fitting, shapes)
    limits = {name: found for name, values in examples.items() if (found := _crowded_ends(values))}

    def level(some: Points) -> np.ndarray:
        return height({**some, **{name: np.clip(some[name], *ends) for name, ends in limits.items()}})

    logp, usual = level(points), level(examples)
    finite = usual[np.isfinite(usual)] if np.isfinite(usual).any() else np.zeros(1)
    cuts = np.quantile(finite, _LEVELS, method="lower")
    spread = max((cuts[3] - cuts[1]) / 2, 0.1)
    # Just past each cut, so that a height which many draws share counts whole, however it was computed.
    cuts = np.unique(cuts) + 1e-6 * spread

    rows = np.unique(np.linspace(0, draws.count - 1, _SHAKEN).astype(int))
    moved = level(nudged({name: values[rows] for name, values in points.items()}, draws.print_precision, rng))
    unsteady = float(np.mean((moved != logp[rows]) & ~(np.abs(moved - logp[rows]) < _STEADY * spread)))

    def is_lower(some: Draws) -> np.ndarray:
        found = logp if some is draws else level(points_of(some, shapes))
        return found.reshape(*some.shape, 1) <= cuts

    labels = [f"P(log density ≤ {cut:.7g})" for cut in cuts]
    meant = [Meaning(Aspect.DENSITY_LEVEL, "the share of improbable points")] * len(cuts)
    levels = events("joint", labels, is_lower, math.nan, resolution=2 * unsteady, meanings=meant)
    outliers = [of_strays(level, points, logp, draws, rng)] if len(finite) == len(usual) else []
    if not unsteady:
        outliers += of_depths(logp, usual, draws)
    return levels, outliers


def _crowded_ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Limits just inside each end of a real variable at which draws crowd, and so may be rounded."""
    if values.dtype.kind != "f":
        return None
    ends = np.array([values.min(axis=0), values.max(axis=0)], float)
    gaps = np.minimum(_NEAREST_END * np.abs(ends) + NEAREST_ZERO, (ends[1] - ends[0]) / 1000)
    low, high = ends[0] + gaps[0], ends[1] - gaps[1]
    at_low, at_high = (values < low).mean(axis=0) > _CROWD, (values > high).mean(axis=0) > _CROWD
    if not (at_low | at_high).any():
        return None
    return np.where(at_low, low, -np.inf), np.where(at_high, high, np.inf)


def _with_means(quantities: Sequence[Quantities], batches: Iterator[Draws], error: float) -> list[Quantities]:
    totals, count = [np.zeros((2, len(q.names))) for q in quantities], 0
    for batch in batches:
        count += batch.count
        for total, q in zip(totals, quantities, strict=True):
            values = q.values(batch)[0].astype(float)
            total += values.sum(axis=0), (values * values).sum(axis=0)
    found = []
    for total, q in zip(totals, quantities, strict=True):
        mean, square = total / count
        variance = np.maximum(square - mean**2, 0)
        scale = np.maximum(np.sqrt(variance), q.least_sd)
        # What no exact draw showed may still happen once in so many.
        mcse = np.sqrt(variance / count + (3 * np.divide(q.least_sd, LEAST_SD) / count) ** 2)
        found.append(
            replace(
                q,
                mean=mean,
                variance=variance,
                least_sd=UNIT * scale,
                reference_mcse=mcse,
                reference_error=2 * error * np.minimum(2 * scale, 1),
            )
        )
    return found
