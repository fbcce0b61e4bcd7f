"""Dependence that no pair of elements shows, on which two samples of one law must agree.

Modes can have the right weight in every marginal and every pair, and the wrong weight together. A faint
correlation can be lost in every pair, and still double the spread of a sum. No quantity has an exact mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bothways._assertions.laws.pairs import Feature, Sides, is_constant, steady_range
from bothways._core.draws import Draws
from bothways._core.errors import listing
from bothways._core.findings import Aspect, meanings
from bothways._core.quantities import Quantities, events, flat
from bothways._core.text import resolved

Names = Mapping[str, Sequence[str]]  # Of the elements of each variable.

MOST_TESTED = 8  # Of each kind. The rest share alpha with them.
_TOGETHER = 10  # Elements, among which every subset is looked at.
_SLICES = 64  # Of equal mass, in the search for valleys.
_VALLEY = 6  # How many times wider than the usual slice on either side.
_MOST_REACH = 4  # In sds. Clipping keeps a heavy tail from choosing the directions.
_VARIABLE = "dependence"


def valleys(ordered: np.ndarray) -> np.ndarray:
    """The places at which some sorted values thin out between two crowds.

    >>> valleys(np.r_[np.linspace(0, 1, 500), np.linspace(9, 10, 500)]).round()
    array([5.])
    """
    edges = ordered[np.arange(1, _SLICES) * len(ordered) // _SLICES]
    widths, found = np.diff(edges), []
    for i in 1 + np.flatnonzero(widths[1:-1] > _VALLEY * np.median(widths)):
        usual = np.median(widths[:i]), np.median(widths[i + 1 :])
        if min(usual) > 0 and widths[i] > _VALLEY * max(usual) and widths[i] == widths[i - 1 : i + 2].max():
            found.append((edges[i] + edges[i + 1]) / 2)
    return np.array(found)


def of_parities(names: Names, fitting: Draws, samples: Sides) -> list[Quantities]:
    """Whether an odd number of some elements are high. Together, these fix the weight of every orthant.

    Elements are cut at a valley or else in half, as they lie in ``fitting``, and those with modes go first.
    """
    cut = [
        found
        for name, labels in names.items()
        for i, label in enumerate(labels)
        if (found := _halves(name, i, label, np.sort(flat(fitting.posterior[name])[0, :, i]).astype(float)))
    ]
    cut.sort(key=lambda each: each[0])
    halves, has_valley = [feature for _, feature in cut], np.array([kind == 0 for kind, _ in cut])
    subsets, candidates = [], 0
    for start in range(0, len(halves) - 1, _TOGETHER):
        group = halves[start : start + _TOGETHER]
        a, b = (_parities(group, side) for side in samples)
        members = np.arange(len(a))[:, None] >> np.arange(len(group)) & 1
        # Two elements with no modes are left to the test of pairs.
        several = np.flatnonzero(
            members.sum(axis=1) + (members @ has_valley[start : start + _TOGETHER] > 0) > 2
        )
        surprise = np.abs(a - b) / np.sqrt(np.maximum(1 - (a + b) ** 2 / 4, 0.04))
        candidates += len(several)
        for k in several[np.argsort(-surprise[several], kind="stable")[:MOST_TESTED]]:
            subsets.append((surprise[k], [group[i] for i in np.flatnonzero(members[k])]))
    chosen = [subset for _, subset in sorted(subsets, key=lambda each: -each[0])[:MOST_TESTED]]

    def is_odd(draws: Draws) -> np.ndarray:
        return np.stack([np.logical_xor.reduce([f.values(draws) for f in subset]) for subset in chosen], -1)

    labels = [f"P(an odd number of {', '.join(f.words for f in subset)})" for subset in chosen]
    subjects = [f"the dependence among {listing(f.words for f in subset)}" for subset in chosen]
    parities = events(_VARIABLE, labels, is_odd, math.nan, meanings=meanings(Aspect.PATTERN, subjects))
    return [replace(parities, passed_over=candidates - len(chosen))] * bool(chosen)


def of_directions(names: Names, fitting: Draws, samples: Sides, *, principal: bool) -> list[Quantities]:
    """The spread of each variable's sum and, if ``principal``, along each principal axis of ``fitting``.

    Axes fit their own sample too well, so that must then be neither of those that are compared.
    """
    bulk = {n: np.quantile(flat(fitting.posterior[n])[0] * 1.0, [0.16, 0.5, 0.84], axis=0) for n in names}
    scales = {n: np.where(high > low, (high - low) / 2, np.inf) for n, (low, _, high) in bulk.items()}
    sizes = [len(labels) for labels in names.values()]

    def standard(draws: Draws) -> np.ndarray:
        z = np.empty((draws.count, sum(sizes)), np.float32)
        for name, part in zip(names, np.split(z, np.cumsum(sizes)[:-1], axis=1), strict=True):
            for chain, rows in zip(flat(draws.posterior[name]), np.split(part, draws.shape[0]), strict=True):
                rows[:] = ((chain - bulk[name][1]) / scales[name]).clip(-_MOST_REACH, _MOST_REACH)
        return np.nan_to_num(z, copy=False)

    sums = np.repeat(np.diag(np.power(sizes, -0.5)), sizes, axis=1)[np.array(sizes) > 2]
    labels = [f"the sum of {name}" for name, size in zip(names, sizes, strict=True) if size > 2]
    axes = linalg.svd(standard(fitting), full_matrices=False)[2] if principal else sums[:0]
    labels += [f"principal axis {k + 1}" for k in range(len(axes))]
    if not labels:
        return []
    directions = np.vstack([sums, axes], dtype=np.float32)
    a, b = (standard(side) @ directions.T for side in samples)
    centres = (np.median(a, axis=0) + np.median(b, axis=0)) / 2
    a, b = np.abs(a - centres), np.abs(b - centres)
    # Just past the cut, so that a value which many draws share counts whole, however it was computed.
    widths = np.median(np.vstack([a, b]), axis=0) + 1e-4
    coarse = [
        s.print_precision[n].error(bulk[n][1]) / scales[n]
        for s in samples
        for n in names
        if n in s.print_precision
    ]
    usable = np.flatnonzero(widths > 2e-4 + 30 * max((each.max() for each in coarse), default=0))
    surprise = np.abs((a < widths).mean(axis=0) - (b < widths).mean(axis=0))
    chosen = np.sort(usable[np.argsort(-surprise[usable], kind="stable")[:MOST_TESTED]])
    along, centre, width = directions[chosen].T, centres[chosen], widths[chosen]

    def is_central(draws: Draws) -> np.ndarray:
        return (np.abs(standard(draws) @ along - centre) < width).reshape(*draws.shape, -1)

    meant = meanings(Aspect.PATTERN, [f"the spread along {labels[k]}" for k in chosen])
    found = events(
        _VARIABLE, [f"P(central along {labels[k]})" for k in chosen], is_central, math.nan, meanings=meant
    )
    return [replace(found, passed_over=len(usable) - len(chosen))] * bool(len(chosen))


def _halves(name: str, element: int, label: str, ordered: np.ndarray) -> tuple[int, Feature] | None:
    """Whether an element is high, and its place in the queue: valleys, then states, then the rest."""
    if is_constant(ordered):
        return None
    middle, (low, high) = ordered[len(ordered) // 2], steady_range(ordered)
    if len(cuts := valleys(ordered)):
        kind, cut = 0, cuts[np.abs(ordered.searchsorted(cuts) - len(ordered) / 2).argmin()]
    elif (ordered % 1 == 0).all():
        kind, cut = 1, middle + (0.5 if np.mean(ordered > middle) > np.mean(ordered < middle) else -0.5)
    else:
        kind, cut = 2, np.clip(middle + (high - low) * 1e-9, low, high)
    words = f"{label} > {resolved(cut, (high - low) / 100, least=3)}"
    return kind, Feature(words, name, element, partial(np.less, cut))


def _parities(group: Sequence[Feature], sample: Draws) -> np.ndarray:
    """For each subset of some halves, by its bits, the mean of 1 for an even number and -1 for an odd one."""
    orthants = np.sum([feature.values(sample)[0] * 2**i for i, feature in enumerate(group)], axis=0)
    shares = np.bincount(orthants, minlength=2 ** len(group)).reshape((2,) * len(group)) / sample.count
    return np.fft.fftn(shares).real.ravel()
