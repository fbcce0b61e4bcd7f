"""Point masses in the prior of a continuous variable.

PyMC writes the probability of such a point where its density would be. An integral of that function leaves
the point out, however heavy it is, so the model is refused. A point mass is found in one of two ways: from
how the variable is drawn, or from a test for equality at which its log density jumps.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.custom import CustomSymbolicDistRV
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import Elemwise

from bothways._core import internals
from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Role
from bothways._exact.graph.model.families import family_of, is_draw, is_random, parameters_of
from bothways._model.batches import Batched
from bothways._model.graphs import FAILURES, ModelGraphs

PARENT_POINTS = 4  # The starts at which the parents are held, since a weight may be zero at one.
MAX_PLACES = 16  # The values tried for each test of equality. A vector of bounds may have thousands.
# Relative steps towards a suspect value. The larger ones serve formulas that cancel beside it.
STEPS = np.array([1e-14, 1e-9, 1e-6, 3e-5])
MAX_JUMP = 1e-8  # In the log density. A limit that is extrapolated from those steps is this accurate.

_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.Sign)
_CHOICES = (ps.Clip, type(ps.maximum), type(ps.minimum))


def refuse_point_masses(graph: FactorGraph, graphs: ModelGraphs, shared: Mapping[Any, Any]) -> None:
    """Raise ``Intractable`` if a continuous variable of a bound graph has a point mass."""
    for variable in graph.variables:
        if variable.is_discrete or not variable.value.size:
            continue
        is_drawn_so = _draws_point_mass(graphs.distributions[variable.name], shared)
        if is_drawn_so or (variable.prior is None and _jumps_at_equality(variable, graph)):
            raise Intractable(
                f"{variable.name} is continuous, but its prior has a point mass, so it has no density to "
                "integrate; write it with a Bernoulli indicator, or as a Deterministic of a variable that "
                "has a density"
            )


def _draws_point_mass(distribution: Any, shared: Mapping[Any, Any]) -> bool:
    """Return whether some step of a random graph gives one value a probability of its own."""
    seen, waiting = set(), [distribution]
    while waiting:
        if (variable := waiting.pop()) in seen:
            continue
        seen.add(variable)
        step = variable.owner
        if isinstance(step.op, CustomSymbolicDistRV):
            inside = internals.inlined(step)[variable.index]
            if not is_random(inside):
                return True
            waiting.append(inside)
        elif _makes_point_mass(variable, shared):
            return True
        else:
            # A condition, an index or a shape only chooses among the values.
            waiting += [v for v in step.inputs if _carries_values(v) and is_random(v)]
    return False


def _carries_values(variable: Any) -> bool:
    dtype = getattr(variable.type, "dtype", "")
    return dtype.startswith("float") or (bool(dtype) and is_draw(variable))


def _makes_point_mass(variable: Any, shared: Mapping[Any, Any]) -> bool:
    op, inputs = variable.owner.op, variable.owner.inputs
    scalar = op.scalar_op if isinstance(op, Elemwise) else None
    if isinstance(op, pm.DiracDelta) or isinstance(scalar, _ROUNDINGS):
        return True
    if is_draw(variable) and not variable.dtype.startswith("float"):
        return True
    if isinstance(op, pm.Censored):
        return _censors_mass(inputs[0], inputs[1], inputs[2], shared)
    if isinstance(scalar, _CHOICES):
        return any(not is_random(v) and not _is_infinite(v, shared) for v in inputs)
    if isinstance(scalar, ps.Switch):
        return not all(map(is_random, inputs[1:]))
    if isinstance(op, Join | MakeVector):
        return any(_carries_values(v) and not is_random(v) for v in inputs)
    return False


def _censors_mass(uncensored: Any, lower: Any, upper: Any, shared: Mapping[Any, Any]) -> bool:
    """Return whether a distribution may have mass beyond the bounds at which it is censored."""
    low, high = _limits(uncensored, shared)
    return not ((_fixed(lower, shared) <= low).all() and (_fixed(upper, shared) >= high).all())


def _limits(distribution: Any, shared: Mapping[Any, Any]) -> tuple[Any, Any]:
    """Return limits that a distribution's values never pass."""
    op = distribution.owner.op
    if not family_of(distribution):
        return -np.inf, np.inf
    if isinstance(op, pm.Uniform):
        low, high = (_fixed(limit, shared) for limit in parameters_of(distribution))
        return np.fmax(low, -np.inf), np.fmin(high, np.inf)
    if isinstance(op, UnitContinuous):
        return 0, 1
    return 0 if isinstance(op, PositiveContinuous) else -np.inf, np.inf


