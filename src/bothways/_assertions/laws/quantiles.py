"""Tests of the draws' empirical cdf at a few quantiles of a known marginal.

If the draws are right, the share of them below each quantile, less its exact probability, is zero. Indicators
are bounded, so this works however heavy the tails. It catches a wrong shape or a neglected tail where the
mean and the variance are right. A narrow law on the integers is tested state by state instead.
"""

from collections.abc import Iterator

import numpy as np

from bothways._core.findings import Aspect, meaning_of_cdf, meanings
from bothways._core.marginal import Marginal
from bothways._core.quantities import (
    INTEGER_TOLERANCE,
    LEAST_SD,
    NEAREST_ZERO,
    FunctionOfDraws,
    Quantities,
    events,
    probability_error,
)
from bothways._core.text import with_enough_digits

LEVELS = np.array([0.001, 0.025, 0.16, 0.5, 0.84, 0.975, 0.999])
LOW, MEDIAN, HIGH = 2, 3, 4  # The places in LEVELS of 0.16, 0.5 and 0.84, which are a normal's sd apart.
MOST_STATES = 12  # A variable with more is treated as a number.
ULPS = 4  # Units in the last place, by which two ways of computing one number may differ.
# So near an end of the support, draws underflow or are rounded onto it: absolutely at zero, else relatively.
_NEAREST_END = 1e-6
_LEAST_ATOM = 1e-3  # A smaller jump in a cdf is put down to rounding.
_RANK_LEVELS = np.arange(1, 16) / 16  # A rank in steps has an exact mean even where there are atoms.


def of_continuous(
    variable: str,
    law: Marginal,
    quantiles: np.ndarray,
    is_light: np.ndarray,
    names: np.ndarray,
    values: FunctionOfDraws,
) -> Iterator[Quantities]:
    """Yield the event that each element is below each of its ``quantiles``, shaped (level, element).

    An element whose tails are not light enough for a test of its mean gets one of its mean rank too.
    """
    width = (quantiles[HIGH] - quantiles[LOW]) / 2
    span = quantiles[-1] - quantiles[0]
    if not is_light.all():
        yield _of_mean_ranks(variable, law, span, ~is_light, names, values)
    cuts, rounding_bias = _safe_cuts(law, quantiles, span)
    chances = law.cdf(cuts)
    error = _cdf_error(law, chances)
    if law.error and not law.sampling_errors:
        # A quantile's error moves little probability where the density is low.
        shift = law.error * np.where(is_light, np.sqrt(law.var()), width)
        moved = np.maximum(law.cdf(cuts + shift) - chances, chances - law.cdf(cuts - shift))
        error = np.maximum(np.minimum(law.error, moved), probability_error(law.error, chances))
    is_tested = _is_distinct(cuts)
    places = np.argwhere(is_tested)
    label_scales = np.where(is_light, width, 0) / 10
    yield events(
        variable,
        [
            f"P({names[i]} ≤ {with_enough_digits(cuts[level, i], label_scales[i], least=4)})"
            for level, i in places
        ],
        lambda draws: (values(draws)[:, :, None] <= cuts)[:, :, is_tested],
        chances[is_tested],
        resolution=rounding_bias[is_tested],
        reference_error=error[is_tested],
        meanings=[meaning_of_cdf(names[i], chances[level, i]) for level, i in places],
    )


