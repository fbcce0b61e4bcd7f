"""Tests for faults that moments and quantiles cannot see: outliers, fractional counts, and counts that skip.

The extremes of the draws are held against the marginal's tail probabilities, and a count's remainders modulo
small primes against its probabilities. In right draws, the share that is fractional and the excess of any
remainder are zero. These catch a rare numerical failure, counts that were averaged, and a proposal that moves
only in twos.

Each is looked for in every element, and becomes a quantity only where the draws show a sign of it. All the
places that were looked at share alpha with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._core.draws import Draws, PrintPrecision
from bothways._core.findings import Aspect, Meaning
from bothways._core.marginal import Marginal
from bothways._core.quantities import NEAREST_ZERO, FunctionOfDraws, Quantities, events, probability_error

STRETCHES = 200  # The draws are cut into so many. A chain that lingers far out has been there only once.
MODULI = (2, 3, 5, 7)
_VISITS = np.array([1, 2, 4, 8, 16, 64])  # The numbers of stretches whose extremes are weighed.
_SURPRISING = 0.01  # The chance of right draws showing a sign anywhere, if they were independent.
_UNEVEN = 4.0  # A remainder is followed up if its share is off by so many independent standard errors.
_MOST_REMAINDERS = 8  # That are followed up.
_NEAR = 1e-6  # A draw may have been rounded by this much.
_LEAST_CHANCE = 1e-13  # A cdf cannot show a tail to be rarer than this.
_MOST_ERROR = 1e-3  # The most of a law's stated error that is added to a tail's chance as it stands.
_FARTHEST_COUNT = 1e5  # From the bulk. SciPy finds some cdfs by adding up every state on the way.
_LARGEST_COUNT = 2**50  # Much further, a double cannot tell an integer from its neighbours.


def of_oddities(
    variable: str,
    law: Marginal,
    bulk: np.ndarray,
    names: Sequence[str],
    values: FunctionOfDraws,
    draws: Draws,
    print_precision: PrintPrecision,
) -> Iterator[Quantities]:
    """Yield a quantity for each sign of a fault in some elements' draws, rounded to ``print_precision``.

    ``bulk`` holds the quantiles of ``law`` at 0.001, 0.16, 0.5, 0.84 and 0.999, shaped (level, element).
    """
    rows = draws.resample(values(draws)).reshape(draws.count, -1)
    if not np.isfinite(rows).all():  # The judge reports that.
        return
    yield from _of_outliers(variable, law, names, values, rows, bulk, print_precision)
    if not law.discrete:
        return
    # An element that a test does not suit has its draws set to zero, in which nothing is odd.
    largest = np.abs(rows).max(axis=0)
    is_count = (bulk % 1 == 0).all(axis=0) & (largest < _LARGEST_COUNT)
    yield from _of_fractions(variable, law, names, values, np.where(is_count, rows, 0), print_precision)
    has_all_digits = print_precision.error(largest) <= 0.5
    is_wide = bulk[3] - bulk[1] > 2
    wide_counts = np.where(is_count & has_all_digits & is_wide, rows, 0)
    yield from _of_remainders(variable, law, names, values, wide_counts)


def uneven_remainders(counts: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield the column, modulus and remainder of the most uneven shares in some (draw, column) counts.

    Zeros are often inflated, so they are left out.
    """
    integers = counts.round().astype(np.int64)
    is_counted = counts != 0
    totals = np.maximum(is_counted.sum(axis=0), 1)
    cases, unevenness = [], []
    for modulus in MODULI:
        remainders = integers % modulus
        # The share of odd counts says no more than that of even ones.
        for remainder in range(1 if modulus == 2 else modulus):
            share = ((remainders == remainder) & is_counted).sum(axis=0) / totals
            cases.append((modulus, remainder))
            unevenness.append(np.abs(share * modulus - 1) * np.sqrt(totals / (modulus - 1)))
    z_scores = np.array(unevenness)
    for place in np.argsort(-z_scores, axis=None, kind="stable")[:_MOST_REMAINDERS]:
        case, column = np.unravel_index(place, z_scores.shape)
        if z_scores[case, column] > _UNEVEN:
            yield int(column), *cases[case]


def _highest_reached(rows: np.ndarray) -> np.ndarray:
    """Return, for each number in ``_VISITS``, the value of each column that so many stretches reach."""
    starts = np.linspace(0, len(rows), min(STRETCHES, len(rows)), endpoint=False).astype(int)
    peaks = np.sort(np.maximum.reduceat(rows, starts), axis=0)[::-1]
    return peaks[np.minimum(_VISITS, len(peaks)) - 1]


