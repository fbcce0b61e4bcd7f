"""Running totals of weighted draws, kept apart for each replicate, and the standard errors that they give.

A figure is a ratio of two totals. Its standard error comes from the spread of the replicates' residuals, by
the delta method. Values are shaped (draw, element).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bothways._exact.compound import LawFamily, methods_of
from bothways._exact.graph.grids import REPLICATES
from bothways._exact.graph.posterior.laws import (
    FiniteLaw,
    Histogram,
    Mixture,
    PosteriorLaw,
    component_moments,
)
from bothways._exact.graph.posterior.laws.comparison import DISCRETE_UNIT, NORMAL_WIDTH, TAIL_UNIT

# Probabilities and quantiles are judged at these levels.
LEVELS = np.array([0.05, 0.12, 0.25, 0.4, 0.5, 0.6, 0.75, 0.88, 0.95])
# A histogram has knots at these quantiles of its first draws, and halfway between.
_TAIL_LEVELS = np.array([0, 1e-5, 1e-4, 5e-4, 2e-3, 4e-3])
_KNOT_LEVELS = np.concatenate([_TAIL_LEVELS, np.arange(1, 120) / 120, 1 - _TAIL_LEVELS[::-1]])
# It has more at these quantiles of the same draws without their weights, which reach farther.
_FAR_LEVELS = np.array([0, 3e-4, 1e-3, 3e-3, 1e-2, 0.99, 0.997, 0.999, 0.9997, 1])
KNOTS = 2 * (len(_KNOT_LEVELS) + len(_FAR_LEVELS))
# The density at a quantile is taken over this much probability, and from its steeper side if the other is
# this many times less so. It counts as at least this, in sds: where it is lower, the quantile is not bounded.
_CHORD, _GAP, _LEAST_DENSITY = 0.015, 1.5, 0.1
# A discrete variable's sd is judged in units of at least a fair coin's, since a rare state leaves it loose.
_COIN_SD = 0.5
_SIDES = np.array([-1, 0, 1])
# Finding a law or its errors makes about so many copies of the totals that it reads.
_COPIES = 6
_HUGE = 1e70  # Its fourth power is a double.


class Tally(ABC):
    """The totals for a law. They are taken about the centre of the first draws, in units of their spread."""

    _least_sd = 0.0

    def __init__(self, means: np.ndarray, weights: np.ndarray) -> None:
        self._weights = np.zeros(REPLICATES)
        lower, self._centre, upper = _quantiles(means, weights, np.array([0.16, 0.5, 0.84])).T
        self._spread = np.where(upper > lower, upper - lower, 1)
        self._powers = np.zeros((4, REPLICATES, means.shape[1]))

    @property
    def numbers_kept(self) -> int:
        """How many it holds, with the copies that its law makes, of those that grow with the draws."""
        return 0

    @abstractmethod
    def add(self, parameters: Sequence[np.ndarray], weights: np.ndarray, replicates: np.ndarray) -> None: ...

    @abstractmethod
    def law(self, rows: np.ndarray) -> PosteriorLaw:
        """Return the law of some elements, by their columns in the draws. It has the shape of ``rows``."""

    @abstractmethod
    def _cdf_errors(self, multiple: float, *, has_sd: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each element's unit, and the bounds on its probabilities and on its quantiles."""

    @abstractmethod
    def _events(self) -> list[np.ndarray]:
        """Return the weight in each event whose probability is judged, in arrays shaped (replicate, ...)."""

    def chance_error(self, multiple: float) -> float:
        """Return the least ``error`` for which ``error_of_chance`` covers so many standard errors of each."""
        worst = 0.0
        for totals in self._events():
            chances = np.clip(totals.sum(axis=0) / self._weights.sum(), 0, 1)
            variances, bounds = chances * (1 - chances), multiple * self._error(totals)
            worst = max(worst, np.max(np.sqrt(variances + 4 * bounds) - np.sqrt(variances)) / 2)
        return float(worst)

    def errors(self, multiple: float, *, has_sd: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each element's unit, and bounds at so many standard errors, shaped (figure, element).

        The figures are the mean, the sd, the probabilities and the quantiles. Without ``has_sd``, the unit
        comes from the quantiles.
        """
        units, *of_cdf = self._cdf_errors(multiple, has_sd=has_sd)
        first, second = self._powers[:2]
        mean, variance = self._moments()[:2]
        shift = (mean - self._centre) / self._spread
        of_mean = self._error(first) * self._spread
        of_variance = self._error(second - 2 * shift * first) * self._spread**2
        of_sd = np.where(variance > 0, of_variance / (2 * np.sqrt(variance)), 0)
        return units, np.array(
            [multiple * of_mean / units, multiple * of_sd / np.maximum(units, self._least_sd), *of_cdf]
        )

    def _add_moments(
        self, members: sparse.csr_array, means: np.ndarray, variances: np.ndarray | float
    ) -> None:
        """``members`` has each draw's weight in the row of its replicate."""
        gaps = np.clip((means - self._centre) / self._spread, -_HUGE, _HUGE)
        squares = gaps * gaps
        self._weights += members.sum(axis=1)
        powers = gaps, squares + variances / self._spread**2, squares * gaps, squares * squares
        self._powers += [members @ power for power in powers]

    def _moments(self) -> np.ndarray:
        """Return the means, the variances and the standard fourth moments."""
        first, second, third, fourth = self._powers.sum(axis=1) / self._weights.sum()
        variance = np.maximum(second - first**2, 0)
        fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        return np.array(
            [self._centre + self._spread * first, self._spread**2 * variance, fourth / variance**2]
        )

    def _error(self, totals: np.ndarray) -> np.ndarray:
        """Return the standard error of weighted means, from their totals shaped (replicate, ...)."""
        weights = self._weights.reshape(-1, *(1 for _ in totals.shape[1:]))
        residuals = totals - weights * totals.sum(axis=0) / weights.sum()
        return residuals.std(axis=0, ddof=1) * np.sqrt(REPLICATES) / weights.sum()

    def _continuous_errors(
        self, below: np.ndarray, quantiles: np.ndarray, *, has_sd: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the units, and the standard errors of the probabilities and of the quantiles.

        ``below`` is the weight below each of the ``LEVELS``, shaped (replicate, element, level).
        ``quantiles`` lie a chord below each, at it, and a chord above, shaped (element, level, 3).
        """
        places, sds = quantiles[..., 1], np.sqrt(self._moments()[1])
        units = sds if has_sd else (places[:, -1] - places[:, 0]) / NORMAL_WIDTH
        units = np.where(units > 0, units, 1)
        from_middle = np.abs(places - places[:, [len(LEVELS) // 2]])
        lengths = np.maximum(units[:, None], 0 if has_sd else TAIL_UNIT * from_middle)
        chords = np.diff(quantiles)
        widths = np.minimum(chords.mean(axis=2), _GAP * chords.min(axis=2))
        levers = np.clip(widths / _CHORD / lengths, 1, 1 / _LEAST_DENSITY)
        errors = self._error(below)
        return units, errors.max(axis=1), (errors * levers).max(axis=1)

    def _discrete_errors(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return what ``_cdf_errors`` does. A quantile is bounded only as a probability."""
        return np.fmax(np.sqrt(self._moments()[1]), DISCRETE_UNIT), errors, errors


class ValueTally(Tally):
    """Of a continuous value."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(values, weights)
        ends = np.hstack([_quantiles(values, weights, _KNOT_LEVELS), np.quantile(values, _FAR_LEVELS, 0).T])
        ends = np.sort(ends, axis=1)
        # A knot that is repeated is an atom, and gets another just below it.
        is_atom = np.diff(ends, append=np.inf) == 0
        halfway = (ends + np.hstack([ends[:, :1], ends[:, :-1]])) / 2
        halfway = np.where(is_atom | (halfway == ends), np.nextafter(ends, -np.inf), halfway)
        self._knots = np.sort(np.hstack([halfway, ends]), axis=1)
        self._totals = np.zeros((len(ends), KNOTS + 1))
        checked = _quantiles(values, weights, LEVELS)
        self._stretch_of = np.array([np.searchsorted(*row) for row in zip(checked, self._knots, strict=True)])
        self._stretch_of = np.pad(self._stretch_of, [(0, 0), (0, 1)], constant_values=len(LEVELS))
        self._stretches = np.zeros((REPLICATES, len(ends), len(LEVELS) + 1))

    def add(self, parameters: Sequence[np.ndarray], weights: np.ndarray, replicates: np.ndarray) -> None:
        self._add_moments(_members(weights, replicates), parameters[0], 0.0)
        count = len(LEVELS) + 1
        for element, values in enumerate(np.ascontiguousarray(parameters[0].T)):
            bins = np.searchsorted(self._knots[element], values)
            self._totals[element] += np.bincount(bins, weights, KNOTS + 1)
            stretches = replicates * count + self._stretch_of[element][bins]
            self._stretches[:, element] += np.bincount(stretches, weights, REPLICATES * count).reshape(
                -1, count
            )

    def law(self, rows: np.ndarray) -> PosteriorLaw:
        cdfs = np.cumsum(self._totals, axis=1)[:, :-1] / self._weights.sum()
        return Histogram(rows, self._knots, cdfs, self._moments())

    def _events(self) -> list[np.ndarray]:
        return [np.cumsum(self._stretches, axis=2)[..., :-1]]

    def _cdf_errors(self, multiple: float, *, has_sd: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        law = self.law(np.arange(len(self._knots)))
        quantiles = np.array(
            [law.quantiles(row, LEVELS[:, None] + _CHORD * _SIDES) for row in range(len(self._knots))]
        )
        (below,) = self._events()
        units, of_probability, of_quantile = self._continuous_errors(below, quantiles, has_sd=has_sd)
        # Between two knots, a probability may be off by all the mass there.
        is_wide = np.nextafter(self._knots[:, :-1], np.inf) < self._knots[:, 1:]
        coarseness = (self._totals[:, 1:-1] * is_wide).max(axis=1) / self._weights.sum()
        return units, multiple * of_probability + coarseness, multiple * of_quantile


class StateTally(Tally):
    """Of a variable that takes separate values."""

    _least_sd = _COIN_SD

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(values, weights)
        self._states = [np.zeros(0)] * values.shape[1]
        self._totals = [np.zeros((REPLICATES, 0))] * values.shape[1]

    @property
    def numbers_kept(self) -> int:
        sizes = [totals.size for totals in self._totals]
        return sum(sizes) + _COPIES * max(sizes, default=0)

    def add(self, parameters: Sequence[np.ndarray], weights: np.ndarray, replicates: np.ndarray) -> None:
        self._add_moments(_members(weights, replicates), parameters[0], 0.0)
        for element, values in enumerate(parameters[0].T):
            states = np.union1d(self._states[element], values)
            places = replicates * len(states) + np.searchsorted(states, values)
            totals = np.bincount(places, weights, REPLICATES * len(states)).reshape(REPLICATES, -1)
            totals[:, np.searchsorted(states, self._states[element])] += self._totals[element]
            self._states[element], self._totals[element] = states, totals

    def law(self, rows: np.ndarray) -> PosteriorLaw:
        masses = [totals.sum(axis=0) for totals in self._totals]
        return FiniteLaw(
            rows.shape, [self._states[row] for row in rows.flat], [masses[row] for row in rows.flat]
        )

    def _events(self) -> list[np.ndarray]:
        return [np.hstack([each, np.cumsum(each, axis=1)]) for each in self._totals]

    def _cdf_errors(self, multiple: float, *, has_sd: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors = [self._error(each).max() for each in self._events()]
        return self._discrete_errors(multiple * np.array(errors))


class MixtureTally(Tally):
    """Of a law from one of SciPy's families, whose parameters are drawn. Every draw is kept."""

    def __init__(self, family: LawFamily, parameters: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self._family = family
        self._batches: list[list[np.ndarray]] = []
        first = Mixture(parameters[0].shape[1:], family, parameters, weights[:, None])
        self._places = np.array([first.rough_quantiles(i, LEVELS) for i in range(len(first.means))])
        super().__init__(self._places.T, np.ones(len(LEVELS)))
        self._is_discrete, self._least_sd = first.discrete, _COIN_SD * first.discrete
        self._below = np.zeros((REPLICATES, *self._places.shape))
        self._densities = np.zeros(self._places.shape)

    @property
    def numbers_kept(self) -> int:
        return _COPIES * sum(array.size for batch in self._batches for array in batch)

    def add(self, parameters: Sequence[np.ndarray], weights: np.ndarray, replicates: np.ndarray) -> None:
        members, family = _members(weights, replicates), methods_of(self._family)
        self._add_moments(members, *component_moments(self._family, parameters))
        self._batches.append([weights[:, None], *parameters])
        for level, places in enumerate(self._places.T):
            is_new = (places != self._places[:, level - 1]) | (level == 0)
            given = [parameter[:, is_new] for parameter in parameters]
            self._below[:, is_new, level] += members @ family.cdf(places[is_new], *given)
            if not self._is_discrete:
                self._densities[is_new, level] += weights @ family.pdf(places[is_new], *given)

    def law(self, rows: np.ndarray) -> PosteriorLaw:
        weights, *parameters = map(np.concatenate, zip(*self._batches, strict=True))
        return Mixture(rows.shape, self._family, [each[:, rows.ravel()] for each in parameters], weights)

    def _events(self) -> list[np.ndarray]:
        return [self._below, np.diff(self._below, axis=2)] if self._is_discrete else [self._below]

    def _cdf_errors(self, multiple: float, *, has_sd: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self._is_discrete:  # A probability is the difference of two values of the cdf.
            return self._discrete_errors(2 * multiple * self._error(self._below).max(axis=1))
        chords = np.nan_to_num(_CHORD * self._weights.sum() / self._densities, posinf=0)
        quantiles = self._places[..., None] + chords[..., None] * _SIDES
        units, of_probability, of_quantile = self._continuous_errors(self._below, quantiles, has_sd=has_sd)
        return units, multiple * of_probability, multiple * of_quantile


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return weighted quantiles, shaped (element, level)."""
    return np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf").T


def _members(weights: np.ndarray, replicates: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(
        (weights, (replicates, np.arange(len(weights)))), shape=(REPLICATES, len(weights))
    )
