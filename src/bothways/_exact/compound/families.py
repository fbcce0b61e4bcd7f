"""Truncated, censored and mixed families, with the part of SciPy's interface that a mixture of them needs.

Like SciPy's own families they hold no parameters: each method takes them, as arrays that broadcast. At an
atom of a law that is not discrete, the density is infinite.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import special, stats

from bothways._exact.compound import windows

Parameter = TypeVar("Parameter")
Ends = tuple[np.ndarray, np.ndarray]  # Something at the lower end of a range, and at the upper.

_LEVEL_MARGIN = 1e-12  # A level stays this far from 0 and 1, where a quantile may be infinite.


class Compound(ABC):
    """A family of laws. Methods that have a name of SciPy's do as SciPy's do, unless they say otherwise."""

    @property
    @abstractmethod
    def arity(self) -> int:
        """The number of its parameters."""

    @property
    @abstractmethod
    def discrete(self) -> bool: ...

    @abstractmethod
    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Return the density or, if it is discrete, the probability."""

    @abstractmethod
    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Return values that have the law if the levels are uniform. In a mixture they are not in order."""

    @abstractmethod
    def support(self, *parameters: np.ndarray) -> Ends: ...

    @abstractmethod
    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        """Return the mean, and the central moments of orders 2, 3 and 4."""

    @abstractmethod
    def tails(self, parameters: Sequence[Parameter]) -> Iterator[tuple[str, Sequence[Parameter]]]:
        """Yield SciPy's families, with their parameters, whose tails it has. It may lack their moments."""

    def pmf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return self.pdf(x, *parameters)

    @np.errstate(divide="ignore")
    def logpdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return np.log(self.pdf(x, *parameters))

    @np.errstate(all="ignore")
    def stats(self, *parameters: np.ndarray, moments: str) -> list[np.ndarray]:
        """Return the mean, the variance, the skewness and the excess kurtosis, or the first few of them.

        ``moments`` is "m", "mv", "mvs" or "mvsk", as in SciPy. Only its length is read.
        """
        mean, variance, third, fourth = np.broadcast_arrays(*self.moments(*parameters))
        return [mean, variance, third / variance**1.5, fourth / variance**2 - 3][: len(moments)]


LawFamily = str | Compound  # A string is the name of one of SciPy's.


def methods_of(family: LawFamily) -> Any:
    """Return the object that has a family's ``cdf``, ``stats`` and so on."""
    return getattr(stats, family) if isinstance(family, str) else family


def is_discrete(family: LawFamily) -> bool:
    """Return whether a family has probabilities of separate values, and not a density."""
    return isinstance(methods_of(family), stats.rv_discrete) if isinstance(family, str) else family.discrete


@dataclass(frozen=True)
class ScipyFamily(Compound):
    """One of SciPy's families, by name, which takes its first ``parameter_count`` parameters."""

    name: str
    parameter_count: int

    @property
    def arity(self) -> int:
        return self.parameter_count

    @property
    def discrete(self) -> bool:
        return is_discrete(self.name)

    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return methods_of(self.name).cdf(x, *parameters)

    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return np.exp(self.logpdf(x, *parameters))

    def logpdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        law = methods_of(self.name)
        return (law.logpmf if self.discrete else law.logpdf)(x, *parameters)

    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return methods_of(self.name).ppf(levels, *parameters)

    def support(self, *parameters: np.ndarray) -> Ends:
        return methods_of(self.name).support(*parameters)

    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        mean, variance, skewness, excess = methods_of(self.name).stats(*parameters, moments="mvsk")
        third, fourth = skewness * variance**1.5, (excess + 3) * variance**2
        return mean, variance, np.where(variance == 0, 0, third), np.where(variance == 0, 0, fourth)

    def tails(self, parameters: Sequence[Parameter]) -> Iterator[tuple[str, Sequence[Parameter]]]:
        yield self.name, parameters


