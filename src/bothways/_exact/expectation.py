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
from bothways._core.text import for_stdout, with_enough_digits
from bothways._exact.pareto import pareto_k

RISK = 1e-3  # The chance that any element is off by more than its error.

# How many draws are made.
_AIM_IN_PROBABILITY = 0.005  # The error that is aimed for in a probability.
_AIM_IN_SDS = 0.01  # The same for any other function, in its sds.
_PILOT_DRAWS = 2048
_PILOT_MARGIN = 1.2  # The pilot's sds are taken to be too small by this factor.
_CLUSTER_SIZE = 16  # A cluster has so many draws, or else one.
_COST_OF_CLUSTER = 2.0  # It costs about as much as so many independent draws.
_MIN_CLUSTERS = 1024  # These are always made, and more only within the next three limits.
_MAX_DRAWS = 2**19
_MAX_WORK = 4e9
_MAX_VALUES = 2**23  # Of the function, over all draws and elements.
_VALUES_AT_ONCE = 2**21  # Of the variables and the function, in one batch of draws.

# When a tail is too heavy.
# Values have a variance if Pareto's k is below 0.5. Its estimate is too noisy to refuse on less than this.
_MAX_PARETO_K = 0.6
_MAX_TAILS = 16  # Only so many elements are judged: those with the longest tails.
_MIN_TAIL_DRAWS = 100  # A tail with fewer draws is not judged.
_MIN_TAIL_LEVELS = 8  # A tail with fewer distinct values has no shape.
# Nor is one heavy unless so many of the largest values hold this share of the sum of squares.
_LARGEST_COUNT = 16
_SHARE_OF_LARGEST = 0.25

_ROUNDING = 1e-9  # A draw's value may change by this share when it is computed in another batch.
# The range of the values is trusted if at least so many clusters have one other than the median.
_MIN_UNUSUAL_CLUSTERS = 16
# Misplaced mass is taken to lie this many sds from the mean, unless the values have a smaller range.
_MISPLACED_SDS = 4.0


