"""The law of a new observation: its own family, mixed over the posterior of its parameters."""

import math
from collections.abc import Callable

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr.nodes import Node, constant, elementwise
from bothways._exact.graph.model.factor_graph import Prior
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import Law, Table
from bothways._exact.graph.posterior.weighing import query_for, started
from bothways._exact.graph.protocol import NamedLaw

_ZERO, _ONE = constant(0.0), constant(1.0)

# From the arguments of PyMC's operation to SciPy's family and arguments.
FAMILIES: dict[str, tuple[str, Callable[..., tuple[Node, ...]]]] = {
    "Normal": ("norm", lambda mu, sigma: (mu, sigma)),
    "HalfNormal": ("halfnorm", lambda loc, sigma: (loc, sigma)),
    "LogNormal": ("lognorm", lambda mu, sigma: (sigma, _ZERO, elementwise("exp", mu, kernel=np.exp))),
    "StudentT": ("t", lambda nu, mu, sigma: (nu, mu, sigma)),
    "Cauchy": ("cauchy", lambda alpha, beta: (alpha, beta)),
    "HalfCauchy": ("halfcauchy", lambda beta: (_ZERO, beta)),
    "Laplace": ("laplace", lambda mu, b: (mu, b)),
    "Logistic": ("logistic", lambda mu, s: (mu, s)),
    "Gumbel": ("gumbel_r", lambda mu, beta: (mu, beta)),
    "Exponential": ("expon", lambda scale: (_ZERO, scale)),
    "Gamma": ("gamma", lambda shape, scale: (shape, _ZERO, scale)),
    "InvGamma": ("invgamma", lambda shape, scale: (shape, _ZERO, scale)),
    "WeibullBeta": ("weibull_min", lambda alpha, beta: (alpha, _ZERO, beta)),
    "Pareto": ("pareto", lambda alpha, m: (alpha, _ZERO, m)),
    "Beta": ("beta", lambda alpha, beta: (alpha, beta)),
    "Uniform": ("uniform", lambda low, high: (low, elementwise("sub", high, low))),
    "Bernoulli": ("bernoulli", lambda p: (p,)),
    "Binomial": ("binom", lambda n, p: (n, p)),
    "BetaBinomial": ("betabinom", lambda n, a, b: (n, a, b)),
    "Poisson": ("poisson", lambda mu: (mu,)),
    "NegBinomial": ("nbinom", lambda n, p: (n, p)),
    "Geometric": ("geom", lambda p: (p,)),
    "DiscreteUniform": ("randint", lambda low, high: (low, elementwise("add", high, _ONE))),
}
# These are predicted through the marginals of their elements, or of their indicators.
VECTOR_FAMILIES = ("MvNormal", "Multinomial", "Categorical")


def is_predictable(family: str) -> bool:
    return family in FAMILIES or family in VECTOR_FAMILIES


def predictive_law(name: str, observation: Prior, posterior: Posterior, least_error: float) -> Law:
    """Return the law of each element of a new observation."""
    try:
        query = query_for(_named_law(observation), posterior)
    except Intractable as error:
        raise Intractable(f"cannot predict {name}: {error}; use pm.sample_posterior_predictive") from None
    refinement = started(posterior, {name: query}, [name])
    refinement.run()
    law = refinement.estimates[name].finished(least_error)
    return _categories(law) if observation.family == "Categorical" else law


def _named_law(observation: Prior) -> NamedLaw:
    if observation.family == "Categorical":
        return NamedLaw("bernoulli", observation.parameters)
    if observation.family not in FAMILIES:
        raise Intractable(f"there is no rule for new draws of a {observation.family}")
    family, convert = FAMILIES[observation.family]
    return NamedLaw(family, convert(*observation.parameters))


def _categories(indicators: Law) -> Table:
    """Return the law of the category whose indicator is 1. Errors in K indicators add up to √K times one."""
    tables = indicators.means.reshape(-1, indicators.shape[-1])
    law = Table(indicators.shape[:-1], [np.arange(tables.shape[1])] * len(tables), list(tables))
    error = indicators.error * math.sqrt(tables.shape[1])
    return law.finished(error=error, low=-np.inf, high=np.inf, has_moments=True)
