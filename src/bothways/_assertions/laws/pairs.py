"""The dependence of pairs of elements, on which two samples of one law must agree.

The quantities have no exact mean. The pairs that differ most are tested, and all the others share alpha.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._assertions.laws.marginals import MOST_STATES
from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import LEAST_SD, NEAREST_ZERO, Quantities, portions

MOST_PAIRS = 200
MOST_FEATURES = 20_000  # The work grows as the square of this.
CLOSE = 0.6  # The rank correlation past which the gap between two ranks says more than their product.
_ROWS_AT_ONCE = 250  # Of the table of pairs.
SAME = 1e-12  # Relative. Values that differ by less are one constant, computed in two ways.
# So near its lowest or highest value, a draw underflows or is rounded: absolutely at zero, else relatively.
_NEAREST_END = 1e-6

Sides = tuple[Draws, Draws]  # One chain each, of equal weights.


class Feature(NamedTuple):
    """A bounded function of one element, with a spread of about one."""

    words: str
    variable: str
    element: int
    of: Callable[[np.ndarray], np.ndarray]
    is_rank: bool = False

    def values(self, draws: Draws) -> np.ndarray:
        values = draws.posterior[self.variable]
        for place in np.unravel_index(self.element, values.shape[2:]):
            values = values[:, :, place]
        return self.of(values)


def thinned(draws: Draws, count: int) -> Draws:
    """One chain of so many draws, of equal weight."""
    rows = np.linspace(0, draws.count - 1, count).round().astype(int)
    places = np.unravel_index(rows[None], draws.shape)
    posterior = {name: values[places] for name, values in draws.resampled().posterior.items()}
    return Draws(posterior, print_precision=draws.print_precision)


def steady_range(ordered: np.ndarray) -> tuple[float, float]:
    """The range of some sorted values, less the ends at which two samplers may round them differently."""
    ends = ordered[[0, -1]]
    low, high = np.minimum(_NEAREST_END * np.abs(ends) + NEAREST_ZERO, (ends[1] - ends[0]) / 1000)
    return ends[0] + low, ends[1] - high


def is_constant(ordered: np.ndarray) -> np.ndarray:
    """Whether each row of sorted values is one number."""
    return ordered[..., -1] - ordered[..., 0] <= SAME * np.abs(ordered[..., 0])


def kinds(ordered: np.ndarray, *, has_states: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row of sorted values is tested by its states, and whether as a number.

    A few whole numbers may be counts or the indices of states, so they are both. A real constant is neither.
    """
    distinct = 1 + (np.diff(ordered) > 0).sum(axis=-1)
    is_counted = ((distinct <= MOST_STATES) & (ordered % 1 == 0).all(axis=-1)) | has_states
    return is_counted, np.where(is_counted, (distinct > 2) & (not has_states), ~is_constant(ordered))


def features_of(
    name: str, names: Sequence[str], states: Sequence[str], sample: np.ndarray
) -> Iterator[Feature]:
    """The states, the rank and the remoteness of each element, as a (draw, element) sample shows them."""
    for i, label in enumerate(names):
        ordered = np.sort(sample[:, i]).astype(float)
        is_counted, is_number = kinds(ordered, has_states=bool(states))
        if is_counted:
            for value in np.unique(ordered)[:-1]:  # The last says nothing more.
                state = states[int(value)] if states else format(value, ".15g")
                yield Feature(f"{label}={state}", name, i, partial(_sign, value))
        if is_number:
            ordered = ordered.clip(*steady_range(ordered))
            yield Feature(label, name, i, partial(_rank, ordered), is_rank=True)
            yield Feature(f"the spread of {label}", name, i, partial(_remoteness, ordered))


