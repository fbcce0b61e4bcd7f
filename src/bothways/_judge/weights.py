"""What weights, and resampling by them, cost in precision, and when they are past trusting.

A weighted mean of f is a ratio. Its error is, to first order, the plain mean of w (f - mean), with the
weights scaled to a mean of one. Weights are shaped (chain, draw).

References: Vehtari and others, "Pareto smoothed importance sampling" (2024); Chopin and Robert, "Properties
of nested sampling" (2010).
"""

import math
from collections.abc import Iterator
from importlib import import_module
from itertools import islice

import numpy as np

from bothways._core import stack
from bothways._core.draws import Draws, PrintPrecision
from bothways._core.quantities import flat

_HEAVY = 5  # Times the mean weight. Until some weight passes it, the shape of their tail does not matter.

# How a nested run is known.
_STRETCHES = 50  # In which its weights are averaged.
_SMOOTH = 0.01  # Its mean squared step in weight, over the mean squared weight, is under this.
_ONE_HUMP = 2.6  # Its weights rise and fall once, which is a path of twice their peak.
_FIRST_SHARE = 1e-3  # Its first stretch, drawn from the prior, holds less of the weight than this.
_STEEPEST = 0.005  # The share of its steps in weight that may be jumps, as where the last live points join.

# How copies from resampling are told from other ties.
_ELEMENTS = 3  # Draws that are alike in so many continuous elements are copies.
_ATOM = 0.05  # A value that holds this share of the draws belongs to the posterior, not to resampling.
_CROWDED = 1000  # Units in the last place. Values so close together can tie by chance.
_FEW_DIGITS = 5  # So can the draws of a single element that were rounded to this many digits.
_LATTICE = 0.1  # Of the median gap between values. Only on a grid, or after rounding, are under 1% less.
_FEW_COPIES = 1.1  # A smaller factor on the variances is ignored.


def notes_on(draws: Draws) -> list[str]:
    """Return sentences for the report on how walkers, weights or copies were judged."""
    notes = []
    if draws.ensemble:
        notes.append("The walkers were judged together, by their mean at each step.")
    weights = draws.weights
    if weights is not None and np.isfinite(weights).all():
        note = f"The weighted draws are worth {kish_ess(weights):,.0f} of equal weight"
        if not math.isnan(shape := pareto_k(weights)):
            note += f" (Pareto k {shape:.2f})"
        if live_points(weights) is not None:
            note += ", and were judged as a nested run"
        notes.append(f"{note}.")
    if not draws.independent and (factor := copies(draws)) > 1:
        notes.append(
            f"Scattered copies among the draws, as after resampling, divide the ESS by {factor:.2g}."
        )
    return notes


def kish_ess(weights: np.ndarray) -> float:
    """Return how many draws of equal weight these weights are worth."""
    return float(weights.sum() ** 2 / (weights * weights).sum())


def pareto_k(weights: np.ndarray) -> float:
    """Return ArviZ's shape of the weights' upper tail; NaN if that is harmless, or too tied to fit."""
    positive = np.sort(weights[weights > 0])
    tail_length = math.ceil(min(len(positive) / 5, 3 * math.sqrt(len(positive))))
    tail = positive[-tail_length:]
    is_harmless = positive[-1] < _HEAVY * positive.mean()
    if is_harmless or len(np.unique(tail.round(9))) < max(len(tail) / 4, 5):
        return math.nan
    # A chain that stays put repeats its weight, and ArviZ cannot fit through ties.
    positive *= 1 + 1e-9 * np.arange(len(positive))
    with stack.quietly():
        if stack.OLD_ARVIZ:
            return float(stack.arviz().psislw(np.log(positive))[1])
        return float(
            import_module("arviz_stats.base").array_stats.pareto_khat(positive[None], r_eff=1, tail="right")
        )


def caution(draws: Draws) -> float:
    """Return the factor by which an error must be larger to count against heavy-tailed weights.

    A run that has missed its largest weights is off, and understates its MCSE too.
    """
    weights = draws.weights
    if weights is None or not np.isfinite(weights).all() or live_points(weights) is not None:
        return 1.0
    return 1 + float(np.fmax(pareto_k(weights), 0))


def live_points(weights: np.ndarray | None) -> np.ndarray | None:
    """Return about how many live points each chain had, if all are nested runs in order; else None.

    The log of the prior volume falls by 1 / n at each draw and the likelihood never falls, so that is the
    steepest fall in log weight.
    """
    if weights is None:
        return None
    counts = []
    for chain in weights:
        positive = chain[chain > 0]
        if len(positive) < 4 * _STRETCHES:
            return None
        means = np.array([stretch.mean() for stretch in np.array_split(positive, _STRETCHES)])
        steepest_fall = -np.quantile(np.diff(np.log(positive)), _STEEPEST)
        is_smooth = np.mean(np.diff(positive) ** 2) < _SMOOTH * np.mean(positive**2)
        has_one_hump = np.abs(np.diff(means)).sum() < _ONE_HUMP * means.max()
        has_light_start = means[0] < _FIRST_SHARE * means.sum()
        if not (is_smooth and has_one_hump and has_light_start and steepest_fall > 0):
            return None
        counts.append(1 / steepest_fall)
    return np.array(counts) if counts else None


@np.errstate(invalid="ignore")
def copies(draws: Draws) -> float:
    """Return the factor by which scattered copies of draws raise the variance of every mean.

    Resampling repeats draws. If each appears three times, the factor is three. Copies that follow one another
    are left to the autocorrelation.
    """
    elements = list(islice(_continuous_elements(draws), _ELEMENTS))
    if not elements:
        return 1.0
    name, first = elements[0]
    keys = first  # One number for each draw, which only its copies share.
    for power, (_, values) in enumerate(elements[1:], 1):
        keys = keys + values * math.pi**power
    is_fresh = np.append(True, np.diff(keys) != 0)
    if np.diff(np.sort(keys[is_fresh])).all():
        return 1.0
    # Values also tie at an atom, such as 0, and where they crowd so close that floats run out.
    distinct = np.unique(first)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    is_apart = np.minimum(gaps[:-1], gaps[1:]) > _CROWDED * np.spacing(np.abs(distinct))
    is_counted = is_fresh & (is_apart & (distinct % 1 > 0))[distinct.searchsorted(first)]
    repeats = np.unique(keys[is_counted], return_counts=True)[1]
    if not len(repeats):
        return 1.0
    factor = float((repeats * repeats).sum() / repeats.sum())
    is_tied_by_rounding = (
        len(elements) == 1 and draws.print_precision.get(name, PrintPrecision()).digits <= _FEW_DIGITS
    )
    if factor < _FEW_COPIES or repeats.max() > _ATOM * repeats.sum() or is_tied_by_rounding:
        return 1.0
    small_gap, median_gap = np.quantile(gaps[1:], [0.01, 0.5], method="lower")
    return factor if small_gap < _LATTICE * median_gap else 1.0


def _continuous_elements(draws: Draws) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a variable's name and the flat draws of an element, for its first few that are not integers.

    Draws of weight zero are left out.
    """
    if draws.log_weights is None:
        has_weight = np.ones(draws.count, bool)
    else:
        has_weight = draws.log_weights.ravel() > -np.inf
    for name, array in draws.posterior.items():
        if array.dtype.kind != "f" or not array.size:
            continue
        for element in range(min(array[0, 0].size, _ELEMENTS)):
            values = flat(array)[..., element].ravel()[has_weight]
            if (values % 1 > 0).any():
                yield name, values
