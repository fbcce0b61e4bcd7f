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


Results = list[Any] | None
Rule = Callable[[Any, Sequence[Any]], Results]

SHORT_AXIS = 4  # NumPy reduces along one this short more slowly than a loop over its slices does.
MAX_GROUPED_INDICES = 8  # An index with more elements seldom has the same value at two points.

_WIDE = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_, "c": np.complex128}


def widened(value: Any) -> Any:
    """Return a number or an array in 64 bits, and anything else as it is."""
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = np.asarray(value)
    return array.astype(_WIDE.get(array.dtype.kind, array.dtype), copy=False)


def has_rows(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Rows) for value in values)


def spread(value: Any, count: int) -> np.ndarray:
    """Return a value with a leading axis of so many points."""
    return value.array if isinstance(value, Rows) else np.broadcast_to(value, (count, *np.shape(value)))


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of a value at one point."""
    return value.array.shape[1:] if isinstance(value, Rows) else value.shape


def perform(step: Any, values: Sequence[Any]) -> list[Any]:
    """Return the results of an Op's own Python code, at one point."""
    cells: list[list[Any]] = [[None] for _ in step.outputs]
    pairs = zip(step.inputs, values, strict=True)
    inputs = [x[()] if isinstance(v.type, ps.ScalarType) else x for v, x in pairs]
    if type(step.op).make_thunk in (Op.make_thunk, COp.make_thunk):
        step.op.perform(step, inputs, cells)
    else:
        _run_thunk(step, inputs, cells)
    return [widened(cell[0]) for cell in cells]


def _run_thunk(step: Any, inputs: Sequence[Any], cells: list[list[Any]]) -> None:
    """Fill the cells of an Op that makes its own thunk, and so may have no ``perform``."""
    copy = Apply(step.op, [v.type() for v in step.inputs], [v.type() for v in step.outputs])
    storage = dict(zip([*copy.inputs, *copy.outputs], [*([x] for x in inputs), *cells], strict=True))
    is_computed = {v: [v.owner is None] for v in storage}
    step.op.make_thunk(copy, storage, is_computed, [], impl="py")()


def _bare(value: Any) -> Any:
    return value.array if isinstance(value, Rows) else value


def _like(result: Any, args: Sequence[Any]) -> list[Any]:
    return [Rows(result) if has_rows(args) else np.asarray(result)]


def _count(args: Sequence[Any]) -> int:
    return next(len(arg.array) for arg in args if isinstance(arg, Rows))


def _aligned(args: Sequence[Any]) -> list[np.ndarray]:
    """Return arguments that all have an axis of points, if any of them has."""
    return [spread(arg, _count(args)) for arg in args] if has_rows(args) else list(args)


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
    if type(scalar) in _KERNELS:
        return _KERNELS[type(scalar)]
    name, arity, _ = getattr(scalar, "nfunc_spec", None) or ("", 0, 0)
    if not name:
        return np.vectorize(scalar.impl, otypes=[dtype])
    function = _named_function(name)
    is_variadic = scalar.nin == -1 and arity == 2
    return (lambda *terms: reduce(function, terms)) if is_variadic else function


def _elementwise(step: Any, args: Sequence[Any]) -> Results:
    if len(step.outputs) > 1:
        return None
    scalar, dtype = step.op.scalar_op, _WIDE[np.dtype(step.outputs[0].dtype).kind]
    arrays = [_bare(arg) for arg in args]
    if dtype is not np.bool_ and not isinstance(scalar, ps.Switch):
        # NumPy adds truth values as logic does, and refuses negative powers of integers.
        arrays = [x if x.dtype.kind == "f" else x.astype(dtype, copy=False) for x in arrays]
    result = np.asarray(_kernel(scalar, dtype)(*arrays), dtype)
    if dtype is np.int64:  # Narrow integers overflow, as they do in PyTensor.
        result = widened(result.astype(step.outputs[0].dtype, copy=False))
    return _like(result, args)


def _branched(step: Any, args: Sequence[Any]) -> Results:
    """Take one branch of an ``IfElse`` at each point."""
    condition, count = args[0], len(step.outputs)
    if_true, if_false = args[1 : 1 + count], args[1 + count :]
    if not isinstance(condition, Rows):
        return list(if_true if condition else if_false)
    if list(map(shape_of, if_true)) != list(map(shape_of, if_false)):
        return None
    return [
        Rows(np.where(condition.array.reshape(-1, *(1 for _ in shape_of(a))), _bare(a), _bare(b)))
        for a, b in zip(if_true, if_false, strict=True)
    ]


def _shuffled(step: Any, args: Sequence[Any]) -> Results:
    array, order = _bare(args[0]), step.op.new_order
    lead = int(has_rows(args))
    kept = [axis + lead for axis in order if axis != "x"]
    dropped = [axis for axis in range(lead, array.ndim) if axis not in kept]
    lengths = [1 if axis == "x" else array.shape[axis + lead] for axis in order]
    moved = array.transpose([*range(lead), *kept, *dropped])
    return _like(moved.reshape([*array.shape[:lead], *lengths]), args)


def _axes(axis: Any, value: Any) -> tuple[int, ...]:
    """Return the axes that an Op works along, counted from the end."""
    ndim = len(shape_of(value))
    # PyTensor lets a scalar be summed along axis 0.
    axes = range(ndim) if axis is None or not ndim else np.atleast_1d(axis)
    return tuple(int(a) % ndim - ndim for a in axes)