@dataclass(frozen=True)
class Atom(Compound):
    """A point mass at its one parameter. ``is_count`` says whether it is part of a discrete law."""

    is_count: bool

    @property
    def arity(self) -> int:
        return 1

    @property
    def discrete(self) -> bool:
        return self.is_count

    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return (x >= parameters[0]).astype(float)

    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return np.where(x == parameters[0], 1.0 if self.discrete else np.inf, 0.0)

    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] + np.zeros(np.shape(levels))

    def support(self, *parameters: np.ndarray) -> Ends:
        return parameters[0], parameters[0]

    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        return _atom_moments(parameters[0])

    def tails(self, parameters: Sequence[Parameter]) -> Iterator[tuple[str, Sequence[Parameter]]]:
        yield from ()


@dataclass(frozen=True)
class _Limited(Compound):
    """A base family between a lower and an upper limit, whose parameters are the base's and then those two.

    ``is_bounded`` says that the limits leave it no tail.
    """

    base: ScipyFamily
    is_bounded: bool

    @property
    def discrete(self) -> bool:
        return self.base.discrete

    def support(self, *parameters: np.ndarray) -> Ends:
        base_parameters, low, high = self._split(parameters)
        start, stop = self.base.support(*base_parameters)
        return np.clip(start, low, high), np.clip(stop, low, high)

    def tails(self, parameters: Sequence[Parameter]) -> Iterator[tuple[str, Sequence[Parameter]]]:
        if not self.is_bounded:
            yield from self.base.tails(parameters[: self.base.arity])

    def _split(self, parameters: Sequence[np.ndarray]) -> tuple[Sequence[np.ndarray], np.ndarray, np.ndarray]:
        """Return the base's parameters and the two limits. A count's limits are rounded inwards."""
        low, high = parameters[self.base.arity : self.base.arity + 2]
        if self.discrete:
            low, high = np.ceil(low), np.floor(high)
        return parameters[: self.base.arity], low, high


class Truncated(_Limited):
    """The base, given that it lies between the limits. A last parameter is the log probability of that."""

    @property
    def arity(self) -> int:
        return self.base.arity + 3

    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        base_parameters, low, high = self._split(parameters)
        log_mass_below = windows.log_mass(self.base.name, base_parameters, low, np.minimum(x, high))
        return np.exp(log_mass_below - parameters[-1])

    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        base_parameters, low, high = self._split(parameters)
        log_density = self.base.logpdf(x, *base_parameters) - parameters[-1]
        return np.exp(np.where((low <= x) & (x <= high), log_density, -np.inf))

    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        quantile_at = windows.quantile_function(self.base.name, *self._split(parameters))
        return quantile_at(special.logit(levels))

    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        return list(windows.moments(self.base.name, *self._split(parameters)))


class Censored(_Limited):
    """The base, with all that lies past a limit moved onto it."""

    @property
    def arity(self) -> int:
        return self.base.arity + 2

    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        base_parameters, low, high = self._split(parameters)
        return np.where(x < low, 0.0, np.where(x >= high, 1.0, self.base.cdf(x, *base_parameters)))

    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        base_parameters, low, high = self._split(parameters)
        below, above = self._mass_outside(base_parameters, low, high)
        inside = np.where((low <= x) & (x <= high), self.base.pdf(x, *base_parameters), 0.0)
        moved = (x == low) * below + (x == high) * above
        return inside + moved if self.discrete else np.where(moved > 0, np.inf, inside)

    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        base_parameters, low, high = self._split(parameters)
        return np.clip(self.base.ppf(levels, *base_parameters), low, high)

    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        base_parameters, low, high = self._split(parameters)
        below, above = self._mass_outside(base_parameters, low, high)
        inside = np.exp(windows.log_mass(self.base.name, base_parameters, low, high))
        moments_inside = list(windows.moments(self.base.name, base_parameters, low, high))
        parts = _atom_moments(low), moments_inside, _atom_moments(high)
        return _mixture_moments([below, inside, above], parts)

    def _mass_outside(self, base_parameters: Sequence[np.ndarray], low: np.ndarray, high: np.ndarray) -> Ends:
        """Return the base's mass below the lower limit, and above the upper."""
        law = methods_of(self.base.name)
        just_below = low - 1 if self.discrete else low
        return law.cdf(just_below, *base_parameters), law.sf(high, *base_parameters)


