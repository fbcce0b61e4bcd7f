"""The quantities on which two samplers must agree, if they draw from one posterior.

Cuts, centres and ranks come from both sides' draws together, so neither side is the reference. The quantities
have no exact mean.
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
from bothways._assertions.laws.oddities import MODULI, STRETCHES
from bothways._assertions.laws.pairs import SAME, Sides
from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.findings import Aspect, meanings, of_cdf, of_variances
from bothways._core.quantities import LEAST_SD, Quantities, Values, events, flat
from bothways._core.text import resolved

POOLED = 2000  # Draws from each side, from which the cuts and the ranks are taken.
_TOGETHER = 64  # Elements of one variable, to bound the memory of one evaluation.
_UNEVEN = 5  # In standard errors of independent draws.
_TAIL = 40  # The highest peaks of one side, from which its tail is extended.
_LEAST_TAIL_INDEX = 0.1  # About a normal's. A bounded or a discrete tail may show none.


def of_variable(name: str, names: Sequence[str], states: Sequence[str], samples: Sides) -> list[Quantities]:
    """The quantities that test each element's marginal."""
    quantities: list[Quantities] = []
    labels = np.array(names, object)
    for start in range(0, len(names), _TOGETHER):
        places = np.arange(start, min(start + _TOGETHER, len(names)))
        pooled = np.concatenate([_elements(name, places, side) for side in samples])
        rows = np.sort(pooled.reshape(-1, len(places)).T)
        counted, smooth = pairs.kinds(rows, has_states=bool(states))
        fixed = ~counted & ~smooth
        if counted.any():
            cells = [
                (i, v) for i, row in zip(places[counted], rows[counted], strict=True) for v in np.unique(row)
            ]
            quantities.append(_of_states(name, labels, cells, states))
        if fixed.any():
            values, slack = partial(_elements, name, places[fixed]), SAME * np.abs(rows[fixed, 0])
            quantities.append(_of_constants(name, labels[places[fixed]], values, rows[fixed, 0], slack))
        if smooth.any():
            values = partial(_elements, name, places[smooth])
            quantities += _of_numbers(name, labels[places[smooth]], values, Empirical(pooled[..., smooth]))
            quantities += _of_multiples(name, labels[places[smooth]], values, samples)
    return [q for q in quantities if len(q.names)]


def of_dependence(names: patterns.Names, states: patterns.Names, samples: Sides) -> list[Quantities]:
    """The quantities that test how the elements of all variables go together."""
    pooled = Draws({name: np.hstack([flat(side.posterior[name]) for side in samples]) for name in names})
    features = [
        feature
        for name, elements in names.items()
        for feature in pairs.features_of(name, elements, states.get(name, ()), pooled.posterior[name][0])
    ]
    found = pairs.of_pairs(features, samples)
    if all(np.isfinite(values).all() for values in pooled.posterior.values()) and features:
        found += patterns.of_parities(names, pooled, samples)
        found += patterns.of_directions(names, pooled, samples, principal=False)
    return found


def wild(
    name: str, names: Sequence[str], own: Draws, other: Draws, tolerance: float
) -> Iterator[tuple[float, str, float]]:
    """Yield each element whose own sd is too large: the chance of its tail, its name, its farthest draw.

    Both sides have equal weights. If they have one law, each of the farthest peaks is from either side by
    chance, so a geometric number lie beyond all of the other side's. In a power-law tail the logs of their
    excesses are exponential, and therefore so is their sum. Its scale is Hill's estimate from the other side.
    """
    ours, theirs = (flat(side.posterior[name]).reshape(side.count, -1) for side in (own, other))
    share = own.count / (own.count + other.count)
    for i, label in enumerate(names):
        centre = np.median(theirs[:, i].astype(float))
        a, b = ours[:, i] - centre, theirs[:, i] - centre
        if not np.std(a) > (1 + tolerance) * np.std(b):
            continue
        least = 1.0 if (b % 1 == 0).all() else max(np.abs(b).mean(), 1e-6 * abs(centre), 1e-300)
        tail = np.log(np.maximum(_peaks(b)[-_TAIL - 1 :], least))
        index = max((tail[1:] - tail[0]).mean(), _LEAST_TAIL_INDEX)
        excess = (np.log(np.maximum(_peaks(a), least)) - tail[-1]).clip(min=0).sum()
        chance = share * (1 + (1 - share) * excess / index / _TAIL) ** -_TAIL
        yield chance, label, ours[np.abs(a).argmax(), i]


