"""Sums and differences of S-shaped functions that do not cancel where the functions level off.

Each such function is written as its nearer limit plus a tail. Linear operations act on the two apart, so in
a difference of cdfs the limits cancel exactly, and the tails keep all their digits.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor import basic, elemwise, subtensor
from pytensor.tensor.shape import Reshape, SpecifyShape

_CENTRAL = 1.0  # Nearer to zero than this, a function is kept whole, since it may itself be tiny.

# Ops that only move the elements of their first input.
_MOVES = (
    elemwise.DimShuffle,
    Reshape,
    SpecifyShape,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
    getattr(subtensor, "AdvancedSubtensor1", subtensor.AdvancedSubtensor),
)

# The limit and the tail of each function, from the sign and the size of its argument.
_S_SHAPED: dict[type, Callable[[Any, Any], tuple[Any, Any]]] = {
    ps.Sigmoid: lambda sign, size: ((1 + sign) / 2, -sign * pt.sigmoid(-size)),
    ps.Tanh: lambda sign, size: (sign, -2 * sign * pt.sigmoid(-2 * size)),
    ps.Erf: lambda sign, size: (sign, -sign * pt.erfc(size)),
    ps.Erfc: lambda sign, size: (1 - sign, sign * pt.erfc(size)),
}


class _LimitAndTail(NamedTuple):
    """Two graphs whose sum is a value."""

    limit: Any
    tail: Any


def with_exact_tails(outputs: Sequence[Any]) -> list[Any]:
    """Return copies of some graphs, in which no sum loses the tail of an S-shaped function."""
    copies: dict[Any, Any] = {}
    parts: dict[Any, _LimitAndTail] = {}
    for step in toposort(outputs):
        inputs = [copies.get(v, v) for v in step.inputs]
        if any(v in copies for v in step.inputs):
            copy = step.clone_with_new_inputs(inputs, strict=False)
            copies.update(zip(step.outputs, copy.outputs, strict=True))
        if isinstance(getattr(step.op, "scalar_op", None), ps.Log1p) and step.inputs[0] in parts:
            limit, tail = parts[step.inputs[0]]
            copies[step.outputs[0]] = pt.switch(pt.eq(limit, -1), pt.log(tail), pt.log1p(limit + tail))
        elif split := _split(step, inputs, [parts.get(v) for v in step.inputs]):
            parts[step.outputs[0]] = split
            if isinstance(getattr(step.op, "scalar_op", None), ps.Add | ps.Sub):
                copies[step.outputs[0]] = split.limit + split.tail
    return [copies.get(v, v) for v in outputs]


def _split(step: Any, inputs: list[Any], parts: list[_LimitAndTail | None]) -> _LimitAndTail | None:
    """Return the limit and the tail of a step's output, given those of its inputs; None if it has none."""
    scalar = step.op.scalar_op if isinstance(step.op, elemwise.Elemwise) else None
    if type(scalar) in _S_SHAPED:
        x = inputs[0].astype("float64")
        sign = pt.switch(x < 0, -1, 1).astype("float64")
        limit, tail = _S_SHAPED[type(scalar)](sign, pt.abs(x))
        is_central = pt.abs(x) < _CENTRAL
        return _LimitAndTail(pt.switch(is_central, 0.0, limit), pt.switch(is_central, step.op(x), tail))
    count = sum(part is not None for part in parts)
    if count == 0:
        return None
    is_sum = isinstance(scalar, ps.Add | ps.Sub) or isinstance(step.op, basic.Join)
    is_linear_in_first = isinstance(scalar, ps.TrueDiv) or isinstance(step.op, _MOVES)
    is_linear = isinstance(scalar, ps.Mul | ps.Neg) or (is_linear_in_first and parts[0] is not None)
    if not (is_sum or (is_linear and count == 1)):
        return None
    limits, tails = [], []
    for value, part in zip(inputs, parts, strict=True):
        is_term = is_sum and value.ndim == step.outputs[0].ndim  # PyTensor 2 passes a join's axis too.
        limits.append(part.limit if part else value)
        if part:
            tails.append(part.tail)
        else:
            tails.append(pt.zeros_like(value) if is_term else value)
    return _LimitAndTail(*(step.op.make_node(*args).outputs[0] for args in (limits, tails)))
