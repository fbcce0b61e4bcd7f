"""The law of a variable that has a named law at each weighted point of the others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bothways._exact.compound import LawFamily, is_discrete, methods_of
from bothways._exact.gammas import log_rising
from bothways._exact.graph.posterior.laws.law import (
    ROUNDING_SPREAD,
    PosteriorLaw,
    column,
    is_only_rounding,
    pooled,
)
from bothways._exact.graph.posterior.laws.table import FiniteLaw

DROPPED_WEIGHT = 1e-12  # The lightest components are left out of the cdf, up to this much weight in all.
MAX_TERMS_AT_ONCE = 2**18  # This many fit in the processor's cache.
SAMPLE_SIZE = 512  # Rough quantiles are those of one value from each of this many components.
SAMPLE_STRIDE = 317  # Near the golden section of the sample's size, which spreads the levels well.
MIN_VARIANCE_SHARE = 1e-6  # In the score of graininess, no component counts as narrower.


def component_moments(family: LawFamily, parameters: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the variances of laws from one of SciPy's families.

    The family "point" has all its mass at its one parameter, and a normal law may have an sd of zero.
    """
    if family == "point":
        return parameters[0], np.zeros((1,) * parameters[0].ndim)
    with np.errstate(all="ignore"):
        if family == "norm":
            return parameters[0], parameters[1] ** 2
        return methods_of(family).stats(*parameters, moments="mv")


def component_quantiles(
    family: LawFamily, parameters: Sequence[np.ndarray], levels: np.ndarray
) -> np.ndarray:
    """Return the quantiles of laws from one of SciPy's families. The levels broadcast with the parameters."""
    if family == "norm":
        return parameters[0] + parameters[1] * ndtri(levels)
    return methods_of(family).ppf(levels, *parameters)