def _of_outliers(
    variable: str,
    law: Marginal,
    names: Sequence[str],
    values: FunctionOfDraws,
    rows: np.ndarray,
    bulk: np.ndarray,
    print_precision: PrintPrecision,
) -> Iterator[Quantities]:
    """Yield the tail that the (draw, element) ``rows`` reached most against the odds, if that is surprising.

    Cuts and chances are shaped (side, visits, element), with the upper side first.
    """
    outwards = np.array([1, -1])[:, None, None]
    cuts = outwards * np.array([_highest_reached(rows), _highest_reached(-rows)])
    span = bulk[-1] - bulk[0]
    least_span = 1 if law.discrete else 0
    leeway = np.minimum(_NEAR * np.abs(cuts) + NEAREST_ZERO, np.maximum(span, least_span) / 1000)
    cuts = cuts - outwards * (leeway + print_precision.error(cuts) + 4 * np.spacing(np.abs(cuts)))
    if law.discrete:
        reach = _FARTHEST_COUNT + 10 * span
        cuts = np.clip(cuts, bulk[0] - reach, bulk[-1] + reach)

    tails = np.clip([1 - law.cdf(cuts[0]), law.cdf(cuts[1])], 0, 1)
    # Chebyshev's inequality holds where the error of a numerical cdf would swamp the tail.
    chebyshev = 2 * law.var() / np.maximum(outwards * (cuts - law.mean()), 0) ** 2
    error = np.maximum(min(2 * law.error, _MOST_ERROR), probability_error(law.error, tails))
    upper_bounds = np.fmin(tails + error, chebyshev) + _LEAST_CHANCE
    # The Poisson probability of at least so many visits.
    p_values = np.nan_to_num(special.gammainc(_VISITS[:, None], len(rows) * upper_bounds), nan=1)
    if p_values.min() * p_values.size > _SURPRISING:
        return

    worst = np.unravel_index(p_values.argmin(), p_values.shape)
    side, _, element = worst
    sign, relation, tail = (1, "≥", "upper") if side == 0 else (-1, "≤", "lower")
    cut = cuts[worst]
    chance = min(tails[worst], upper_bounds[worst])
    beyond = events(
        variable,
        [f"P({names[element]} {relation} {cut:.6g})"],
        lambda draws: sign * values(draws)[..., [element]] >= sign * cut,
        chance,
        reference_error=upper_bounds[worst] - chance,
        meanings=[Meaning(Aspect.TAIL, f"the {tail} tail of {names[element]}")],
    )
    yield replace(beyond, passed_over=p_values.size - 1)


def _of_fractions(
    variable: str,
    law: Marginal,
    names: Sequence[str],
    values: FunctionOfDraws,
    rows: np.ndarray,
    print_precision: PrintPrecision,
) -> Iterator[Quantities]:
    """Yield the event of a value between two integers, for the first element with one that its law denies."""
    worst = np.take_along_axis(rows, _off_integer(rows).argmax(axis=0)[None], axis=0)[0]
    is_fractional = _off_integer(worst) > 0
    if not is_fractional.any():
        return
    margin = np.minimum(print_precision.error(worst) + _NEAR, _off_integer(worst))
    is_impossible = is_fractional & (law.cdf(worst + margin) == law.cdf(worst - margin))
    if is_impossible.any():
        element = int(is_impossible.argmax())
        label = f"P({names[element]} is not a whole number)"
        yield events(
            variable,
            [label],
            lambda draws: _off_integer(values(draws)[..., [element]]) > 0,
            0.0,
            meanings=[Meaning(Aspect.SUPPORT, label)],
        )


def _off_integer(values: np.ndarray) -> np.ndarray:
    """Return each value's distance from an integer, less what rounding can explain."""
    return np.abs(values - values.round()) - _NEAR - 8 * np.spacing(np.abs(values))


def _of_remainders(
    variable: str, law: Marginal, names: Sequence[str], values: FunctionOfDraws, rows: np.ndarray
) -> Iterator[Quantities]:
    """Yield the excess of each remainder whose share of the (draw, element) ``rows`` looks uneven."""
    for element, modulus, remainder in uneven_remainders(rows):
        event = f"{names[element]} = {remainder} mod {modulus}"
        yield Quantities(
            variable,
            [f"excess of {event}"],
            _excess(law.elements(np.array([element])), values, element, modulus, remainder),
            0.0,
            np.nan,
            least_sd=1.0,
            reference_error=law.error,
            passed_over=len(names) * sum(MODULI) // _MOST_REMAINDERS,
            meanings=[Meaning(Aspect.LOCATION, f"the chance of {event}")],
        )


def _excess(
    law: Marginal, values: FunctionOfDraws, element: int, modulus: int, remainder: int
) -> FunctionOfDraws:
    """Return the indicator that a count has a remainder, less the chance of that given its quotient."""

    def excess(draws: Draws) -> np.ndarray:
        counts = values(draws)[..., [element]].round()
        starts, places = np.unique(counts - counts % modulus, return_inverse=True)
        neighbours = starts[:, None] + np.arange(modulus)
        log_chances = law.log_density(neighbours.reshape(-1, 1)).reshape(-1, modulus)
        chances = special.softmax(log_chances, axis=1)[places.reshape(counts.shape), remainder]
        return np.nan_to_num((counts % modulus == remainder) - chances)

    return excess
