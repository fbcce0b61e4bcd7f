"""Counts with conjugate priors.

    p | data ~ Beta(α + successes, β + failures), and new successes are beta-binomial.
    rate | data ~ Gamma(shape + counts, rate + exposure), and a new count is negative binomial.

The evidence is likelihood × prior / posterior at any point. At the posterior mean, its logarithm is a sum of
small terms however tight the prior or large the counts.

Reference: Gelman et al., Bayesian Data Analysis, 3rd edition (2013), sections 2.4 and 2.6.
"""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from bothways._exact.draws import DataGroups
from bothways._exact.gammas import Numbers, deviance, factorial_remainder, log_rising, remainder
from bothways._exact.solution import Conjugate, Values
from bothways._problems import values
from bothways._problems.counts import BetaBinomial, GammaPoisson, prior_rate_of


class _BetaBinomialLaw(type(stats.betabinom)):  # type: ignore[misc]
    """SciPy's own subtracts log gammas, which leaves no digits once the parameters are large."""

    def _logpmf(self, k: Any, n: Any, a: Any, b: Any) -> Any:
        k, n = np.asarray(k, float), np.asarray(n, float)
        return _binomial(k, n - k, a + k, b + (n - k)) + _beta_ratio(a, b, k, n - k)


class _NegativeBinomialLaw(type(stats.nbinom)):  # type: ignore[misc]
    """The same holds here."""

    def _logpmf(self, k: Any, n: Any, p: Any) -> Any:
        return log_rising(n, k) - special.gammaln(k + 1) + n * np.log(p) + special.xlog1py(k, -p)


_betabinom, _nbinom = _BetaBinomialLaw(name="betabinom"), _NegativeBinomialLaw(name="nbinom")
_TIGHT = 1e6  # Past parameters of this size, SciPy's log probabilities are out by over 1e-9.
_LEAST_ODDS = 1e-6  # Below this, rounding the negative binomial's p moves its mean by over 1e-10.


class BinomialExact(Conjugate):
    """The exact answer for a ``BetaBinomial``."""

    def predictive(self, *, trials: int | None = None) -> Any:
        """The distribution of the successes in new trials, by default the problem's ``predict_trials``."""
        return self._predictive(
            self._new_inputs() if trials is None else values.whole("trials", trials, least=1)
        )

    def _data_groups(self) -> DataGroups:
        return {
            "observed_data": {"y": self.problem.successes.astype(int)},
            "constant_data": {"trials": self.problem.trials.astype(int)},
        }

    def _new_inputs(self) -> int:
        return self.problem.predict_trials

    def _split(self, problem: BetaBinomial) -> tuple[np.ndarray, np.ndarray]:
        return problem.trials.astype(int), problem.successes

    def _predictive(self, inputs: Any) -> Any:
        alpha, beta = self.posterior["p"].args
        return (_betabinom if alpha + beta > _TIGHT else stats.betabinom)(inputs, alpha, beta)

    def _observation(self, parameters: Values, inputs: Any) -> Any:
        return stats.binom(inputs, parameters["p"])


class PoissonExact(Conjugate):
    """The exact answer for a ``GammaPoisson``."""

    def predictive(self, *, exposure: float | None = None) -> Any:
        """The distribution of the count in a new period, by default of the problem's ``predict_exposure``."""
        return self._predictive(
            self._new_inputs() if exposure is None else values.scale("exposure", exposure)
        )

    def _data_groups(self) -> DataGroups:
        return {
            "observed_data": {"y": self.problem.counts.astype(int)},
            "constant_data": {"exposure": self.problem.exposure},
        }

    def _new_inputs(self) -> float:
        return self.problem.predict_exposure

    def _split(self, problem: GammaPoisson) -> tuple[np.ndarray, np.ndarray]:
        return problem.exposure, problem.counts

    def _predictive(self, inputs: Any) -> Any:
        gamma = self.posterior["rate"]
        shape, odds = gamma.args[0], inputs * gamma.kwds["scale"]
        p = np.minimum(1 / (1 + odds), np.nextafter(1, 0))
        # So near a Poisson law only the mean matters, and the shape can make up for the rounding.
        shape = np.where(odds < _LEAST_ODDS, shape * odds * p / (1 - p), shape)[()]
        return (_nbinom if np.any(shape > _TIGHT) else stats.nbinom)(shape, p)

    def _observation(self, parameters: Values, inputs: Any) -> Any:
        return stats.poisson(parameters["rate"] * inputs)


def solve_binomial(problem: BetaBinomial) -> BinomialExact:
    successes, failures = problem.successes, problem.trials - problem.successes
    alpha, beta = problem.prior_alpha + float(successes.sum()), problem.prior_beta + float(failures.sum())
    if min(alpha, beta) > 1:
        mode = (alpha - 1) / (alpha + beta - 2)
    else:  # The density is greatest at one end, unless it is flat or unbounded at both.
        mode = math.nan if max(alpha, beta) < 1 or alpha == beta else float(alpha > beta)
    trials = float(problem.trials.sum())
    ratio = _beta_ratio(problem.prior_alpha, problem.prior_beta, successes.sum(), failures.sum())
    return BinomialExact(
        problem=problem,
        posterior={"p": stats.beta(alpha, beta)},
        log_evidence=float(_binomial(successes, failures, alpha, beta).sum() + ratio),
        map={"p": mode},
        _mle={"p": float(successes.sum()) / trials} if trials else "there are no trials",
    )


def solve_poisson(problem: GammaPoisson) -> PoissonExact:
    events, exposure = float(problem.counts.sum()), float(problem.exposure.sum())
    shape, rate = problem.prior_shape + events, prior_rate_of(problem) + exposure
    return PoissonExact(
        problem=problem,
        posterior={"rate": stats.gamma(shape, scale=1 / rate)},
        log_evidence=_poisson_evidence(problem, shape, rate),
        map={"rate": max(shape - 1, 0) / rate},
        _mle={"rate": events / exposure} if exposure else "there are no data",
    )


def _binomial(successes: np.ndarray, failures: np.ndarray, alpha: Numbers, beta: Numbers) -> np.ndarray:
    """Log binomial probabilities at the mean of Beta(alpha, beta), each a ratio of three Poisson ones."""
    trials = successes + failures
    share = trials / (alpha + beta)
    return factorial_remainder(trials) + _poisson(successes, share * alpha) + _poisson(failures, share * beta)


def _beta_ratio(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> np.ndarray:
    """The log of the Beta(a, b) prior over the posterior, at the posterior mean."""
    alpha, beta = a + successes, b + failures
    share, gap = (a + b) / (alpha + beta), (b * successes - a * failures) / (alpha + beta)
    prior = remainder(a + b) - remainder(a) - remainder(b)
    posterior = remainder(alpha + beta) - remainder(alpha) - remainder(beta)
    return prior - posterior - deviance(a, share * alpha, gap) - deviance(b, share * beta, -gap)


def _poisson_evidence(problem: GammaPoisson, shape: float, rate: float) -> float:
    a, share = problem.prior_shape, prior_rate_of(problem) / rate
    gap = problem.counts.sum() * share - a * (problem.exposure.sum() / rate)  # shape * share - a
    likelihood = _poisson(problem.counts, problem.exposure / rate * shape)
    return float(likelihood.sum() - deviance(a, shape * share, gap) + (remainder(shape) - remainder(a)))


def _poisson(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Log Poisson probabilities."""
    return -deviance(counts, means) - factorial_remainder(counts)