class Mixture(PosteriorLaw):
    """The parameters, in SciPy's order, and the weights are shaped (component, element or 1)."""

    def __init__(
        self, shape: tuple[int, ...], family: LawFamily, parameters: Sequence[np.ndarray], weights: np.ndarray
    ) -> None:
        self._family = family
        self._parameters = [np.broadcast_to(p, (len(weights), p.shape[1])) for p in parameters]
        self._weights = weights = weights / weights.sum(axis=0)
        means, variances = component_moments(family, self._parameters)
        means = np.broadcast_to(means, (len(weights), math.prod(shape)))
        mean, variance = pooled(weights, means, variances)
        is_constant = np.sqrt(variance) <= ROUNDING_SPREAD * np.abs(mean)
        if is_constant.any():  # A variance may only have underflowed.
            is_constant &= is_only_rounding(weights, means, mean)
        super().__init__(shape, mean, variance, is_constant)

        heaviest = weights.max(axis=1)
        order = np.argsort(heaviest)
        self._kept = np.sort(order[np.cumsum(heaviest[order]) > DROPPED_WEIGHT])
        self.terms = len(self._kept)
        self.discrete = is_discrete(family)
        self._count_tables: dict[int, FiniteLaw] = {}
        if family != "norm":
            with np.errstate(all="ignore"):
                lows, highs = methods_of(family).support(*self._parameters)
            self._low[:], self._high[:] = _shared(lows, weights, -np.inf), _shared(highs, weights, np.inf)

    def single_component(self) -> Any:
        """Return SciPy's frozen law if all the components are one and SciPy can hold it, or else None."""
        if not isinstance(self._family, str):
            return None
        if self.is_constant[self._index].any() or not all((p == p[:1]).all() for p in self._parameters):
            return None
        parameters = [np.broadcast_to(p[0], len(self.means))[self._index] for p in self._parameters]
        law = methods_of(self._family)(*parameters)
        return None if np.isnan(law.support()).any() else law

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        if self._family == "betabinom":
            return self._count_table(element).quantiles(0, levels)
        weights, parameters = self._components(element)
        even = (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE
        chosen = np.searchsorted(np.cumsum(weights[:-1]), even)
        shuffled = even[np.arange(SAMPLE_SIZE) * SAMPLE_STRIDE % SAMPLE_SIZE]
        sample = np.sort(component_quantiles(self._family, [p[chosen] for p in parameters], shuffled))
        return sample[np.minimum(levels * SAMPLE_SIZE, SAMPLE_SIZE - 1).astype(int)]

    def graininess(self) -> np.ndarray:
        shares = component_moments(self._family, self._parameters)[1] / self.variances
        return np.nansum(self._weights / (shares + MIN_VARIANCE_SHARE), axis=0)

    def _held(self, element: int) -> np.ndarray:
        """Return the positions of the components that count in an element's cdf."""
        return self._kept[column(self._weights, element)[self._kept] > 0]

    def _components(self, element: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return their weights and their parameters."""
        weights, held = column(self._weights, element), self._held(element)
        return weights[held] / weights[held].sum(), [column(p, element)[held] for p in self._parameters]

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._family == "betabinom":
            return self._count_table(element).evaluate(0, x)
        return self._mix(*self._components(element), x)

    def _mix(
        self, weights: np.ndarray, parameters: list[np.ndarray], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sums of some components' cdfs and densities, at a vector of values."""
        cdf, density = np.empty((2, len(x)))
        step = max(1, MAX_TERMS_AT_ONCE // len(weights))
        for start in range(0, len(x), step):
            batch = slice(start, start + step)
            cdfs, densities = self._evaluate_components(x[batch, None], parameters)
            cdf[batch], density[batch] = cdfs @ weights, densities @ weights
        return cdf, density

    def _evaluate_components(
        self, x: np.ndarray, parameters: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cdfs and the densities at a column of values, shaped (value, component)."""
        family = methods_of(self._family)
        if self.discrete:
            return family.cdf(np.floor(x), *parameters), family.pmf(x, *parameters)
        if self._family != "norm":
            return family.cdf(x, *parameters), np.exp(family.logpdf(x, *parameters))
        mean, sd = parameters
        scores = (x - mean) / sd
        cdfs, densities = ndtr(scores), np.exp(-(scores**2) / 2) / (math.sqrt(2 * math.pi) * sd)
        if (is_atom := sd == 0).any():
            cdfs[:, is_atom] = x >= mean[is_atom]
            densities[:, is_atom] = np.where(x == mean[is_atom], np.inf, 0)
        return cdfs, densities

    def _count_table(self, element: int) -> FiniteLaw:
        """Return a beta-binomial mixture as a table. SciPy would sum anew for each component and value."""
        if element not in self._count_tables:
            weights, (n, a, b) = self._components(element)
            log_masses = log_rising(b, n) - log_rising(a + b, n)
            totals = [weights @ np.exp(log_masses)]
            for k in range(int(n.max())):  # Each probability is the last one times a ratio.
                ratios = (n - k) * (a + k) / ((k + 1) * (b + (n - k - 1)))
                log_masses = log_masses + np.log(np.where(k < n, ratios, 0))
                totals.append(weights @ np.exp(log_masses))
            self._count_tables[element] = FiniteLaw((), [np.arange(len(totals))], [np.array(totals)])
        return self._count_tables[element]

    def _standard_fourth_moments(self) -> np.ndarray:
        if self._family == "norm":
            means, variances = component_moments("norm", self._parameters)
            skews = excesses = 0.0
        else:
            family = methods_of(self._family)
            means, variances, skews, excesses = family.stats(*self._parameters, moments="mvsk")
        gaps, shares = (means - self.means) / np.sqrt(self.variances), variances / self.variances
        from_shape = np.where(shares == 0, 0, shares**2 * (excesses + 3) + 4 * gaps * skews * shares**1.5)
        moments = from_shape + 6 * gaps**2 * shares + gaps**4
        return np.where(self._weights > 0, self._weights * moments, 0).sum(axis=0)


def _shared(limits: np.ndarray, weights: np.ndarray, otherwise: float) -> np.ndarray:
    """Return each element's limit if its components share one. A limit that moves may pass the grid's."""
    limits = np.where(weights > 0, limits, np.nan)
    least, greatest = np.fmin.reduce(limits, axis=0), np.fmax.reduce(limits, axis=0)
    return np.where(least == greatest, least, otherwise)
