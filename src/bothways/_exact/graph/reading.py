"""A PyMC model as variables and the terms of their log density. The model is left as it was."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.shape import ShapeFeature

from bothways._core.errors import BothwaysError, Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, constant, elementwise
from bothways._exact.graph.expr.tracing import Tracer
from bothways._model.precision import unrounded_logps

# What PyMC and PyTensor raise when they cannot derive or evaluate a graph.
_FAILURES = (NotImplementedError, ValueError, TypeError, IndexError, RuntimeError, AssertionError)


@dataclass(eq=False)
class Variable:
    """A free variable. Its value is a function of its coordinate, which a transform leaves unconstrained."""

    name: str
    family: str  # Such as "Normal".
    parameters: Sequence[Any]  # Nodes, for the families that PyTensor draws directly.
    coordinate: Node
    value: Node
    transform: str = ""
    forward: Node | None = None  # The coordinate, as a function of the value.
    start: np.ndarray | None = None  # The user's initial value.

    @property
    def discrete(self) -> bool:
        return self.coordinate.is_integer


@dataclass(frozen=True, eq=False)
class Term:
    """An array, all of whose elements are added to the log density."""

    node: Node
    owner: str
    role: str  # "density", "jacobian", or "guard" for a condition on parameters, which adds 0 or -inf.


@dataclass(eq=False)
class Joint:
    variables: list[Variable] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    deterministics: dict[str, Node | str] = field(default_factory=dict)  # Or why it cannot be read.
    observed: dict[str, Any] = field(default_factory=dict)  # PyTensor's variables, for predicting.
    free: dict[Any, Node] = field(default_factory=dict)
    shared: dict[Any, Any] = field(default_factory=dict)  # A copy of the data.
    data: dict[str, Any] = field(default_factory=dict)  # The shared variable of each ``pm.Data``.
    potentials: bool = False

    @property
    def flat(self) -> list[str]:
        """The variables whose priors are improper."""
        return [v.name for v in self.variables if v.family in ("Flat", "HalfFlat")]


def family_of(rv: Any) -> str:
    op = rv.owner.op
    return "Categorical" if isinstance(op, CategoricalRV) else type(op).__name__.removesuffix("RV")


def parameters_of(rv: Any) -> list[Any]:
    return list(rv.owner.op.dist_params(rv.owner))


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Name the part of the model that cannot be read."""
    try:
        yield
    except BothwaysError as error:
        raise type(error)(f"{what}: {error}") from None
    except _FAILURES as error:
        raise Intractable(
            f"{what} cannot be evaluated: {str(error).strip().partition(chr(10))[0]}"
        ) from error


def read(model: Any, budget: Budget) -> Joint:
    joint = Joint(potentials=bool(model.potentials), observed={rv.name: rv for rv in model.observed_RVs})
    values = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    for leaf in graph_inputs([*model.named_vars.values(), *values.values()]):
        if isinstance(leaf, SharedVariable) and not isinstance(leaf.type, RandomType):
            joint.shared[leaf] = leaf.get_value(borrow=False)
    joint.data = {name: v for name, v in model.named_vars.items() if v in joint.shared}
    tracer = Tracer({}, joint.shared, budget)
    for rv in model.observed_RVs:
        with reading(rv.name):
            tracer.known[rv] = tracer(values[rv])
    for rv in model.free_RVs:
        with reading(rv.name):
            variable = _variable(model, rv, tracer, joint.terms)
        values[rv] = rv.type()
        tracer.known[rv] = tracer.known[values[rv]] = joint.free[rv] = variable.value
        joint.variables.append(variable)
    with reading("the model's log density"):
        logps = unrounded_logps(model.basic_RVs, values) if model.basic_RVs else []
    for rv, logp in zip(model.basic_RVs, logps, strict=True):
        with reading(rv.name):
            joint.terms += _terms(tracer(logp), rv.name, split=False)
    for potential in model.potentials:
        with reading(potential.name):
            joint.terms += _terms(tracer(potential), potential.name, split=True)
    for deterministic in model.deterministics:
        try:
            with reading(deterministic.name):
                joint.deterministics[deterministic.name] = tracer(deterministic)
        except Intractable as error:
            budget.tick()
            joint.deterministics[deterministic.name] = str(error)
    return joint


