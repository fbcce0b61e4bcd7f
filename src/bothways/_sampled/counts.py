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
from bothways._sampled.gaussian import MAX_RAW_ROWS, float_data


@dataclass(frozen=True)
class Stretched(Transform):
    """A transform that writes a logarithm or a log odds, the ``inner`` one, as ``centre + sinh(x)``.

    A Gamma(0.001) has a logarithm that trails off over thousands on one side, and meets a wall on the other.
    On this scale both sides are about one wide.
    """

    inner: Transform
    centre: float
    name = "stretched"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.arcsinh(self.inner.forward(value) - self.centre)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.inner.backward(self.centre + pt.sinh(value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        inner_value = self.centre + pt.sinh(value)
        if self.inner.name == "log":
            inner_log_slope = inner_value
        else:
            inner_log_slope = -pt.softplus(inner_value) - pt.softplus(-inner_value)
        return inner_log_slope + pt.log(pt.cosh(value))


@interpreting()
def build_binomial(problem: BetaBinomial) -> pm.Model:
    """Return a model of the probability of success, ``p``."""
    successes, trials = problem.successes, problem.trials
    failures = trials - successes
    successes_with_prior = problem.prior_alpha + successes.sum()
    failures_with_prior = problem.prior_beta + failures.sum()
    # The mass may be piled against 0 or 1, where only the summed likelihood keeps its digits.
    is_piled = min(successes_with_prior, failures_with_prior) < 1
    transform = transforms.logodds
    if is_piled:
        transform = Stretched(transform, np.log((1 + successes_with_prior) / (1 + failures_with_prior)))
    with pm.Model(model=None) as model:
        alpha, beta = (
            float_data("prior_alpha", problem.prior_alpha),
            float_data("prior_beta", problem.prior_beta),
        )
        p = pm.Beta("p", alpha=alpha, beta=beta, default_transform=transform)
        if len(successes) > MAX_RAW_ROWS or is_piled:
            # The binomial coefficient is in two parts, so that the graph shows what cancelling loses.
            log_orders = float_data("log_orders", gammaln(trials + 1).sum())
            log_ties = float_data("log_ties", gammaln([successes + 1, failures + 1]).sum())
            hits, misses = float_data("successes", successes.sum()), float_data("failures", failures.sum())
            pm.Potential("likelihood", log_orders - log_ties + hits * pt.log(p) + misses * pt.log1p(-p))
        elif len(successes):
            n = pm.Data("trials", trials.astype(int))
            pm.Binomial("y", n=n, p=p, observed=pm.Data("y_observed", successes.astype(int)))
    return model


def new_successes(problem: BetaBinomial, model: pm.Model) -> Any:
    """Return the successes in ``predict_trials`` new trials, as a random variable given the model's."""
    return pm.Binomial.dist(n=problem.predict_trials, p=model["p"])


@interpreting()
def build_poisson(problem: GammaPoisson) -> pm.Model:
    """Return a model of the ``rate`` of events."""
    counts, exposure = problem.counts, problem.exposure
    is_piled = problem.prior_shape + counts.sum() < 1  # The mass is piled against 0.
    with pm.Model(model=None) as model:
        shape = float_data("prior_shape", problem.prior_shape)
        prior_rate = float_data("prior_rate", prior_rate_of(problem))
        if is_piled:
            transform = Stretched(transforms.log, -np.log(prior_rate_of(problem) + exposure.sum()))
            rate = pm.CustomDist(
                "rate", shape, prior_rate, dist=_gamma, logp=_gamma_logp, default_transform=transform
            )
        else:
            rate = pm.Gamma("rate", alpha=shape, beta=prior_rate)
        if len(counts) > MAX_RAW_ROWS or is_piled:
            constant = float_data("constant", counts @ np.log(exposure) - gammaln(counts + 1).sum())
            events, total_exposure = (
                float_data("events", counts.sum()),
                float_data("exposure", exposure.sum()),
            )
            pm.Potential("likelihood", constant + events * pt.log(rate) - total_exposure * rate)
        elif len(counts):
            pm.Poisson(
                "y",
                rate * float_data("exposure", exposure),
                observed=pm.Data("y_observed", counts.astype(int)),
            )
    return model


def _gamma(shape: Any, rate: Any, size: Any) -> Any:
    return pm.Gamma.dist(shape, rate, size=size)


def _gamma_logp(value: Any, shape: Any, rate: Any) -> Any:
    """Return a gamma's log density. PyMC 5's is -inf where the value underflows, though its log is known."""
    return shape * pt.log(rate) - pt.gammaln(shape) + (shape - 1) * pt.log(value) - rate * value


def new_count(problem: GammaPoisson, model: pm.Model) -> Any:
    """Return the count in a new period of ``predict_exposure``, as a random variable given the model's."""
    return pm.Poisson.dist(model["rate"] * problem.predict_exposure)
