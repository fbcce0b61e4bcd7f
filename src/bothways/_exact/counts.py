"""Counts with conjugate priors.

    p | data ~ Beta(α + successes, β + failures), and new successes are beta-binomial.
    rate | data ~ Gamma(shape + counts, rate + exposure), and a new count is negative binomial.

Reference: Gelman et al., Bayesian Data Analysis, 3rd edition (2013), sections 2.4 and 2.6.
"""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from bothways._exact.solution import Conjugate, Values
from bothways._problems import values
from bothways._problems.counts import BetaBinomial, GammaPoisson


class BinomialExact(Conjugate):
    """The exact answer for a ``BetaBinomial``."""

    def predictive(self, *, trials: int | None = None) -> Any:
        """The distribution of the successes in new trials, by default the problem's ``predict_trials``."""
        return self._predictive(
            self._new_inputs() if trials is None else values.whole("trials", trials, least=1)
        )

    def _new_inputs(self) -> int:
        return self.problem.predict_trials

    def _split(self, problem: BetaBinomial) -> tuple[np.ndarray, np.ndarray]:
        return problem.trials.astype(int), problem.successes

    def _predictive(self, inputs: Any) -> Any:
        return stats.betabinom(inputs, *self.posterior["p"].args)

    def _observation(self, parameters: Values, inputs: Any) -> Any:
        return stats.binom(inputs, parameters["p"])


class PoissonExact(Conjugate):
    """The exact answer for a ``GammaPoisson``."""

    def predictive(self, *, exposure: float | None = None) -> Any:
        """The distribution of the count in a new period, by default of the problem's ``predict_exposure``."""
        return self._predictive(
            self._new_inputs() if exposure is None else values.scale("exposure", exposure)
        )

    def _new_inputs(self) -> float:
        return self.problem.predict_exposure

    def _split(self, problem: GammaPoisson) -> tuple[np.ndarray, np.ndarray]:
        return problem.exposure, problem.counts

    def _predictive(self, inputs: Any) -> Any:
        gamma = self.posterior["rate"]
        return stats.nbinom(gamma.args[0], 1 / (1 + inputs * gamma.kwds["scale"]))

    def _observation(self, parameters: Values, inputs: Any) -> Any:
        return stats.poisson(parameters["rate"] * inputs)


def solve_binomial(problem: BetaBinomial) -> BinomialExact:
    successes, failures = problem.successes, problem.trials - problem.successes
    alpha, beta = problem.prior_alpha + float(successes.sum()), problem.prior_beta + float(failures.sum())
    orders = -np.sum(np.log1p(problem.trials) + special.betaln(successes + 1, failures + 1))
    if min(alpha, beta) > 1:
        mode = (alpha - 1) / (alpha + beta - 2)
    else:  # The density is greatest at one end, unless it is flat or unbounded at both.
        mode = math.nan if max(alpha, beta) < 1 or alpha == beta else float(alpha > beta)
    trials = float(problem.trials.sum())
    return BinomialExact(
        problem=problem,
        posterior={"p": stats.beta(alpha, beta)},
        log_evidence=float(
            orders + special.betaln(alpha, beta) - special.betaln(problem.prior_alpha, problem.prior_beta)
        ),
        map={"p": mode},
        _mle={"p": float(successes.sum()) / trials} if trials else "there are no trials",
    )


def solve_poisson(problem: GammaPoisson) -> PoissonExact:
    events, exposure = float(problem.counts.sum()), float(problem.exposure.sum())
    shape, rate = problem.prior_shape + events, problem._prior_rate + exposure
    constants = np.sum(problem.counts * np.log(problem.exposure) - special.gammaln(problem.counts + 1))
    normalisers = _log_normaliser(shape, rate) - _log_normaliser(problem.prior_shape, problem._prior_rate)
    return PoissonExact(
        problem=problem,
        posterior={"rate": stats.gamma(shape, scale=1 / rate)},
        log_evidence=float(constants + normalisers),
        map={"rate": max(shape - 1, 0) / rate},
        _mle={"rate": events / exposure} if exposure else "there are no data",
    )


def _log_normaliser(shape: float, rate: float) -> float:
    return math.lgamma(shape) - shape * math.log(rate)
