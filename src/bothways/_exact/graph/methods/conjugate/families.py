"""The families, each with a density proportional to exp Σ (parameter - offset) × statistic.

A *unit* is one independent draw: a number, or a row of a Dirichlet. Values are shaped (..., unit, size), and
parameters (..., unit, count).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bothways._exact.gammas import deviance, log_rising, remainder
from bothways._exact.graph.expr.forms import Domain, Log

SMALLEST, LARGEST, BELOW_ONE = np.finfo(float).tiny, np.finfo(float).max, 1 - np.finfo(float).epsneg

# Coefficients are read at powers of two, which multiply without rounding. Between the first two only log x
# changes, and at the third x outweighs all else, whatever the units. ``expr.forms`` leaves room for them.
NEAR_ZERO, NEARER_ZERO, HUGE = 2.0**-192, 2.0**-256, 2.0**256
# A share for which 1 - x is exact, so that it does not matter how often the complement is taken.
SMALL_SHARE = 2.0**-50


class Family(ABC):
    """``name`` is SciPy's, for one element. ``functions`` names the statistics, as ``expr.forms`` does."""

    name: str
    domain: Domain
    size: int

    @property
    @abstractmethod
    def functions(self) -> frozenset[Log | float]: ...

    @property
    @abstractmethod
    def offset(self) -> np.ndarray:
        """The parameters at which the density is flat."""

    @property
    @abstractmethod
    def probes(self) -> np.ndarray:
        """A base value, and then one that moves each statistic far from it, shaped (1 + count, size)."""

    @abstractmethod
    def statistics(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def typical(self, parameters: np.ndarray) -> np.ndarray:
        """Return a value near the middle of the mass."""

    @abstractmethod
    def log_integral(self, parameters: np.ndarray) -> np.ndarray:
        """Return the log normalising constant of each unit."""

    @abstractmethod
    def log_ratio(self, prior: np.ndarray, added: np.ndarray) -> np.ndarray:
        """Return how much that grows when the parameters do, accurately even if the prior's are huge."""

    @abstractmethod
    def log_density(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the log density of each unit, which is -inf outside the support."""

    @abstractmethod
    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one draw for each row of parameters, strictly inside the support."""

    @abstractmethod
    def marginals(self, parameters: np.ndarray) -> np.ndarray:
        """Return the two parameters of each element's own law, shaped (..., unit, size, 2)."""

    @abstractmethod
    def quantiles(self, a: np.ndarray, b: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Return the quantiles of an element's law that match those of some standard normal numbers."""

    @cached_property
    def reader(self) -> np.ndarray:
        """The matrix that turns changes from the base to each probe into coefficients: (probe, count)."""
        statistics = self.statistics(self.probes)
        changes = statistics[1:] - statistics[0]
        return (np.linalg.inv(changes / changes.diagonal()[:, None]) / changes.diagonal()).T


@dataclass(frozen=True)
class Gamma(Family):
    """x to the ``power``, 1 or -1, is gamma. The parameters are its shape and its rate."""

    power: int
    domain = Domain.POSITIVE
    size = 1

    @property
    def name(self) -> str:  # type: ignore[override]
        return "gamma" if self.power == 1 else "invgamma"

    @property
    def functions(self) -> frozenset[Log | float]:
        return frozenset([Log.VALUE, float(self.power)])

    @property
    def offset(self) -> np.ndarray:
        return np.array([self.power, 0.0])

    @property
    def probes(self) -> np.ndarray:
        return np.array([[NEAR_ZERO], [NEARER_ZERO], [HUGE]]) ** self.power

    def statistics(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self.power * np.log(x), -(x**self.power)], axis=-1)

    def typical(self, parameters: np.ndarray) -> np.ndarray:
        return np.clip((parameters[..., :1] / parameters[..., 1:]) ** self.power, SMALLEST, LARGEST)

    def log_integral(self, parameters: np.ndarray) -> np.ndarray:
        shape, rate = np.moveaxis(parameters, -1, 0)
        return special.gammaln(shape) - shape * np.log(rate)

    def log_ratio(self, prior: np.ndarray, added: np.ndarray) -> np.ndarray:
        (shape, rate), (count, exposure) = np.moveaxis(prior, -1, 0), np.moveaxis(added, -1, 0)
        return log_rising(shape, count) - shape * np.log1p(exposure / rate) - count * np.log(rate + exposure)

    def log_density(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        (shape, rate), x = np.moveaxis(parameters, -1, 0), x[..., 0]
        logs = _log_gamma_density(shape, rate * x**self.power, np.log(rate) + self.power * np.log(x))
        return np.where((x > 0) & (x < np.inf), logs - np.log(x), -np.inf)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logs = _log_gamma_draws(parameters[..., :1], rng) - np.log(parameters[..., 1:])
        with np.errstate(over="ignore"):
            return np.clip(np.exp(self.power * logs), SMALLEST, LARGEST)

    def marginals(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[..., None, :]

    def quantiles(self, a: np.ndarray, b: np.ndarray, normals: np.ndarray) -> np.ndarray:
        gammas = _by_tails(special.gammaincinv, special.gammainccinv, [a], self.power * normals)
        return np.clip((gammas / b) ** self.power, SMALLEST, LARGEST)


@dataclass(frozen=True)
class Shares(Family):
    """A Dirichlet over ``size`` values, or with a size of one, a beta: the first of two shares."""

    size: int
    name = "beta"

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return Domain.UNIT if self.size == 1 else Domain.SIMPLEX

    @property
    def count(self) -> int:
        return max(self.size, 2)

    @property
    def functions(self) -> frozenset[Log | float]:
        return frozenset(Log) if self.count == 2 else frozenset([Log.VALUE])

    @property
    def offset(self) -> np.ndarray:
        return np.ones(self.count)

    @property
    def probes(self) -> np.ndarray:
        skewed = np.where(np.eye(self.count), SMALL_SHARE, (1 - SMALL_SHARE) / (self.count - 1))
        return np.vstack([np.full(self.count, 1 / self.count), skewed])[:, : self.size]

    def statistics(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([np.log(x), np.log1p(-x)], axis=-1) if self.size == 1 else np.log(x)

    def typical(self, parameters: np.ndarray) -> np.ndarray:
        return self._normalise(parameters)

    def _normalise(self, weights: np.ndarray) -> np.ndarray:
        return np.clip(weights[..., : self.size] / weights.sum(axis=-1, keepdims=True), SMALLEST, BELOW_ONE)

    def log_integral(self, parameters: np.ndarray) -> np.ndarray:
        return special.gammaln(parameters).sum(axis=-1) - special.gammaln(parameters.sum(axis=-1))

    def log_ratio(self, prior: np.ndarray, added: np.ndarray) -> np.ndarray:
        return log_rising(prior, added).sum(axis=-1) - log_rising(prior.sum(axis=-1), added.sum(axis=-1))

    def log_density(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        total, logs = parameters.sum(axis=-1, keepdims=True), self.statistics(x)
        shares = np.concatenate([x, 1 - x], axis=-1) if self.size == 1 else x
        parts = _log_gamma_density(parameters, total * shares, np.log(total) + logs) - logs
        return np.where((shares > 0).all(axis=-1), parts.sum(axis=-1) + remainder(total[..., 0]), -np.inf)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logs = _log_gamma_draws(parameters, rng)
        return self._normalise(np.exp(logs - logs.max(axis=-1, keepdims=True)))

    def marginals(self, parameters: np.ndarray) -> np.ndarray:
        others = parameters @ (1 - np.eye(self.count))  # Subtracting from the total would lose a small one.
        return np.stack([parameters, others], axis=-1)[..., : self.size, :]

    def quantiles(self, a: np.ndarray, b: np.ndarray, normals: np.ndarray) -> np.ndarray:
        shares = _by_tails(special.betaincinv, special.betainccinv, [a, b], normals)
        return np.clip(shares, SMALLEST, BELOW_ONE)


def _log_gamma_density(shape: np.ndarray, y: np.ndarray, log_y: np.ndarray) -> np.ndarray:
    """Return the density of log y, for a standard gamma y, accurately even for a huge shape."""
    far_below = shape * (np.log(shape) - log_y) - shape + y  # There y itself may have underflowed.
    return -np.where(y < shape / 2, far_below, deviance(shape, y)) - remainder(shape)


def _log_gamma_draws(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the logarithms of standard gamma draws, which for a small shape would underflow."""
    is_small = shape < 1
    logs = np.log(rng.standard_gamma(shape + is_small))
    if is_small.any():  # A gamma of shape a is one of shape a + 1, times a uniform to the power 1 / a.
        logs[is_small] -= rng.standard_exponential(np.count_nonzero(is_small)) / shape[is_small]
    return logs


def _by_tails(lower: np.ufunc, upper: np.ufunc, shapes: list[np.ndarray], normals: np.ndarray) -> np.ndarray:
    """Return quantiles, each found from the probability of the nearer tail."""
    *shapes, tails, is_low = np.broadcast_arrays(*shapes, special.ndtr(-np.abs(normals)), normals < 0)
    result = np.empty(tails.shape)
    for inverse, is_chosen in ((lower, is_low), (upper, ~is_low)):
        result[is_chosen] = inverse(*(shape[is_chosen] for shape in shapes), tails[is_chosen])
    return result
