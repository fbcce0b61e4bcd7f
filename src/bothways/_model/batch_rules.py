"""One PyTensor operation, at many points at once and in double precision.

A value that differs between points is wrapped in ``Rows``, and has a leading axis for them. A rule takes an
``Apply`` and its arguments, and returns its results, or None if the Op must be run a point at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.c.op import COp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, elemwise, special, subtensor
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.utils import import_func_from_string
from scipy import special as scipy_special

from bothways._core import stack


@dataclass(frozen=True, eq=False)
class Rows:
    """A value at each point, shaped (point, ...)."""

    array: np.ndarray


RuleResults = list[Any] | None  # One for each output, or None if the rule does not apply.
BatchRule = Callable[[Any, Sequence[Any]], RuleResults]

SHORT_AXIS = 4  # NumPy reduces along one this short more slowly than a loop over its slices does.
MAX_GROUPED_INDICES = 8  # An index with more elements seldom has the same value at two points.

_WIDE_TYPES = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_, "c": np.complex128}


def widened(value: Any) -> Any:
    """Return a number or an array in 64 bits, and anything else as it is."""
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = np.asarray(value)
    return array.astype(_WIDE_TYPES.get(array.dtype.kind, array.dtype), copy=False)


def has_rows(values: Sequence[Any]) -> bool:
    """Return whether any of some values differs between points."""
    return any(isinstance(value, Rows) for value in values)


def spread(value: Any, count: int) -> np.ndarray:
    """Return a value as an array shaped (point, ...), repeated if it is the same at all ``count`` points."""
    return value.array if isinstance(value, Rows) else np.broadcast_to(value, (count, *np.shape(value)))


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of a value at one point."""
    return value.array.shape[1:] if isinstance(value, Rows) else value.shape


def at_point(values: Sequence[Any], point: int) -> list[Any]:
    """Return some values at one of the points."""
    return [value.array[point, ...] if isinstance(value, Rows) else value for value in values]


def perform(step: Any, values: Sequence[Any]) -> list[Any]:
    """Return the results of an Op's own Python code, at one point."""
    cells: list[list[Any]] = [[None] for _ in step.outputs]
    inputs = [
        value[()] if isinstance(variable.type, ps.ScalarType) else value
        for variable, value in zip(step.inputs, values, strict=True)
    ]
    if type(step.op).make_thunk in (Op.make_thunk, COp.make_thunk):
        step.op.perform(step, inputs, cells)
    else:
        _run_thunk(step, inputs, cells)
    return [widened(cell[0]) for cell in cells]


def _run_thunk(step: Any, inputs: Sequence[Any], cells: list[list[Any]]) -> None:
    """Fill the cells of an Op that makes its own thunk, and so may have no ``perform``."""
    copy = Apply(step.op, [v.type() for v in step.inputs], [v.type() for v in step.outputs])
    input_cells = [[value] for value in inputs]
    storage = dict(zip([*copy.inputs, *copy.outputs], [*input_cells, *cells], strict=True))
    is_computed = {v: [v.owner is None] for v in storage}
    step.op.make_thunk(copy, storage, is_computed, [], impl="py")()


def _array(value: Any) -> Any:
    """Return a value's array, which has an axis of points only if the value differs between them."""
    return value.array if isinstance(value, Rows) else value


def _result(result: Any, args: Sequence[Any]) -> list[Any]:
    """Return a step's one result as a list, wrapped in ``Rows`` if any of its arguments is."""
    return [Rows(result) if has_rows(args) else np.asarray(result)]


def _point_count(args: Sequence[Any]) -> int:
    return next(len(arg.array) for arg in args if isinstance(arg, Rows))


def _aligned(args: Sequence[Any]) -> list[np.ndarray]:
    """Return arguments that all have an axis of points, if any of them has."""
    return [spread(arg, _point_count(args)) for arg in args] if has_rows(args) else list(args)


def _wide_type(step: Any) -> Any:
    """Return the widest type of the same kind as a step's first output."""
    return _WIDE_TYPES[np.dtype(step.outputs[0].dtype).kind]


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    is_square = exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() == 2
    return base * base if is_square else np.power(base, exponent)


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# Scalar operations that name no NumPy function, or a slow one.
_KERNELS: dict[type, Callable[..., Any]] = {
    ps.Cast: np.asarray,
    ps.Identity: np.asarray,
    ps.Second: lambda like, value: np.broadcast_to(value, np.broadcast_shapes(like.shape, value.shape)),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Pow: _power,
    ps.Reciprocal: lambda x: 1.0 / x,
    ps.Softplus: lambda x: np.logaddexp(0.0, x),
    ps.Log1mexp: _log1mexp,
}


@cache
def _named_function(name: str) -> Any:
    return import_func_from_string(name)


