"""A two-sample test of the dependence between pairs of elements, by rank correlations and their like.

Each element has a few bounded features: its states, its rank, and its rank's distance from the middle. If two
samples have one law, the mean product of any two features differs between them by zero. This catches draws
whose marginals are right and whose dependence is wrong, as when columns were shuffled or a funnel was lost.

The quantities have no exact mean. The pairs that differ most are tested, and all the others share alpha.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._assertions.laws.quantiles import MOST_STATES
from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import LEAST_SD, NEAREST_ZERO, Quantities, portions

MOST_FEATURES = 20_000  # The work grows as the square of this.
SAME_RELATIVE = 1e-12  # Relative. Values that differ by less are one constant, computed in two ways.
_MOST_PAIRS = 200  # That are tested.
_CLOSE = 0.6  # The rank correlation past which the gap between two ranks says more than their product.
_LEAST_GAP_SD = LEAST_SD * 0.01  # The gap between two close ranks may rightly vary very little.
_ROWS_AT_ONCE = 250  # Of the table of pairs.
_NEAREST_END = 1e-6  # Relative. So near its lowest or highest value, a draw may have been rounded.

TwoSamples = tuple[Draws, Draws]  # The two samples: one chain each, of equal weights.


class ElementFeature(NamedTuple):
    """A bounded ``function`` of one element, by its flat index in a variable, with a spread of about one."""

    label: str
    variable: str
    element: int
    function: Callable[[np.ndarray], np.ndarray]
    is_rank: bool = False

    def values(self, draws: Draws) -> np.ndarray:
        """Return the feature at each draw, shaped (chain, draw)."""
        values = draws.posterior[self.variable]
        for index in np.unravel_index(self.element, values.shape[2:]):
            values = values[:, :, index]
        return self.function(values)


class _Pair(NamedTuple):
    """Two features. If they are ranks that move closely together, ``sign`` is their correlation's, else 0."""

    first: ElementFeature
    second: ElementFeature
    sign: float

    @property
    def label(self) -> str:
        kind = "rank gap" if self.sign else "dependence"
        return f"{kind} of {self.first.label}, {self.second.label}"

    @property
    def meaning(self) -> Meaning:
        both = f"{self.first.label} and {self.second.label}"
        if not (self.first.is_rank and self.second.is_rank):
            return Meaning(Aspect.DEPENDENCE, f"the dependence between {both}")
        subject = f"the rank correlation of {both}"
        if self.sign:  # The gap between two ranks closes as their correlation nears the sign.
            return Meaning(Aspect.CLOSENESS, subject, sign=-int(self.sign))
        return Meaning(Aspect.CORRELATION, subject)

    def values(self, draws: Draws) -> np.ndarray:
        """Return the gap between close ranks, or else the product of the features, shaped (chain, draw)."""
        first, second = self.first.values(draws), self.second.values(draws)
        return np.abs(first - self.sign * second) if self.sign else first * second


def thinned(draws: Draws, count: int) -> Draws:
    """Return one chain of ``count`` draws of equal weight, spaced evenly through all the chains."""
    rows = np.linspace(0, draws.count - 1, count).round().astype(int)
    places = np.unravel_index(rows[None], draws.shape)
    posterior = {name: values[places] for name, values in draws.resampled().posterior.items()}
    return Draws(posterior, print_precision=draws.print_precision)


def inner_range(ends: np.ndarray, relative: float = _NEAREST_END) -> tuple[np.ndarray, np.ndarray]:
    """Return limits just inside the lowest and highest values, which are the two rows of ``ends``.

    Past those limits a draw may have underflowed or been rounded, differently by each sampler. The margin is
    ``relative`` to the size of an end, absolute at zero, and at most a thousandth of the range.
    """
    margins = np.minimum(relative * np.abs(ends) + NEAREST_ZERO, (ends[1] - ends[0]) / 1000)
    return ends[0] + margins[0], ends[1] - margins[1]


def is_constant(ordered: np.ndarray) -> np.ndarray:
    """Return whether each row of sorted values is one number."""
    return ordered[..., -1] - ordered[..., 0] <= SAME_RELATIVE * np.abs(ordered[..., 0])


