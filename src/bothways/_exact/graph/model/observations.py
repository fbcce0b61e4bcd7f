"""The distribution of a new observation, given the free variables."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType

from bothways._core import internals
from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Shape
from bothways._exact.graph.expr.tracing import Tracer
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.model.families import family_of, is_draw, is_random, parameters_of
from bothways._model.graphs import ModelGraphs, naming_failures

# Families whose parameters have a last axis that the elements of an observation share.
VECTOR_FAMILIES = ("MvNormal", "Multinomial", "Categorical")
_COMPOUNDS = {
    MixtureRV: "Mixture",
    internals.hurdle_class(): "Mixture",
    CensoredRV: "Censored",
    TruncatedRV: "Truncated",
}


@dataclass(frozen=True)
class Observation:
    """The law of each element of a new observation, by PyMC's name for its family.

    The parameters of a "Mixture" are the weights of its ``parts``. Those of a "Censored" or a "Truncated"
    are the limits of its one part.
    """

    family: str
    parameters: tuple[Node, ...]
    parts: tuple["Observation", ...] = ()

    @property
    def shape(self) -> Shape:
        shapes = [parameter.shape for parameter in self.parameters]
        return np.broadcast_shapes(*shapes, *(part.shape for part in self.parts))

    def mapped(self, function: Callable[[Node], Node]) -> "Observation":
        """Return it with a function applied to every parameter, in its parts too."""
        parts = tuple(part.mapped(function) for part in self.parts)
        return Observation(self.family, tuple(map(function, self.parameters)), parts)


def families(distribution: Any) -> Iterator[str]:
    """Yield the plain families that a distribution is made of. An empty name stands for any other."""
    if type(distribution.owner.op) not in _COMPOUNDS:
        yield family_of(distribution)
        return
    for part in _arguments(distribution)[1]:
        yield from families(part)


def obstacle(graphs: ModelGraphs, name: str) -> str:
    """Return why an observed variable cannot be predicted, if its form shows that."""
    if lacking := _without_rule(graphs.distributions[name], is_part=False):
        return f"there is no rule for new draws of a {lacking}"
    if parents := graphs.observed_parents(name):
        return f"it depends on {parents[0]}, which would be drawn anew too"
    return ""


def observation(
    graphs: ModelGraphs, name: str, graph: FactorGraph, data: Mapping[str, Any], budget: Budget
) -> Observation:
    """Return the law of each element of a new observation, with parameters in the observation's shape.

    A multivariate normal or a multinomial gives its elements' marginals. The probabilities of a
    "Categorical" keep their last axis.
    """
    if why := obstacle(graphs, name):
        raise Intractable(f"cannot predict {name}: {why}; use pm.sample_posterior_predictive")
    distribution, shared = graphs.distributions[name], graphs.shared_with(data)
    with naming_failures(_described(name, data)):
        new, size = _traced(distribution, _tracer(graphs, graph, shared, budget))
        old, old_size = new, size
        if data:
            old, old_size = _traced(distribution, _tracer(graphs, graph, graphs.shared, budget))
        shape = _new_shape(new.shape, size, old.shape, old_size)
        budget.hold(np.prod(shape, dtype=float), f"predicting {name}")
        return new.mapped(lambda parameter: nodes.broadcast(parameter, shape))


def derived(
    graphs: ModelGraphs, name: str, graph: FactorGraph, data: Mapping[str, Any], budget: Budget
) -> Node:
    """Return a ``Deterministic`` as a function of the free variables, at new values of some data."""
    tracer = _tracer(graphs, graph, graphs.shared_with(data), budget)
    with naming_failures(_described(name, data)):
        if not isinstance(node := tracer(graphs.deterministic(name)), Node):
            raise TypeError("it is not an array")
        return node


def _tracer(graphs: ModelGraphs, graph: FactorGraph, shared: Mapping[Any, Any], budget: Budget) -> Tracer:
    values = {graphs.free[variable.name].value: variable.value for variable in graph.original.variables}
    return Tracer(values, shared, budget)


def _arguments(distribution: Any) -> tuple[list[Any], list[Any]]:
    """Return the parameters and the parts of a mixture, or of a censored or truncated distribution."""
    op, inputs = distribution.owner.op, distribution.owner.inputs
    if isinstance(op, TruncatedRV):
        return inputs[-2:], [op.base_rv_op.make_node(*inputs[:-2]).default_output()]
    if isinstance(op, CensoredRV):
        return inputs[1:], inputs[:1]
    return inputs[1:2], inputs[2:]


def _without_rule(distribution: Any, *, is_part: bool) -> str:
    """Return the name of a distribution, or of a part of it, whose elements have no known law."""
    op = distribution.owner.op
    name = type(op).__name__.removesuffix("RV")
    if type(op) in _COMPOUNDS:
        parameters, parts = _arguments(distribution)
        lacking = next(filter(None, (_without_rule(part, is_part=True) for part in parts)), "")
        if lacking or any(map(is_random, parameters)):
            return f"{_COMPOUNDS[type(op)]} {lacking or 'with random parameters'}"
        return ""
    if (family := family_of(distribution)) in VECTOR_FAMILIES:
        return name if is_part else ""
    return name if not family or op.ndim_supp or any(op.ndims_params) else ""


def _traced(distribution: Any, tracer: Tracer) -> tuple[Observation, Shape]:
    """Return the law of the elements, and the shape that the model asks for, if any."""
    if type(distribution.owner.op) in _COMPOUNDS:
        return _traced_compound(distribution, tracer)
    family, parameters = family_of(distribution), [tracer(p) for p in parameters_of(distribution)]
    size = tracer(_size(distribution))
    if isinstance(size, Node) and size.inputs:
        raise Intractable("its shape depends on a variable")
    shape = tuple(size.value.ravel().tolist()) if isinstance(size, Node) else ()
    if family in VECTOR_FAMILIES:
        shape += parameters[-1].shape[-1:]
    if family == "MvNormal":
        mean, covariance = parameters
        variances = nodes.take(covariance, np.diagonal(nodes.positions(covariance), 0, -2, -1))
        return Observation("Normal", (mean, nodes.elementwise("sqrt", variances))), shape
    if family == "Multinomial":
        trials, probabilities = parameters
        return Observation("Binomial", (nodes.reshape(trials, (*trials.shape, 1)), probabilities)), shape
    if family == "TruncatedNormal":
        normal = Observation("Normal", tuple(parameters[:2]))
        return Observation("Truncated", tuple(parameters[2:]), (normal,)), shape
    return Observation(family, tuple(parameters)), shape


def _size(distribution: Any) -> Any:
    """Return the graph of its size. In a mixture that reads the shape of a draw, for which zeros will do."""
    size = distribution.owner.op.size_param(distribution.owner)
    draws = [each for each in ancestors([size]) if is_draw(each) and isinstance(each.type, TensorType)]
    zeros = {draw: pt.zeros([length or 1 for length in draw.type.shape], draw.dtype) for draw in draws}
    return graph_replace(size, zeros, strict=False) if zeros else size


def _traced_compound(distribution: Any, tracer: Tracer) -> tuple[Observation, Shape]:
    """The same for one with parts, each of which PyMC has given the whole shape."""
    arguments, graphs = _arguments(distribution)
    family, parameters = _COMPOUNDS[type(distribution.owner.op)], tuple(map(tracer, arguments))
    parts, sizes = zip(*(_traced(part, tracer) for part in graphs), strict=True)
    if family != "Mixture":
        return Observation(family, parameters, parts), sizes[0]
    count = parameters[0].shape[-1]
    weights = tuple(_along_last_axis(parameters[0], place, count) for place in range(count))
    if len(parts) > 1:
        return Observation(family, weights, parts), sizes[0]
    # One distribution holds all the parts, along its last axis.
    parts = tuple(parts[0].mapped(partial(_along_last_axis, place=k, count=count)) for k in range(count))
    return Observation(family, weights, parts), sizes[0][:-1]


def _along_last_axis(node: Node, place: int, count: int) -> Node:
    """Return the slice at one place of a last axis, which broadcasts to a length of ``count``."""
    positions = np.broadcast_to(nodes.positions(node), (*node.shape[:-1], count))
    return nodes.take(node, np.asarray(positions[..., place]))


def _new_shape(parameters: Shape, size: Shape, old_parameters: Shape, old_size: Shape) -> Shape:
    """Return the shape of a new observation. A size that stayed as it was gives way to the new data's."""
    ndim = max(len(parameters), len(size))
    padded = [(1,) * (ndim - len(shape)) + shape for shape in (parameters, size, old_parameters, old_size)]
    lengths = []
    for length, asked, old_length, old_asked in zip(*padded, strict=True):
        is_stale = asked == old_asked and length != old_length
        lengths.append(asked if length == 1 and not is_stale else length)
    return tuple(lengths)


def _described(name: str, data: Mapping[str, Any]) -> str:
    """Return a variable's name for a message, with the shape of each new ``pm.Data``."""
    shapes = listing(f"{key} of shape {np.shape(value)}" for key, value in data.items())
    return f"{name}, with {shapes}," if data else name
