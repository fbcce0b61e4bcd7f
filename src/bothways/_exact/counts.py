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
from bothways._exact.solution import Conjugate, ValuesByName
from bothways._problems import values
from bothways._problems.counts import BetaBinomial, GammaPoisson, prior_rate_of


class _BetaBinomialLaw(type(stats.betabinom)):  # type: ignore[misc]
    """A beta-binomial for large parameters, at which SciPy's difference of log gammas has no digits left."""

    def _logpmf(self, k: Any, n: Any, a: Any, b: Any) -> Any:
        k, n = np.asarray(k, float), np.asarray(n, float)
        return _log_binomial(k, n - k, a + k, b + (n - k)) + _log_beta_ratio(a, b, k, n - k)


class _NegativeBinomialLaw(type(stats.nbinom)):  # type: ignore[misc]
    """A negative binomial for a large shape, at which SciPy's difference of log gammas has no digits left."""

    def _logpmf(self, k: Any, n: Any, p: Any) -> Any:
        return log_rising(n, k) - special.gammaln(k + 1) + n * np.log(p) + special.xlog1py(k, -p)


_betabinom, _nbinom = _BetaBinomialLaw(name="betabinom"), _NegativeBinomialLaw(name="nbinom")
_LARGE_PARAMETER = 1e6  # Past parameters of this size, SciPy's log probabilities are out by over 1e-9.
_MIN_ODDS = 1e-6  # Below this, rounding the negative binomial's p moves its mean by over 1e-10.


class BinomialExact(Conjugate):
    """The exact answer for a ``BetaBinomial``."""

    def predictive(self, *, trials: int | None = None) -> Any:
        """Return the posterior predictive distribution of the successes in new trials.

        Parameters
        ----------
        trials
            The number of new trials; by default, the problem's ``predict_trials``.

        Returns
        -------
        scipy.stats frozen distribution
            A beta-binomial.
        """
        if trials is None:
            return self._predictive(self._new_inputs())
        return self._predictive(values.integer("trials", trials, least=1))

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
        family = _betabinom if alpha + beta > _LARGE_PARAMETER else stats.betabinom
        return family(inputs, alpha, beta)

    def _observation(self, parameters: ValuesByName, inputs: Any) -> Any:
        return stats.binom(inputs, parameters["p"])


class PoissonExact(Conjugate):
    """The exact answer for a ``GammaPoisson``."""

    def predictive(self, *, exposure: float | None = None) -> Any:
        """Return the posterior predictive distribution of the count in a new period.

        Parameters
        ----------
        exposure
            The length of that period; by default, the problem's ``predict_exposure``.

        Returns
        -------
        scipy.stats frozen distribution
            A negative binomial.
        """
        if exposure is None:
            return self._predictive(self._new_inputs())
        return self._predictive(values.scale("exposure", exposure))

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
        shape = gamma.args[0]
        odds = inputs * gamma.kwds["scale"]
        p = np.minimum(1 / (1 + odds), np.nextafter(1, 0))
        # So near a Poisson law only the mean matters, and the shape can make up for the rounding.
        shape = np.where(odds < _MIN_ODDS, shape * odds * p / (1 - p), shape)[()]
        family = _nbinom if np.any(shape > _LARGE_PARAMETER) else stats.nbinom
        return family(shape, p)

    def _observation(self, parameters: ValuesByName, inputs: Any) -> Any:
        return stats.poisson(parameters["rate"] * inputs)


def solve_binomial(problem: BetaBinomial) -> BinomialExact:
    """Return the beta posterior of ``p``, with the log evidence and the point estimates."""
    successes, failures = problem.successes, problem.trials - problem.successes
    alpha = problem.prior_alpha + float(successes.sum())
    beta = problem.prior_beta + float(failures.sum())
    trials = float(problem.trials.sum())
    log_ratio = _log_beta_ratio(problem.prior_alpha, problem.prior_beta, successes.sum(), failures.sum())
    return BinomialExact(
        problem=problem,
        posterior={"p": stats.beta(alpha, beta)},
        log_evidence=float(_log_binomial(successes, failures, alpha, beta).sum() + log_ratio),
        map={"p": _beta_mode(alpha, beta)},
        _mle={"p": float(successes.sum()) / trials} if trials else "there are no trials",
    )


def solve_poisson(problem: GammaPoisson) -> PoissonExact:
    """Return the gamma posterior of ``rate``, with the log evidence and the point estimates."""
    events, exposure = float(problem.counts.sum()), float(problem.exposure.sum())
    shape, rate = problem.prior_shape + events, prior_rate_of(problem) + exposure
    return PoissonExact(
        problem=problem,
        posterior={"rate": stats.gamma(shape, scale=1 / rate)},
        log_evidence=_poisson_log_evidence(problem, shape, rate),
        map={"rate": max(shape - 1, 0) / rate},
        _mle={"rate": events / exposure} if exposure else "there are no data",
    )


def _beta_mode(alpha: float, beta: float) -> float:
    """Return the mode of Beta(alpha, beta), or NaN if the density is flat or unbounded at both ends."""
    if min(alpha, beta) > 1:
        return (alpha - 1) / (alpha + beta - 2)
    if max(alpha, beta) < 1 or alpha == beta:
        return math.nan
    return 1.0 if alpha > beta else 0.0


def _log_binomial(successes: np.ndarray, failures: np.ndarray, alpha: Numbers, beta: Numbers) -> np.ndarray:
    """Return log binomial probabilities at the mean of Beta(alpha, beta), as ratios of three Poisson ones."""
    trials = successes + failures
    share = trials / (alpha + beta)
    return (
        factorial_remainder(trials)
        + _log_poisson(successes, share * alpha)
        + _log_poisson(failures, share * beta)
    )


def _log_beta_ratio(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> np.ndarray:
    """Return the log of the Beta(a, b) prior's density over the posterior's, at the posterior mean."""
    alpha, beta = a + successes, b + failures
    prior_share = (a + b) / (alpha + beta)
    gap = (b * successes - a * failures) / (alpha + beta)  # prior_share * alpha - a, with all its digits.
    prior = remainder(a + b) - remainder(a) - remainder(b)
    posterior = remainder(alpha + beta) - remainder(alpha) - remainder(beta)
    return prior - posterior - deviance(a, prior_share * alpha, gap) - deviance(b, prior_share * beta, -gap)


def _poisson_log_evidence(problem: GammaPoisson, shape: float, rate: float) -> float:
    """Return log(likelihood × prior / posterior) at the mean of the Gamma(shape, rate) posterior."""
    prior_shape = problem.prior_shape
    prior_share = prior_rate_of(problem) / rate
    # This is shape * prior_share - prior_shape, with all its digits.
    gap = problem.counts.sum() * prior_share - prior_shape * (problem.exposure.sum() / rate)
    log_likelihood = _log_poisson(problem.counts, problem.exposure / rate * shape).sum()
    remainders = remainder(shape) - remainder(prior_shape)
    return float(log_likelihood - deviance(prior_shape, shape * prior_share, gap) + remainders)


def _log_poisson(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the log Poisson probability of each count."""
    return -deviance(counts, means) - factorial_remainder(counts)
