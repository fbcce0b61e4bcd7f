"""What weights, and resampling by them, cost in precision, and when they are past trusting.

A weighted mean of f is a ratio. Its error is, to first order, the plain mean of w (f - mean), with the
weights scaled to a mean of one.

References: Vehtari and others, "Pareto smoothed importance sampling" (2024); Chopin and Robert, "Properties
of nested sampling" (2010).
"""

import math
from importlib import import_module
from itertools import islice

import numpy as np

from bothways._core import stack
from bothways._core.draws import Draws, Grain
from bothways._core.quantities import flat

HEAVY = 5  # Times the mean weight. Until some weight passes it, the shape of their tail does not matter.
_STRETCHES = 50  # In which a nested run's weights are averaged.
_SMOOTH = 0.01  # A nested run's mean squared step in weight, over the mean squared weight, is under this.
_ONE_HUMP = 2.6  # Its weights rise and fall once, which is a path of twice their peak.
_FIRST_SHARE = 1e-3  # Its first stretch, drawn from the prior, holds less of the weight than this.
_STEEPEST = 0.005  # The share of its steps in weight that may be jumps, as where the last live points join.
_LATTICE = (
    0.1  # Of the median gap between values. Under 1% of gaps are less only on a grid or after rounding.
)
_ATOM = 0.05  # A value that holds this share of the draws belongs to the posterior, not to resampling.
_CROWDED = 1000  # Units in the last place.
_FEW_COPIES, _FEW_DIGITS = 1.1, 5
_ELEMENTS = 3  # Draws that are alike in so many continuous elements are copies.


def described(draws: Draws) -> list[str]:
    """What the report should say of how these draws were judged."""
    notes = ["The walkers were judged together, by their mean at each step."] * draws.ensemble
    if (weights := draws.weights) is not None and np.isfinite(weights).all():
        shape, nested = pareto_k(weights), live_points(weights) is not None
        tail = "" if math.isnan(shape) else f" (Pareto k {shape:.2f})"
        how = ", and were judged as a nested run" * nested
        notes.append(f"The weighted draws are worth {kish(weights):,.0f} of equal weight{tail}{how}.")
    if not draws.independent and (factor := copies(draws)) > 1:
        notes.append(
            f"Scattered copies among the draws, as after resampling, divide the ESS by {factor:.2g}."
        )
    return notes


def kish(weights: np.ndarray) -> float:
    """How many draws of equal weight these are worth."""
    return float(weights.sum() ** 2 / (weights * weights).sum())


def pareto_k(weights: np.ndarray) -> float:
    """ArviZ's shape of the weights' upper tail; NaN if that is harmless, or too full of ties to fit."""
    positive = np.sort(weights[weights > 0])
    tail = positive[-math.ceil(min(len(positive) / 5, 3 * math.sqrt(len(positive)))) :]
    if positive[-1] < HEAVY * positive.mean() or len(np.unique(tail.round(9))) < max(len(tail) / 4, 5):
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
    """The factor by which an error must be larger to count against heavy-tailed weights.

    A run that has missed its largest weights is off, and understates its MCSE too.
    """
    if (
        (weights := draws.weights) is None
        or not np.isfinite(weights).all()
        or live_points(weights) is not None
    ):
        return 1.0
    return 1 + float(np.fmax(pareto_k(weights), 0))


def live_points(weights: np.ndarray | None) -> np.ndarray | None:
    """For each chain, about how many live points it had if all are nested runs in order; else None.

    The log of the prior volume falls by 1 / n at each draw and the likelihood never falls, so that is the
    steepest fall in log weight.
    """
    found = []
    for row in () if weights is None else weights:
        if len(row := row[row > 0]) < 4 * _STRETCHES:
            return None
        means = np.array([stretch.mean() for stretch in np.array_split(row, _STRETCHES)])
        fall = -np.quantile(np.diff(np.log(row)), _STEEPEST)
        smooth = np.mean(np.diff(row) ** 2) < _SMOOTH * np.mean(row**2)
        hump = (
            np.abs(np.diff(means)).sum() < _ONE_HUMP * means.max() and means[0] < _FIRST_SHARE * means.sum()
        )
        if not (smooth and hump and fall > 0):
            return None
        found.append(1 / fall)
    return np.array(found) if found else None


@np.errstate(invalid="ignore")
def copies(draws: Draws) -> float:
    """By what factor scattered copies of draws, as resampling leaves them, raise every variance.

    Copies that follow one another are left to the autocorrelation.
    """
    kept = np.ones(draws.count, bool) if draws.log_weights is None else draws.log_weights.ravel() > -np.inf
    elements = (
        (name, flat(values)[..., i].ravel()[kept])
        for name, values in draws.posterior.items()
        if values.dtype.kind == "f" and values.size
        for i in range(min(values[0, 0].size, _ELEMENTS))
    )
    if not (some := list(islice((pair for pair in elements if (pair[1] % 1 > 0).any()), _ELEMENTS))):
        return 1.0
    name, first = some[0]
    keys = sum((column * math.pi**i for i, (_, column) in enumerate(some[1:], 1)), first)
    is_fresh = np.append(True, np.diff(keys) != 0)
    if np.diff(np.sort(keys[is_fresh])).all():
        return 1.0
    # Values also tie at an atom, such as 0, and where they crowd so close that floats run out.
    distinct = np.unique(first)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    apart = (np.minimum(gaps[:-1], gaps[1:]) > _CROWDED * np.spacing(np.abs(distinct))) & (distinct % 1 > 0)
    counted = is_fresh & apart[distinct.searchsorted(first)]
    if not len(repeats := np.unique(keys[counted], return_counts=True)[1]):
        return 1.0
    factor = float((repeats * repeats).sum() / repeats.sum())
    tied_by_rounding = len(some) == 1 and draws.print_precision.get(name, Grain()).digits <= _FEW_DIGITS
    if factor < _FEW_COPIES or repeats.max() > _ATOM * repeats.sum() or tied_by_rounding:
        return 1.0
    least, usual = np.quantile(gaps[1:], [0.01, 0.5], method="lower")
    return factor if least < _LATTICE * usual else 1.0
