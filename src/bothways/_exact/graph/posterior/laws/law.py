"""What every law shares: SciPy's interface, built on the cdf and the density of one element at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.marginal import SamplingErrors
from bothways._exact.graph.posterior.laws.inversion import TABLE_LEVELS, CdfTable, Knots, invert

# A cdf is tabulated if it is wanted at this many values, and they would take this many terms in all.
MIN_TABULATED_VALUES = 150
MIN_TABULATED_TERMS = 5e5
TABLE_COST = 100  # In terms, for one value. A cdf that is no dearer is never tabulated.
NEWTON_STEPS = 6  # About how many values of the cdf a quantile takes.
MAX_START_LEVELS = 30  # The search for many quantiles starts from about this many rough ones.
MAX_LEVEL = 1 - 1e-15  # A cdf that is a sum may never come nearer to 1.
ROUNDING_SPREAD = 1e-14  # What varies by less than this share of its size is a constant.


class PosteriorLaw(ABC):
    """The posterior of each element of a variable.

    Results have the variable's shape, and arguments broadcast against it. A moment that does not exist is
    NaN or infinite. The density at an end of the support is the limit from inside, and at an atom of a
    continuous law it is infinite.

    Attributes
    ----------
    error
        A bound on the error of the mean, the sd and the quantiles, in sds, and of probabilities.
    means, variances, is_constant
        Shaped (element,). A constant element has all its mass at its mean.
    terms
        About how many numbers one value of the cdf takes.
    """

    discrete = False
    error = 0.0
    sampling_errors: SamplingErrors | None = None
    terms = 1

    def __init__(
        self, shape: tuple[int, ...], means: np.ndarray, variances: np.ndarray, is_constant: np.ndarray
    ) -> None:
        self.means, self.variances = means, np.where(is_constant, 0.0, variances)
        self.is_constant = is_constant
        self._index = np.arange(len(means)).reshape(shape)
        self._has_kurtosis = np.ones(len(means), bool)
        self._low, self._high = np.full(len(means), -np.inf), np.full(len(means), np.inf)
        self._tables: dict[int, CdfTable] = {}

    def finished(
        self,
        *,
        error: float,
        low: ArrayLike,
        high: ArrayLike,
        has_moments: ArrayLike,
        sampling_errors: SamplingErrors | None = None,
    ) -> Self:
        """Return a copy that has an error, a narrower support, and NaN for the moments that do not exist.

        ``low`` and ``high`` are shaped (element,). ``has_moments`` is shaped (3, element), for the orders 1,
        2 and 4. A constant has every moment.
        """
        exists = np.broadcast_to(np.asarray(has_moments, bool), (3, len(self.means)))
        has_mean, has_variance, has_kurtosis = np.logical_and.accumulate(exists) | self.is_constant
        low, high = np.fmax(self._low, low), np.fmin(self._high, high)
        law = copy(self)
        law.error, law.sampling_errors = float(error), sampling_errors
        law.means = np.where(has_mean, self.means, np.nan)
        law.variances = np.where(has_variance, self.variances, np.nan)
        law._has_kurtosis = self._has_kurtosis & has_kurtosis
        # Rounding may have left a constant just outside its limits.
        law._low = np.where(self.is_constant, np.fmin(low, self.means), low)
        law._high = np.where(self.is_constant, np.fmax(high, self.means), high)
        law._tables = {}
        return law

    # Each kind of law gives the next three, and may give the four after them.

    @abstractmethod
    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cdf, and the density or the probability, at a vector of finite values."""

    @abstractmethod
    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        """Return values near the quantiles of one element, cheaply."""

    @abstractmethod
    def _standard_fourth_moments(self) -> np.ndarray:
        """Return the fourth central moments over the squared variances, shaped (element,)."""

    def _mend_edges(self, element: int, x: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Return the density at some values, put right near the ends of the support."""
        return density

    def graininess(self) -> np.ndarray:
        """Return a score that is largest for the elements whose cdfs show the grid's spacing most."""
        return np.zeros(len(self.means))

    def is_rough(self, element: int) -> bool:
        """Return whether an element's cdf converges slowly as the grid is refined."""
        return False

    def spacings(self) -> np.ndarray:
        """Return the least distance between the values of each element, if the law is discrete."""
        return np.ones(len(self.means))

    # SciPy's interface.

    def __repr__(self) -> str:
        if self.shape:
            return f"<Posterior of shape {self.shape}>"
        return f"<Posterior with mean {self.mean():.6g} and sd {self.std():.6g}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._index.shape

    def elements(self, index: np.ndarray) -> Self:
        """Return the law of some elements, by their flat indices. It has the index's shape."""
        chosen = copy(self)
        chosen._index = np.asarray(self._index.ravel()[index])
        return chosen

    def mean(self) -> np.ndarray:
        return self.means[self._index]

    def var(self) -> np.ndarray:
        return self.variances[self._index]

    def std(self) -> np.ndarray:
        return np.sqrt(self.var())

    def median(self) -> np.ndarray:
        return self.ppf(0.5)

    def kurtosis(self) -> np.ndarray:
        """Return the excess kurtosis."""
        with np.errstate(all="ignore"):
            excess = self._standard_fourth_moments() - 3
        exists = self._has_kurtosis & np.isfinite(self.variances) & ~self.is_constant
        return np.where(exists, excess, np.nan)[self._index]

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self._low[self._index], self._high[self._index]

    def interval(self, confidence: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        tail = (1 - np.asarray(confidence)) / 2
        return self.ppf(tail), self.ppf(1 - tail)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._map(self._cdf, x)

    def sf(self, x: ArrayLike) -> np.ndarray:
        return 1 - self.cdf(x)

    def pdf(self, x: ArrayLike) -> np.ndarray:
        """Return the density or, if the law is discrete, the probability."""
        return self._map(self._pdf, x)

    pmf = pdf

    def log_density(self, x: ArrayLike) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.pdf(x))

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self._map(self._ppf, q)

    # One element at a time.

    def evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one element's cdf and density at a vector of finite values, without a table."""
        if self.is_constant[element]:
            atom = self.means[element]
            return (x >= atom).astype(float), np.where(x == atom, 1.0 if self.discrete else np.inf, 0.0)
        low, high = self._low[element], self._high[element]
        cdf, density = self._evaluate(element, x)
        cdf = np.where(x < low, 0.0, np.where(x >= high, 1.0, np.clip(cdf, 0, 1)))
        return cdf, np.where((x < low) | (x > high), 0.0, density)

    def quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        """Return one element's quantiles, at a vector of levels strictly between 0 and 1."""
        levels, inverse = np.unique(np.minimum(levels, MAX_LEVEL), return_inverse=True)
        starts = np.append([0.07, 0.5, 0.93], levels[:: 1 + len(levels) // MAX_START_LEVELS])
        knots = self._knots(element, starts, levels[0], levels[-1])
        table = self._table(element, NEWTON_STEPS * len(levels))
        evaluate = table.evaluate if table else partial(self.evaluate, element)
        return invert(evaluate, knots, levels, is_integer=self.discrete)[inverse]

    def _map(self, function: Callable[[int, np.ndarray], np.ndarray], x: ArrayLike) -> np.ndarray:
        """Broadcast an argument against the elements, and call a function once for each of them."""
        values, index = np.broadcast_arrays(np.asarray(x, float), self._index)
        values, elements = values.ravel(), index.ravel()
        result = np.full(index.size, np.nan)
        order = np.argsort(elements, kind="stable")
        order = order[~np.isnan(values[order])]
        with np.errstate(all="ignore"):
            for run in np.split(order, np.flatnonzero(np.diff(elements[order])) + 1):
                if len(run):
                    distinct, inverse = np.unique(values[run], return_inverse=True)
                    result[run] = function(int(elements[run[0]]), distinct)[inverse]
        return result.reshape(index.shape)[()]

    def _cdf(self, element: int, x: np.ndarray) -> np.ndarray:
        cdf = (x >= self._high[element]).astype(float)
        is_inside = np.isfinite(x) & (self._low[element] <= x) & (x < self._high[element])
        table = self._table(element, int(is_inside.sum()))
        cdf[is_inside] = (table.evaluate(x[is_inside]) if table else self.evaluate(element, x[is_inside]))[0]
        return cdf

    def _pdf(self, element: int, x: np.ndarray) -> np.ndarray:
        density = np.zeros(len(x))
        is_inside = np.isfinite(x) & (self._low[element] <= x) & (x <= self._high[element])
        is_direct = is_inside.copy()
        if table := self._table(element, int(is_inside.sum())):
            is_direct &= ~table.has_density(x)
            density[is_inside] = table.evaluate(x[is_inside])[1]
        density[is_direct] = self.evaluate(element, x[is_direct])[1]
        if not self.is_constant[element]:
            density[is_inside] = self._mend_edges(element, x[is_inside], density[is_inside])
        return density

    def _ppf(self, element: int, levels: np.ndarray) -> np.ndarray:
        if self.is_constant[element]:
            return np.where((levels >= 0) & (levels <= 1), self.means[element], np.nan)
        low, high = self._low[element], self._high[element]
        values = np.where(levels == 0, low, np.where(levels == 1, high, np.nan))
        is_inside = (levels > 0) & (levels < 1)
        if is_inside.any():
            values[is_inside] = np.clip(self.quantiles(element, levels[is_inside]), low, high)
        return values

    def _knots(self, element: int, levels: np.ndarray, lowest: float, highest: float) -> Knots:
        """Return knots near some levels, which reach past two probabilities."""
        starts = self.rough_quantiles(element, levels)
        evaluate = partial(self.evaluate, element)
        return Knots.around(evaluate, starts, lowest, highest, min_step=float(self.discrete))

    def _table(self, element: int, count: int) -> CdfTable | None:
        """Return a table of an element's cdf, if that is the quicker way to so many values."""
        if self.discrete or self.is_constant[element] or self.terms <= TABLE_COST:
            return None
        if count < max(MIN_TABULATED_VALUES, MIN_TABULATED_TERMS / self.terms):
            return None
        if element not in self._tables:
            knots = self._knots(element, TABLE_LEVELS, CdfTable.TAIL, 1 - CdfTable.TAIL)
            self._tables[element] = CdfTable.refined(partial(self.evaluate, element), knots, self.error)
        return self._tables[element]


def pooled(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each element's mixture, from arrays shaped (component, element).

    The weights of an element sum to 1. A moment is not finite if a component with any weight lacks it.
    """
    is_held = weights > 0
    # Sums are taken about the heaviest component, so that a constant comes back exactly.
    origin = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    origin = np.where(np.isfinite(origin), origin, 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = origin + np.where(is_held, weights * (means - origin), 0).sum(axis=0)
        gaps = means - mean
        # A huge gap meets its tiny weight before it is squared.
        return mean, np.where(is_held, weights * variances + weights * gaps * gaps, 0).sum(axis=0)


def is_only_rounding(weights: np.ndarray, values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return whether each column of values differs from its mean by no more than rounding."""
    with np.errstate(all="ignore"):
        shares = np.where((weights > 0) & (values != means), (values - means) / means, 0)
        return np.isfinite(means) & ((weights * shares**2).sum(axis=0) <= ROUNDING_SPREAD**2)


def column(array: np.ndarray, element: int) -> np.ndarray:
    """Return an element's column of an array that may have one column for all."""
    return array[:, element if array.shape[1] > 1 else 0]
