"""The law of each element of a variable, whether a formula, a table, a mixture or a grid gave it."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike


class SamplingErrors(NamedTuple):
    """Confidence bounds on a law that was found from weighted draws.

    Its ``error`` is set by its quantiles, and these are often several times smaller.

    Attributes
    ----------
    mean, sd
        In sds of the variable.
    chance
        Of a probability, in sds of the event's indicator.
    """

    mean: float
    sd: float
    chance: float


@runtime_checkable
class Marginal(Protocol):
    """Results have the variable's shape, and arguments broadcast against it, as in SciPy.

    A moment that does not exist is NaN or infinite.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the variable."""

    @property
    def discrete(self) -> bool:
        """Whether all its mass lies on separate values."""

    @property
    def error(self) -> float:
        """A bound on the numerical error of moments and quantiles, in sds, and of probabilities."""

    @property
    def sampling_errors(self) -> SamplingErrors | None:
        """None unless it was found from weighted draws."""

    def mean(self) -> np.ndarray: ...

    def var(self) -> np.ndarray: ...

    def kurtosis(self) -> np.ndarray:
        """The excess kurtosis. It only sets a scale, so ``error`` need not cover it."""

    def cdf(self, x: ArrayLike) -> np.ndarray: ...

    def ppf(self, q: ArrayLike) -> np.ndarray: ...

    def log_density(self, x: ArrayLike) -> np.ndarray:
        """The log of the density or, if it is discrete, of the probability."""

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Limits that the variable cannot pass, even with a tiny probability."""

    def elements(self, index: np.ndarray) -> "Marginal":
        """Some elements, by a vector of flat indices, which may repeat. It has the index's shape."""