def _shape(rv: Any, tracer: Tracer) -> nodes.Shape:
    if None not in rv.type.shape:
        return rv.type.shape
    graph = FunctionGraph(outputs=[rv.shape], features=[ShapeFeature()], clone=True, copy_inputs=False)
    shape = Tracer({}, tracer.shared, tracer.budget)(
        rewrite_graph(graph, include=["ShapeOpt", "canonicalize"]).outputs[0]
    )
    return tuple(shape.value.ravel().tolist())


def _variable(model: Any, rv: Any, tracer: Tracer, terms: list[Term]) -> Variable:
    op, transform, shape = rv.owner.op, model.rvs_to_transforms.get(rv), _shape(rv, tracer)
    parameters = [tracer(p) for p in parameters_of(rv)] if isinstance(op, RandomVariable) else []
    natural = Node("input", (), shape, is_integer=not rv.dtype.startswith("float"))
    variable = Variable(rv.name, family_of(rv), parameters, natural, natural)
    if isinstance(start := model.rvs_to_initial_values.get(rv), np.ndarray | float | int | list):
        variable.start = np.broadcast_to(start, shape)
    if transform is None:
        return variable
    if type(transform).__name__ == "CircularTransform":  # It would repeat the density for ever.
        transform = Interval(-np.pi, np.pi)
    value = rv.type()
    forward = transform.forward(value, *rv.owner.inputs)
    coordinate = pt.tensor(dtype="float64", shape=forward.type.shape)
    tracer.known[value] = natural
    variable.coordinate = tracer.known[coordinate] = Node("input", (), tracer(forward).shape)
    backward = tracer(transform.backward(coordinate, *rv.owner.inputs))
    variable.value = elementwise("identity", nodes.broadcast(backward, shape))
    variable.transform = type(transform).__name__.removesuffix("Transform")
    tracer.known[again := rv.type()] = variable.value
    variable.forward = tracer(transform.forward(again, *rv.owner.inputs))
    terms.append(Term(tracer(transform.log_jac_det(coordinate, *rv.owner.inputs)), rv.name, "jacobian"))
    return variable


def _terms(node: Node, owner: str, *, split: bool) -> Iterator[Term]:
    """Sums are taken apart, and conditions set aside, so that each element depends on as little as it can."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        args = node.args
        if node.kind == "check" and args[2].equals(-np.inf):
            yield from _guards(args[0], owner)
            waiting.append(args[1])
        elif (node.kind in ("sum", "reshape", "join", "identity") and (split or args[0].kind == "check")) or (
            split and node.kind == "add" and all(arg.size == node.size for arg in args)
        ):
            waiting += args
        elif (
            split
            and node.kind == "mul"
            and len(args) == 2
            and node.size == 1
            and (
                pair := next(
                    ((a, b) for a, b in (args, args[::-1]) if a.kind == "sum" and not b.inputs), None
                )
            )
        ):
            waiting.append(elementwise("mul", pair[0].args[0], nodes.reshape(pair[1], ())))
        elif node.size:
            yield Term(node, owner, "density")


def _guards(condition: Node, owner: str) -> Iterator[Term]:
    waiting = [condition]
    while waiting:
        node = waiting.pop()
        if node.kind in ("all", "join", "reshape", "identity"):
            waiting += node.args
        elif node.size and not node.equals(True):
            yield Term(elementwise("switch", node, constant(0.0), constant(-np.inf)), owner, "guard")


def total(values: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of some terms' values. What is impossible is so whatever else is undefined there."""
    result = sum((nodes.flat(value).sum(axis=2) for value in values), np.zeros((1, 1)))
    if np.isnan(result).any():
        for value in values:
            result = np.where((nodes.flat(value) == -np.inf).any(axis=2), -np.inf, result)
    return result


def touching(terms: Sequence[Term], variables: Sequence[Variable] | Mapping[Variable, Any]) -> list[Term]:
    coordinates = {variable.coordinate for variable in variables}
    return [term for term in terms if not coordinates.isdisjoint(term.node.inputs)]
