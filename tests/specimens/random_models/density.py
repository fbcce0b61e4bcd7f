"""PyMC's log density and Deterministics on a batch of points, with nothing compiled.

The graph is PyMC's, vectorised by PyTensor, and each node is run by its Op's own `perform`. Values are on the
variables' natural scales, so there are no Jacobians. No rewrite makes the graph stable, so recipes keep the
posterior away from where a term would underflow.
"""

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable

# PyTensor would run these one element at a time.
ARRAY_FORMS = {
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    ps.Second: lambda x, y: np.broadcast_arrays(x, y)[1],
    ps.Clip: np.clip,
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.Add: lambda *terms: sum(terms),
    ps.Mul: lambda *factors: np.prod(np.broadcast_arrays(*factors), axis=0),
}


class BatchedModel:
    """Evaluates a model of scalar free variables. Points are dicts of arrays shaped (point,)."""

    def __init__(self, model):
        self._inputs = {rv.name: pt.vector(rv.name, dtype=rv.dtype) for rv in model.free_RVs}
        free = {rv: rv.type() for rv in model.free_RVs}
        observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        replacements = {x: self._inputs[rv.name] for rv, value in free.items() for x in (rv, value)}
        # Under the default policy, PyMC 5 computes some constants in float32.
        with pytensor.config.change_flags(cast_policy="numpy+floatX"):
            terms = [*conditional_logp(free | observed).values(), *model.potentials]
            outputs = _without_checks([*terms, *model.deterministics], model.free_RVs)
            outputs = vectorize_graph(outputs, replacements)
        if any(isinstance(node.op, RandomVariable) for node in toposort(outputs)):
            raise RuntimeError("A random variable is left in the reference's log density.")
        self._terms = outputs[: len(terms)]
        self._term_ranks = [term.ndim for term in terms]
        names = [variable.name for variable in model.deterministics]
        self._outputs = self._inputs | dict(zip(names, outputs[len(terms) :], strict=True))
        self._nodes = list(toposort(self._terms))

    def log_density(self, point):
        """Return the log density, shaped (point,). It is -inf wherever PyMC's is not finite."""
        values = self._run(self._nodes, point)
        total = 0.0
        with np.errstate(invalid="ignore"):
            for term, rank in zip(self._terms, self._term_ranks, strict=True):
                total = total + _value_of(term, values).sum(axis=tuple(range(-rank, 0)))
        return np.where(np.isfinite(total), total, -np.inf)

    def value(self, name, point):
        """Return a free variable or a Deterministic, shaped (point,)."""
        output = self._outputs[name]
        return self._run(toposort([output]), point)[output].astype(float)

    def _run(self, nodes, point):
        values = {self._inputs[name]: x.astype(self._inputs[name].dtype) for name, x in point.items()}
        with np.errstate(all="ignore"):
            for node in nodes:
                results = _perform(node, [_value_of(variable, values) for variable in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
        return values


def _value_of(variable, values):
    if variable in values:
        return values[variable]
    return variable.data if isinstance(variable, Constant) else variable.get_value()


def _without_checks(outputs, variables):
    """Return copies of the outputs in which a failed check of a parameter gives -inf, as in PyMC's samplers.

    Left in, a check would fail the whole batch for the sake of one point.
    """
    copies = {}
    for node in toposort(outputs, blockers=variables):
        inputs = [copies.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, CheckParameterValue):
            value, *conditions = inputs
            for condition in conditions:
                value = pt.switch(condition, value, -np.inf)
            copies[node.outputs[0]] = value
        elif isinstance(node.op, CheckAndRaise | pt.basic.ScalarFromTensor):
            copies[node.outputs[0]] = inputs[0]
        elif any(variable in copies for variable in node.inputs):
            copies.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return [copies.get(output, output) for output in outputs]


def _perform(node, inputs):
    """Return the outputs of one node."""
    op = node.op
    if isinstance(op, Elemwise) and type(op.scalar_op) in ARRAY_FORMS:
        return [np.asarray(ARRAY_FORMS[type(op.scalar_op)](*inputs), dtype=node.outputs[0].dtype)]
    storage = [[None] for _ in node.outputs]
    if isinstance(op, Elemwise):
        op.prepare_node(node, None, None, "py")
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]
