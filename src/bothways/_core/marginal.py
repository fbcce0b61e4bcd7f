"""The law of each element of a variable, whether a formula, a table, a mixture or a grid gave it."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike


class SamplingErrors(NamedTuple):
    """Confidence bounds on a law that was found from weighted draws.

    The law's ``error`` is set by its quantiles. These bounds are often several times smaller.

    Attributes
    ----------
    mean, sd
        The errors of the mean and of the sd, in sds of the variable.
    chance
        The error of a probability, in sds of the event's indicator.
    """

    mean: float
    sd: float
    chance: float


@runtime_checkable
class Marginal(Protocol):
    """The distribution of each element of a variable.

    Results have the variable's shape, and arguments broadcast against it, as in SciPy.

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
        """The confidence bounds of a law that was found from weighted draws, and None for any other."""

    def mean(self) -> np.ndarray: ...

    def var(self) -> np.ndarray: ...

    def kurtosis(self) -> np.ndarray:
        """Return the excess kurtosis. It only sets a scale, so ``error`` need not cover it."""

    def cdf(self, x: ArrayLike) -> np.ndarray: ...

    def ppf(self, q: ArrayLike) -> np.ndarray: ...

    def log_density(self, x: ArrayLike) -> np.ndarray:
        """Return the log of the density or, for a discrete variable, of the probability."""

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Return lower and upper limits that the variable cannot pass, even with a tiny probability."""

    def elements(self, index: np.ndarray) -> "Marginal":
        """Return the marginal of some elements, given a vector of flat indices, which may repeat."""
