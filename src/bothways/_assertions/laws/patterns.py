"""Two-sample tests of dependence that no pair of elements shows: orthant probabilities and projections.

Modes can have the right weight in every marginal and every pair, and the wrong weight together. A faint
correlation can be lost in every pair, and still double the spread of a sum. So two kinds of event are tested:
that an odd number of some elements are high, and that a projection lies in its central half. If two samples
have one law, the share of each event differs between them by zero. No quantity has an exact mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bothways._assertions.laws.pairs import ElementFeature, TwoSamples, inner_range, is_constant
from bothways._core.draws import Draws
from bothways._core.errors import listing
from bothways._core.findings import Aspect, meanings
from bothways._core.quantities import Quantities, events, flat
from bothways._core.text import with_enough_digits

ElementNames = Mapping[str, Sequence[str]]  # For each variable, the names of its elements.

_MOST_TESTED = 8  # Of each kind. The rest share alpha with them.
_GROUP_SIZE = 10  # Elements, among which every subset is looked at.
_LEAST_VARIANCE = 0.04  # Of a parity of ±1, so that one which hardly varies does not look surprising.
_SLICES = 64  # Of equal mass, in the search for valleys.
_VALLEY = 6  # A slice is a valley if it is so many times wider than the usual one on either side.
_MOST_REACH = 4  # In sds. Clipping keeps a heavy tail from choosing the directions.
_HAIR = 1e-4  # In sds. More than single precision can move a projection.
_LEAST_WIDTH = 30  # Of a projection's central half, in rounding errors of the draws.
_VARIABLE = "dependence"


class _CutAt(IntEnum):
    """Where an element is cut into high and low. Elements are grouped in this order."""

    VALLEY = auto()
    STATE = auto()
    MEDIAN = auto()


class _Split(NamedTuple):
    """The event that one element is high."""

    cut_at: _CutAt
    is_high: ElementFeature


def valleys(ordered: np.ndarray) -> np.ndarray:
    """Return the places at which some sorted values thin out between two crowds.

    >>> valleys(np.r_[np.linspace(0, 1, 500), np.linspace(9, 10, 500)]).round()
    array([5.])
    """
    edges = ordered[np.arange(1, _SLICES) * len(ordered) // _SLICES]
    widths = np.diff(edges)
    places = []
    for i in 1 + np.flatnonzero(widths[1:-1] > _VALLEY * np.median(widths)):
        usual = np.median(widths[:i]), np.median(widths[i + 1 :])
        is_widest_nearby = widths[i] == widths[i - 1 : i + 2].max()
        if min(usual) > 0 and widths[i] > _VALLEY * max(usual) and is_widest_nearby:
            places.append((edges[i] + edges[i + 1]) / 2)
    return np.array(places)


def of_parities(names: ElementNames, fitting: Draws, samples: TwoSamples) -> list[Quantities]:
    """Return events that an odd number of some elements are high, for the subsets where samples differ most.

    Together, such parities fix the weight of every orthant. Elements are cut at a valley or else in half, as
    they lie in ``fitting``, and those with modes go first.
    """
    splits = []
    for name, elements in names.items():
        for element, label in enumerate(elements):
            ordered = np.sort(flat(fitting.posterior[name])[0, :, element]).astype(float)
            if not is_constant(ordered):
                splits.append(_split(name, element, label, ordered))
    splits.sort(key=lambda split: split.cut_at)

    scored: list[tuple[float, list[ElementFeature]]] = []
    candidates = 0
    for start in range(0, len(splits) - 1, _GROUP_SIZE):
        group = splits[start : start + _GROUP_SIZE]
        in_first, in_second = (_mean_parities(group, sample) for sample in samples)
        members = (np.arange(len(in_first))[:, None] >> np.arange(len(group))) & 1  # (subset, element)
        has_valley = members @ np.array([split.cut_at == _CutAt.VALLEY for split in group]) > 0
        # Two elements with no modes are left to the test of pairs.
        eligible = np.flatnonzero(members.sum(axis=1) >= np.where(has_valley, 2, 3))
        variances = np.maximum(1 - (in_first + in_second) ** 2 / 4, _LEAST_VARIANCE)
        surprise = np.abs(in_first - in_second) / np.sqrt(variances)
        candidates += len(eligible)
        for row in _most_surprising(eligible, surprise):
            scored.append((surprise[row], [group[i].is_high for i in np.flatnonzero(members[row])]))
    scored.sort(key=lambda entry: -entry[0])
    subsets = [subset for _, subset in scored[:_MOST_TESTED]]
    if not subsets:
        return []

    def is_odd(draws: Draws) -> np.ndarray:
        return np.stack([_is_odd(subset, draws) for subset in subsets], axis=-1)

    labels, subjects = [], []
    for subset in subsets:
        conditions = [feature.label for feature in subset]
        labels.append(f"P(an odd number of {', '.join(conditions)})")
        subjects.append(f"the dependence among {listing(conditions)}")
    parities = events(_VARIABLE, labels, is_odd, math.nan, meanings=meanings(Aspect.PATTERN, subjects))
    return [replace(parities, passed_over=candidates - len(subsets))]


def of_directions(
    names: ElementNames, fitting: Draws, samples: TwoSamples, *, principal: bool
) -> list[Quantities]:
    """Return events that a projection is central, for the directions along which samples differ most.

    The directions are each variable's sum and, if ``principal``, each principal axis of ``fitting``. Axes fit
    their own sample too well, so that must then be neither of those that are compared.
    """
    medians, scales = {}, {}
    for name in names:
        low, medians[name], high = np.quantile(
            flat(fitting.posterior[name])[0] * 1.0, [0.16, 0.5, 0.84], axis=0
        )
        scales[name] = np.where(high > low, (high - low) / 2, np.inf)
    sizes = [len(elements) for elements in names.values()]

    def standardised(draws: Draws) -> np.ndarray:
        """Return all elements, shaped (draw, element). Going chain by chain saves memory."""
        z = np.empty((draws.count, sum(sizes)), np.float32)
        for name, columns in zip(names, np.split(z, np.cumsum(sizes)[:-1], axis=1), strict=True):
            chains = flat(draws.posterior[name])
            for chain, rows in zip(chains, np.split(columns, draws.shape[0]), strict=True):
                rows[:] = ((chain - medians[name]) / scales[name]).clip(-_MOST_REACH, _MOST_REACH)
        return np.nan_to_num(z, copy=False)

    sums = np.repeat(np.diag(np.power(sizes, -0.5)), sizes, axis=1)[np.array(sizes) > 2]
    labels = [f"the sum of {name}" for name, size in zip(names, sizes, strict=True) if size > 2]
    axes = linalg.svd(standardised(fitting), full_matrices=False)[2] if principal else sums[:0]
    labels += [f"principal axis {k + 1}" for k in range(len(axes))]
    if not labels:
        return []
    directions = np.vstack([sums, axes], dtype=np.float32)

    first, second = (standardised(sample) @ directions.T for sample in samples)
    centres = (np.median(first, axis=0) + np.median(second, axis=0)) / 2
    first, second = np.abs(first - centres), np.abs(second - centres)
    # Just past the median, so that a value which many draws share counts whole, however it was computed.
    widths = np.median(np.vstack([first, second]), axis=0) + _HAIR
    rounding_errors = [
        (sample.print_precision[name].error(medians[name]) / scales[name]).max()
        for sample in samples
        for name in names
        if name in sample.print_precision
    ]
    eligible = np.flatnonzero(widths > 2 * _HAIR + _LEAST_WIDTH * max(rounding_errors, default=0))
    surprise = np.abs((first < widths).mean(axis=0) - (second < widths).mean(axis=0))
    chosen = np.sort(_most_surprising(eligible, surprise))
    if not len(chosen):
        return []
    projection, centre, width = directions[chosen].T, centres[chosen], widths[chosen]

    def is_central(draws: Draws) -> np.ndarray:
        return (np.abs(standardised(draws) @ projection - centre) < width).reshape(*draws.shape, -1)

    central = events(
        _VARIABLE,
        [f"P(central along {labels[k]})" for k in chosen],
        is_central,
        math.nan,
        meanings=meanings(Aspect.PATTERN, [f"the spread along {labels[k]}" for k in chosen]),
    )
    return [replace(central, passed_over=len(eligible) - len(chosen))]


def _most_surprising(eligible: np.ndarray, surprise: np.ndarray) -> np.ndarray:
    """Return those of some indices at which ``surprise`` is highest, the highest first."""
    return eligible[np.argsort(-surprise[eligible], kind="stable")[:_MOST_TESTED]]


def _split(name: str, element: int, label: str, ordered: np.ndarray) -> _Split:
    """Cut an element's sorted values near their middle: at a valley, between two states, or at the median."""
    median = ordered[len(ordered) // 2]
    low, high = inner_range(ordered[[0, -1]])
    if len(cuts := valleys(ordered)):
        cut_at = _CutAt.VALLEY
        cut = cuts[np.abs(ordered.searchsorted(cuts) - len(ordered) / 2).argmin()]
    elif (ordered % 1 == 0).all():
        cut_at = _CutAt.STATE
        cut = median + (0.5 if np.mean(ordered > median) > np.mean(ordered < median) else -0.5)
    else:
        cut_at = _CutAt.MEDIAN
        cut = np.clip(median + (high - low) * 1e-9, low, high)
    condition = f"{label} > {with_enough_digits(cut, float(high - low) / 100, least=3)}"
    return _Split(cut_at, ElementFeature(condition, name, element, partial(np.less, cut)))


def _is_odd(subset: Sequence[ElementFeature], draws: Draws) -> np.ndarray:
    return np.logical_xor.reduce([is_high.values(draws) for is_high in subset])


def _mean_parities(group: Sequence[_Split], sample: Draws) -> np.ndarray:
    """Return, for each subset of a group, the mean of 1 where an even number are high and -1 elsewhere.

    The bits of an index say which are in its subset. This is the Walsh-Hadamard transform of the orthants'
    shares of the sample.
    """
    orthants = np.sum([split.is_high.values(sample)[0] * 2**bit for bit, split in enumerate(group)], axis=0)
    shares = np.bincount(orthants, minlength=2 ** len(group)).reshape((2,) * len(group)) / sample.count
    return np.fft.fftn(shares).real.ravel()
