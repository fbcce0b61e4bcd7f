"""A two-sample test of draws against independent draws from the exact answer, in any number of dimensions.

The quantities are products of pairs, orthants, projections, and the distribution of the log density. If the
draws are right, each has the same mean in them as in the exact draws, so the difference is zero. This catches
draws whose marginals are right and whose joint is wrong.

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
    of_impossible,
    points_of,
    refuse_unless_finite,
)
from bothways._assertions.laws import pairs, patterns
from bothways._assertions.plan import CheckOptions, ElementLabeller
from bothways._core.draws import Draws, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import LEAST_SD, Quantities, events, flat

# An error of 0.2 in a correlation moves the sd of the pair's sum by 0.1, so errors count in twice their sd.
_SDS_IN_UNIT = 2
_MOST_PAIRS = 40  # That are tested.
_FITTING, _PICKING = 2000, 4000  # Exact draws, in the first batch and in the second.
_LEAST_EXACT, _MOST_EXACT = 10_000, 400_000  # For the means. In between, twice as many as there are draws.
_VALUES_AT_ONCE = 1_000_000
_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])  # The quantiles of the log density that are tested.
_LEAST_SPREAD = 0.1  # Nats. The log density of a flat posterior has none.
_NUDGED = 500  # Draws, at which the effect of rounding on the log density is found.
_STEADY = 0.1  # In sds of the log density: how far rounding may move it.
_NEAREST_END = 1e-4  # Relative. So near its lowest or highest value, a draw may have been rounded.
_CROWD = 0.005  # Draws crowd at an end if this share of them lie so near it.


def against_exact(
    draw: Callable[[int], Points],
    error: float,
    height: Height | None,
    labels: ElementLabeller,
    options: CheckOptions,
    draws: Draws,
) -> Iterator[Quantities]:
    """Yield the quantities that hold ``draws`` against exact ones, of which ``draw`` gives any number.

    ``error`` bounds the error of the exact draws, in probability. The distribution of the log density is
    tested only if a ``height`` gives it.
    """

    def exact_draws(count: int) -> Draws:
        options.stop_joint_if_late()
        return Draws({name: values[None] for name, values in draw(count).items()})

    fitting = exact_draws(_FITTING)
    names = {name: labels(name, values.shape[2:]) for name, values in fitting.posterior.items()}
    size = sum(map(len, names.values()))
    pairs.refuse_if_many(2 * size)
    refuse_unless_finite({name: draws.posterior[name] for name in names})
    chosen = _of_dependence(names, fitting, draws, exact_draws)
    if height:
        levels, outliers = _of_log_density(height, fitting, draws, options.rng)
        chosen.append(levels)
        yield from outliers
    count = int(np.clip(2 * draws.count, _LEAST_EXACT, _MOST_EXACT))
    batch_count = math.ceil(count * (size + _MOST_PAIRS) / _VALUES_AT_ONCE)
    batches = (exact_draws(math.ceil(count / batch_count)) for _ in range(batch_count))
    yield from _with_means(chosen, batches, error)


def _of_dependence(
    names: patterns.ElementNames, fitting: Draws, draws: Draws, exact_draws: Callable[[int], Draws]
) -> list[Quantities]:
    """Return the pairs, orthants and projections in which the draws differ most from fresh exact ones."""
    tested = replace(draws, posterior={name: draws.posterior[name] for name in names}, predicted={})
    samples = pairs.thinned(tested, _PICKING), exact_draws(_PICKING)
    features: list[pairs.ElementFeature] = []
    for name, elements in names.items():
        features += pairs.features_of(name, elements, (), flat(fitting.posterior[name])[0])
    return [
        *pairs.of_pairs(features, samples, _MOST_PAIRS),
        *patterns.of_parities(names, fitting, samples),
        *patterns.of_directions(names, fitting, samples, principal=True),
    ]


def _of_log_density(
    height: Height, fitting: Draws, draws: Draws, rng: np.random.Generator
) -> tuple[Quantities, list[Quantities]]:
    """Return events that the log density is under some of its quantiles, and events that it is far too low.

    The first still need their means. The others have a probability of zero.
    """
    shapes = {name: values.shape[2:] for name, values in fitting.posterior.items()}
    points, exact_points = points_of(draws, shapes), points_of(fitting, shapes)
    limits = {name: ends for name, values in exact_points.items() if (ends := _crowded_ends(values))}

    def clipped_height(at: Points) -> np.ndarray:
        return height({**at, **{name: np.clip(at[name], *ends) for name, ends in limits.items()}})

    logp, exact_logp = clipped_height(points), clipped_height(exact_points)
    finite = exact_logp[np.isfinite(exact_logp)] if np.isfinite(exact_logp).any() else np.zeros(1)
    quantiles = np.quantile(finite, _LEVELS, method="lower")
    spread = max((quantiles[3] - quantiles[1]) / 2, _LEAST_SPREAD)
    # Just past each quantile, so that a height which many draws share counts whole, however it was computed.
    cuts = np.unique(quantiles) + 1e-6 * spread

    rows = np.unique(np.linspace(0, draws.count - 1, _NUDGED).astype(int))
    sample = {name: values[rows] for name, values in points.items()}
    nudged_logp = clipped_height(nudged(sample, draws.print_precision, rng))
    is_steady = (nudged_logp == logp[rows]) | (np.abs(nudged_logp - logp[rows]) < _STEADY * spread)
    unsteady_share = float(np.mean(~is_steady))

    def is_lower(batch: Draws) -> np.ndarray:
        batch_logp = logp if batch is draws else clipped_height(points_of(batch, shapes))
        return batch_logp.reshape(*batch.shape, 1) <= cuts

    levels = events(
        "joint",
        [f"P(log density ≤ {cut:.7g})" for cut in cuts],
        is_lower,
        math.nan,
        resolution=2 * unsteady_share,
        meanings=[Meaning(Aspect.DENSITY_LEVEL, "the share of improbable points")] * len(cuts),
    )
    outliers = []
    if len(finite) == len(exact_logp):  # Otherwise exact draws too lie where the height is unknown.
        outliers.append(of_impossible(clipped_height, points, logp, draws, rng))
    if not unsteady_share:
        outliers += of_depths(logp, exact_logp, draws)
    return levels, outliers


def _crowded_ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return limits just inside each end of a real variable at which draws crowd, and so may be rounded.

    The limit at any other end is infinite. If there is no such end at all, the result is None.
    """
    if values.dtype.kind != "f":
        return None
    low, high = pairs.inner_range(np.array([values.min(axis=0), values.max(axis=0)], float), _NEAREST_END)
    is_low_crowded = (values < low).mean(axis=0) > _CROWD
    is_high_crowded = (values > high).mean(axis=0) > _CROWD
    if not (is_low_crowded | is_high_crowded).any():
        return None
    return np.where(is_low_crowded, low, -np.inf), np.where(is_high_crowded, high, np.inf)


def _with_means(groups: Sequence[Quantities], batches: Iterator[Draws], error: float) -> list[Quantities]:
    """Return some quantities with the means and variances that batches of exact draws give them."""
    totals = [np.zeros((2, len(group.names))) for group in groups]  # Of the values, and of their squares.
    count = 0
    for batch in batches:
        count += batch.count
        for total, group in zip(totals, groups, strict=True):
            values = group.values(batch)[0].astype(float)
            total += values.sum(axis=0), (values * values).sum(axis=0)
    completed = []
    for total, group in zip(totals, groups, strict=True):
        mean, mean_square = total / count
        variance = np.maximum(mean_square - mean**2, 0)
        scale = np.maximum(np.sqrt(variance), group.least_sd)
        # By the rule of three, what no exact draw showed may still happen three times in so many.
        unseen = 3 * np.divide(group.least_sd, LEAST_SD) / count
        completed.append(
            replace(
                group,
                mean=mean,
                variance=variance,
                least_sd=_SDS_IN_UNIT * scale,
                reference_mcse=np.sqrt(variance / count + unseen**2),
                reference_error=2 * error * np.minimum(2 * scale, 1),
            )
        )
    return completed
