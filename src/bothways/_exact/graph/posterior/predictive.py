"""The law of a new observation: its own family, mixed over the posterior of its parameters."""

from collections.abc import Callable

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr.nodes import Node, constant, elementwise
from bothways._exact.graph.model.factor_graph import Prior
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import Law, Table
from bothways._exact.graph.posterior.queries import DerivedQuery, Query, query_of_law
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


def predictive_query(observation: Prior, posterior: Posterior) -> Query:
    """Return how to find the law of each element of a new observation."""
    if observation.family == "Categorical":
        indicators = query_of_law(NamedLaw("bernoulli", observation.parameters), posterior)
        return DerivedQuery(indicators, indicators.shape[:-1], _categories)
    if observation.family not in FAMILIES:
        raise Intractable(f"there is no rule for new draws of a {observation.family}")
    family, convert = FAMILIES[observation.family]
    return query_of_law(NamedLaw(family, convert(*observation.parameters)), posterior)


def _categories(indicators: Law, level: int) -> tuple[Table, None]:
    tables = indicators.means.reshape(-1, indicators.shape[-1])
    return Table(indicators.shape[:-1], [np.arange(tables.shape[1])] * len(tables), list(tables)), None
