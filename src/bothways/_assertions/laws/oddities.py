"""Faults that moments and quantiles cannot see: a few wild draws, fractional counts, and counts that skip.

Each is looked for in every element, and becomes a quantity only where the draws show a sign of it. All the
places that were looked at share alpha with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._core.draws import Draws, Grain
from bothways._core.findings import Aspect, Meaning
from bothways._core.marginal import Marginal
from bothways._core.quantities import NEAREST_ZERO, Quantities, Values, error_of_chance, events

STRETCHES = 200  # Of the draws. A chain that lingers far out has been there only once.
VISITS = np.array([1, 2, 4, 8, 16, 64])  # The numbers of stretches whose extremes are weighed.
MODULI = (2, 3, 5, 7)
_SURPRISING = 0.01  # The chance of right draws showing a sign anywhere, if they were independent.
_UNEVEN = 4.0  # In standard errors of independent draws.
_MOST_REMAINDERS = 8
_NEAR = 1e-6  # A draw may have been rounded by this much.
_LEAST_CHANCE, _MOST_ERROR = 1e-13, 1e-3  # Of a tail, as a cdf gives it.
_FARTHEST_COUNT = 1e5  # From the bulk. SciPy finds some cdfs by adding up every state on the way.
_LARGEST_WHOLE = 2**50


def of_oddities(
    variable: str,
    d: Marginal,
    bulk: np.ndarray,
    names: Sequence[str],
    values: Values,
    draws: Draws,
    print_precision: Grain,
) -> Iterator[Quantities]:
    """Whatever is odd about some elements with the laws ``d``, in draws rounded to ``print_precision``.

    ``bulk`` holds the quantiles of ``d`` at 0.001, 0.16, 0.5, 0.84 and 0.999.
    """
    rows = draws.resample(values(draws)).reshape(draws.count, -1)
    if not np.isfinite(rows).all():  # The judge says so.
        return
    yield from _wild(variable, d, names, values, rows, bulk, print_precision)
    if d.discrete:
        counts = (bulk % 1 == 0).all(axis=0) & (np.abs(rows).max(axis=0) < _LARGEST_WHOLE)
        yield from _fractions(variable, d, names, values, np.where(counts, rows, 0), print_precision)
        unrounded = print_precision.error(np.abs(rows).max(axis=0)) <= 0.5
        wide = bulk[3] - bulk[1] > 2
        yield from _remainders(variable, d, names, values, np.where(counts & unrounded & wide, rows, 0))


def highest(rows: np.ndarray) -> np.ndarray:
    """For each number of ``VISITS``, the value of each column that so many stretches of the rows reach."""
    starts = np.linspace(0, len(rows), min(STRETCHES, len(rows)), endpoint=False).astype(int)
    peaks = np.sort(np.maximum.reduceat(rows, starts), axis=0)[::-1]
    return peaks[np.minimum(VISITS, len(peaks)) - 1]


def _wild(
    variable: str,
    d: Marginal,
    names: Sequence[str],
    values: Values,
    rows: np.ndarray,
    bulk: np.ndarray,
    print_precision: Grain,
) -> Iterator[Quantities]:
    """The tail that the draws reached most against the odds."""
    outwards = np.array([1, -1])[:, None, None]
    cuts, span = outwards * np.array([highest(rows), highest(-rows)]), bulk[-1] - bulk[0]
    leeway = np.minimum(_NEAR * np.abs(cuts) + NEAREST_ZERO, np.maximum(span, d.discrete) / 1000)
    cuts = cuts - outwards * (leeway + print_precision.error(cuts) + 4 * np.spacing(np.abs(cuts)))
    if d.discrete:
        reach = _FARTHEST_COUNT + 10 * span
        cuts = np.clip(cuts, bulk[0] - reach, bulk[-1] + reach)
    tails = np.clip([1 - d.cdf(cuts[0]), d.cdf(cuts[1])], 0, 1)
    # Chebyshev's inequality holds where the error of a numerical cdf would swamp the tail.
    by_variance = 2 * d.var() / np.maximum(outwards * (cuts - d.mean()), 0) ** 2
    error = np.maximum(min(2 * d.error, _MOST_ERROR), error_of_chance(d.error, tails))
    limits = np.fmin(tails + error, by_variance) + _LEAST_CHANCE
    odds = np.nan_to_num(special.gammainc(VISITS[:, None], len(rows) * limits), nan=1)
    if odds.min() * odds.size > _SURPRISING:
        return
    side, _, i = worst = np.unravel_index(odds.argmin(), odds.shape)
    sign, cut, chance = outwards[side].item(), cuts[worst], min(tails[worst], limits[worst])
    found = events(
        variable,
        [f"P({names[i]} {'≥≤'[side]} {cut:.6g})"],
        lambda draws: sign * values(draws)[..., [i]] >= sign * cut,
        chance,
        reference_error=limits[worst] - chance,
        meanings=[Meaning(Aspect.TAIL, f"the {('upper', 'lower')[side]} tail of {names[i]}")],
    )
    yield replace(found, passed_over=odds.size - 1)


def _fractions(
    variable: str, d: Marginal, names: Sequence[str], values: Values, rows: np.ndarray, print_precision: Grain
) -> Iterator[Quantities]:
    """The first element with a draw between two whole numbers, where its law has nothing."""

    def off_by(values: np.ndarray) -> np.ndarray:
        return np.abs(values - values.round()) - _NEAR - 8 * np.spacing(np.abs(values))

    worst = np.take_along_axis(rows, off_by(rows).argmax(axis=0)[None], axis=0)[0]
    if not (fractional := off_by(worst) > 0).any():
        return
    near = np.minimum(print_precision.error(worst) + _NEAR, off_by(worst))
    if (impossible := fractional & (d.cdf(worst + near) == d.cdf(worst - near))).any():
        i = int(impossible.argmax())
        label = f"P({names[i]} is not a whole number)"
        meant = [Meaning(Aspect.SUPPORT, label)]
        yield events(
            variable, [label], lambda draws: off_by(values(draws)[..., [i]]) > 0, 0.0, meanings=meant
        )


def uneven_remainders(counts: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """The columns, moduli and remainders that are most uneven. Zeros, often inflated, do not count."""
    whole, is_counted = counts.round().astype(np.int64), counts != 0
    totals = np.maximum(is_counted.sum(axis=0), 1)
    cases, unevenness = [], []
    for modulus in MODULI:
        left = whole % modulus
        for remainder in range(modulus - (modulus == 2)):
            share = ((left == remainder) & is_counted).sum(axis=0) / totals
            cases.append((modulus, remainder))
            unevenness.append(np.abs(share * modulus - 1) * np.sqrt(totals / (modulus - 1)))
    scores = np.array(unevenness)
    for place in np.argsort(-scores, axis=None, kind="stable")[:_MOST_REMAINDERS]:
        case, column = np.unravel_index(place, scores.shape)
        if scores[case, column] > _UNEVEN:
            yield int(column), *cases[case]


def _remainders(
    variable: str, d: Marginal, names: Sequence[str], values: Values, rows: np.ndarray
) -> Iterator[Quantities]:
    for i, modulus, remainder in uneven_remainders(rows):
        yield Quantities(
            variable,
            [f"excess of {names[i]} = {remainder} mod {modulus}"],
            _excess(d.elements(np.array([i])), values, i, modulus, remainder),
            0.0,
            np.nan,
            least_sd=1.0,
            reference_error=d.error,
            passed_over=len(names) * sum(MODULI) // _MOST_REMAINDERS,
            meanings=[Meaning(Aspect.LOCATION, f"the chance of {names[i]} = {remainder} mod {modulus}")],
        )


def _excess(d: Marginal, values: Values, element: int, modulus: int, remainder: int) -> Values:
    """Whether a count has a remainder, less the chance of that among its ``modulus`` neighbours."""

    def excess(draws: Draws) -> np.ndarray:
        counts = values(draws)[..., [element]].round()
        starts, places = np.unique(counts - counts % modulus, return_inverse=True)
        logs = d.log_density((starts[:, None] + np.arange(modulus)).reshape(-1, 1)).reshape(-1, modulus)
        chances = special.softmax(logs, axis=1)[places.reshape(counts.shape), remainder]
        return np.nan_to_num((counts % modulus == remainder) - chances)

    return excess
