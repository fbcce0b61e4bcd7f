"""The law of a new observation: its own family, mixed over the posterior of its parameters."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.compound import (
    Atom,
    Censored,
    Compound,
    Mixed,
    ScipyFamily,
    Truncated,
    can_be_cut,
    is_discrete,
    log_mass,
    methods_of,
)
from bothways._exact.graph.expr.nodes import Node, as_float, constant, elementwise
from bothways._exact.graph.model.observations import VECTOR_FAMILIES, Observation
from bothways._exact.graph.posterior.estimate import Estimate
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import FiniteLaw, PosteriorLaw
from bothways._exact.graph.posterior.weighing import AnyQuery, query_for, started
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
# The moments of a truncated or censored law come from a rule of their own, which is at least this good.
_RULE_ERROR = 1e-6
# About how many numbers it takes to find the mass between two limits.
_MASS_WORK = 200


def is_predictable(families: Iterable[str]) -> bool:
    """Return whether there is a rule for each of the plain families in a distribution."""
    return set(families) <= {*FAMILIES, *VECTOR_FAMILIES, "TruncatedNormal", "DiracDelta"}


def predictive_law(
    name: str, observation: Observation, posterior: Posterior, least_error: float
) -> PosteriorLaw:
    """Return the law of each element of a new observation."""
    try:
        query = query_for(_named_law(observation), posterior)
    except Intractable as error:
        raise Intractable(f"cannot predict {name}: {error}; use pm.sample_posterior_predictive") from None
    law = _refined(name, query, posterior).finished(max(least_error, _RULE_ERROR * bool(observation.parts)))
    return _categories(law) if observation.family == "Categorical" else law


def _refined(name: str, query: AnyQuery, posterior: Posterior) -> Estimate:
    refinement = started(posterior, {name: query}, [name])
    refinement.run()
    return refinement.estimates[name]


def _named_law(observation: Observation) -> NamedLaw:
    if observation.family == "Categorical":
        return NamedLaw("bernoulli", observation.parameters)
    family, parameters = _compound(observation, is_count=_is_count(observation))
    return NamedLaw(family.name if isinstance(family, ScipyFamily) else family, tuple(parameters))


def _is_count(observation: Observation) -> bool:
    """Return whether every part is discrete, or an atom."""
    if observation.parts:
        return all(map(_is_count, observation.parts))
    return observation.family not in FAMILIES or is_discrete(FAMILIES[observation.family][0])


def _compound(observation: Observation, *, is_count: bool) -> tuple[Compound, list[Node]]:
    """Return a family and its parameters. ``is_count`` is of the whole law, of which this may be a part."""
    parameters = list(map(as_float, observation.parameters) if observation.parts else observation.parameters)
    parts = [_compound(part, is_count=is_count) for part in observation.parts]
    if observation.family == "Mixture":
        return Mixed(tuple(family for family, _ in parts)), [
            *parameters,
            *(p for _, own in parts for p in own),
        ]
    if observation.family == "DiracDelta":
        _refuse_unless_fixed(parameters, is_count=is_count)
        return Atom(is_count), list(map(as_float, parameters))
    if parts:
        return _cut(observation.family, *parts[0], parameters)
    if observation.family not in FAMILIES:
        raise Intractable(f"there is no rule for new draws of a {observation.family}")
    name, convert = FAMILIES[observation.family]
    if is_discrete(name) != is_count:
        raise Intractable("it mixes counts with continuous values")
    parameters = list(convert(*parameters))
    return ScipyFamily(name, len(parameters)), parameters


def _cut(kind: str, base: Compound, own: list[Node], ends: list[Node]) -> tuple[Compound, list[Node]]:
    """Return the "Censored" or "Truncated" family of a base with its ``own`` parameters."""
    if not (isinstance(base, ScipyFamily) and can_be_cut(base.name)):
        raise Intractable(f"there is no rule for the moments of such a {kind} law")
    is_fixed = [not end.inputs and np.isfinite(end.value).all() for end in ends]
    is_positive = methods_of(base.name).a >= 0
    is_bounded = bool(is_fixed[1] and (is_fixed[0] or is_positive))
    if kind == "Censored":
        _refuse_unless_fixed(ends, is_count=base.discrete)
        return Censored(base, is_bounded), [*own, *ends]

    def kernel(*arguments: np.ndarray) -> np.ndarray:
        """A mass that underflows leaves the law undefined."""
        logs = log_mass(base.name, arguments[:-2], *arguments[-2:])
        return np.where(logs > -np.inf, logs, np.nan)

    mass = elementwise("log_mass", *own, *ends, kernel=kernel, work=_MASS_WORK)
    return Truncated(base, is_bounded), [*own, *ends, mass]


def _refuse_unless_fixed(places: Sequence[Node], *, is_count: bool) -> None:
    if any(place.inputs for place in places):
        raise Intractable("it has a point mass whose place depends on a variable")
    if is_count and any((place.value != np.floor(place.value)).any() for place in places):
        raise Intractable("it is a count, but has a point mass at a fraction")


def _categories(indicators: PosteriorLaw) -> FiniteLaw:
    """Return the law of the category whose indicator is 1. Errors in K indicators add up to √K times one."""
    tables = indicators.means.reshape(-1, indicators.shape[-1])
    law = FiniteLaw(indicators.shape[:-1], [np.arange(tables.shape[1])] * len(tables), list(tables))
    error = indicators.error * math.sqrt(tables.shape[1])
    return law.finished(error=error, low=-np.inf, high=np.inf, has_moments=True)