class LazyDraws(Mapping[str, np.ndarray]):
    """Some joint draws by name, each shaped (draw, ...). A variable is drawn when it is first asked for.

    Attributes
    ----------
    numbers, work
        How many numbers have been drawn so far, and the work that their clusters shared.
    """

    def __init__(self, names: list[str], draw_variable: Callable[[str], tuple[np.ndarray, float]]) -> None:
        """``draw_variable`` takes one of the ``names``, and returns its draws and their shared work."""
        self._names = names
        self._draw_variable = draw_variable
        self._drawn: dict[str, np.ndarray] = {}
        self.numbers = 0
        self.work = 0.0

    @classmethod
    def of(cls, drawn: Mapping[str, np.ndarray]) -> "LazyDraws":
        """Return the mapping for variables that have all been drawn already."""
        point = cls(list(drawn), lambda name: (drawn[name], 0.0))
        point.numbers = sum(values.size for values in drawn.values())
        return point

    def at(self, rows: np.ndarray) -> "LazyDraws":
        """Return the same variables at some of the draws, given by their indices."""
        return LazyDraws(self._names, lambda name: (self[name][rows], 0.0))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._drawn:
            if name not in self._names:
                raise _UnknownName(str(unknown("variable", name, self._names, where="point")))
            self._drawn[name], work = self._draw_variable(name)
            self.numbers += self._drawn[name].size
            self.work += work
        values = self._drawn[name]
        # A copy, since the function may change it in place. Small integers would wrap round.
        return values.astype(np.int64 if values.dtype.kind in "iu" else values.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


# Takes a generator, a count and a cluster size, and returns so many draws, in independent clusters.
ClusterDrawer = Callable[[np.random.Generator, int, int], LazyDraws]


class _UnknownName(BothwaysError, KeyError):
    """A name that is no variable. It is also a ``KeyError``, as ``Mapping.get`` needs."""

    __str__ = BothwaysError.__str__


class FunctionOfDraws(Protocol):
    """A user's function. It takes arrays by name, each shaped (draw, ...), and returns one like them."""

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
            shown = f"{with_enough_digits(self.value, self.error, least=2)} ± {self.error:.2g}"
        shown += f" ({1 - RISK:.1%} confidence, {self.draws:,} exact draws)"
        if np.isinf(self.error).any():
            shown += (
                "\nToo few draws differ from the rest to bound what rarer ones add. For a probability, "
                "return truth values; otherwise make the function a Deterministic."
            )
        return for_stdout(shown)


def expectation_of(function: FunctionOfDraws, draw: ClusterDrawer, draw_error: float) -> Expectation:
    """Return a function's mean and its bound. ``draw_error`` is the error of the draws, in probability."""
    if not callable(function):
        raise BothwaysError('expectation needs a function, such as lambda point: point["mu"] > 0')
    rng = np.random.default_rng(0)
    pilot_draws = draw(rng, _PILOT_DRAWS, _CLUSTER_SIZE)
    pilot_values = _evaluate(function, pilot_draws, _PILOT_DRAWS)
    _refuse_if_pooled(function, pilot_draws, pilot_values)
    element_count = max(pilot_values[0].size, 1)
    z = -special.ndtri(RISK / 4 / element_count)
    cluster_work = pilot_draws.work / _PILOT_DRAWS * _CLUSTER_SIZE
    clusters, cluster_size = _plan_clusters(pilot_values, z, draw_error, cluster_work)

    pilot_numbers = max(pilot_draws.numbers + pilot_values.size, 1)
    clusters_at_once = max(_VALUES_AT_ONCE * _PILOT_DRAWS // pilot_numbers // cluster_size, 1)
    batches = []
    for start in range(0, clusters, clusters_at_once):
        count = cluster_size * min(clusters_at_once, clusters - start)
        batches.append(_evaluate(function, draw(rng, count, cluster_size), count))
    values = np.concatenate(batches)

    means, errors = _means_and_errors(values, cluster_size, z, draw_error)
    shape = values.shape[1:]
    if not shape:
        return Expectation(float(means[0]), float(errors[0]), len(values))
    return Expectation(means.reshape(shape), errors.reshape(shape), len(values))


def _means_and_errors(
    values: np.ndarray, cluster_size: int, z: float, draw_error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of values shaped (draw, ...), and its bound, each shaped (element,).

    ``z`` is the number of standard errors in the confidence limit.
    """
    clusters = len(values) // cluster_size
    columns = values.reshape(len(values), -1).astype(float)
    means, sds, ranges = columns.mean(axis=0), columns.std(axis=0, ddof=1), np.ptp(columns, axis=0)
    _refuse_if_heavy(columns[::cluster_size], means, sds)
    is_event = _is_event(values)
    if is_event:
        ranges = np.ones_like(ranges)  # One that no draw showed may still happen.

    normal_limit = z * _cluster_sds(columns, cluster_size) / math.sqrt(clusters)
    bernstein_term = z**2 * ranges / clusters
    misplacement = np.where(sds > 0, np.minimum(ranges, _MISPLACED_SDS * sds + draw_error * ranges), ranges)
    errors = normal_limit + bernstein_term + draw_error * misplacement
    if not is_event:
        is_off_median = columns != np.median(columns, axis=0)
        unusual_clusters = is_off_median.reshape(clusters, cluster_size, -1).any(axis=1).sum(axis=0)
        errors[unusual_clusters < _MIN_UNUSUAL_CLUSTERS] = np.inf
    return means, errors


def _evaluate(function: FunctionOfDraws, point: Mapping[str, np.ndarray], count: int) -> np.ndarray:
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
    """Return whether values are truth values, or mixed zeros and ones. Zeros alone could have any scale."""
    return values.dtype == bool or bool(np.isin(values, (0, 1)).all() and values.any() and not values.all())


def _refuse_if_pooled(function: FunctionOfDraws, point: LazyDraws, values: np.ndarray) -> None:
    """Refuse a function whose value at one draw depends on the others, as after a mean with no axis."""
    spread = np.ptp(values.astype(float), axis=0)
    # The function is called again on three shuffled parts of the pilot. The shuffle shows up a running total,
    # a part that lacks the largest draw shows up a maximum, and the smallest part shows up a mean.
    shuffled = np.random.default_rng(0).permutation(_PILOT_DRAWS)
    for rows in np.split(shuffled, [_PILOT_DRAWS // 16 - 1, _PILOT_DRAWS // 2]):
        again = _evaluate(function, point.at(rows), len(rows))
        has_same_shape = again.shape[1:] == values.shape[1:]
        if not (has_same_shape and np.allclose(again, values[rows], rtol=_ROUNDING, atol=_ROUNDING * spread)):
            raise BothwaysError(
                "the function's value at one draw depends on the other draws, or is random. Reduce only over "
                "the later axes, as with axis=-1"
            )


def _cluster_sds(columns: np.ndarray, cluster_size: int) -> np.ndarray:
    """Return the sd of a cluster's mean, for values shaped (draw, element)."""
    return columns.reshape(len(columns) // cluster_size, cluster_size, -1).mean(axis=1).std(axis=0, ddof=1)


def _plan_clusters(
    pilot_values: np.ndarray, z: float, draw_error: float, cluster_work: float
) -> tuple[int, int]:
    """Return how many clusters reach the error aimed for, as far as they can be afforded, and their size.

    ``cluster_work`` is the work that the draws of one cluster share, which may be none.
    """
    columns = pilot_values.reshape(_PILOT_DRAWS, -1).astype(float)
    sds = columns.std(axis=0)
    varies = sds > 0
    is_event = _is_event(pilot_values)

    def clusters_needed(cluster_size: int) -> float:
        cluster_sds = _PILOT_MARGIN * _cluster_sds(columns, cluster_size)
        if is_event:
            aim = max(_AIM_IN_PROBABILITY - draw_error, _AIM_IN_PROBABILITY / 2)
            sd = min(cluster_sds.max(initial=0), 0.5)  # No indicator has a larger sd.
            return (z * sd / aim) ** 2 + 2 * z**2 / aim
        sd_ratio = min((cluster_sds[varies] / sds[varies]).max(), 1) if sds.any() else 1
        range_in_sds = (np.ptp(columns, axis=0)[varies] / sds[varies]).max(initial=0)
        return (z * sd_ratio / _AIM_IN_SDS) ** 2 + 2 * z**2 * range_in_sds / _AIM_IN_SDS

    cluster_size = 1
    if cluster_work and _COST_OF_CLUSTER * clusters_needed(_CLUSTER_SIZE) < clusters_needed(1):
        cluster_size = _CLUSTER_SIZE
    affordable = min(
        _MAX_WORK / max(cluster_work, 1),
        _MAX_VALUES / max(columns.shape[1], 1) / cluster_size,
        _MAX_DRAWS / cluster_size,
    )
    clusters = math.ceil(min(clusters_needed(cluster_size), affordable))
    return max(clusters, _MIN_CLUSTERS), cluster_size


def _refuse_if_heavy(columns: np.ndarray, means: np.ndarray, sds: np.ndarray) -> None:
    """Refuse values, shaped (draw, element), if the tail of an element is too heavy for a variance."""
    tail_lengths = np.abs(columns - means).max(axis=0, initial=0) / np.where(sds > 0, sds, np.inf)
    for element in np.argsort(-tail_lengths)[:_MAX_TAILS]:
        deviations = np.abs(columns[:, element] - np.median(columns[:, element]))
        levels, counts = np.unique(deviations[deviations > 0], return_counts=True)
        if counts.sum() < _MIN_TAIL_DRAWS or len(levels) < _MIN_TAIL_LEVELS:
            continue
        squares = np.sort(deviations / levels[-1]) ** 2
        if squares[-_LARGEST_COUNT:].sum() < _SHARE_OF_LARGEST * squares.sum():
            continue  # A step, as in a table of losses, would mislead the fit.
        # The fit is for a continuous law, so ties, as of a count, are spread down to the level below.
        deviations = np.interp(1 + np.arange(counts.sum()), np.r_[0, counts.cumsum()], np.r_[0, levels])
        if (k := pareto_k(deviations)) > _MAX_PARETO_K:
            raise Intractable(
                f"the function has so heavy a tail (Pareto k is {k:.2f}) that its mean may not exist, and "
                "draws cannot bound it. Ask for a probability, or make it a Deterministic"
            )
