"""Binomial and Poisson counts as PyMC models."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from bothways._problems.counts import BetaBinomial, GammaPoisson
from bothways._sampled.gaussian import MOST_RAW_ROWS, data


def build_binomial(problem: BetaBinomial) -> pm.Model:
    k, n = problem.successes, problem.trials
    with pm.Model(model=None) as model:
        p = pm.Beta(
            "p", alpha=data("prior_alpha", problem.prior_alpha), beta=data("prior_beta", problem.prior_beta)
        )
        if len(k) > MOST_RAW_ROWS:
            ways = data("log_ways", np.sum(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)))
            hits, misses = data("successes", k.sum()), data("failures", np.sum(n - k))
            pm.Potential("likelihood", ways + hits * pt.log(p) + misses * pt.log1p(-p))
        elif len(k):
            pm.Binomial(
                "y", n=pm.Data("trials", n.astype(int)), p=p, observed=pm.Data("y_observed", k.astype(int))
            )
    return model


def new_successes(problem: BetaBinomial, model: pm.Model) -> Any:
    return pm.Binomial.dist(n=problem.predict_trials, p=model["p"])


def build_poisson(problem: GammaPoisson) -> pm.Model:
    k, exposure = problem.counts, problem.exposure
    with pm.Model(model=None) as model:
        shape, prior_rate = data("prior_shape", problem.prior_shape), data("prior_rate", problem._prior_rate)
        rate = pm.Gamma("rate", alpha=shape, beta=prior_rate)
        if len(k) > MOST_RAW_ROWS:
            constant = data("constant", k @ np.log(exposure) - gammaln(k + 1).sum())
            events, time = data("events", k.sum()), data("exposure", exposure.sum())
            pm.Potential("likelihood", constant + events * pt.log(rate) - time * rate)
        elif len(k):
            pm.Poisson("y", rate * data("exposure", exposure), observed=pm.Data("y_observed", k.astype(int)))
    return model


def new_count(problem: GammaPoisson, model: pm.Model) -> Any:
    return pm.Poisson.dist(model["rate"] * problem.predict_exposure)
