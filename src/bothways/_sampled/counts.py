"""Binomial and Poisson counts as PyMC models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from scipy.special import gammaln

from bothways._model.evaluation import interpreting
from bothways._problems.counts import BetaBinomial, GammaPoisson, prior_rate_of
from bothways._sampled.gaussian import MOST_RAW_ROWS, data


@dataclass(frozen=True)
class Stretched(Transform):
    """A logarithm or a log odds, as ``centre + sinh(x)``.

    A Gamma(0.001) has a logarithm that trails off over thousands on one side, and meets a wall on the other.
    On this scale both sides are about one wide.
    """

    inner: Transform
    centre: float
    name, ndim_supp = "stretched", 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.arcsinh(self.inner.forward(value) - self.centre)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.inner.backward(self.centre + pt.sinh(value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        inside = self.centre + pt.sinh(value)
        slope = inside if self.inner.name == "log" else -pt.softplus(inside) - pt.softplus(-inside)
        return slope + pt.log(pt.cosh(value))


@interpreting()
def build_binomial(problem: BetaBinomial) -> pm.Model:
    k, n = problem.successes, problem.trials
    for_, against = problem.prior_alpha + k.sum(), problem.prior_beta + np.sum(n - k)
    piled = min(for_, against) < 1  # Against 0 or 1, where only the summed likelihood keeps its digits.
    scale = Stretched(transforms.logodds, np.log((1 + for_) / (1 + against))) if piled else transforms.logodds
    with pm.Model(model=None) as model:
        alpha, beta = data("prior_alpha", problem.prior_alpha), data("prior_beta", problem.prior_beta)
        p = pm.Beta("p", alpha=alpha, beta=beta, default_transform=scale)
        if len(k) > MOST_RAW_ROWS or piled:
            # Apart, so that the graph shows how much of the coefficient is lost to cancellation.
            ways = data("log_orders", gammaln(n + 1).sum()) - data(
                "log_ties", gammaln([k + 1, n - k + 1]).sum()
            )
            hits, misses = data("successes", k.sum()), data("failures", np.sum(n - k))
            pm.Potential("likelihood", ways + hits * pt.log(p) + misses * pt.log1p(-p))
        elif len(k):
            pm.Binomial(
                "y", n=pm.Data("trials", n.astype(int)), p=p, observed=pm.Data("y_observed", k.astype(int))
            )
    return model


def new_successes(problem: BetaBinomial, model: pm.Model) -> Any:
    return pm.Binomial.dist(n=problem.predict_trials, p=model["p"])


@interpreting()
def build_poisson(problem: GammaPoisson) -> pm.Model:
    k, exposure = problem.counts, problem.exposure
    piled = problem.prior_shape + k.sum() < 1
    with pm.Model(model=None) as model:
        shape = data("prior_shape", problem.prior_shape)
        prior_rate = data("prior_rate", prior_rate_of(problem))
        if piled:
            scale = Stretched(transforms.log, -np.log(prior_rate_of(problem) + exposure.sum()))
            rate = pm.CustomDist(
                "rate", shape, prior_rate, dist=_gamma, logp=_gamma_logp, default_transform=scale
            )
        else:
            rate = pm.Gamma("rate", alpha=shape, beta=prior_rate)
        if len(k) > MOST_RAW_ROWS or piled:
            constant = data("constant", k @ np.log(exposure) - gammaln(k + 1).sum())
            events, time = data("events", k.sum()), data("exposure", exposure.sum())
            pm.Potential("likelihood", constant + events * pt.log(rate) - time * rate)
        elif len(k):
            pm.Poisson("y", rate * data("exposure", exposure), observed=pm.Data("y_observed", k.astype(int)))
    return model


def _gamma(shape: Any, rate: Any, size: Any) -> Any:
    return pm.Gamma.dist(shape, rate, size=size)


def _gamma_logp(value: Any, shape: Any, rate: Any) -> Any:
    """PyMC 5's own is -inf where the value underflows, though its logarithm is known."""
    return shape * pt.log(rate) - pt.gammaln(shape) + (shape - 1) * pt.log(value) - rate * value


def new_count(problem: GammaPoisson, model: pm.Model) -> Any:
    return pm.Poisson.dist(model["rate"] * problem.predict_exposure)
