"""The distribution of a new observation, given the free variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, Intractable, unknown
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Shape
from bothways._exact.graph.expr.tracing import Tracer
from bothways._exact.graph.model.factor_graph import FactorGraph, Prior
from bothways._exact.graph.model.families import family_of, parameters_of
from bothways._model.graphs import ModelGraphs, naming_failures

# Families whose parameters have a last axis that the elements of an observation share.
_VECTOR_FAMILIES = ("MvNormal", "Multinomial", "Categorical")


def distribution_of(graphs: ModelGraphs, name: str) -> Any:
    """Return the random graph of an observed variable, or raise if there is none of that name."""
    if not graphs.observed:
        raise BothwaysError("the model has no observed variable to predict")
    if name not in graphs.observed:
        raise unknown("observed variable", name, graphs.observed)
    return graphs.distributions[name]


def obstacle(graphs: ModelGraphs, name: str) -> str:
    """Return why an observed variable cannot be predicted, if its form shows that."""
    distribution = distribution_of(graphs, name)
    op, family = distribution.owner.op, family_of(distribution)
    if not family or (family not in _VECTOR_FAMILIES and (op.ndim_supp or any(op.ndims_params))):
        return f"there is no rule for new draws of a {type(op).__name__.removesuffix('RV')}"
    if parents := graphs.observed_parents(name):
        return f"it depends on {parents[0]}, which would be drawn anew too"
    return ""


def observation(
    graphs: ModelGraphs, name: str, graph: FactorGraph, data: Mapping[str, Any], budget: Budget
) -> Prior:
    """Return the family of each element of a new observation, with parameters in the observation's shape.

    A multivariate normal or a multinomial gives its elements' marginals. The probabilities of a
    "Categorical" keep their last axis.
    """
    if why := obstacle(graphs, name):
        raise Intractable(f"cannot predict {name}: {why}; use pm.sample_posterior_predictive")
    distribution, shared = graphs.distributions[name], graphs.shared_with(data)
    values = {graphs.free[variable.name].value: variable.value for variable in graph.original.variables}
    with naming_failures(f"{name}, with these data," if data else name):
        prior, size = _traced(distribution, Tracer(values, shared, budget))
        old_prior, old_size = prior, size
        if data:
            old_prior, old_size = _traced(distribution, Tracer(values, graphs.shared, budget))
        shape = _new_shape(_common_shape(prior), size, _common_shape(old_prior), old_size)
        budget.hold(np.prod(shape, dtype=float), f"predicting {name}")
        return Prior(prior.family, tuple(nodes.broadcast(p, shape) for p in prior.parameters))


def _traced(distribution: Any, tracer: Tracer) -> tuple[Prior, Shape]:
    """Return the elements' family and parameters, and the shape that the model asks for, if any."""
    family, parameters = family_of(distribution), [tracer(p) for p in parameters_of(distribution)]
    size = tracer(distribution.owner.op.size_param(distribution.owner))
    if isinstance(size, Node) and size.inputs:
        raise Intractable("its shape depends on a variable")
    shape = tuple(size.value.ravel().tolist()) if isinstance(size, Node) else ()
    if family in _VECTOR_FAMILIES:
        shape += parameters[-1].shape[-1:]
    if family == "MvNormal":
        mean, covariance = parameters
        variances = nodes.take(covariance, np.diagonal(nodes.positions(covariance), 0, -2, -1))
        return Prior("Normal", (mean, nodes.elementwise("sqrt", variances))), shape
    if family == "Multinomial":
        trials, probabilities = parameters
        return Prior("Binomial", (nodes.reshape(trials, (*trials.shape, 1)), probabilities)), shape
    return Prior(family, tuple(parameters)), shape


def _common_shape(prior: Prior) -> Shape:
    return np.broadcast_shapes(*(parameter.shape for parameter in prior.parameters))


def _new_shape(parameters: Shape, size: Shape, old_parameters: Shape, old_size: Shape) -> Shape:
    """Return the shape of a new observation. A size that stayed as it was gives way to the new data's."""
    ndim = max(len(parameters), len(size))
    padded = [(1,) * (ndim - len(shape)) + shape for shape in (parameters, size, old_parameters, old_size)]
    lengths = []
    for length, asked, old_length, old_asked in zip(*padded, strict=True):
        is_stale = asked == old_asked and length != old_length
        lengths.append(asked if length == 1 and not is_stale else length)
    return tuple(lengths)
