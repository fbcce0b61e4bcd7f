"""The law of a new observation: its own family, mixed over the posterior of its parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from bothways._core.errors import BothwaysError, Intractable, unknown
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.expr.tracing import Tracer
from bothways._exact.graph.queries import Components, Derived, Query, components, multiple, normal
from bothways._exact.graph.reading import Joint, family_of, parameters_of, reading
from bothways._exact.graph.reduction import Reduced

# From the arguments of PyMC's operation to SciPy's family and arguments.
_FAMILIES: dict[str, tuple[str, Callable[..., Any]]] = {
    "Normal": ("norm", lambda mu, sigma: (mu, sigma)),
    "HalfNormal": ("halfnorm", lambda loc, sigma: (loc, sigma)),
    "LogNormal": ("lognorm", lambda mu, sigma: (sigma, 0, np.exp(mu))),
    "StudentT": ("t", lambda nu, mu, sigma: (nu, mu, sigma)),
    "Cauchy": ("cauchy", lambda alpha, beta: (alpha, beta)),
    "HalfCauchy": ("halfcauchy", lambda beta: (0, beta)),
    "Laplace": ("laplace", lambda mu, b: (mu, b)),
    "Logistic": ("logistic", lambda mu, s: (mu, s)),
    "Gumbel": ("gumbel_r", lambda mu, beta: (mu, beta)),
    "Exponential": ("expon", lambda scale: (0, scale)),
    "Gamma": ("gamma", lambda shape, scale: (shape, 0, scale)),
    "InvGamma": ("invgamma", lambda shape, scale: (shape, 0, scale)),
    "WeibullBeta": ("weibull_min", lambda alpha, beta: (alpha, 0, beta)),
    "Pareto": ("pareto", lambda alpha, m: (alpha, 0, m)),
    "Beta": ("beta", lambda alpha, beta: (alpha, beta)),
    "Uniform": ("uniform", lambda low, high: (low, high - low)),
    "Bernoulli": ("bernoulli", lambda p: (p,)),
    "Binomial": ("binom", lambda n, p: (n, p)),
    "BetaBinomial": ("betabinom", lambda n, a, b: (n, a, b)),
    "Poisson": ("poisson", lambda mu: (mu,)),
    "NegBinomial": ("nbinom", lambda n, p: (n, p)),
    "Geometric": ("geom", lambda p: (p,)),
    "DiscreteUniform": ("randint", lambda low, high: (low, high + 1)),
}
_JOINT = ("MvNormal", "Multinomial", "Categorical")


def obstacle(rv: Any, joint: Joint) -> str:
    """Why an observed variable cannot be predicted, if its form shows that."""
    if family_of(rv) not in (*_FAMILIES, *_JOINT):
        return f"there is no rule for new draws of a {family_of(rv)}"
    observed = set(joint.observed.values())
    if parents := observed.intersection(ancestors(parameters_of(rv), blockers=[*joint.free, *observed])):
        return f"it depends on {min(parent.name for parent in parents)}, which would be drawn anew too"
    return ""


def _replaced(joint: Joint, data: Mapping[str, Any]) -> dict[Any, Any]:
    shared = dict(joint.shared)
    for name, value in data.items():
        if name not in joint.data:
            raise (
                unknown("pm.Data", name, joint.data)
                if joint.data
                else BothwaysError("the model has no pm.Data")
            )
        old = joint.shared[joint.data[name]]
        try:
            new = np.array(value, float)
        except (TypeError, ValueError):
            raise BothwaysError(f"data: {name} must be an array of numbers") from None
        if new.ndim != old.ndim:
            raise BothwaysError(f"data: {name} must have {old.ndim} axes, as in the model, not {new.ndim}")
        if np.isnan(new).any() or (old.dtype.kind != "f" and (new.astype(old.dtype) != new).any()):
            raise BothwaysError(
                f"data: {name} must hold {'' if old.dtype.kind == 'f' else 'whole '}numbers, with no NaN"
            )
        shared[joint.data[name]] = new if old.dtype.kind == "f" else new.astype(old.dtype)
    return shared


def predictive_query(name: str, data: Mapping[str, Any], reduced: Reduced) -> Query:
    joint = reduced.joint
    if name not in joint.observed:
        if not joint.observed:
            raise BothwaysError("the model has no observed variable to predict")
        raise unknown("observed variable", name, joint.observed)
    rv = joint.observed[name]
    if why := obstacle(rv, joint):
        raise Intractable(f"cannot predict {name}: {why}; use pm.sample_posterior_predictive")
    tracer, family = Tracer(joint.free, _replaced(joint, data), reduced.budget), family_of(rv)
    with reading(f"{name}, with these data," if data else name):
        parameters, size = [tracer(p) for p in parameters_of(rv)], tracer(rv.owner.op.size_param(rv.owner))
        shape = tuple(size.value.ravel().tolist()) if isinstance(size, Node) else ()
        if family in _JOINT:
            shape += parameters[-1].shape[-1:] if shape else ()
            family, parameters = _marginals(family, parameters)
        own = np.broadcast_shapes(*(p.shape for p in parameters))
        # A size that was taken from the old data gives way to that of the new.
        fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
        shape = np.broadcast_shapes(own, shape) if fits else own
        parameters = [nodes.broadcast(p, shape) for p in parameters]
    try:
        if family == "Normal" and (linear := normal(parameters[0], parameters[1], reduced)):
            return linear
        query = _compound(family, parameters, reduced) or _mixed(family, parameters, reduced)
    except Intractable as error:
        raise Intractable(f"cannot predict {name}: {error}; use pm.sample_posterior_predictive") from None
    return Derived(query, shape[:-1], lambda law: law.mean()) if family_of(rv) == "Categorical" else query


def _mixed(family: str, parameters: list[Node], reduced: Reduced) -> Components:
    query = components(parameters, _FAMILIES[family][0], reduced)
    query.convert = _FAMILIES[family][1]
    return query


def _compound(family: str, parameters: list[Node], reduced: Reduced) -> Components | None:
    """A count whose probability is beta, or whose rate is gamma, has a law with a name."""
    if (query := multiple(parameters[-1], reduced)) is None or any(n.inputs for n in parameters[:-1]):
        return None
    match family, query.family:
        case "Binomial", "beta":
            query.family, query.convert = "betabinom", lambda a, b: (nodes.flat(parameters[0].value), a, b)
        case "Bernoulli", "beta":
            query.family, query.convert = "bernoulli", lambda a, b: (a / (a + b),)
        case "Poisson", "gamma":
            query.family, query.convert = "nbinom", lambda shape, _, scale: (shape, 1 / (1 + scale))
        case _:
            return None
    return query


def _marginals(family: str, parameters: list[Node]) -> tuple[str, list[Node]]:
    if family == "MvNormal":
        variances = nodes.take(parameters[1], np.diagonal(nodes.positions(parameters[1]), 0, -2, -1))
        return "Normal", [parameters[0], nodes.elementwise("sqrt", variances)]
    if family == "Multinomial":
        return "Binomial", [nodes.reshape(parameters[0], (*parameters[0].shape, 1)), parameters[1]]
    return "Bernoulli", parameters