def _reduced(step: Any, args: Sequence[Any]) -> Results:
    spec = getattr(step.op.scalar_op, "nfunc_spec", None)
    if not spec:
        return None
    array = _bare(args[0]).astype(_WIDE[np.dtype(step.outputs[0].dtype).kind], copy=False)
    function, axes = _named_function(spec[0]), _axes(step.op.axis, args[0])
    if len(axes) == 1 and 1 < array.shape[axes[0]] <= SHORT_AXIS:
        return _like(reduce(function, np.moveaxis(array, axes[0], 0)), args)
    return _like(function.reduce(array, axis=axes), args)


def _softmax(step: Any, args: Sequence[Any]) -> Results:
    function = scipy_special.softmax if isinstance(step.op, special.Softmax) else scipy_special.log_softmax
    return _like(function(_bare(args[0]), axis=_axes(step.op.axis, args[0])), args)


def _accumulated(step: Any, args: Sequence[Any]) -> Results:
    if step.op.axis is None:
        return None
    function = np.cumsum if step.op.mode == "add" else np.cumprod
    return _like(function(_bare(args[0]), axis=_axes(step.op.axis, args[0])[0]), args)


def _checked(step: Any, args: Sequence[Any]) -> Results:
    """A log density is -inf where its parameters are invalid. Any other failed assertion gives NaN."""
    holds: Any = reduce(np.logical_and, [_bare(arg) for arg in args[1:]], np.True_)
    if holds.all():
        return [args[0]]
    array = _bare(args[0])
    if array.dtype.kind != "f":
        raise ValueError(step.op.msg)
    holds = holds.reshape(holds.shape + (1,) * len(shape_of(args[0])))
    return _like(
        np.where(holds, array, -np.inf if isinstance(step.op, CheckParameterValue) else np.nan), args
    )


def _shape(step: Any, args: Sequence[Any]) -> Results:
    lengths = np.array(shape_of(args[0]), np.int64)
    return [np.asarray(lengths[step.op.i]) if isinstance(step.op, Shape_i) else lengths]


def _moved(step: Any, args: Sequence[Any]) -> Results:
    """Run an Op that only moves the elements of its first argument once, on their positions."""
    if has_rows(args[1:]):
        return _moved_in_groups(step, args)
    if not isinstance(args[0], Rows):
        return None
    array = args[0].array
    size = math.prod(array.shape[1:])
    positions = perform(step, [np.arange(size).reshape(array.shape[1:]), *args[1:]])[0]
    return [Rows(array.reshape(len(array), size).take(positions, axis=1))]


def _moved_in_groups(step: Any, args: Sequence[Any]) -> Results:
    """The same for an index that varies. The Op runs once for each of its distinct values."""
    count, source = _count(args), args[0]
    indices = np.hstack([x.array.reshape(count, x.array[0].size) for x in args[1:] if isinstance(x, Rows)])
    if not 0 < indices.shape[1] <= MAX_GROUPED_INDICES:
        return None
    keys = indices[:, 0] if indices.shape[1] == 1 else indices
    _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    numbered = np.arange(math.prod(shape_of(source))).reshape(shape_of(source))
    try:
        at_firsts = (
            [x.array[first, ...] if isinstance(x, Rows) else x for x in args[1:]] for first in firsts
        )
        positions = np.stack([perform(step, [numbered, *index])[0] for index in at_firsts])[groups.ravel()]
    except (IndexError, ValueError):  # Some index is out of range, or the shapes differ.
        return None
    if isinstance(source, Rows):
        positions = (positions.T + numbered.size * np.arange(count)).T
    return [Rows(_bare(source).take(positions))]


def _overwritten(step: Any, args: Sequence[Any]) -> Results:
    """The same for an Op that writes its second argument over a part of its first."""
    if not step.op.set_instead_of_inc or not has_rows(args[:2]) or has_rows(args[2:]):
        return None
    old, new = _aligned(args[:2])
    places = np.arange(old[0].size + new[0].size)
    sources = places[: old[0].size].reshape(old.shape[1:]), places[old[0].size :].reshape(new.shape[1:])
    positions = perform(step, [*sources, *args[2:]])[0]
    elements = np.concatenate([x.reshape(len(x), x[0].size) for x in (old, new)], axis=1)
    return [Rows(elements.take(positions, axis=1))]


def _stacked(step: Any, args: Sequence[Any]) -> Results:
    dtype = _WIDE[np.dtype(step.outputs[0].dtype).kind]
    return _like(np.stack(_aligned(args), axis=-1).astype(dtype), args) if args else None


def _joined(step: Any, args: Sequence[Any]) -> Results:
    # PyTensor 2 passes the axis as an input.
    axis, parts = (step.op.axis, args) if step.inputs[0].ndim else (args[0], args[1:])
    if isinstance(axis, Rows):
        return None
    return _like(np.concatenate(_aligned(parts), axis=_axes(axis, parts[0])[0]), args)


def _product(step: Any, args: Sequence[Any]) -> Results:
    if not has_rows(args):
        return None
    is_row, is_column = (len(shape_of(arg)) == 1 for arg in args)
    left = _bare(args[0])[..., None, :] if is_row else _bare(args[0])
    right = _bare(args[1])[..., None] if is_column else _bare(args[1])
    is_one_product = left.ndim == 2 and right.shape[-1] == 1  # That is much quicker than many small ones.
    result = (right[..., 0] @ left.T)[..., None] if is_one_product else left @ right
    return [Rows(result.squeeze((-2,) * is_row + (-1,) * is_column))]


# An Op takes the rule of the first of these classes that it belongs to.
_RULES: list[tuple[Any, Rule]] = [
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


def rule_for(op: Any) -> Rule | None:
    """Return the rule that runs an Op at many points, if there is one."""
    return next((rule for classes, rule in _RULES if isinstance(op, classes)), None)
