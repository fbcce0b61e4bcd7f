"""The posterior expectation of a user's function, from exact draws.

A pilot shows how many draws are needed and how many can be afforded, and fresh ones give the value. Its
bound is a normal confidence limit, plus Bernstein's term for what is too rare to have shown, plus the error
of the draws themselves. A generalised Pareto law, fitted to the largest values, confirms a finite variance.
Bernstein's term takes the range of the values seen for that of the function. Unless it is an event, a
function that is nearly always the same has shown no range, and so gets no bound.

In a hierarchy, most of a draw's cost is in conditioning on the outer variables. So draws may come in
independent *clusters* that share those, and the bound then rests on the clusters' means.

Reference: Maurer and Pontil, "Empirical Bernstein bounds and sample variance penalization" (2009).
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special

from bothways._core.errors import BothwaysError, Intractable, unknown
from bothways._core.text import for_stdout, resolved
from bothways._exact.pareto import pareto_k

RISK = 1e-3  # The chance that any element is off by more than its error.
# The error that is aimed for: in a probability, and otherwise in sds of the function.
_AIM_OF_CHANCE, _AIM_IN_SDS = 0.005, 0.01
# The pilot has so many draws, and its sds are taken to be too small by this factor.
_PILOT, _PILOT_MARGIN = 2048, 1.2
# The value has at least so many clusters, and at most so many draws.
_FEWEST, _MOST = 1024, 2**19
# A cluster has so many draws, or else one. It costs about as much as so many independent ones.
_CLUSTER, _COST_OF_CLUSTER = 16, 2.0
# More than the fewest are made only as far as this much work, and this many values, pay for.
_MOST_WORK, _MOST_VALUES = 4e9, 2**23
_VALUES_AT_ONCE = 2**21
# Values have a variance if Pareto's k is below 0.5. Its estimate is too noisy to refuse on less than this.
_HEAVIEST_TAIL = 0.6
# A tail is judged if at least so many draws lie in it, and only in so many elements with the longest ones.
_LEAST_TAIL, _MOST_TAILS = 100, 16
_FEWEST_LEVELS = 8  # A tail with fewer distinct values has no shape.
# Nor is one heavy unless so many of the largest values hold this share of the sum of squares.
_LARGEST, _SHARE_OF_LARGEST = 16, 0.25
# The range of the values is trusted if at least so many clusters have one other than the median.
_FEWEST_UNUSUAL = 16
# Misplaced mass is taken to lie this many sds from the mean, unless the values have a smaller range.
_LEVERAGE = 4.0


class Point(Mapping[str, np.ndarray]):
    """Some joint draws by name, each shaped (draw, ...). A variable is found when it is first asked for.

    Attributes
    ----------
    numbers, work
        How many numbers have been drawn so far, and the work that their clusters shared.
    """

    def __init__(self, names: list[str], find: Callable[[str], tuple[np.ndarray, float]]) -> None:
        self._names, self._find = names, find
        self._found: dict[str, np.ndarray] = {}
        self.numbers, self.work = 0, 0.0

    @classmethod
    def of(cls, drawn: Mapping[str, np.ndarray]) -> "Point":
        """Return one whose variables have all been drawn."""
        point = cls(list(drawn), lambda name: (drawn[name], 0.0))
        point.numbers = sum(values.size for values in drawn.values())
        return point

    def at(self, rows: np.ndarray) -> "Point":
        """Return some of its draws."""
        return Point(self._names, lambda name: (self[name][rows], 0.0))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._found:
            if name not in self._names:
                raise _UnknownName(str(unknown("variable", name, self._names, where="point")))
            self._found[name], work = self._find(name)
            self.numbers, self.work = self.numbers + self._found[name].size, self.work + work
        values = self._found[name]
        # A copy, since the function may change it in place. Small integers would wrap round.
        return values.astype(np.int64 if values.dtype.kind in "iu" else values.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


# Given a generator, a count and a size, returns so many draws. Clusters of that size are independent.
PointOf = Callable[[np.random.Generator, int, int], Point]


class _UnknownName(BothwaysError, KeyError):
    __str__ = BothwaysError.__str__


class Function(Protocol):
    def __call__(self, point: Mapping[str, np.ndarray], /) -> Any: ...


@dataclass(frozen=True, repr=False)
class Expectation:
    """The posterior mean of a function.

    Attributes
    ----------
    value
        A float, or an array if the function gives one for each draw.
    error
        An absolute bound of the same shape. It holds for all elements at once, with 99.9% confidence.
        It is infinite where a function that is not an event was nearly always the same.
    draws
        How many draws it rests on.
    """

    value: Any
    error: Any
    draws: int

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            shown = f"{np.array2string(self.value, precision=4)} ± {np.max(self.error):.2g}"
        else:
            shown = f"{resolved(self.value, self.error, least=2)} ± {self.error:.2g}"
        shown += f" ({1 - RISK:.1%} confidence, {self.draws:,} exact draws)"
        if np.isinf(self.error).any():
            shown += (
                "\nToo few draws differ from the rest to bound what rarer ones add. For a probability, "
                "return truth values; otherwise make the function a Deterministic."
            )
        return for_stdout(shown)


def expectation_of(function: Function, point_of: PointOf, draw_error: float) -> Expectation:
    """Return a function's mean. ``draw_error`` bounds the error of the draws, in probability."""
    if not callable(function):
        raise BothwaysError('expectation needs a function, such as lambda point: point["mu"] > 0')
    rng = np.random.default_rng(0)
    first = point_of(rng, _PILOT, _CLUSTER)
    pilot = _values(function, first, _PILOT)
    _refuse_if_pooled(function, first, pilot)
    multiple = -special.ndtri(RISK / 4 / max(pilot[0].size, 1))
    clusters, size = _design(pilot, multiple, draw_error, first.work / _PILOT * _CLUSTER)
    step = max(_VALUES_AT_ONCE * _PILOT // max(first.numbers + pilot.size, 1) // size, 1)
    counts = [size * min(step, clusters - start) for start in range(0, clusters, step)]
    values = np.concatenate([_values(function, point_of(rng, count, size), count) for count in counts])

    columns = values.reshape(len(values), -1).astype(float)
    means, sds, ranges = columns.mean(axis=0), columns.std(axis=0, ddof=1), np.ptp(columns, axis=0)
    _refuse_if_heavy(columns[::size], means, sds)
    if is_event := _is_event(values):
        ranges = np.ones_like(ranges)  # One that no draw showed may still happen.
    errors = multiple * _cluster_sds(columns, size) / math.sqrt(clusters) + multiple**2 * ranges / clusters
    misplaced = np.where(sds > 0, np.minimum(ranges, _LEVERAGE * sds + draw_error * ranges), ranges)
    errors += draw_error * misplaced
    if not is_event:
        is_unusual = (columns != np.median(columns, axis=0)).reshape(clusters, size, -1).any(axis=1)
        errors[is_unusual.sum(axis=0) < _FEWEST_UNUSUAL] = np.inf
    if not (shape := values.shape[1:]):
        return Expectation(float(means[0]), float(errors[0]), len(values))
    return Expectation(means.reshape(shape), errors.reshape(shape), len(values))


def _values(function: Function, point: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Return a function's values at some draws, shaped (draw, ...)."""
    values = np.asarray(function(point))
    if values.dtype.kind not in "biuf":
        raise BothwaysError(f"the function must return real numbers or truth values, not {values.dtype}")
    if values.shape[:1] != (count,):
        raise BothwaysError(
            f"the function returned shape {values.shape} for {count:,} draws. Each variable has the draws "
            'along its first axis, and so must the result: write point["b"][..., 0], and reduce with axis=-1'
        )
    if not np.isfinite(values).all():
        raise Intractable("the function is NaN or infinite at some draws of the posterior")
    return values


def _is_event(values: np.ndarray) -> bool:
    """Return whether they are truth values, or else zeros and ones. Zeros alone could be on any scale."""
    return values.dtype == bool or bool(np.isin(values, (0, 1)).all() and values.any() and not values.all())


def _refuse_if_pooled(function: Function, point: Point, values: np.ndarray) -> None:
    """Refuse a function whose value at one draw depends on the others, as after a mean with no axis."""
    spread = np.ptp(values.astype(float), axis=0)
    # A shuffle shows a running total. One part lacks the largest draw, and the least has a mean of its own.
    for rows in np.split(np.random.default_rng(0).permutation(_PILOT), [_PILOT // 16 - 1, _PILOT // 2]):
        again = _values(function, point.at(rows), len(rows))
        if again.shape[1:] != values.shape[1:] or not np.allclose(again, values[rows], 1e-9, 1e-9 * spread):
            raise BothwaysError(
                "the function's value at one draw depends on the other draws, or is random. Reduce only over "
                "the later axes, as with axis=-1"
            )


def _cluster_sds(columns: np.ndarray, size: int) -> np.ndarray:
    """Return the sd of a cluster's mean, for values shaped (draw, element)."""
    return columns.reshape(len(columns) // size, size, -1).mean(axis=1).std(axis=0, ddof=1)


def _design(pilot: np.ndarray, multiple: float, draw_error: float, work: float) -> tuple[int, int]:
    """Return how many clusters reach the aim, as far as that can be afforded, and the size of each.

    ``work`` is that of one cluster, which is nothing if its draws share none.
    """
    columns = pilot.reshape(_PILOT, -1).astype(float)
    sds, is_chance = columns.std(axis=0), _is_event(pilot)

    def needed(size: int) -> float:
        spread = _PILOT_MARGIN * _cluster_sds(columns, size)
        if not is_chance:
            share = min((spread[sds > 0] / sds[sds > 0]).max(), 1) if sds.any() else 1
            reach = (np.ptp(columns, axis=0)[sds > 0] / sds[sds > 0]).max(initial=0)
            return (multiple * share / _AIM_IN_SDS) ** 2 + 2 * multiple**2 * reach / _AIM_IN_SDS
        room = max(_AIM_OF_CHANCE - draw_error, _AIM_OF_CHANCE / 2)
        return (multiple * min(spread.max(initial=0), 0.5) / room) ** 2 + 2 * multiple**2 / room

    size = _CLUSTER if work and _COST_OF_CLUSTER * needed(_CLUSTER) < needed(1) else 1
    affordable = min(_MOST_WORK / max(work, 1), _MOST_VALUES / max(columns.shape[1], 1) / size, _MOST / size)
    return max(math.ceil(min(needed(size), affordable)), _FEWEST), size


def _refuse_if_heavy(columns: np.ndarray, means: np.ndarray, sds: np.ndarray) -> None:
    """Refuse values, shaped (draw, element), if the tail of an element is too heavy for a variance."""
    lengths = np.abs(columns - means).max(axis=0, initial=0) / np.where(sds > 0, sds, np.inf)
    for element in np.argsort(-lengths)[:_MOST_TAILS]:
        sizes = np.abs(columns[:, element] - np.median(columns[:, element]))
        levels, counts = np.unique(sizes[sizes > 0], return_counts=True)
        if counts.sum() < _LEAST_TAIL or len(levels) < _FEWEST_LEVELS:
            continue
        squares = np.sort(sizes / levels[-1]) ** 2
        if squares[-_LARGEST:].sum() < _SHARE_OF_LARGEST * squares.sum():
            continue  # A step, as in a table of losses, would mislead the fit.
        # The fit is for a continuous law, so ties, as of a count, are spread down to the level below.
        sizes = np.interp(1 + np.arange(counts.sum()), np.r_[0, counts.cumsum()], np.r_[0, levels])
        if (k := pareto_k(sizes)) > _HEAVIEST_TAIL:
            raise Intractable(
                f"the function has so heavy a tail (Pareto k is {k:.2f}) that its mean may not exist, and "
                "draws cannot bound it. Ask for a probability, or make it a Deterministic"
            )