def _kernel(scalar: Any, dtype: Any) -> Callable[..., Any]:
    """Return the NumPy function that applies a scalar Op to whole arrays."""
    if type(scalar) in _KERNELS:
        return _KERNELS[type(scalar)]
    name, arity, _ = getattr(scalar, "nfunc_spec", None) or ("", 0, 0)
    if not name:
        return np.vectorize(scalar.impl, otypes=[dtype])
    function = _named_function(name)
    is_variadic = scalar.nin == -1 and arity == 2
    return (lambda *terms: reduce(function, terms)) if is_variadic else function


def _elementwise(step: Any, args: Sequence[Any]) -> RuleResults:
    """Apply a scalar Op with one output to each element."""
    if len(step.outputs) > 1:
        return None
    scalar = step.op.scalar_op
    dtype = _wide_type(step)
    arrays = [_array(arg) for arg in args]
    if dtype is not np.bool_ and not isinstance(scalar, ps.Switch):
        # NumPy adds truth values as logic does, and refuses negative powers of integers.
        arrays = [x if x.dtype.kind == "f" else x.astype(dtype, copy=False) for x in arrays]
    result = np.asarray(_kernel(scalar, dtype)(*arrays), dtype)
    if dtype is np.int64:  # Narrow integers overflow, as they do in PyTensor.
        result = widened(result.astype(step.outputs[0].dtype, copy=False))
    return _result(result, args)


def _branched(step: Any, args: Sequence[Any]) -> RuleResults:
    """Take one branch of an ``IfElse`` at each point."""
    condition = args[0]
    count = len(step.outputs)
    if_true, if_false = args[1 : 1 + count], args[1 + count :]
    if not isinstance(condition, Rows):
        return list(if_true if condition else if_false)
    if list(map(shape_of, if_true)) != list(map(shape_of, if_false)):
        return None
    results = []
    for true_value, false_value in zip(if_true, if_false, strict=True):
        is_true = condition.array.reshape(-1, *[1] * len(shape_of(true_value)))
        results.append(Rows(np.where(is_true, _array(true_value), _array(false_value))))
    return results


def _shuffled(step: Any, args: Sequence[Any]) -> RuleResults:
    """Transpose, add and drop the axes of a ``DimShuffle``, keeping that of the points first."""
    array = _array(args[0])
    order = step.op.new_order
    lead = 1 if has_rows(args) else 0  # The number of axes that run over points.
    kept = [axis + lead for axis in order if axis != "x"]
    dropped = [axis for axis in range(lead, array.ndim) if axis not in kept]
    lengths = [1 if axis == "x" else array.shape[axis + lead] for axis in order]
    moved = array.transpose([*range(lead), *kept, *dropped])
    return _result(moved.reshape([*array.shape[:lead], *lengths]), args)


def _axes(axis: Any, value: Any) -> tuple[int, ...]:
    """Return the axes that an Op works along, counted from the end."""
    ndim = len(shape_of(value))
    # PyTensor lets a scalar be summed along axis 0.
    axes = range(ndim) if axis is None or not ndim else np.atleast_1d(axis)
    return tuple(int(position) % ndim - ndim for position in axes)


def _reduced(step: Any, args: Sequence[Any]) -> RuleResults:
    """Take a sum, a product, a maximum or the like along some axes."""
    spec = getattr(step.op.scalar_op, "nfunc_spec", None)
    if not spec:
        return None
    array = _array(args[0]).astype(_wide_type(step), copy=False)
    function = _named_function(spec[0])
    axes = _axes(step.op.axis, args[0])
    if len(axes) == 1 and 1 < array.shape[axes[0]] <= SHORT_AXIS:
        return _result(reduce(function, np.moveaxis(array, axes[0], 0)), args)
    return _result(function.reduce(array, axis=axes), args)


def _softmax(step: Any, args: Sequence[Any]) -> RuleResults:
    function = scipy_special.softmax if isinstance(step.op, special.Softmax) else scipy_special.log_softmax
    return _result(function(_array(args[0]), axis=_axes(step.op.axis, args[0])), args)


def _accumulated(step: Any, args: Sequence[Any]) -> RuleResults:
    """Take a cumulative sum or product."""
    if step.op.axis is None:
        return None
    function = np.cumsum if step.op.mode == "add" else np.cumprod
    return _result(function(_array(args[0]), axis=_axes(step.op.axis, args[0])[0]), args)


def _checked(step: Any, args: Sequence[Any]) -> RuleResults:
    """Apply an assertion. Invalid parameters give a log density of -inf, and other failures give NaN."""
    holds: Any = reduce(np.logical_and, [_array(arg) for arg in args[1:]], np.True_)
    if holds.all():
        return [args[0]]
    array = _array(args[0])
    if array.dtype.kind != "f":
        raise ValueError(step.op.msg)
    holds = holds.reshape(holds.shape + (1,) * len(shape_of(args[0])))
    failed_value = -np.inf if isinstance(step.op, CheckParameterValue) else np.nan
    return _result(np.where(holds, array, failed_value), args)


def _shape(step: Any, args: Sequence[Any]) -> RuleResults:
    lengths = np.array(shape_of(args[0]), np.int64)
    return [np.asarray(lengths[step.op.i]) if isinstance(step.op, Shape_i) else lengths]


