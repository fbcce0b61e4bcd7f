"""The log density of a built network model at many points, read from the model and not from the network.

``Model.compile_logp`` builds and compiles a graph per variable, which takes most of a minute on a thousand
of them. Here PyMC's logp is compiled once per kind of distribution, and applied to the parameters that the
model's own graph gives each variable. The sum is the same. Those parameters are evaluated node by node,
since ``vectorize_graph`` and one compiled function take five times as long on a thousand variables.
"""

from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

KnownValues = Mapping[Any, np.ndarray]  # By variable of the graph.


def model_log_joint(model: pm.Model, points: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the model's logp at each point, or -inf where the point contradicts a Deterministic.

    ``points`` has the state indices of the free variables and the Deterministics, each shaped (point,).
    """
    count = max(map(len, points.values()), default=1)
    known = {
        variable: np.asarray(points[variable.name], dtype=variable.dtype)
        for variable in (*model.free_RVs, *model.deterministics)
    }
    for variable in model.observed_RVs:
        known[variable] = np.full(count, _evaluate(model.rvs_to_values[variable], {}))

    total = np.zeros(count)
    logps: dict[type, Callable[..., np.ndarray]] = {}
    for variable in model.basic_RVs:
        op = variable.owner.op
        if type(op) not in logps:
            logps[type(op)] = _batched_logp(variable)
        parameters = [values_at(parameter, known, count) for parameter in op.dist_params(variable.owner)]
        total += logps[type(op)](known[variable], *parameters)
    for potential in model.potentials:
        total += values_at(potential, known, count).reshape(count, -1).sum(axis=1)
    for variable in model.deterministics:
        claimed = known.pop(variable)
        total[values_at(variable, known, count) != claimed] = -np.inf
        known[variable] = claimed
    return total


def _batched_logp(variable: Any) -> Callable[..., np.ndarray]:
    """Compile PyMC's logp of a variable's distribution, for values and parameters with a batch axis."""
    op = variable.owner.op
    value, *parameters = (
        pt.tensor(dtype=argument.dtype, shape=(None,) * (argument.ndim + 1))
        for argument in (variable, *op.dist_params(variable.owner))
    )
    logp = pm.logp(op.make_node(op.rng_param(variable.owner), None, *parameters).outputs[-1], value)
    return pytensor.function([value, *parameters], logp, mode=pytensor.compile.Mode("py", None))


def values_at(output: Any, known: KnownValues, count: int) -> np.ndarray:
    """Return a graph's value at each point, by evaluating it once for each distinct state of its inputs."""
    inputs = inputs_among(output, known)
    groups = np.zeros(count, dtype=np.int64)  # Points that agree on the inputs so far share a number.
    examples = groups[:1]  # One point of each group.
    for variable in inputs:
        _, examples, groups = np.unique(
            groups << 32 | known[variable], return_index=True, return_inverse=True
        )
    values = []
    for point in examples:
        values.append(
            _evaluate(output, {variable: np.asarray(known[variable][point]) for variable in inputs})
        )
    return np.array(values)[groups]


def inputs_among(variable: Any, known: Container[Any]) -> list[Any]:
    """Return the known variables that a graph reads, looking no further back than those."""
    if variable in known:
        return [variable]
    sources = variable.owner.inputs if variable.owner else []
    return [ancestor for source in sources for ancestor in inputs_among(source, known)]


def _evaluate(variable: Any, known: KnownValues) -> Any:
    """Return a graph's value at one point, by running each Op's Python method."""
    if variable in known:
        return known[variable]
    if isinstance(variable, Constant):
        return variable.data
    if variable.owner is None:
        return variable.get_value()
    node = variable.owner
    results: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, [_evaluate(source, known) for source in node.inputs], results)
    return results[variable.index][0]