def element_kinds(ordered: np.ndarray, *, has_states: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row of sorted values is tested by its states, and whether as a number.

    A few whole numbers may be counts or the indices of states, so they are both. A real constant is neither.
    """
    distinct = 1 + (np.diff(ordered) > 0).sum(axis=-1)
    is_categorical = ((distinct <= MOST_STATES) & (ordered % 1 == 0).all(axis=-1)) | has_states
    is_number = np.where(is_categorical, (distinct > 2) & (not has_states), ~is_constant(ordered))
    return is_categorical, is_number


def features_of(
    name: str, names: Sequence[str], states: Sequence[str], sample: np.ndarray
) -> Iterator[ElementFeature]:
    """Yield the states, the rank and the remoteness of each element, fitted to a (draw, element) sample."""
    for element, label in enumerate(names):
        ordered = np.sort(sample[:, element]).astype(float)
        is_categorical, is_number = element_kinds(ordered, has_states=bool(states))
        if is_categorical:
            for value in np.unique(ordered)[:-1]:  # The last says nothing more.
                state = states[int(value)] if states else format(value, ".15g")
                yield ElementFeature(f"{label}={state}", name, element, partial(_signed_indicator, value))
        if is_number:
            ordered = ordered.clip(*inner_range(ordered[[0, -1]]))
            yield ElementFeature(label, name, element, partial(_rank, ordered), is_rank=True)
            yield ElementFeature(f"the spread of {label}", name, element, partial(_remoteness, ordered))


def of_pairs(
    features: Sequence[ElementFeature], samples: TwoSamples, most: int = _MOST_PAIRS
) -> list[Quantities]:
    """Return quantities for the ``most`` pairs of features, from two elements, on which samples differ most.

    Each is the product of the features or, where two ranks move together, the gap between them.
    """
    refuse_if_many(len(features))
    if not features:
        return []
    tables = [np.empty((len(features), sample.count), np.float32) for sample in samples]
    for table, sample in zip(tables, samples, strict=True):
        for row, feature in zip(table, features, strict=True):
            row[:] = feature.values(sample)[0]
    is_rank = np.array([feature.is_rank for feature in features])

    def surprise(rows: slice, columns: slice) -> np.ndarray:
        in_first, in_second = (table[rows] @ table[columns].T / table.shape[1] for table in tables)
        strength = np.abs(in_first + in_second) / 2
        is_close = is_rank[rows, None] & is_rank[columns] & (strength > _CLOSE)
        # For close ranks, the difference is measured against what is left of their freedom.
        return np.abs(in_first - in_second) / np.where(is_close, 2 * np.maximum(1 - strength, 1e-3), 1)

    keys = [f"{feature.element} {feature.variable}" for feature in features]
    elements = np.unique(keys, return_inverse=True)[1]
    first, second, candidates = worst_pairs(surprise, elements, most)
    if not candidates:
        return []
    correlations = np.mean([(table[first] * table[second]).mean(axis=1) for table in tables], axis=0)
    signs = np.sign(correlations) * (is_rank[first] & is_rank[second] & (np.abs(correlations) > _CLOSE))
    pairs = [_Pair(features[i], features[j], sign) for i, j, sign in zip(first, second, signs, strict=True)]
    return [
        _quantities(pairs[run], passed_over=candidates - len(pairs) if run.start == 0 else 0)
        for run in portions(len(pairs), int(elements.max() + 1) // 2)
    ]


def refuse_if_many(features: int) -> None:
    """Raise ``Untestable`` if so many features, at two to a scalar, make too many pairs."""
    if features > MOST_FEATURES:
        cause = f"over {MOST_FEATURES // 2:,} scalars make too many pairs to test their dependence"
        raise Untestable(cause, "Choose fewer with variables= (--variable).", Status.UNDECIDED)


def worst_pairs(
    surprise: Callable[[slice, slice], np.ndarray], groups: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Find the ``most`` surprising pairs whose members are in different ``groups``.

    Return the indices of their first and second members, in order of place, and how many pairs they were
    chosen from. ``surprise`` gives a block of the symmetric table of pairs, which is never held whole.
    """
    size = len(groups)
    candidates = 0
    places, scores = np.zeros(0, int), np.zeros(0)  # Of the worst so far. A place is flat in the table.
    for start in range(0, size, _ROWS_AT_ONCE):
        rows, columns = slice(start, start + _ROWS_AT_ONCE), slice(start, size)
        is_candidate = np.triu(groups[rows, None] != groups[columns])
        candidates += int(is_candidate.sum())
        block = np.nan_to_num(surprise(rows, columns))
        score_to_beat = scores[-1] if len(scores) == most else -1
        i, j = np.nonzero(is_candidate & (block > score_to_beat))
        places = np.append(places, (start + i) * size + start + j)
        scores = np.append(scores, block[i, j])
        kept = np.argsort(-scores, kind="stable")[:most]
        places, scores = places[kept], scores[kept]
    first, second = np.divmod(np.sort(places), size)
    return first, second, candidates


def _quantities(pairs: Sequence[_Pair], *, passed_over: int) -> Quantities:
    return Quantities(
        "dependence",
        [pair.label for pair in pairs],
        lambda draws: np.stack([pair.values(draws) for pair in pairs], axis=-1),
        math.nan,
        math.nan,
        least_sd=np.array([_LEAST_GAP_SD if pair.sign else LEAST_SD for pair in pairs]),
        resolution=1e-9,
        passed_over=passed_over,
        meanings=[pair.meaning for pair in pairs],
    )


def _signed_indicator(state: float, values: np.ndarray) -> np.ndarray:
    """Return 1 where a value is the state, and -1 elsewhere."""
    return 2.0 * (values == state) - 1


def _rank(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's mid-rank among some sorted ones, scaled to a mean of 0 and a variance of 1."""
    values = np.clip(values, ordered[0], ordered[-1], dtype=float)
    places = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return (places / len(ordered) - 1) * math.sqrt(3)


def _remoteness(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return how far each value's rank is from the middle, scaled to a mean of 0 and a variance of 1."""
    return 2 * np.abs(_rank(ordered, values)) - math.sqrt(3)