def _is_infinite(bound: Any, shared: Mapping[Any, Any]) -> bool:
    return bool(np.isinf(_fixed(bound, shared)).all())


def _fixed(graph: Any, shared: Mapping[Any, Any]) -> np.ndarray:
    """Return the value of a graph, or NaN if it depends on a variable."""
    try:
        return Batched([graph], [], shared)({}, 1)[0][0]
    except FAILURES:
        return np.array(np.nan)


def _jumps_at_equality(variable: GraphVariable, graph: FactorGraph) -> bool:
    """Return whether a test of equality gives the log density a value that is its limit from neither side."""
    densities = [f.node for f in graph.factors if f.owner == variable.name and f.role is Role.DENSITY]
    densities = [node for node in densities if variable.coordinate in node.inputs]
    parents = {node: rows[:PARENT_POINTS] for node, rows in graph.starts.items()}
    steps = nodes.ancestors(densities, stops=[v.value for v in graph.variables])
    for test in steps:
        if variable.coordinate not in test.inputs or not (sides := _equated(test, steps)):
            continue
        # A switch to -inf empties one component of a mixture, and the rest may then seem to jump.
        readers = [step for step in steps if test in step.args]
        switches = [readers] if all(reader.kind == "switch" for reader in readers) else []
        for place in _places(sides, variable.value, parents):
            if all(_jumps(group, test, variable.value, place, parents) for group in (densities, *switches)):
                return True
    return False


def _equated(test: Node, steps: Sequence[Node]) -> Sequence[Node]:
    """Return the two sides of a test of equality, or nothing if a node is no such test.

    ``isclose`` is one. It is |a - b| <= tolerance, and differs from a narrow window by also asking for NaN.
    """
    if test.kind in ("eq", "neq"):
        return test.args
    if test.kind != "le" or test.args[0].kind != "abs" or test.args[0].args[0].kind != "sub":
        return ()
    sides = test.args[0].args[0].args
    unshaped = {*sides, *(side.args[0] for side in sides if side.kind == "reshape")}
    return sides if any(step.kind == "isnan" and step.args[0] in unshaped for step in steps) else ()


def _evaluate(outputs: Sequence[Node], value: Node, probes: np.ndarray, parents: Values) -> list[np.ndarray]:
    """Return nodes, shaped (point, probe, element), with every element of a variable at each probe."""
    lead = (PARENT_POINTS, probes.shape[1])
    filled = np.broadcast_to(probes.reshape(probes.shape + (1,) * len(value.shape)), lead + value.shape)
    results = Program(outputs)({**parents, value: filled})
    return [np.broadcast_to(nodes.flat(x), (*lead, n.size)) for x, n in zip(results, outputs, strict=True)]


def _places(sides: Sequence[Node], value: Node, parents: Values) -> list[np.ndarray]:
    """Return values at which the two sides of a test may meet, each shaped (point, 1)."""
    left, right = (x.astype(float) for x in _evaluate(sides, value, np.array([[0.0, 1.0]]), parents))
    gaps = left - right
    roots = gaps[:, 0] / (gaps[:, 0] - gaps[:, 1])
    # The root is exact only up to rounding, so the sides themselves are tried too.
    places = np.hstack([left[:, 0], right[:, 0], roots])
    places = np.unique(places[:, np.isfinite(places).any(axis=0)], axis=1)
    chosen = np.unique(np.linspace(0, places.shape[1] - 1, min(MAX_PLACES, places.shape[1])).astype(int))
    return [places[:, [column]] for column in chosen]


def _jumps(outputs: Sequence[Node], test: Node, value: Node, place: np.ndarray, parents: Values) -> bool:
    """Return whether a test gives some element a finite value at a place, which is not its limit there."""
    never_equal = nodes.constant(np.full(test.shape, test.kind == "neq"))
    without = nodes.substitute(outputs, {test: never_equal})
    steps = np.concatenate([STEPS, -STEPS]) * np.where(place == 0, 1, np.abs(place))
    results = zip(
        _evaluate(outputs, value, place, parents),
        _evaluate(without, value, place, parents),
        _evaluate(without, value, place + steps, parents),
        _evaluate(without, value, place + 2 * steps, parents),
        strict=True,
    )
    for at_place, untested, near, far in results:
        gaps = np.abs(2 * near - far - at_place)
        is_limit = (gaps <= MAX_JUMP).any(axis=1, keepdims=True)
        if (np.isfinite(at_place) & (at_place != untested) & ~is_limit).any():
            return True
    return False