@dataclass(frozen=True)
class Mixed(Compound):
    """A finite mixture. Its parameters are the weight of each part, and then those of each part in turn."""

    parts: tuple[Compound, ...]

    @property
    def arity(self) -> int:
        return sum(1 + part.arity for part in self.parts)

    @property
    def discrete(self) -> bool:
        return all(part.discrete for part in self.parts)

    def cdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        cdfs = [part.cdf(x, *part_parameters) for part, _, part_parameters in self._split(parameters)]
        return _weighted_sum(parameters[: len(self.parts)], cdfs)

    def pdf(self, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        densities = [part.pdf(x, *part_parameters) for part, _, part_parameters in self._split(parameters)]
        return _weighted_sum(parameters[: len(self.parts)], densities)

    def ppf(self, levels: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Give each part a stretch of the levels as long as its weight, and return its quantiles there."""
        values, start = np.zeros(()), np.zeros(())
        for part, weight, part_parameters in self._split(parameters):
            with np.errstate(all="ignore"):
                within = np.clip((levels - start) / weight, _LEVEL_MARGIN, 1 - _LEVEL_MARGIN)
                has_reached_part = (levels >= start) & (weight > 0)
                values = np.where(has_reached_part, part.ppf(within, *part_parameters), values)
            start = start + weight
        return values

    def support(self, *parameters: np.ndarray) -> Ends:
        ends = [part.support(*part_parameters) for part, _, part_parameters in self._split(parameters)]
        lows, highs = (np.array(np.broadcast_arrays(*side)) for side in zip(*ends, strict=True))
        return lows.min(axis=0), highs.max(axis=0)

    def moments(self, *parameters: np.ndarray) -> Sequence[np.ndarray]:
        parts = [part.moments(*part_parameters) for part, _, part_parameters in self._split(parameters)]
        return _mixture_moments(parameters[: len(self.parts)], parts)

    def tails(self, parameters: Sequence[Parameter]) -> Iterator[tuple[str, Sequence[Parameter]]]:
        for part, _, part_parameters in self._split(parameters):
            yield from part.tails(part_parameters)

    def _split(
        self, parameters: Sequence[Parameter]
    ) -> Iterator[tuple[Compound, Parameter, Sequence[Parameter]]]:
        """Yield each part, its weight and its own parameters."""
        start = len(self.parts)
        for part, weight in zip(self.parts, parameters, strict=False):
            yield part, weight, parameters[start : start + part.arity]
            start += part.arity


def _atom_moments(place: np.ndarray) -> Sequence[np.ndarray]:
    """Return the mean and the three central moments of a point mass."""
    return place, np.zeros(()), np.zeros(()), np.zeros(())


@np.errstate(invalid="ignore")
def _weighted_sum(weights: Sequence[np.ndarray], terms: Sequence[np.ndarray]) -> np.ndarray:
    """Return a weighted sum, in which a term with no weight counts for nothing even if it is not finite."""
    total = np.zeros(())
    for weight, term in zip(weights, terms, strict=True):
        total = total + np.where(weight == 0, 0, weight * term)
    return total


@np.errstate(all="ignore")
def _mixture_moments(
    weights: Sequence[np.ndarray], parts: Sequence[Sequence[np.ndarray]]
) -> Sequence[np.ndarray]:
    """Return the mean and the three central moments of a mixture, from those of its parts."""
    mean = _weighted_sum(weights, [part[0] for part in parts])
    seconds, thirds, fourths = [], [], []  # Each part's moments about the mixture's mean.
    for centre, second, third, fourth in parts:
        gap = centre - mean
        seconds.append(second + gap**2)
        thirds.append(third + 3 * gap * second + gap**3)
        fourths.append(fourth + 4 * gap * third + 6 * gap**2 * second + gap**4)
    return mean, *(_weighted_sum(weights, moments) for moments in (seconds, thirds, fourths))
