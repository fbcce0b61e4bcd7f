"""That two samplers draw from one posterior, and the quantities on which they must then agree.

Cuts, centres and ranks come from both sides' draws together, so neither side is the reference. The quantities
have no exact mean: the judge compares their means on the two sides.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._assertions.laws import pairs, patterns
from bothways._assertions.laws.marginals import (
    HEAVIEST_FOR_MEAN,
    HEAVIEST_FOR_VARIANCE,
    LEVELS,
    TWO_POINT_KURTOSIS,
    ULPS,
)
from bothways._assertions.laws.oddities import MODULI
from bothways._assertions.laws.pairs import SAME_RELATIVE, TwoSamples
from bothways._core.assertion import Assertion, ByDraws, Part
from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.findings import Aspect, meaning_of_cdf, meanings, meanings_of_variances
from bothways._core.quantities import LEAST_SD, FunctionOfDraws, Quantities, events, flat
from bothways._core.text import with_enough_digits

POOLED = 2000  # Draws from each side, from which the cuts and the ranks are taken.
_ELEMENTS_AT_ONCE = 64  # Of one variable, to bound the memory of one evaluation.
_UNEVEN = 5  # Standard errors of independent draws. Shares of multiples that differ by more are tested.


def of_same_law(labels: patterns.ElementNames, states: patterns.ElementNames, second: Draws) -> Assertion:
    """Assert that the judged draws have the marginals and the dependence of ``second``.

    ``labels`` names the elements of each variable, and ``states`` the states of those that have some.
    The judge must be given ``second`` too.
    """

    def quantities(first: Draws) -> Iterator[Quantities]:
        samples = pairs.thinned(first, POOLED), pairs.thinned(second, POOLED)
        for name, element_labels in labels.items():
            yield from _of_marginals(name, np.array(element_labels, object), states.get(name, ()), samples)
        yield from _of_dependence(labels, states, samples)

    return Assertion("that a and b have one law", Part.POSTERIOR, ByDraws(quantities))


def _of_marginals(
    name: str, labels: np.ndarray, states: Sequence[str], samples: TwoSamples
) -> Iterator[Quantities]:
    """Yield the quantities that test the marginal of each element of one variable."""
    for start in range(0, len(labels), _ELEMENTS_AT_ONCE):
        places = np.arange(start, min(start + _ELEMENTS_AT_ONCE, len(labels)))
        pooled = np.concatenate([_elements(name, places, side) for side in samples])
        ordered = np.sort(pooled.reshape(-1, len(places)).T)  # Shaped (element, draw).
        is_counted, is_number = pairs.element_kinds(ordered, has_states=bool(states))
        is_constant = ~is_counted & ~is_number
        if is_counted.any():
            yield _of_states(name, labels, places[is_counted], ordered[is_counted], states)
        if is_constant.any():
            values = partial(_elements, name, places[is_constant])
            yield _of_constants(name, labels[places[is_constant]], values, ordered[is_constant, 0])
        if is_number.any():
            values = partial(_elements, name, places[is_number])
            yield from _of_numbers(name, labels[places[is_number]], values, Empirical(pooled[..., is_number]))
            yield from _of_multiples(name, labels[places[is_number]], values, samples)


def _of_dependence(
    labels: patterns.ElementNames, states: patterns.ElementNames, samples: TwoSamples
) -> list[Quantities]:
    """Return the quantities that test how the elements of all variables go together."""
    pooled = Draws({name: np.hstack([flat(side.posterior[name]) for side in samples]) for name in labels})
    features = [
        feature
        for name, elements in labels.items()
        for feature in pairs.features_of(name, elements, states.get(name, ()), pooled.posterior[name][0])
    ]
    quantities = pairs.of_pairs(features, samples)
    if features and all(np.isfinite(values).all() for values in pooled.posterior.values()):
        quantities += patterns.of_parities(labels, pooled, samples)
        quantities += patterns.of_directions(labels, pooled, samples, principal=False)
    return quantities


def _of_states(
    name: str, labels: np.ndarray, places: np.ndarray, pooled: np.ndarray, states: Sequence[str]
) -> Quantities:
    """Return the chance of each value that the elements at ``places`` take in (element, draw) values."""
    names, elements, values = [], [], []
    for place, row in zip(places, pooled, strict=True):
        for value in np.unique(row):
            state = states[int(value)] if states else format(value, ".15g")
            names.append(f"P({labels[place]}={state})")
            elements.append(place)
            values.append(value)
    return _events(name, names, lambda draws: flat(draws.posterior[name])[..., elements] == np.array(values))


def _of_constants(
    name: str, labels: np.ndarray, values: FunctionOfDraws, constants: np.ndarray
) -> Quantities:
    """Return the chance that each element has the one value that the pooled draws show."""
    names = [f"P({label}={constant:.10g})" for label, constant in zip(labels, constants, strict=True)]
    slack = SAME_RELATIVE * np.abs(constants)
    return _events(name, names, lambda draws: np.abs(values(draws) - constants) <= 2 * slack)


def _of_numbers(
    name: str, labels: np.ndarray, values: FunctionOfDraws, law: Empirical
) -> Iterator[Quantities]:
    """Yield the moments that each element's tails allow, and its CDF at quantiles of the pooled ``law``."""
    mean, kurtosis = law.mean(), law.kurtosis()
    has_mean = kurtosis <= HEAVIEST_FOR_MEAN
    has_variance = (kurtosis <= HEAVIEST_FOR_VARIANCE) & (kurtosis > TWO_POINT_KURTOSIS)
    unknown = partial(Quantities, name, mean=math.nan, variance=math.nan)
    yield unknown(
        [f"mean of {label}" for label in labels[has_mean]],
        lambda draws: values(draws)[..., has_mean],
        resolution=ULPS * np.spacing(np.abs(mean[has_mean])),
        meanings=meanings(Aspect.MEAN, labels[has_mean]),
    )
    yield unknown(
        [f"variance of {label}" for label in labels[has_variance]],
        lambda draws: (values(draws) - mean)[..., has_variance] ** 2,
        meanings=meanings_of_variances(labels[has_variance], mean[has_variance]),
    )
    yield unknown(
        [f"mean rank of {label}" for label in labels[~has_mean]],
        lambda draws: law.cdf(values(draws))[..., ~has_mean],
        least_sd=LEAST_SD,
        meanings=meanings(Aspect.LOCATION, labels[~has_mean]),
    )
    cuts = law.ppf(LEVELS[:, None])  # Shaped (level, element).
    width = cuts[4] - cuts[2]
    is_distinct = np.diff(cuts, axis=0, prepend=-np.inf) > 0
    # Just past the draw at each cut, so that a value which many draws share counts in full, however computed.
    past_cuts = cuts + np.minimum(SAME_RELATIVE * np.abs(cuts), width / 1e6)
    tested = np.argwhere(is_distinct)
    names = [
        f"P({labels[i]} ≤ {with_enough_digits(cuts[level, i], width[i] / 20, least=4)})"
        for level, i in tested
    ]
    below = _events(name, names, lambda draws: (values(draws)[:, :, None] <= past_cuts)[:, :, is_distinct])
    yield replace(below, meanings=[meaning_of_cdf(labels[i], LEVELS[level]) for level, i in tested])