def of_discrete(
    variable: str, law: Marginal, quantiles: np.ndarray, names: np.ndarray, values: FunctionOfDraws
) -> Iterator[Quantities]:
    """Yield every state of an element with a narrow law on the integers, and the quantiles of any other."""
    states = np.round(quantiles[0]) + np.arange(MOST_STATES)[:, None]
    chances = np.exp(law.log_density(states))
    is_on_integers = chances.sum(axis=0) > LEVELS[-1] - 2 * LEVELS[0]
    is_narrow = (quantiles[-1] - quantiles[0] < MOST_STATES) & is_on_integers
    is_tested_state = is_narrow & (states <= quantiles[-1])
    yield events(
        variable,
        [f"P({names[i]} = {states[state, i]:.15g})" for state, i in np.argwhere(is_tested_state)],
        lambda draws: (_snapped_to_integers(values(draws))[:, :, None] == states)[:, :, is_tested_state],
        chances[is_tested_state],
        reference_error=_cdf_error(law, chances[is_tested_state]),
    )

    is_tested_cut = ~is_narrow & _is_distinct(quantiles)
    places = np.argwhere(is_tested_cut)
    # A fraction may be rounded another way in the draws, so its cut lies just past it.
    cuts = quantiles + np.where(quantiles % 1, 1e-9 * np.abs(quantiles), 0)
    below = law.cdf(cuts)
    yield events(
        variable,
        [f"P({names[i]} ≤ {quantiles[level, i]:.15g})" for level, i in places],
        lambda draws: (values(draws)[:, :, None] <= cuts)[:, :, is_tested_cut],
        below[is_tested_cut],
        reference_error=_cdf_error(law, below[is_tested_cut]),
        meanings=[meaning_of_cdf(names[i], below[level, i]) for level, i in places],
    )


def _of_mean_ranks(
    variable: str,
    law: Marginal,
    span: np.ndarray,
    is_heavy: np.ndarray,
    names: np.ndarray,
    values: FunctionOfDraws,
) -> Quantities:
    """Return the rank of each heavy-tailed element: the share of some evenly spaced quantiles below it."""
    cuts, rounding_bias = _safe_cuts(law, law.ppf(_RANK_LEVELS[:, None]), span)
    below = law.cdf(cuts)
    chances = np.diff(below, axis=0, prepend=0, append=1)
    ranks = np.linspace(0, 1, len(chances))[:, None]
    mean = (chances * ranks).sum(axis=0)
    variance = (chances * (ranks - mean) ** 2).sum(axis=0)
    return Quantities(
        variable,
        [f"mean rank of {name}" for name in names[is_heavy]],
        lambda draws: (values(draws)[:, :, None] > cuts).mean(axis=2)[..., is_heavy],
        mean[is_heavy],
        variance[is_heavy],
        least_sd=LEAST_SD,
        resolution=rounding_bias.mean(axis=0)[is_heavy],
        reference_error=_cdf_error(law, below).mean(axis=0)[is_heavy],
        meanings=meanings(Aspect.LOCATION, names[is_heavy]),
    )


def _is_distinct(cuts: np.ndarray) -> np.ndarray:
    """Return whether each of some (level, element) cuts lies above the one before it."""
    return np.diff(cuts, axis=0, prepend=-np.inf) > 0


def _cdf_error(law: Marginal, chances: np.ndarray) -> np.ndarray:
    """Return a bound on the error of each of some probabilities under a marginal."""
    if law.sampling_errors:
        return probability_error(law.sampling_errors.chance, chances)
    return np.full(chances.shape, law.error)


def _safe_cuts(law: Marginal, cuts: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move some (level, element) cuts off the ends of the support, and past any atom.

    Return them, and the chance of a draw so near each that rounding decides its side. ``span`` is the width
    of each element's bulk.
    """
    ends = np.array(law.support(), float)
    gaps = np.fmax(np.minimum(_NEAREST_END * np.abs(ends), span / 1000), 2 * ULPS * np.spacing(np.abs(ends)))
    gaps = np.maximum(gaps, np.where(span > 1e10 * NEAREST_ZERO, NEAREST_ZERO, 1e-300))
    cuts = np.clip(cuts, ends[0] + gaps[0], ends[1] - gaps[1])
    margin = ULPS * np.spacing(np.abs(cuts))
    rounding_bias = law.cdf(cuts + margin) - law.cdf(cuts - margin)
    # A jump where there are digits to spare is an atom, as of a spike and a slab.
    is_atom = (rounding_bias > _LEAST_ATOM) & (span > 1e6 * margin)
    return np.where(is_atom, cuts + 1e3 * margin, cuts), np.where(is_atom, 0, rounding_bias)


def _snapped_to_integers(values: np.ndarray) -> np.ndarray:
    """Round any value that arithmetic has left a hair away from an integer, as in the sum of a simplex."""
    return np.where(np.abs(values - values.round()) <= INTEGER_TOLERANCE, values.round(), values)