def of_pairs(features: Sequence[Feature], samples: Sides, most: int = MOST_PAIRS) -> list[Quantities]:
    """Products of two elements' features or, where two ranks move together, the gap between them."""
    refuse_if_many(len(features))
    if not features:
        return []
    tables = [np.empty((len(features), side.count), np.float32) for side in samples]
    for table, side in zip(tables, samples, strict=True):
        for row, feature in zip(table, features, strict=True):
            row[:] = feature.values(side)[0]
    ranks = np.array([feature.is_rank for feature in features])

    def surprise(rows: slice, columns: slice) -> np.ndarray:
        a, b = (table[rows] @ table[columns].T / table.shape[1] for table in tables)
        strength = np.abs(a + b) / 2
        close = ranks[rows, None] & ranks[columns] & (strength > CLOSE)
        # For close ranks, the difference is measured against what is left of their freedom.
        return np.abs(a - b) / np.where(close, 2 * np.maximum(1 - strength, 1e-3), 1)

    owners = np.unique([f"{f.element} {f.variable}" for f in features], return_inverse=True)[1]
    first, second, candidates = worst_pairs(surprise, owners, most)
    if not candidates:
        return []
    together = np.mean([(table[first] * table[second]).mean(axis=1) for table in tables], axis=0)
    signs = np.sign(together) * (ranks[first] & ranks[second] & (np.abs(together) > CLOSE))
    pairs = [(features[i], features[j], sign) for i, j, sign in zip(first, second, signs, strict=True)]
    runs = portions(len(pairs), int(owners.max() + 1) // 2)
    return [_tested(pairs[run], passed_over=(candidates - len(pairs)) * (run.start == 0)) for run in runs]


def refuse_if_many(features: int) -> None:
    if features > MOST_FEATURES:
        cause = f"over {MOST_FEATURES // 2:,} scalars make too many pairs to test their dependence"
        raise Untestable(cause, "Choose fewer with variables= (--variable).", Status.UNDECIDED)


def worst_pairs(
    surprise: Callable[[slice, slice], np.ndarray], groups: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The most surprising pairs from different groups, in order of place, and how many such pairs there are.

    ``surprise`` gives a block of the symmetric table of pairs, which is never held whole.
    """
    size, candidates = len(groups), 0
    places, scores = np.zeros(0, int), np.zeros(0)
    for start in range(0, size, _ROWS_AT_ONCE):
        rows, columns = slice(start, start + _ROWS_AT_ONCE), slice(start, size)
        apart = np.triu(groups[rows, None] != groups[columns])
        candidates += int(apart.sum())
        block = np.nan_to_num(surprise(rows, columns))
        i, j = np.nonzero(apart & (block > (scores[-1] if len(scores) == most else -1)))
        places, scores = np.append(places, (start + i) * size + start + j), np.append(scores, block[i, j])
        kept = np.argsort(-scores, kind="stable")[:most]
        places, scores = places[kept], scores[kept]
    first, second = np.divmod(np.sort(places), size)
    return first, second, candidates


def _tested(pairs: Sequence[tuple[Feature, Feature, float]], *, passed_over: int) -> Quantities:
    def values(draws: Draws) -> np.ndarray:
        both = ((a.values(draws), b.values(draws), sign) for a, b, sign in pairs)
        return np.stack([np.abs(x - sign * y) if sign else x * y for x, y, sign in both], axis=-1)

    return Quantities(
        "dependence",
        [f"{'rank gap' if sign else 'dependence'} of {a.words}, {b.words}" for a, b, sign in pairs],
        values,
        math.nan,
        math.nan,
        least_sd=np.array([LEAST_SD * (0.01 if sign else 1) for _, _, sign in pairs]),
        resolution=1e-9,
        passed_over=passed_over,
        meanings=[_meaning(*pair) for pair in pairs],
    )


def _meaning(a: Feature, b: Feature, sign: float) -> Meaning:
    """The gap between two ranks closes as their correlation nears ``sign``."""
    if not (a.is_rank and b.is_rank):
        return Meaning(Aspect.DEPENDENCE, f"the dependence between {a.words} and {b.words}")
    subject = f"the rank correlation of {a.words} and {b.words}"
    return (
        Meaning(Aspect.CLOSENESS, subject, sign=-int(sign)) if sign else Meaning(Aspect.CORRELATION, subject)
    )


def _sign(state: float, values: np.ndarray) -> np.ndarray:
    return 2.0 * (values == state) - 1


def _rank(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mid-rank among some sorted values, with mean 0 and variance 1."""
    values = np.clip(values, ordered[0], ordered[-1], dtype=float)
    places = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return (places / len(ordered) - 1) * math.sqrt(3)


def _remoteness(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return 2 * np.abs(_rank(ordered, values)) - math.sqrt(3)