def _peaks(values: np.ndarray) -> np.ndarray:
    """Return the largest size in each stretch of some draws, in rising order."""
    starts = np.linspace(0, len(values), min(STRETCHES, len(values)), endpoint=False).astype(int)
    return np.sort(np.maximum.reduceat(np.abs(values), starts))


def _of_multiples(name: str, names: np.ndarray, values: Values, samples: Sides) -> Iterator[Quantities]:
    """How often a count is whole, or a multiple of a small number, where the sides look most unlike."""
    if any(name in side.print_precision and side.print_precision[name].decimals < 0 for side in samples):
        return
    moduli, (a, b) = np.array([1, *MODULI]), (values(side)[0] for side in samples)
    if not (counts := (a % 1 == 0).all(axis=0) | (b % 1 == 0).all(axis=0)).any():
        return
    first, second = ((side % moduli[:, None, None] == 0).mean(axis=1) for side in (a, b))
    middle = (first + second) / 2
    scores = counts * np.abs(first - second) / np.sqrt(2 * middle * (1 - middle) / POOLED + 1e-9)
    if scores.max() > _UNEVEN:
        k, i = np.unravel_index(scores.argmax(), scores.shape)
        label = f"P({names[i]} is a {f'multiple of {moduli[k]}' if k else 'whole number'})"
        found = _event(name, [label], lambda draws: values(draws)[..., [i]] % moduli[k] == 0)
        yield replace(found, passed_over=scores.size - 1)


def _elements(name: str, places: np.ndarray, draws: Draws) -> np.ndarray:
    return np.asarray(flat(draws.posterior[name])[..., places], float)


def _event(variable: str, names: Sequence[str], values: Values) -> Quantities:
    return events(variable, names, values, math.nan)


def _of_numbers(name: str, names: np.ndarray, values: Values, law: Empirical) -> Iterator[Quantities]:
    mean, kurtosis, cuts = law.mean(), law.kurtosis(), law.ppf(LEVELS[:, None])
    light, even = (
        kurtosis <= HEAVIEST_FOR_MEAN,
        (kurtosis <= HEAVIEST_FOR_VARIANCE) & (kurtosis > TWO_POINT_KURTOSIS),
    )
    unknown = partial(Quantities, name, mean=math.nan, variance=math.nan)
    print_precision = ULPS * np.spacing(np.abs(mean))
    yield unknown(
        [f"mean of {n}" for n in names[light]],
        lambda d: values(d)[..., light],
        resolution=print_precision[light],
        meanings=meanings(Aspect.MEAN, names[light]),
    )
    yield unknown(
        [f"variance of {n}" for n in names[even]],
        lambda d: (values(d) - mean)[..., even] ** 2,
        meanings=of_variances(names[even], mean[even]),
    )
    if not light.all():
        yield unknown(
            [f"mean rank of {n}" for n in names[~light]],
            lambda d: law.cdf(values(d))[..., ~light],
            least_sd=LEAST_SD,
            meanings=meanings(Aspect.LOCATION, names[~light]),
        )
    # Just past the draw at each cut, so that a value which many draws share counts whole, however computed.
    width = cuts[4] - cuts[2]
    shown, past = (
        np.diff(cuts, axis=0, prepend=-np.inf) > 0,
        cuts + np.minimum(SAME * np.abs(cuts), width / 1e6),
    )
    labels = [
        f"P({names[i]} ≤ {resolved(cuts[k, i], width[i] / 20, least=4)})" for k, i in np.argwhere(shown)
    ]
    below = _event(name, labels, lambda draws: (values(draws)[:, :, None] <= past)[:, :, shown])
    yield replace(below, meanings=[of_cdf(names[i], LEVELS[k]) for k, i in np.argwhere(shown)])


def _of_constants(
    name: str, names: np.ndarray, values: Values, centre: np.ndarray, slack: np.ndarray
) -> Quantities:
    labels = [f"P({each}={value:.10g})" for each, value in zip(names, centre, strict=True)]
    return _event(name, labels, lambda draws: np.abs(values(draws) - centre) <= 2 * slack)


Cells = Sequence[tuple[int, float]]  # An element, and a value that it takes.


def _cell(names: np.ndarray, cell: tuple[int, float], states: Sequence[str]) -> str:
    return f"{names[cell[0]]}={states[int(cell[1])] if states else format(cell[1], '.15g')}"


def _of_states(name: str, names: np.ndarray, cells: Cells, states: Sequence[str]) -> Quantities:
    places, values = map(np.array, zip(*cells, strict=True))
    labels = [f"P({_cell(names, cell, states)})" for cell in cells]
    return _event(name, labels, lambda draws: flat(draws.posterior[name])[..., places] == values)
