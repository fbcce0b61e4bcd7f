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


@dataclass(frozen=True, eq=False)
class Frozen:
    """A frozen scipy.stats distribution, perhaps with arrays of parameters."""

    source: Any
    error: float = 0.0
    sampling_errors = None

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        shapes = (self.source.dist.shapes or "").replace(",", " ").split()
        return {**dict(zip([*shapes, "loc", "scale"], self.source.args, strict=False)), **self.source.kwds}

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
        return np.where(self._light, self.source.mean(), np.nan)

    def var(self) -> np.ndarray:
        return np.where(self._light, self.source.variance(), np.nan)

    def kurtosis(self) -> np.ndarray:
        return np.where(self._light, self.source.kurtosis() - 3, np.nan)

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
    def _light(self) -> np.ndarray:
        """SciPy may find a number for a moment that does not exist. Four need tails steeper than x⁻⁴."""
        far, near = (self.source.iccdf(q) - self.source.icdf(q) for q in (1e-8, 1e-4))
        return far <= 9 * np.maximum(near, self.discrete)


@dataclass(frozen=True, eq=False)
class Picked:
    """Some elements of a marginal that cannot itself be cut up. Only those of a scalar may repeat."""

    whole: Marginal
    index: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def discrete(self) -> bool:
        return self.whole.discrete

    @property
    def error(self) -> float:
        return self.whole.error

    @property
    def sampling_errors(self) -> SamplingErrors | None:
        return self.whole.sampling_errors

    def mean(self) -> np.ndarray:
        return np.ravel(self.whole.mean())[self.index]

    def var(self) -> np.ndarray:
        return np.ravel(self.whole.var())[self.index]

    def kurtosis(self) -> np.ndarray:
        return np.ravel(self.whole.kurtosis())[self.index]

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._at(self.whole.cdf, x)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self._at(self.whole.ppf, q)

    def log_density(self, x: ArrayLike) -> np.ndarray:
        return self._at(self.whole.log_density, x)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (np.ravel(end)[self.index] for end in self.whole.support())
        return low, high

    def elements(self, index: np.ndarray) -> Marginal:
        return Picked(self.whole, self.index[index])

    def _at(self, function: Callable[[ArrayLike], np.ndarray], x: ArrayLike) -> np.ndarray:
        shape = np.broadcast_shapes(np.shape(x), self.shape)
        if not self.whole.shape:
            return np.broadcast_to(function(x), shape)
        filled = np.full((*shape[:-1], math.prod(self.whole.shape)), 0.5)
        filled[..., self.index] = x
        return function(filled.reshape(shape[:-1] + self.whole.shape)).reshape(filled.shape)[..., self.index]


@dataclass(frozen=True, eq=False)
class Table:
    """The probabilities, along the last axis, of some values in rising order. Others may be left out."""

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
        return bool(np.abs(self.chances.sum(axis=-1) - 1).max() < 1e-9)

    def mean(self) -> np.ndarray:
        return self.chances @ self.values

    def var(self) -> np.ndarray:
        return self._central(2)

    def kurtosis(self) -> np.ndarray:
        return self._central(4) / self._central(2) ** 2 - 3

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

    def _central(self, power: int) -> np.ndarray:
        return (self.chances * (self.values - self.mean()[..., None]) ** power).sum(axis=-1)


def each(marginal: Marginal, size: int) -> Marginal:
    """A marginal as a flat vector of some size. That of a scalar stands for every element."""
    return marginal.elements(np.arange(size) % math.prod(marginal.shape))