def _moved(step: Any, args: Sequence[Any]) -> RuleResults:
    """Apply an Op that only moves the elements of its first argument, such as an index or a reshape.

    The Op runs once, on the positions of the elements, which are then taken from every point.
    """
    if has_rows(args[1:]):
        return _moved_in_groups(step, args)
    if not isinstance(args[0], Rows):
        return None
    array = args[0].array
    size = math.prod(array.shape[1:])
    positions = perform(step, [np.arange(size).reshape(array.shape[1:]), *args[1:]])[0]
    return [Rows(array.reshape(len(array), size).take(positions, axis=1))]


def _moved_in_groups(step: Any, args: Sequence[Any]) -> RuleResults:
    """Apply such an Op with an index that differs between points, once for each distinct index."""
    count = _point_count(args)
    source = args[0]
    indices = np.hstack([x.array.reshape(count, x.array[0].size) for x in args[1:] if isinstance(x, Rows)])
    if not 0 < indices.shape[1] <= MAX_GROUPED_INDICES:
        return None
    keys = indices[:, 0] if indices.shape[1] == 1 else indices
    _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    numbered = np.arange(math.prod(shape_of(source))).reshape(shape_of(source))
    try:
        by_group = [perform(step, [numbered, *at_point(args[1:], first)])[0] for first in firsts]
        positions = np.stack(by_group)[groups.ravel()]
    except (IndexError, ValueError):  # Some index is out of range, or the shapes differ.
        return None
    if isinstance(source, Rows):
        positions = (positions.T + numbered.size * np.arange(count)).T
    return [Rows(_array(source).take(positions))]


def _overwritten(step: Any, args: Sequence[Any]) -> RuleResults:
    """Apply an Op that writes its second argument over a part of its first, by their positions."""
    if not step.op.set_instead_of_inc or not has_rows(args[:2]) or has_rows(args[2:]):
        return None
    old, new = _aligned(args[:2])
    places = np.arange(old[0].size + new[0].size)
    old_places = places[: old[0].size].reshape(old.shape[1:])
    new_places = places[old[0].size :].reshape(new.shape[1:])
    positions = perform(step, [old_places, new_places, *args[2:]])[0]
    elements = np.concatenate([x.reshape(len(x), x[0].size) for x in (old, new)], axis=1)
    return [Rows(elements.take(positions, axis=1))]


def _stacked(step: Any, args: Sequence[Any]) -> RuleResults:
    """Make a vector of scalars."""
    if not args:
        return None
    return _result(np.stack(_aligned(args), axis=-1).astype(_wide_type(step)), args)


def _joined(step: Any, args: Sequence[Any]) -> RuleResults:
    if step.inputs[0].ndim:
        axis, parts = step.op.axis, args
    else:  # PyTensor 2 passes the axis as an input.
        axis, parts = args[0], args[1:]
    if isinstance(axis, Rows):
        return None
    return _result(np.concatenate(_aligned(parts), axis=_axes(axis, parts[0])[0]), args)


def _product(step: Any, args: Sequence[Any]) -> RuleResults:
    """Multiply two vectors or matrices."""
    if not has_rows(args):
        return None
    is_row, is_column = (len(shape_of(arg)) == 1 for arg in args)
    left = _array(args[0])[..., None, :] if is_row else _array(args[0])
    right = _array(args[1])[..., None] if is_column else _array(args[1])
    is_one_product = left.ndim == 2 and right.shape[-1] == 1  # That is much quicker than many small ones.
    result = (right[..., 0] @ left.T)[..., None] if is_one_product else left @ right
    added_axes = tuple(axis for axis, is_added in ((-2, is_row), (-1, is_column)) if is_added)
    return [Rows(result.squeeze(added_axes))]


# An Op takes the rule of the first of these classes that it belongs to.
_RULES: list[tuple[Any, BatchRule]] = [
    (elemwise.Elemwise, _elementwise),
    (elemwise.DimShuffle, _shuffled),
    (elemwise.CAReduce, _reduced),
    (CheckAndRaise, _checked),
    (stack.if_else_class(), _branched),
    ((Shape, Shape_i), _shape),
    (
        (TypeCastingOp, DeepCopyOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar),
        lambda step, args: [args[0]],
    ),
    ((Reshape, basic.Alloc, basic.ExtractDiag, subtensor.Subtensor, subtensor.AdvancedSubtensor), _moved),
    (getattr(subtensor, "AdvancedSubtensor1", ()), _moved),
    ((subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor), _overwritten),
    (basic.MakeVector, _stacked),
    (basic.Join, _joined),
    (Dot, _product),
    (CumOp, _accumulated),
    ((special.Softmax, special.LogSoftmax), _softmax),
]


def rule_for(op: Any) -> BatchRule | None:
    """Return the rule that runs an Op at many points, if there is one."""
    return next((rule for classes, rule in _RULES if isinstance(op, classes)), None)