def _of_multiples(
    name: str, labels: np.ndarray, values: FunctionOfDraws, samples: TwoSamples
) -> Iterator[Quantities]:
    """Yield the chance that a count is an integer or a multiple of one, where the sides look most unlike."""
    if any(name in side.print_precision and side.print_precision[name].decimals < 0 for side in samples):
        return
    first, second = (values(side)[0] for side in samples)
    is_count = (first % 1 == 0).all(axis=0) | (second % 1 == 0).all(axis=0)
    if not is_count.any():
        return
    moduli = np.array([1, *MODULI])
    shares = [(side % moduli[:, None, None] == 0).mean(axis=1) for side in (first, second)]
    pooled = (shares[0] + shares[1]) / 2  # Shaped (modulus, element).
    scores = is_count * np.abs(shares[0] - shares[1]) / np.sqrt(2 * pooled * (1 - pooled) / POOLED + 1e-9)
    if scores.max() > _UNEVEN:
        row, element = np.unravel_index(scores.argmax(), scores.shape)
        modulus = moduli[row]
        kind = "whole number" if modulus == 1 else f"multiple of {modulus}"
        names = [f"P({labels[element]} is a {kind})"]
        event = _events(name, names, lambda draws: values(draws)[..., [element]] % modulus == 0)
        yield replace(event, passed_over=scores.size - 1)


def _elements(name: str, places: np.ndarray, draws: Draws) -> np.ndarray:
    """Return some elements of a variable as floats, shaped (chain, draw, element)."""
    return np.asarray(flat(draws.posterior[name])[..., places], float)


def _events(variable: str, names: Sequence[str], values: FunctionOfDraws) -> Quantities:
    """Return the indicators of events whose probabilities are unknown."""
    return events(variable, names, values, math.nan)
