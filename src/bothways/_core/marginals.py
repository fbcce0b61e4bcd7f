"""SciPy's univariate distributions, old and new, and tables of probabilities, each as a ``Marginal``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bothways._core import internals
from bothways._core.draws import Shape
from bothways._core.marginal import Marginal, SamplingErrors

_SUM_ROUNDING = 1e-9  # By which the probabilities in a complete table may miss a sum of 1.
# From the quantiles at 1e-4 to those at 1e-8, tails that fall as x⁻⁴ widen tenfold, and lighter ones less.
_MOST_WIDENING = 9


@dataclass(frozen=True, eq=False)
class Frozen:
    """A frozen scipy.stats distribution, perhaps with arrays of parameters."""

    source: Any
    error: float = 0.0
    sampling_errors = None

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        """The parameters that were given, by name, whether they were passed by position or by keyword."""
        shape_names = (self.source.dist.shapes or "").replace(",", " ").split()
        positional = dict(zip([*shape_names, "loc", "scale"], self.source.args, strict=False))
        return {**positional, **self.source.kwds}

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(*map(np.shape, self.parameters.values()))

    @property
    def discrete(self) -> bool:
        return hasattr(self.source, "logpmf")

    def mean(self) -> np.ndarray:
        return self.source.mean()

    def var(self) -> np.ndarray:
        return self.source.var()

    def kurtosis(self) -> np.ndarray:
        return self.source.stats("k")

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self.source.cdf(x)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self.source.ppf(q)

    def log_density(self, x: ArrayLike) -> np.ndarray:
        return self.source.logpmf(x) if self.discrete else self.source.logpdf(x)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (np.broadcast_to(end, self.shape) for end in self.source.support())
        return low, high

    def elements(self, index: np.ndarray) -> Marginal:
        if not self.shape:
            return Picked(self, index)
        place = np.unravel_index(index, self.shape)
        chosen = {name: np.broadcast_to(value, self.shape)[place] for name, value in self.parameters.items()}
        return Frozen(self.source.dist(**chosen), self.error)


@dataclass(frozen=True, eq=False)
class Modern:
    """One of SciPy's newer distributions, such as a ``Normal``, a ``Mixture`` or a truncation."""

    source: Any
    error: float = 0.0
    sampling_errors = None

    @property
    def shape(self) -> Shape:
        return np.shape(self.source.support()[0])

    @property
    def discrete(self) -> bool:
        return internals.is_discrete_variable(self.source)

    def mean(self) -> np.ndarray:
        return np.where(self._has_light_tails, self.source.mean(), np.nan)

    def var(self) -> np.ndarray:
        return np.where(self._has_light_tails, self.source.variance(), np.nan)

    def kurtosis(self) -> np.ndarray:
        return np.where(self._has_light_tails, self.source.kurtosis() - 3, np.nan)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self.source.cdf(np.floor(x) if self.discrete else np.asarray(x, float))

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self.source.icdf(q)

    def log_density(self, x: ArrayLike) -> np.ndarray:
        return (self.source.logpmf if self.discrete else self.source.logpdf)(np.asarray(x, float))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.source.support()

    def elements(self, index: np.ndarray) -> Marginal:
        return Picked(self, index)

    @cached_property
    def _has_light_tails(self) -> np.ndarray:
        """Whether each element has four moments. SciPy may find a number for one that does not exist."""
        far_width, near_width = (self.source.iccdf(q) - self.source.icdf(q) for q in (1e-8, 1e-4))
        return far_width <= _MOST_WIDENING * np.maximum(near_width, self.discrete)


@dataclass(frozen=True, eq=False)
class Picked:
    """Some elements of a ``parent`` that cannot itself be cut up. Only those of a scalar may repeat."""

    parent: Marginal
    index: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def discrete(self) -> bool:
        return self.parent.discrete

    @property
    def error(self) -> float:
        return self.parent.error

    @property
    def sampling_errors(self) -> SamplingErrors | None:
        return self.parent.sampling_errors

    def mean(self) -> np.ndarray:
        return np.ravel(self.parent.mean())[self.index]

    def var(self) -> np.ndarray:
        return np.ravel(self.parent.var())[self.index]

    def kurtosis(self) -> np.ndarray:
        return np.ravel(self.parent.kurtosis())[self.index]

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._applied(self.parent.cdf, x)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self._applied(self.parent.ppf, q)

    def log_density(self, x: ArrayLike) -> np.ndarray:
        return self._applied(self.parent.log_density, x)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (np.ravel(end)[self.index] for end in self.parent.support())
        return low, high

    def elements(self, index: np.ndarray) -> Marginal:
        return Picked(self.parent, self.index[index])

    def _applied(self, function: Callable[[ArrayLike], np.ndarray], x: ArrayLike) -> np.ndarray:
        """Return a method of the parent at values for the picked elements. The others are given 0.5."""
        shape = np.broadcast_shapes(np.shape(x), self.shape)
        if not self.parent.shape:
            return np.broadcast_to(function(x), shape)
        filled = np.full((*shape[:-1], math.prod(self.parent.shape)), 0.5)
        filled[..., self.index] = x
        results = function(filled.reshape(shape[:-1] + self.parent.shape))
        return results.reshape(filled.shape)[..., self.index]


@dataclass(frozen=True, eq=False)
class Table:
    """A discrete distribution: ``values`` in rising order, and ``chances`` shaped (..., value).

    Some values may be left out, and the table is then not ``complete``.
    """

    values: np.ndarray
    chances: np.ndarray
    error = 0.0
    sampling_errors = None
    discrete = True

    @property
    def shape(self) -> Shape:
        return self.chances.shape[:-1]

    @property
    def complete(self) -> bool:
        """Whether the probabilities of every element sum to 1."""
        return bool(np.abs(self.chances.sum(axis=-1) - 1).max() < _SUM_ROUNDING)

    def mean(self) -> np.ndarray:
        return self.chances @ self.values

    def var(self) -> np.ndarray:
        return self._central_moment(2)

    def kurtosis(self) -> np.ndarray:
        return self._central_moment(4) / self._central_moment(2) ** 2 - 3

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return (self.chances * (self.values <= np.asarray(x)[..., None])).sum(axis=-1)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        below = (self.chances.cumsum(axis=-1) < np.asarray(q)[..., None]).sum(axis=-1)
        return self.values[np.minimum(below, len(self.values) - 1)]

    def log_density(self, x: ArrayLike) -> np.ndarray:
        return np.log((self.chances * (self.values == np.asarray(x)[..., None])).sum(axis=-1))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.shape, self.values[0]), np.full(self.shape, self.values[-1])

    def elements(self, index: np.ndarray) -> "Table":
        return Table(self.values, self.chances.reshape(-1, len(self.values))[index])

    def _central_moment(self, power: int) -> np.ndarray:
        return (self.chances * (self.values - self.mean()[..., None]) ** power).sum(axis=-1)


def flat_marginal(marginal: Marginal, size: int) -> Marginal:
    """Return a marginal as a flat vector of ``size`` elements. That of a scalar stands for them all."""
    return marginal.elements(np.arange(size) % math.prod(marginal.shape))
